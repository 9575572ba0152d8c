"""The hyperbolic functions and their inverses."""

from __future__ import annotations

import math

from npujit.lowering.llvm.math.exponential import exp
from npujit.lowering.llvm.math.floats import (
    at_most,
    exponent_bias,
    from_exponent_field,
    magnitude,
    mantissa_bits,
    nearest_whole,
    odd_tail,
    polynomial,
    times_sign,
)
from npujit.lowering.llvm.math.logarithm import log1p
from npujit.lowering.llvm.writer import Vec

_HALF_LN2 = math.log(2) / 2
_LARGE = 2.0**55  # 1 is lost beside it, and its square is finite


def sinh(x: Vec) -> Vec:
    size = magnitude(x)
    half = exp(size, doublings=-1)
    return times_sign(x, (size < 1).select(size + odd_tail("sinh", size), half - 0.25 / half))


def cosh(x: Vec) -> Vec:
    half = exp(magnitude(x), doublings=-1)
    return half + 0.25 / half


def tanh(x: Vec) -> Vec:
    """E / (E + 2) for E = expm1(2 x), which cannot pass 1 and reaches it exactly.

    With 2 x = n ln 2 + 2 r and w = r coth(r) - r, expm1(2 r) is 2 r / w. That needs a far shorter
    polynomial than exp does, and its division merges with the last one.
    """
    size = at_most(magnitude(x), (mantissa_bits(x) + 4) * _HALF_LN2)
    n = nearest_whole(size, 1 / _HALF_LN2, exponent_bias(x))
    r = n.value.mul_add(-_HALF_LN2, size)  # the error grows with n, but its effect shrinks faster
    square = r * r
    w = square.mul_add(polynomial("coth", square), -r) + 1
    scale = from_exponent_field(n.bits, x)
    grown = scale.mul_add(0.5, -0.5).mul_add(w, scale * r)
    return times_sign(x, grown / (grown + w))


def _log_of_sum(x: Vec, sum_less_one: Vec) -> Vec:
    """The logarithm of x + sqrt(x**2 ± 1), which is 2 x well before the square overflows."""
    is_large = x > _LARGE
    return log1p(is_large.select(x, sum_less_one)) + is_large.select(x.of(math.log(2)), 0)


def arcsinh(x: Vec) -> Vec:
    size, square = magnitude(x), x * x
    return times_sign(x, _log_of_sum(size, size + square / (1 + (square + 1).call("sqrt"))))


def arccosh(x: Vec) -> Vec:
    excess = (x < 1).select(math.nan, x - 1)
    return _log_of_sum(x, excess + excess.mul_add(excess, excess * 2).call("sqrt"))


def arctanh(x: Vec) -> Vec:
    size = magnitude(x)
    odds = (size > 1).select(math.nan, size / (1 - size))
    # size + size * odds is `odds` again, with the division's error in the smaller term only.
    return times_sign(x, log1p(size.mul_add(odds, size) * 2) * 0.5)
