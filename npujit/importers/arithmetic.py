"""Integer arithmetic as C does it, which frameworks follow and NumPy does not.

Tensors of one integer dtype go in, and a tensor comes out.
"""

from __future__ import annotations

from npujit import numpy as xp
from npujit.lowering.ir import ops
from npujit.runtime.base.dtypes import INT64
from npujit.tracing.bind import bind
from npujit.tracing.promotion import checked
from npujit.tracing.tensor import Tensor


def truncated_quotient(a: Tensor, b: Tensor) -> Tensor:
    """Divides, and rounds towards zero."""
    return xp.floor_divide(xp.subtract(a, xp.fmod(a, b)), b)


def integer_power(x: Tensor, y: Tensor) -> Tensor:
    """A negative power is rounded towards zero, so only those of 1 and -1 are not 0."""
    is_negative = y < 0
    exponent = xp.where(is_negative, y & 1, y).astype(INT64)
    exponent = checked(exponent, ~xp.any(is_negative & (x == 0)), "CheckPowerOfZero")
    powers = bind(ops.power, *xp.broadcast_arrays(x.astype(INT64), exponent))
    return xp.where(is_negative & (abs(x) != 1), 0, powers)
