"""Discrete distributions: a key goes in, and bits, integers, choices or orders come out.

Indices are int32, as JAX's are.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.random.arguments import checked_dtype, checked_shape, drawn, parameter, require
from npujit.random.continuous import standard_gumbel, uniform_is_below, unit_uniform
from npujit.random.keys import split
from npujit.random.threefry import random_bits
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, FLOAT64, INT32, DType, Shape
from npujit.runtime.base.errors import ArgumentError, DTypeError, IntegerOverflowError, ShapeError
from npujit.runtime.base.sizes import Size, maximum
from npujit.tracing import promotion
from npujit.tracing.arguments import normalise_axis
from npujit.tracing.tensor import Tensor

_UINT64 = np.dtype(np.uint64)
_LOW_WORD = 2**32 - 1


def bits(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    """Draws unsigned integers, uint32 by default, with every value equally likely."""
    shape = checked_shape("bits", shape)
    dtype = checked_dtype("bits", dtype, np.uint32, "u")
    width = 8 * dtype.itemsize
    return drawn("bits", "RandomBits", key, lambda k: random_bits(k, shape, width).astype(dtype))


def _high_product(a: Tensor, b: Tensor) -> Tensor:
    """Returns the upper half of the 128-bit product of two uint64."""
    a_high = a >> 32
    a_low = a & _LOW_WORD
    b_high = b >> 32
    b_low = b & _LOW_WORD
    first = a_high * b_low + (a_low * b_low >> 32)
    second = a_low * b_high + (first & _LOW_WORD)
    return a_high * b_high + (first >> 32) + (second >> 32)


def _below(key: Tensor, shape: Shape, count: Tensor, dtype: DType) -> Tensor:
    """Draws an integer below `count`, from so many more bits than `dtype` has that bias is nil."""
    if dtype.itemsize < 8:
        return _high_product(random_bits(key, shape, 64), count)
    high, low = (random_bits(part, shape, 64) for part in split(key))
    carried = _high_product(low, count)
    scaled = _high_product(high, count) + (high * count + carried < carried)
    return xp.where(count == 0, high, scaled)  # a count of 2**64 has wrapped


def _checked_bound(name: str, value: Any, dtype: DType, less: int = 0) -> tuple[Any, Any]:
    """Gives the bound, and whether `value - less` lies within the range of `dtype`."""
    info = np.iinfo(dtype)
    if isinstance(value, int | Size):
        if not info.min <= value <= info.max + less:
            raise IntegerOverflowError(
                f"random.randint: {name}={value} is out of bounds for {dtype}. Pass a wider dtype."
            )
        return value, True
    x = parameter(value)
    if not dtypes.is_integer(x.dtype):
        raise DTypeError(
            f"random.randint: {name} must be integers, not {x.dtype}. For floats, use uniform."
        )
    own = np.iinfo(x.dtype)
    return x, (x >= max(own.min, info.min)) & (x <= min(own.max, info.max + less))


def _as_uint64(bound: Any) -> Tensor:
    return xp.asarray(bound % 2**64 if isinstance(bound, int) else bound).astype(_UINT64)


def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = None) -> Tensor:
    """Draws integers from [minval, maxval), as int32 by default."""
    shape = checked_shape("randint", shape, minval=xp.shape(minval), maxval=xp.shape(maxval))
    dtype = checked_dtype("randint", dtype, np.int32, "iu")
    low, low_fits = _checked_bound("minval", minval, dtype)
    high, high_fits = _checked_bound("maxval", maxval, dtype, less=1)
    if math.prod(shape):
        key = require("randint", key, low_fits & high_fits & (low < high), "CheckIntegerBounds")

    def body(key: Tensor) -> Tensor:
        first = _as_uint64(low)
        return (first + _below(key, shape, _as_uint64(high) - first, dtype)).astype(dtype)

    return drawn("randint", "RandomUniformInt", key, body)


def _precision_for(x: Any) -> DType:
    return FLOAT64 if not promotion.is_weak(x) and xp.result_type(x) == FLOAT64 else FLOAT32


def is_true_with_probability(key: Tensor, shape: Shape, p: Any) -> Tensor:
    """Draws as `bernoulli` does, but checks nothing and is no named op."""
    return uniform_is_below(key, shape, _precision_for(p), p)


def bernoulli(key: Any, p: Any = 0.5, shape: Any = None) -> Tensor:
    """Draws booleans that are true with probability `p`."""
    (p,) = promotion.scalars_and_operands([p])
    shape = checked_shape("bernoulli", shape, p=xp.shape(p))
    key = require("bernoulli", key, (parameter(p) >= 0) & (parameter(p) <= 1), "CheckProbability")
    return drawn("bernoulli", "Bernoulli", key, lambda key: is_true_with_probability(key, shape, p))


def require_enough(op: str, wanted: int, available: int, replace: bool) -> None:
    if not (replace and available) and wanted > available:
        way_out = "Draw fewer, or pass replace=True." if available else "Give it at least one."
        raise ArgumentError(f"random.{op}: cannot draw {wanted} of {available} items. {way_out}")


def categorical(
    key: Any, logits: Any, axis: int = -1, shape: Any = None, replace: bool = True
) -> Tensor:
    """Draws indices along `axis`, with the probabilities softmax(logits).

    `shape` ends in the shape of the other axes. Any axes before those count draws.
    """
    logits = parameter(logits)
    axis = normalise_axis("random.categorical", axis, logits.ndim)
    batch = logits.shape[:axis] + logits.shape[axis + 1 :]
    classes = logits.shape[axis]
    shape = checked_shape("categorical", shape, **{"each class of logits": batch})
    draws = math.prod(shape[: len(shape) - len(batch)])
    require_enough("categorical", maximum(draws, 1), classes, replace)
    has_enough = (logits > -math.inf).sum(axis) >= (1 if replace else draws)
    is_decided = (logits == math.inf).sum(axis) <= 1  # one infinite logit is a certainty
    is_possible = has_enough & is_decided & (logits == logits).all(axis)
    key = require("categorical", key, is_possible, "CheckLogits")
    return _classes("categorical", key, logits, axis, shape, replace)


def _classes(op: str, key: Any, logits: Any, axis: int, shape: Shape, replace: bool) -> Tensor:
    """With Gumbel noise added, the logits rank as draws without replacement do."""
    leading = len(shape) - (logits.ndim - 1)
    dtype = _precision_for(logits)

    def body(key: Tensor) -> Tensor:
        rows = xp.moveaxis(logits, axis, -1).astype(dtype)
        noise = standard_gumbel(key, (*shape[0 if replace else leading :], rows.shape[-1]), dtype)
        # Added to a large logit, such as a mask's -1e9, the noise would be rounded away.
        peak = xp.max(rows, -1, keepdims=True)
        scores = xp.where(rows == peak, 0, rows - peak) + noise
        if replace:
            return xp.argmax(scores, axis=-1).astype(INT32)
        # Far below the peak it still is, so the noise alone breaks ties.
        ranked = xp.lexsort(xp.broadcast_arrays(-noise, -scores))
        best = ranked[..., : math.prod(shape[:leading])]
        return xp.moveaxis(best, -1, 0).reshape(shape).astype(INT32)

    return drawn(op, "Multinomial", key, body)


def population(op: str, x: Any, axis: int) -> tuple[Tensor, int]:
    """An integer stands for the numbers below it."""
    if xp.shape(x):
        return xp.asarray(x), normalise_axis(f"random.{op}", axis, xp.ndim(x))
    (length,) = checked_shape(op, x)
    return xp.arange(length, dtype=INT32), 0


def _order(op: str, key: Any, shape: Shape, axis: int) -> Tensor:
    """Ties between 64-bit numbers, which would favour the given order, are too rare to matter."""
    return drawn(op, "Randperm", key, lambda key: xp.argsort(random_bits(key, shape, 64), axis))


def permutation(key: Any, x: Any, axis: int = 0, independent: bool = False) -> Tensor:
    """Shuffles `x`, or `arange(x)`, along `axis`.

    With `independent`, each line gets its own order.
    """
    x, axis = population("permutation", x, axis)
    if independent:
        return xp.take_along_axis(x, _order("permutation", key, x.shape, axis), axis)
    return xp.take(x, _order("permutation", key, (x.shape[axis],), 0), axis)


def _weighted_indices(key: Any, p: Tensor, shape: Shape) -> Tensor:
    def body(key: Tensor) -> Tensor:
        totals = xp.cumsum(p, dtype=FLOAT64)
        points = unit_uniform(key, shape, FLOAT64) * totals[-1]
        return xp.searchsorted(totals, points, side="right")

    return drawn("choice", "Multinomial", key, body)


def choice(
    key: Any, a: Any, shape: Any = (), replace: bool = True, p: Any = None, axis: int = 0
) -> Tensor:
    """Draws items of `a`, or of `arange(a)`, in proportion to the weights `p` if there are any."""
    a, axis = population("choice", a, axis)
    shape = checked_shape("choice", shape)
    available, wanted = a.shape[axis], math.prod(shape)
    require_enough("choice", wanted, available, replace)
    if p is not None and xp.shape(p) != (available,):
        raise ShapeError(
            f"random.choice: p has shape {xp.shape(p)}. Give one weight for each of the "
            f"{available} items."
        )
    if p is not None and wanted:
        p = parameter(p)
        has_enough = (p > 0).sum() >= (1 if replace else wanted)
        key = require("choice", key, has_enough & ((p >= 0) & (p < math.inf)).all(), "CheckWeights")
    if p is None and replace:
        indices = randint(key, shape, 0, available)
    elif p is None:
        indices = _order("choice", key, (available,), 0)[:wanted].reshape(shape)
    elif replace:
        indices = _weighted_indices(key, xp.asarray(p), shape)
    else:
        indices = _classes("choice", key, xp.log(xp.asarray(p, _precision_for(p))), 0, shape, False)
    return xp.take(a, indices, axis)
