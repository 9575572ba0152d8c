"""Draws by JAX's methods, so that a key that comes in gives the numbers that JAX gives for it.

These take the place of npujit's own methods while JAX's semantics are in force. As in JAX,
parameters that describe no distribution are not refused.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from npujit import lax
from npujit import numpy as xp
from npujit.numpy import special
from npujit.random import discrete, keys
from npujit.random.arguments import checked_dtype, checked_shape, drawn
from npujit.random.threefry import random_bits
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType, Shape
from npujit.runtime.base.errors import ShapeError
from npujit.tracing import arguments, promotion
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor

# Giles, "Approximating the erfinv function" (2011): the polynomials for the centre and the tails.
_CENTRE = (
    2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
    -0.00125372503, -0.00417768164, 0.246640727, 1.50140941,
)  # fmt: skip
_TAILS = (
    -0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
    -0.0076224613, 0.00943887047, 1.00167406, 2.83297682,
)  # fmt: skip


def default_dtype(op: str, dtype: Any, kinds: str) -> DType:
    """Draws have 32 bits unless they are asked for more, or JAX's 64-bit semantics are in force."""
    is_wide = in_force().is_jax and in_force().bits == 64
    default = np.dtype(f"{kinds[0]}{8 if is_wide else 4}").type
    return in_force().narrowed(checked_dtype(op, dtype, default, kinds))


def key(seed: Any) -> Tensor:
    """A seed has the width of its dtype, and is filled up with zeros."""
    words = keys.key(seed)
    width = in_force().narrowed(xp.result_type(seed)).itemsize
    return words if width == 8 else words.at[0].set(0)


def fold_in(key: Any, data: Any) -> Tensor:
    is_integer = dtypes.is_integer(xp.result_type(data))
    return keys.fold_in(key, promotion.cast(data, np.dtype(np.uint32)) if is_integer else data)


def bits(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    return discrete.bits(key, shape, default_dtype("bits", dtype, "u"))


def _uniform(key: Tensor, shape: Shape, dtype: DType, minval: Any, maxval: Any) -> Tensor:
    """The top bits of a word fill the mantissa. Short mantissas take theirs from one byte."""
    places = xp.finfo(dtype).nmant
    width = 8 if places < 8 else 8 * dtype.itemsize
    word = random_bits(key, shape, width).astype(f"uint{width}")
    whole = (word >> width - places).astype(INT64 if width == 64 else INT32)
    fraction = (whole.astype(dtypes.computed_in(dtype)) * 2.0**-places).astype(dtype)
    low, high = xp.asarray(minval, dtype), xp.asarray(maxval, dtype)
    return xp.maximum(low, fraction * (high - low) + low)


def uniform(
    key: Any, shape: Any = (), dtype: Any = None, minval: Any = 0.0, maxval: Any = 1.0
) -> Tensor:
    shape = checked_shape("uniform", shape, minval=xp.shape(minval), maxval=xp.shape(maxval))
    dtype = default_dtype("uniform", dtype, "f")
    return drawn(
        "uniform", "RandomUniform", key, lambda k: _uniform(k, shape, dtype, minval, maxval)
    )


def _standard(
    op: str, op_type: str, key: Any, shape: Any, dtype: Any, draw: Callable[..., Tensor]
) -> Tensor:
    shape, dtype = checked_shape(op, shape), default_dtype(op, dtype, "f")
    return drawn(op, op_type, key, lambda key: draw(key, shape, dtype))


def _normal_quantile(u: Tensor) -> Tensor:
    """Takes twice the probability less 1. Giles's form is several times quicker than `erfinv`."""
    root_two = xp.asarray(math.sqrt(2), u.dtype)
    if u.dtype == FLOAT64:
        return root_two * special.erfinv(u)
    y = u.astype(FLOAT32)
    w = -xp.log1p(-y * y)
    is_central = w < 5
    t = xp.where(is_central, w - 2.5, xp.sqrt(xp.maximum(w, 5)) - 3)
    factor: Any = 0.0
    for central, outer in zip(_CENTRE, _TAILS, strict=True):
        factor = factor * t + xp.where(is_central, np.float32(central), np.float32(outer))
    inverse = xp.where(abs(y) == 1, xp.copysign(math.inf, y), factor * y)
    return root_two * inverse.astype(u.dtype)


def normal(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    def draw(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
        above_minus_one = float(xp.finfo(dtype).epsneg) - 1
        return _normal_quantile(_uniform(key, shape, dtype, above_minus_one, 1))

    if dtype is not None and np.dtype(dtype).kind == "c":
        real, imaginary = (normal(k, shape, np.finfo(dtype).dtype) for k in keys.split(key))
        return (real + 1j * imaginary) / math.sqrt(2)
    return _standard("normal", "RandomStandardNormal", key, shape, dtype, draw)


def exponential(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    def draw(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
        return -xp.log1p(-_uniform(key, shape, dtype, 0, 1))

    return _standard("exponential", "RandomExponential", key, shape, dtype, draw)


def _gumbel(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
    return -xp.log(-xp.log(_uniform(key, shape, dtype, float(xp.finfo(dtype).tiny), 1)))


def gumbel(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    return _standard("gumbel", "RandomGumbel", key, shape, dtype, _gumbel)


def truncated_normal(
    key: Any, lower: Any, upper: Any, shape: Any = None, dtype: Any = None
) -> Tensor:
    op = "truncated_normal"

    def draw(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
        low, high = xp.asarray(lower, dtype), xp.asarray(upper, dtype)
        start, stop = (special.erf(bound / math.sqrt(2)) for bound in (low, high))
        value = _normal_quantile(_uniform(key, shape, dtype, start, stop))
        low, high = lax.stop_gradient((low, high))
        return xp.clip(value, xp.nextafter(low, math.inf), xp.nextafter(high, -math.inf))

    shape = checked_shape(op, shape, lower=xp.shape(lower), upper=xp.shape(upper))
    return _standard(op, "TruncatedNormal", key, shape, dtype, draw)


def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = None) -> Tensor:
    """Takes two words modulo the count. Bounds are clamped, and an empty range gives `minval`."""
    shape = checked_shape("randint", shape, minval=xp.shape(minval), maxval=xp.shape(maxval))
    dtype = default_dtype("randint", dtype, "iu")
    width = max(32, 8 * dtype.itemsize)
    unsigned = dtypes.integer(width, signed=False)
    lowest, highest = dtypes.extremes(dtype)

    def body(key: Tensor) -> Tensor:
        low = xp.clip(xp.asarray(minval, INT64), lowest, min(highest, 2**63 - 1))
        high = xp.clip(xp.asarray(maxval, INT64), lowest, min(highest + 1, 2**63 - 1))
        count = xp.where(high > low, high - low, 1).astype(unsigned)
        first, second = (random_bits(part, shape, width) for part in keys.split(key))
        carry = (2 ** (width // 2) % count) ** 2 % count
        offset = ((first % count) * carry + second % count) % count
        offset = xp.where(count == 0, second, offset)  # The count of all words has wrapped.
        return (low.astype(unsigned) + offset).astype(dtype)

    return drawn("randint", "RandomUniformInt", key, body)


def bernoulli(key: Any, p: Any = 0.5, shape: Any = None) -> Tensor:
    shape = checked_shape("bernoulli", shape, p=xp.shape(p))
    dtype = checked_dtype("bernoulli", xp.result_type(p), np.float32, "f")
    dtype = default_dtype("bernoulli", None if promotion.is_weak(p) else dtype, "f")
    return drawn("bernoulli", "Bernoulli", key, lambda k: _uniform(k, shape, dtype, 0, 1) < p)


def categorical(
    key: Any, logits: Any, axis: int = -1, shape: Any = None, replace: bool = True
) -> Tensor:
    logits = promotion.as_float(logits)
    axis = arguments.normalise_axis("random.categorical", axis, logits.ndim)
    batch, classes = logits.shape[:axis] + logits.shape[axis + 1 :], logits.shape[axis]
    shape = checked_shape("categorical", shape, **{"each class of logits": batch})
    leading = len(shape) - len(batch)
    draws = math.prod(shape[:leading])
    discrete.require_enough("categorical", draws, classes, replace)

    def body(key: Tensor) -> Tensor:
        if replace:
            place = leading + axis
            noise = _gumbel(key, (*shape[:place], classes, *shape[place:]), logits.dtype)
            return xp.argmax(noise + logits, place).astype(in_force().default(int))
        scores = xp.moveaxis(_gumbel(key, logits.shape, logits.dtype) + logits, axis, 0)
        return lax.top_k(scores, draws, axis=0)[1].reshape(shape)

    return drawn("categorical", "Multinomial", key, body)


def _order(key: Any, shape: Shape, axis: int) -> Tensor:
    """Sorts by 32 random bits, as often as it takes to make lasting ties rare."""

    def body(key: Tensor) -> Tensor:
        order = lax.broadcasted_iota(INT64, shape, axis)
        done = 0
        while math.prod(shape) > (2**32 - 1) ** (done / 3):
            key, part = keys.split(key)
            order = xp.take_along_axis(order, xp.argsort(random_bits(part, shape, 32), axis), axis)
            done += 1
        return order

    return drawn("permutation", "Randperm", key, body)


def _population(op: str, x: Any, axis: int) -> tuple[Tensor, int]:
    items, axis = discrete.population(op, x, axis)
    return items if xp.shape(x) else items.astype(in_force().default(int)), axis


def permutation(key: Any, x: Any, axis: int = 0, independent: bool = False) -> Tensor:
    x, axis = _population("permutation", x, axis)
    if independent:
        return xp.take_along_axis(x, _order(key, x.shape, axis), axis)
    return xp.take(x, _order(key, (x.shape[axis],), 0), axis)


def choice(
    key: Any, a: Any, shape: Any = (), replace: bool = True, p: Any = None, axis: int = 0
) -> Tensor:
    a, axis = _population("choice", a, axis)
    shape = checked_shape("choice", shape)
    available, wanted = a.shape[axis], math.prod(shape)
    discrete.require_enough("choice", wanted, available, replace)
    if p is not None and xp.shape(p) != (available,):
        raise ShapeError(f"random.choice: p has shape {xp.shape(p)}, and needs ({available},).")
    if p is None and replace:
        indices = randint(key, shape, 0, available)
    elif p is None:
        indices = _order(key, (available,), 0)[:wanted]
    elif replace:
        totals = xp.cumsum(promotion.as_float(p))
        points = totals[-1] * (1 - uniform(key, shape, totals.dtype))
        indices = xp.searchsorted(totals, points)
    else:
        indices = categorical(key, xp.log(promotion.as_float(p)), 0, (wanted,), replace=False)
    return xp.take(a, indices.reshape(shape), axis, mode="clip")
