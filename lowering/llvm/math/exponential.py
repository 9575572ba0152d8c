"""exp(x) = 2**n exp(r), where x = n ln 2 + r and r is small enough for a polynomial."""

from __future__ import annotations

from npujit.lowering.llvm.math.coefficients import LN2
from npujit.lowering.llvm.math.floats import (
    Whole,
    clamp,
    exponent_bias,
    from_exponent_field,
    has_sign_bit,
    magnitude,
    mantissa_bits,
    nearest_whole,
    polynomial,
    split,
)
from npujit.lowering.llvm.math.pairs import Pair, exact_sum
from npujit.lowering.llvm.writer import Vec

_LN2 = float(LN2)
LN2_PARTS = {32: split(LN2, 16), 64: split(LN2, 42)}  # an exponent times the first is exact


def _remainder(x: Vec, n: Whole) -> Vec:
    high, low = LN2_PARTS[x.bits]
    return n.value.mul_add(-low, n.value.mul_add(-high, x))


def _within_range(x: Vec) -> Vec:
    """At the lower end, `_times_two_to_the` multiplies by zero. Underflow would be far slower."""
    bias = exponent_bias(x)
    return clamp(x, -(bias + mantissa_bits(x) + 1) * _LN2, (bias + 3) * _LN2)


def _doublings(x: Vec, extra: int = 0) -> Whole:
    """n, with the biases of both factors of `_times_two_to_the` in its bits."""
    return nearest_whole(x, 1 / _LN2, 2 * exponent_bias(x) + extra)


def _times_two_to_the(n: Whole, value: Vec, x: Vec) -> Vec:
    """In two factors, since 2**n itself is out of range for subnormal and the largest results."""
    reach = 2.0 ** (mantissa_bits(x) + 1)
    second = has_sign_bit(x).select(x.of(1 / reach), reach)
    first = (n.bits << mantissa_bits(x)) - second.as_integer()
    return value * first.view(x.dtype) * second


def exp(x: Vec, doublings: int = 0) -> Vec:
    """exp(x) * 2**doublings"""
    x = _within_range(x)
    n = _doublings(x, doublings)
    r = _remainder(x, n)
    return _times_two_to_the(n, polynomial("exp", r).mul_add(r, 1).mul_add(r, 1), x)


def expm1(x: Vec) -> Vec:
    bias = exponent_bias(x)
    within = clamp(x, -(mantissa_bits(x) + 3) * _LN2, (bias + 1.25) * _LN2)
    n = nearest_whole(within, 1 / _LN2, bias - 1)
    r = _remainder(within, n)
    rest = (r * r).mul_add(polynomial("expm1", r), r)
    half = from_exponent_field(n.bits, x)  # of 2**n, which may overflow where the result does not
    # Halving would cost a subnormal its last bit.
    return (magnitude(x) < 2.0**-60).select(x, rest.mul_add(half, half - 0.5) * 2)


def wide_exp(x: Vec) -> Vec:
    """In float64, with a few bits more than a float32 result needs, and only over its range."""
    x = clamp(x, -110, 110)
    n = nearest_whole(x, 1 / _LN2, exponent_bias(x))
    r = n.value.mul_add(-_LN2, x)
    return polynomial("wide_exp", r).mul_add(r, 1).mul_add(r, 1) * from_exponent_field(n.bits, x)


def paired_exp(x: Pair) -> Vec:
    """Only the last addition rounds noticeably, so a result that is a float comes out exactly."""
    within = _within_range(x.high)
    n, (high, low) = _doublings(within), LN2_PARTS[within.bits]
    x_low = within.equals(x.high).select(x.low, 0)
    r = exact_sum(n.value.mul_add(-high, within), n.value.mul_add(-low, x_low))
    start = exact_sum(within.of(1), r.high)
    rest = (r.high * r.high).mul_add(
        polynomial("expm1", r.high), r.low.mul_add(start.high, start.low)
    )
    return _times_two_to_the(n, start.high + rest, within)
