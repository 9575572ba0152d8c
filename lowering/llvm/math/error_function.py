"""erf. It reaches ±1 exactly, or GELU would grow without end on the negative side."""

from __future__ import annotations

from npujit.lowering.llvm.math.exponential import exp
from npujit.lowering.llvm.math.floats import at_most, clamp, magnitude, polynomial, times_sign
from npujit.lowering.llvm.writer import Vec
from npujit.runtime.dtypes import FLOAT32


def _erf32(x: Vec) -> Vec:
    x = clamp(x, -5, 5)
    tangent = x * polynomial("erf_tangent", x * x)
    return tangent / tangent.mul_add(tangent, 1).call("sqrt")


def _erf64(x: Vec) -> Vec:
    size = at_most(magnitude(x), 6)
    near = size.mul_add(polynomial("erf", size * size), size)
    far = 1 - exp(polynomial("log_erfc", size - 1))
    return times_sign(x, (size < 1).select(near, far))


def erf(x: Vec) -> Vec:
    return _erf32(x) if x.dtype == FLOAT32 else _erf64(x)
