"""exp, and the functions that are built on it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from npujit.lowering.llvm.math.coefficients import COEFFICIENTS
from npujit.lowering.llvm.writer import Vec

# ln 2 in two parts. The first is short, so its product with a whole number is exact.
_LN2 = {32: (0.693359375, -2.1219444005469057e-4), 64: (0.6931471803691238, 1.9082149292705877e-10)}


def polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    """Highest power first."""
    result = x.of(coefficients[0])
    for coefficient in coefficients[1:]:
        result = result.mul_add(x, coefficient)
    return result


def _reduced(x: Vec) -> tuple[Vec, Vec]:
    """The whole number n and e**r - 1, where x = n ln 2 + r."""
    shifter = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = x.mul_add(1 / math.log(2), shifter)
    n, (high, low) = shifted - shifter, _LN2[x.bits]
    r = n.mul_add(-low, n.mul_add(-high, x))
    whole = shifted.as_integer() - x.of(shifter).as_integer()
    return whole, (r * r).mul_add(polynomial(r, COEFFICIENTS["exp", x.bits]), r)


def _two_to_the(n: Vec, like: Vec) -> Vec:
    info = np.finfo(like.dtype)
    return ((n + (info.maxexp - 1)) << info.nmant).view(like.dtype)


def exp(x: Vec) -> Vec:
    info = np.finfo(x.dtype)
    highest, lowest = (info.maxexp + 1) * math.log(2), (info.minexp - info.nmant - 2) * math.log(2)
    vanishes = x < lowest  # computed from 0 instead, since underflow is slow on many CPUs
    n, rest = _reduced(vanishes.select(0, (x > highest).select(highest, x)))
    half = n >> 1  # in two steps, which reaches the subnormals and the largest values
    scale = _two_to_the(half, x)
    return vanishes.select(0, rest.mul_add(scale, scale) * _two_to_the(n - half, x))


def expm1(x: Vec) -> Vec:
    n, rest = _reduced((x < -50).select(-50, x))
    scale = _two_to_the(n, x)
    return x.equals(0).select(x, (x > 50).select(exp(x), rest.mul_add(scale, scale - 1)))


def tanh(x: Vec) -> Vec:
    size = x.call("fabs")
    n, rest = _reduced((size > 20).select(20, size) * 2)
    scale = _two_to_the(n, x)
    grown = rest.mul_add(scale, scale - 1)
    return (grown / (grown + 2)).call("copysign", x)


def erf(x: Vec) -> Vec:
    near = x.mul_add(polynomial(x * x, COEFFICIENTS["erf", x.bits]), x)
    size = x.call("fabs")
    size = (size > 6).select(6, size)
    n, rest = _reduced(size * -size)
    scale = _two_to_the(n, x)
    far = 1 - rest.mul_add(scale, scale) * polynomial(
        1 / (size + 1) - 0.3125, COEFFICIENTS["erfc", x.bits]
    )
    return (size < 1).select(near, far.call("copysign", x))
