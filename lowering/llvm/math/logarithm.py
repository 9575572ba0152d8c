"""log(x) = n ln 2 + log(1 + f), where x = 2**n (1 + f) and 1 + f is between sqrt(1/2) and sqrt(2).

With s = f / (2 + f), log(1 + f) = 2 s + 2/3 s**3 + 2/5 s**5 + ..., which converges quickly.
"""

from __future__ import annotations

import math
from fractions import Fraction

from npujit.lowering.llvm.conversions import cast
from npujit.lowering.llvm.math.coefficients import LN2, LN10
from npujit.lowering.llvm.math.exponential import LN2_PARTS
from npujit.lowering.llvm.math.floats import exponent_bias, mantissa_bits, polynomial
from npujit.lowering.llvm.math.pairs import Pair, exact_product, exact_sum
from npujit.lowering.llvm.writer import Vec
from npujit.runtime.base.dtypes import FLOAT32, FLOAT64


def _decomposed(x: Vec) -> tuple[Vec, Vec]:
    """n and f. Both are finite whatever x is."""
    places, bias = mantissa_bits(x), exponent_bias(x)
    large = x.of(2.0**places)
    is_subnormal = x < 2.0 ** (1 - bias)
    lowest = x.of(math.sqrt(0.5)).as_integer(signed=False)
    # With this added, the exponent steps up at sqrt(2) instead of 2.
    bits = is_subnormal.select(x * large, x).as_integer(signed=False) + ((bias << places) - lowest)
    f = ((bits & (1 << places) - 1) + lowest).view(x.dtype) - 1
    shifted = (bits >> places | large.as_integer(signed=False)).view(x.dtype)
    return shifted - is_subnormal.select(large + (bias + places), large + bias), f


def _with_special_cases(x: Vec, result: Vec) -> Vec:
    not_positive = x.equals(0).select(x.of(-math.inf), math.nan)
    return (x > 0).select(x.equals(math.inf).select(x, result), not_positive)


def _log_plus(x: Vec, correction: Vec | None) -> Vec:
    (n, f), (high, low) = _decomposed(x), LN2_PARTS[x.bits]
    s = f / (f + 2)
    square = s * s
    small = n * low if correction is None else n.mul_add(low, correction)
    # 2 s = f - s f, which keeps the rounding of s out of the leading term.
    rest = s.mul_add(square.mul_add(polynomial("log", square), -f), small)
    return _with_special_cases(x, n.mul_add(high, f + rest))


def log(x: Vec) -> Vec:
    return _log_plus(x, None)


def log1p(x: Vec) -> Vec:
    total = exact_sum(x.of(1), x)
    return _log_plus(total.high, total.low / total.high).call("copysign", x)


def wide_log(x: Vec) -> Vec:
    """Of a float32, as a float64 with some 40 right bits."""
    n, f = _decomposed(x)
    n, f = cast(_with_special_cases(x, n), FLOAT64), cast(f, FLOAT64)
    s = f / (f + 2)
    square = s * s
    return n.mul_add(float(LN2), s * square.mul_add(polynomial("wide_log", square), 2))


def paired_log(x: Vec) -> Pair:
    """Of a float64, with some 64 right bits. If `high` is not finite, `low` means nothing."""
    (n, f), (high, low) = _decomposed(x), LN2_PARTS[x.bits]
    inverse = 1 / (f + 2)
    rough = f * inverse
    product = exact_product(rough, f)
    s = Pair(rough, (rough.mul_add(-2, f) - product.high - product.low) * inverse)
    square = s * s
    two_thirds = Pair.of(Fraction(2, 3), x)
    series = exact_sum(two_thirds.high, square.high * polynomial("paired_log", square.high))
    rest = s * square * Pair(series.high, series.low + two_thirds.low)
    fraction = Pair(s.high * 2, s.low * 2).plus_smaller(rest)
    total = Pair(n * high, n * low).plus_smaller(fraction)
    total = exact_sum(total.high, total.low)
    return Pair(_with_special_cases(x, total.high), total.low)


def _log_times(x: Vec, factor: Fraction) -> Vec:
    """With extra precision, so that powers of the base give whole numbers."""
    if x.dtype == FLOAT32:
        return cast(wide_log(x) * float(factor), FLOAT32)
    product = paired_log(x) * Pair.of(factor, x)
    return product.low.is_nan().select(product.high, product.rounded())


def log2(x: Vec) -> Vec:
    return _log_times(x, 1 / LN2)


def log10(x: Vec) -> Vec:
    return _log_times(x, 1 / LN10)
