"""What all the elementary functions are made of: polynomials, clamps, and a float's fields."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from npujit.lowering.llvm.math.coefficients import COEFFICIENTS
from npujit.lowering.llvm.writer import Operand, Vec

_LONG_POLYNOMIAL = 7  # terms; splitting these made float64 log, power and erf 8 to 20% faster


def mantissa_bits(x: Vec) -> int:
    """The stored ones, without the leading 1."""
    return int(np.finfo(x.dtype).nmant)


def exponent_bias(x: Vec) -> int:
    return int(np.finfo(x.dtype).maxexp) - 1


def _horner(x: Vec, coefficients: Sequence[Operand]) -> Vec:
    result = x.of(coefficients[0])
    for coefficient in coefficients[1:]:
        result = result.mul_add(x, coefficient)
    return result


def polynomial(name: str, x: Vec) -> Vec:
    """A long one is taken two terms at a time, which halves the chain of dependent steps."""
    coefficients = COEFFICIENTS[name, x.bits]
    if len(coefficients) < _LONG_POLYNOMIAL:
        return _horner(x, coefficients)
    *upper, lowest = coefficients  # added last, so that only one rounding is at full size
    twos = [_horner(x, upper[max(end - 2, 0) : end]) for end in range(len(upper), 0, -2)]
    return _horner(x * x, twos[::-1]).mul_add(x, lowest)


def odd_tail(name: str, x: Vec) -> Vec:
    """f(x) - x, for an odd function that starts like x."""
    square = x * x
    return x * square * polynomial(name, square)


def split(constant: Fraction, *widths: int) -> list[float]:
    """Parts that add up to `constant`: one with each number of significant bits, and the rest.

    A short part's product with a small whole number is exact even without FMA.
    """
    parts = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(constant)[1] - width)
        parts.append(round(constant / unit) * unit)
        constant -= parts[-1]
    return [float(part) for part in (*parts, constant)]


def magnitude(x: Vec) -> Vec:
    return x.call("fabs")


def times_sign(source: Vec, x: Vec) -> Vec:
    """-x in the lanes where `source`, a float or an integer, has its top bit set."""
    return (x.as_integer() ^ (source.as_integer() & 1 << x.bits - 1)).view(x.dtype)


def has_sign_bit(x: Vec) -> Vec:
    return x.as_integer() < 0


def at_most(x: Vec, limit: Operand) -> Vec:
    """NaN passes through. On x86 this is one instruction."""
    return (x > limit).select(limit, x)


def at_least(x: Vec, limit: Operand) -> Vec:
    return (x < limit).select(limit, x)


def clamp(x: Vec, lowest: float, highest: float) -> Vec:
    return at_most(at_least(x, lowest), highest)


class Whole(NamedTuple):
    value: Vec
    bits: Vec  # an integer that ends in the bits of value + offset


def nearest_whole(x: Vec, factor: float, offset: int = 0) -> Whole:
    """Rounds x * factor by adding a number so large that its last place is 1.

    That needs no rounding or conversion instruction, which some CPUs lack.
    """
    shifter = 1.5 * 2.0 ** mantissa_bits(x) + offset
    shifted = x.mul_add(factor, shifter)
    return Whole(shifted - shifter, shifted.as_integer())


def from_exponent_field(field: Vec, like: Vec) -> Vec:
    """The power of two that has the low bits of `field` as its biased exponent."""
    return (field << mantissa_bits(like)).view(like.dtype)
