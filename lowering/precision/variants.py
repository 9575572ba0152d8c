"""The high_performance variants of ops that run as written, with no toolchain's kernels.

They are cheaper and less exact formulas, and all but Gelu's are npujit's own. An op type comes in,
and the `Kernel` of its variant goes out.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Op
from npujit.lowering.precision.expressions import Value, replace_pieces
from npujit.lowering.precision.formulas import Formula, elementwise, gelu_by_parabola
from npujit.lowering.precision.kernels import Kernel
from npujit.runtime.base.dtypes import FLOAT32, INT32

# 2**f for |f| <= 1/2: the least relative error among cubics that are exact at 0.
_POWER_OF_TWO = (0.0550089, 0.2422110, 0.6932829, 1.0)
_SHIFTER = 1.5 * 2**23 + 127  # Adding it leaves the biased, rounded exponent in the lowest bits.


def _exp(x: Value) -> Value:
    """Gives 0 in place of most subnormals, and overflows half a binade early."""
    power = (x * (1 / math.log(2))).at_least(-127).at_most(128)
    shifted = power + _SHIFTER
    fraction = power - (shifted - _SHIFTER)
    scale = shifted.bits_as(INT32).apply(ops.left_shift, 23).bits_as(FLOAT32)
    return fraction.polynomial(*_POWER_OF_TWO) * scale


def _tanh(x: Value) -> Value:
    size = abs(x).at_most(4)
    square = size.square()
    ratio = size * square.polynomial(1, 105, 945) / square.polynomial(15, 420, 945)
    return ratio.at_most(1).with_sign_of(x)


def _in_place_of(op: Op, formula: Callable[[Value], Value]) -> Formula:
    return lambda body, _: replace_pieces(op, formula, body)


_WITH_FAST_EXP = Kernel("a cubic for exp", _in_place_of(ops.exp, _exp))

# Keep vendor_files.TYPES_WITH_VARIANTS in step.
VARIANTS = {
    **dict.fromkeys(("Exp", "Sigmoid", "Swish", "SoftmaxV2", "LogSoftmaxV2"), _WITH_FAST_EXP),
    "FlashAttentionScore": _WITH_FAST_EXP,
    "Tanh": Kernel("a ratio of polynomials", _in_place_of(ops.tanh, _tanh)),
    "Gelu": Kernel("a parabola for erf", elementwise(gelu_by_parabola)),
}
