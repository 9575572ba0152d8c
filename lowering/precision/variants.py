"""The high_performance variants, which are cheaper and less exact formulas.

An op's body comes in, and the body of its variant goes out.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Node, Op, Origin
from npujit.lowering.precision.bodies import rewrite_pieces
from npujit.runtime.base.dtypes import FLOAT32, INT32

_Formula = Callable[[Builder, Node], Node]

# 2**f for |f| <= 1/2: the least relative error among cubics that are exact at 0.
_POWER_OF_TWO = (0.0550089, 0.2422110, 0.6932829, 1.0)
_SHIFTER = 1.5 * 2**23 + 127  # adding it leaves the biased, rounded exponent in the lowest bits


def _apply(build: Builder, op: Op, x: Node, number: float) -> Node:
    return build(op, x, build.full(x.type, number))


def _limited(build: Builder, x: Node, is_past: Op, bound: float) -> Node:
    """Clamps in one instruction, where `minimum` and `maximum` take three. NaN passes."""
    return build(ops.select, _apply(build, is_past, x, bound), build.full(x.type, bound), x)


def _polynomial(build: Builder, x: Node, coefficients: Sequence[float]) -> Node:
    """Evaluates a polynomial whose coefficients start with the highest power's."""
    result = build.full(x.type, coefficients[0])
    for coefficient in coefficients[1:]:
        result = _apply(build, ops.add, build(ops.multiply, result, x), coefficient)
    return result


def _exp(build: Builder, x: Node) -> Node:
    """Gives 0 in place of most subnormals, and overflows half a binade early."""
    power = _apply(build, ops.multiply, x, 1 / math.log(2))
    power = _limited(build, _limited(build, power, ops.less, -127), ops.greater, 128)
    shifted = _apply(build, ops.add, power, _SHIFTER)
    fraction = build(ops.subtract, power, _apply(build, ops.subtract, shifted, _SHIFTER))
    exponent = _apply(build, ops.left_shift, build(ops.bitcast, shifted, dtype=INT32), 23)
    scale = build(ops.bitcast, exponent, dtype=FLOAT32)
    return build(ops.multiply, _polynomial(build, fraction, _POWER_OF_TWO), scale)


def _tanh(build: Builder, x: Node) -> Node:
    size = _limited(build, build(ops.absolute, x), ops.greater, 4)
    square = build(ops.square, size)
    above = build(ops.multiply, size, _polynomial(build, square, (1, 105, 945)))
    ratio = build(ops.divide, above, _polynomial(build, square, (15, 420, 945)))
    return build(ops.copysign, _limited(build, ratio, ops.greater, 1), x)


def _gelu(build: Builder, x: Node) -> Node:
    """Builds the vendor's formula, in which a clipped parabola stands for erf."""
    size = _apply(build, ops.multiply, build(ops.absolute, x), 0.7071)
    gap = _apply(build, ops.subtract, _limited(build, size, ops.greater, 1.769), 1.769)
    half_erf = build(ops.copysign, _polynomial(build, build(ops.square, gap), (-0.1444, 0.5)), x)
    return build(ops.multiply, x, _apply(build, ops.add, half_erf, 0.5))


def _replace_piece(op: Op, formula: _Formula, body: Graph) -> Graph:
    def rule(node: Node, build: Builder) -> Node | None:
        return formula(build, *node.args) if node.op is op and node.dtype == FLOAT32 else None

    return rewrite_pieces(body, rule)


def _replace_whole(formula: _Formula, body: Graph) -> Graph:
    if len(body.inputs) != 1 or body.input_types != body.output_types:
        return body  # a saved model may give any op this op type
    build = Builder()
    return build.finish([formula(build, *map(build.parameter, body.input_types))])


_with_fast_exp = functools.partial(_replace_piece, ops.exp, _exp)

# By op type, what turns the op's float32 body into that of its variant.
# Keep vendor_files.TYPES_WITH_VARIANTS in step.
VARIANTS: dict[str, Callable[[Graph], Graph]] = {
    **dict.fromkeys(("Exp", "Sigmoid", "Swish", "SoftmaxV2", "LogSoftmaxV2"), _with_fast_exp),
    "FlashAttentionScore": _with_fast_exp,
    "Tanh": functools.partial(_replace_piece, ops.tanh, _tanh),
    "Gelu": functools.partial(_replace_whole, _gelu),
}


def has_variant(origin: Origin) -> bool:
    """An Exp that is a piece of another op's gradient has none."""
    return origin.op_type in VARIANTS and origin.derives_from in ("", origin.op_type)
