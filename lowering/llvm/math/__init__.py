"""Elementary functions as inlined vector polynomials. LLVM's own would call libm once a lane.

Each takes float32 or float64 vectors of any length, and is right whether or not `mul_add` is fused.
docs/accuracy.md has their error bounds.
"""

from collections.abc import Callable

from npujit.lowering.llvm.math.error_function import erf
from npujit.lowering.llvm.math.exponential import exp, expm1
from npujit.lowering.llvm.math.hyperbolic import arccosh, arcsinh, arctanh, cosh, sinh, tanh
from npujit.lowering.llvm.math.inverse_trigonometric import arccos, arcsin, arctan, arctan2
from npujit.lowering.llvm.math.logarithm import log, log1p, log2, log10
from npujit.lowering.llvm.math.powers import hypot, power
from npujit.lowering.llvm.math.trigonometric import cos, sin, tan
from npujit.lowering.llvm.writer import Vec

FUNCTIONS: dict[str, Callable[..., Vec]] = {
    function.__name__: function
    for function in (
        *(exp, expm1, log, log1p, log2, log10, power, hypot, erf),
        *(sin, cos, tan, arcsin, arccos, arctan, arctan2),
        *(sinh, cosh, tanh, arcsinh, arccosh, arctanh),
    )
}
