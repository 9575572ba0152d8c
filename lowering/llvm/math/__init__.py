"""Elementary functions as inlined vector polynomials. LLVM's own would call libm once a lane."""

from collections.abc import Callable

from npujit.lowering.llvm.math import exponential
from npujit.lowering.llvm.writer import Vec

FUNCTIONS: dict[str, Callable[..., Vec]] = {
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "tanh": exponential.tanh,
    "erf": exponential.erf,
}
