"""Distributions over floats: a key and a shape go in, and random numbers come out.

16-bit results are computed in float32 and rounded once.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.lowering.ir import ops
from npujit.numpy.normal_tail import mills_ratio
from npujit.random.arguments import checked_dtype, checked_shape, drawn, parameter, require
from npujit.random.keys import split
from npujit.random.threefry import random_bits, words
from npujit.runtime.base.dtypes import FLOAT64, DType, Shape
from npujit.tracing.bind import bind
from npujit.tracing.tensor import Tensor

_FAR_TAIL = 5  # standard deviations; further out, erf is too near to 1 to be inverted
_FAR_TAIL_TERMS = 24  # give the Mills ratio to float64's last bit there
_WIDEST_FAR_TAIL = 10  # beyond its start by this much, the tail holds less than 1e-43 of itself


def _fraction(bits: Tensor, places: int) -> Tensor:
    """Returns the top bits as a multiple of 2**-places in [0, 1), in a float as wide as `bits`."""
    width = 8 * bits.dtype.itemsize
    whole = (bits >> width - places).astype(f"int{width}")  # CPUs convert signed integers faster
    return whole.astype(f"float{width}") * 2.0**-places


def _open_fraction(bits: Tensor) -> Tensor:
    """Returns a fraction that is neither 0 nor 1, so that its logarithm is finite and not zero."""
    places = np.finfo(f"float{8 * bits.dtype.itemsize}").nmant
    return _fraction(bits, places) + 2.0 ** -(places + 1)


def unit_uniform(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Draws from [0, 1), as float32 or float64, with no more bits than `dtype` holds."""
    return _fraction(random_bits(key, shape, 8 * dtype.itemsize), xp.finfo(dtype).nmant)


def uniform_is_below(key: Tensor, shape: Shape, dtype: DType, p: Any) -> Tensor:
    """Says whether a uniform number is below `p`.

    One float32 fraction would make any tiny `p` as likely as 2**-23, so a second one continues it.
    """
    if dtype == FLOAT64:
        return xp.less(unit_uniform(key, shape, dtype), p)
    places, (a, b) = xp.finfo(dtype).nmant, words(key, shape)
    return xp.less(_open_fraction(b) * 2.0**-places, p - _fraction(a ^ b, places))


def _open_uniform(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
    return _open_fraction(random_bits(key, shape, 8 * dtype.itemsize))


def standard_gumbel(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
    return -xp.log(-xp.log(_open_uniform(key, shape, dtype)))


def _standard_exponential(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
    return -xp.log(_open_uniform(key, shape, dtype))


def _standard_normal(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Uses Box and Muller's transform. In float32, one hash gives both uniform numbers."""
    pair = (
        [random_bits(k, shape, 64) for k in split(key)] if dtype == FLOAT64 else words(key, shape)
    )
    radial, angular = map(_open_fraction, pair)
    return xp.sqrt(-2 * xp.log(radial)) * xp.cos(math.pi * angular)


def _sample(
    op: str,
    op_type: str,
    standard: Callable[[Tensor, Shape, DType], Tensor],
    key: Any,
    shape: Any,
    dtype: Any,
) -> Tensor:
    shape = checked_shape(op, shape)
    dtype = checked_dtype(op, dtype, np.float32, "f")
    return drawn(op, op_type, key, lambda key: standard(key, shape, dtype).astype(dtype))


def normal(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    """Draws from the normal distribution with mean 0 and variance 1."""
    return _sample("normal", "RandomStandardNormal", _standard_normal, key, shape, dtype)


def exponential(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    """Draws from the exponential distribution with mean 1."""
    return _sample("exponential", "RandomExponential", _standard_exponential, key, shape, dtype)


def gumbel(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    """Draws from the Gumbel distribution with location 0 and scale 1."""
    return _sample("gumbel", "RandomGumbel", standard_gumbel, key, shape, dtype)


def _largest(dtype: DType) -> np.float64:
    """A NumPy scalar widens the bound that it is compared with, where a Python float would not."""
    return np.float64(xp.finfo(dtype).max)


def uniform(
    key: Any, shape: Any = (), dtype: Any = None, minval: Any = 0.0, maxval: Any = 1.0
) -> Tensor:
    """Draws uniformly from [minval, maxval)."""
    shape = checked_shape("uniform", shape, minval=xp.shape(minval), maxval=xp.shape(maxval))
    dtype = checked_dtype("uniform", dtype, np.float32, "f")
    least = parameter(minval)
    most = parameter(maxval)
    largest = _largest(dtype)
    is_possible = (-largest <= least) & (least <= most) & (most <= largest)
    key = require("uniform", key, is_possible, "CheckUniformBounds")

    def body(key: Tensor) -> Tensor:
        low = xp.asarray(minval, dtype)
        high = xp.asarray(maxval, dtype)
        fraction = unit_uniform(key, shape, dtype)
        start = low.astype(fraction.dtype)
        stop = high.astype(fraction.dtype)
        # Bounds whose distance overflows are halved, and the draw is doubled.
        scale = xp.where(xp.isinf(stop - start), 2, 1).astype(fraction.dtype)
        start, stop = start / scale, stop / scale
        value = ((fraction * (stop - start) + start) * scale).astype(dtype)
        return xp.where(value >= high, low, value)  # rounding can reach the excluded end

    return drawn("uniform", "RandomUniform", key, body)


def _inverse_erf(y: Tensor) -> Tensor:
    """Winitzki's closed form has nearly three right digits, and each Halley step triples them."""
    scale, logarithm = 0.147, xp.log1p(-y * y)
    middle = 2 / (math.pi * scale) + logarithm / 2
    x: Tensor = xp.copysign(xp.sqrt(xp.sqrt(middle * middle - logarithm / scale) - middle), y)
    for _ in range(2):
        step = (bind(ops.erf, x) - y) * xp.exp(x * x) * (math.sqrt(math.pi) / 2)
        x = x - step / (1 + x * step)
    return x


def _central_quantile(fraction: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Inverts the distribution function of a normal within the bounds, by way of erf."""
    last_below_one = math.nextafter(1, 0)
    start, stop = (bind(ops.erf, bound * math.sqrt(0.5)) for bound in (low, high))
    y = start + (stop - start) * fraction
    return math.sqrt(2) * _inverse_erf(xp.clip(y, -last_below_one, last_below_one))


def _far_quantile(fraction: Tensor, near: Tensor, far: Tensor) -> Tensor:
    """Does the same from `_FAR_TAIL` on, with logarithms, since the probabilities underflow."""
    first_ratio = mills_ratio(near, _FAR_TAIL_TERMS)

    def decay(offset: Tensor) -> tuple[Tensor, Tensor]:
        """Gives -log(P(X > near + offset) / P(X > near)), and the inverse of its slope."""
        ratio = mills_ratio(near + offset, _FAR_TAIL_TERMS)
        return offset * (near + offset / 2) - xp.log(ratio / first_ratio), ratio

    whole, _ = decay(xp.minimum(far - near, _WIDEST_FAR_TAIL))
    wanted = -xp.log1p(fraction * xp.expm1(-xp.maximum(whole, 0)))
    # The decay is nearly a parabola. Newton's method starts from that parabola's root.
    offset = 2 * wanted * first_ratio / (1 + xp.sqrt(1 + 2 * wanted * first_ratio**2))
    for _ in range(3):
        reached, inverse_slope = decay(offset)
        offset = offset - (reached - wanted) * inverse_slope
    return near + offset


def truncated_normal(
    key: Any, lower: Any, upper: Any, shape: Any = None, dtype: Any = None
) -> Tensor:
    """Draws from the part of a standard normal that lies between `lower` and `upper`."""
    op = "truncated_normal"
    shape = checked_shape(op, shape, lower=xp.shape(lower), upper=xp.shape(upper))
    dtype = checked_dtype(op, dtype, np.float32, "f")
    least = parameter(lower)
    most = parameter(upper)
    largest = _largest(dtype)
    is_possible = (least <= most) & (least <= largest) & (-largest <= most)
    key = require(op, key, is_possible, "CheckTruncationBounds")
    is_traced = isinstance(least, Tensor) or isinstance(most, Tensor)
    may_be_far = is_traced or np.any((least > _FAR_TAIL) | (most < -_FAR_TAIL))

    def body(key: Tensor) -> Tensor:
        # In float32, the distribution function would be flat from about 4 on.
        low = xp.asarray(lower, FLOAT64)
        high = xp.asarray(upper, FLOAT64)
        fraction = _open_uniform(key, shape, FLOAT64)
        value = _central_quantile(fraction, low, high)
        if may_be_far:
            is_above = low > _FAR_TAIL
            is_below = high < -_FAR_TAIL
            near = xp.where(is_above, low, xp.where(is_below, -high, _FAR_TAIL))
            far = xp.where(is_above, high, xp.where(is_below, -low, math.inf))
            distance = _far_quantile(fraction, near, far)
            value = xp.where(is_above, distance, xp.where(is_below, -distance, value))
        return xp.clip(value, low, high).astype(dtype)

    return drawn(op, "TruncatedNormal", key, body)
