"""power and hypot, with the special cases of C99."""

from __future__ import annotations

import math

from npujit.lowering.llvm.conversions import cast
from npujit.lowering.llvm.math.exponential import paired_exp, wide_exp
from npujit.lowering.llvm.math.floats import (
    clamp,
    exponent_bias,
    magnitude,
    mantissa_bits,
    times_sign,
)
from npujit.lowering.llvm.math.logarithm import paired_log, wide_log
from npujit.lowering.llvm.writer import Vec
from npujit.runtime.base.dtypes import FLOAT32, FLOAT64

# From here on, an exponent is even and takes every base but 1 to zero or infinity.
_DECISIVE_EXPONENT = 2.0**70


def _positive_power(x: Vec, y: Vec) -> Vec:
    """exp(y log x). The exponential magnifies the logarithm's error, which must be far smaller."""
    if x.dtype == FLOAT32:
        return cast(wide_exp(wide_log(x) * cast(y, FLOAT64)), FLOAT32)
    return paired_exp(paired_log(x) * y)


def power(x: Vec, y: Vec) -> Vec:
    size = _positive_power(magnitude(x), clamp(y, -_DECISIVE_EXPONENT, _DECISIVE_EXPONENT))
    count, large = magnitude(y), 2.0 ** mantissa_bits(y)
    shifter = (count < large).select(y.of(large), 0)
    shifted = count + shifter  # its last place is 1, unless it is so large that it is even
    is_whole = (shifted - shifter).equals(count)
    odd = (is_whole & (count < 2 * large)).select(shifted.as_integer() << y.bits - 1, 0)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    result = is_complex.select(math.nan, times_sign(x.as_integer() & odd, size))
    return (x.equals(1) | y.equals(0)).select(1, result)


def hypot(x: Vec, y: Vec) -> Vec:
    x, y = magnitude(x), magnitude(y)
    # Sides beyond this, or below its inverse, are scaled so that their squares are normal floats.
    edge = 2.0 ** round(0.35 * exponent_bias(x))
    total = x + y
    scale = (total > edge).select(edge**-2, (total < 1 / edge).select(edge**2, x.of(1)))
    a, b = x * scale, y * scale
    result = a.mul_add(a, b * b).call("sqrt") / scale
    return (x.equals(math.inf) | y.equals(math.inf)).select(math.inf, result)
