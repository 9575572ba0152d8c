"""erf. It reaches ±1 exactly, or GELU would grow without end on the negative side."""

from __future__ import annotations

from npujit.lowering.llvm.math.exponential import exp
from npujit.lowering.llvm.math.floats import at_most, magnitude, polynomial, times_sign
from npujit.lowering.llvm.writer import Vec
from npujit.runtime.base.dtypes import FLOAT32


def _erf32(x: Vec) -> Vec:
    """One rational function, in a form that cannot pass 1 and damps rounding errors near it."""
    x = at_most(x, 4)
    rise, rest = (x * x).mul_add(polynomial("erf_rise", x), x), polynomial("erf_rest", x)
    return rise / rest.mul_add(rest, rise)


def _erf64(x: Vec) -> Vec:
    x = at_most(x, 6)
    near = x.mul_add(polynomial("erf", x * x), x)
    return (x < 1).select(near, 1 - exp(polynomial("log_erfc", x - 1)))


def erf(x: Vec) -> Vec:
    return times_sign(x, (_erf32 if x.dtype == FLOAT32 else _erf64)(magnitude(x)))
