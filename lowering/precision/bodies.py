"""Changes the inside of an op, which computes in float32 whatever its operands' format.

An op's body comes in, and a body with the roundings or clamps of the chip goes out.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, Rule, rewrite, with_bodies
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.precision import formats
from npujit.lowering.precision.formats import Format, is_under_policy
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, DType, TensorType


def rewrite_pieces(body: Graph, rule: Rule) -> Graph:
    """Works like `rewrite`, but enters named ops too."""

    def visit(node: Node, build: Builder) -> Node | list[Node] | None:
        if node.op is not ops.named:
            return rule(node, build)
        return build.append(with_bodies(node, lambda inner: rewrite_pieces(inner, rule)))

    return rewrite(body, visit)


def in_float32(node: Node) -> Graph:
    """Returns the op's body from float32 operands to float32 results that are not yet rounded."""
    build = Builder()
    build.origin = node.origin
    args = [
        build.parameter(TensorType(x.shape, FLOAT32) if is_under_policy(x.dtype) else x.type)
        for x in node.args
    ]
    if node.op is not ops.named:
        return build.finish([build.like(node, args)])

    # An op that was traced on 16-bit operands starts and ends with casts, which are taken off.
    body = node.attrs["body"]
    narrowed = [build.cast(arg, want.dtype) for arg, want in zip(args, body.inputs, strict=True)]
    widened = build.finish([_unrounded(x, build) for x in build.inline(body, narrowed)])
    operand_casts = set(narrowed) - set(args)

    def skip_round_trip(piece: Node, _: Builder) -> Node | None:
        is_widening = piece.op is ops.cast and piece.dtype == FLOAT32
        return piece.args[0].args[0] if is_widening and piece.args[0] in operand_casts else None

    return rewrite(widened, skip_round_trip) if operand_casts else widened


def _unrounded(result: Node, build: Builder) -> Node:
    if not dtypes.is_narrow_float(result.dtype):
        return result
    return build.cast(result.args[0] if result.op is ops.cast else result, FLOAT32)


def with_cube_format(body: Graph, format: Format, ready: Set[Node], *, saturates: bool) -> Graph:
    """The Cube unit rounds both operands, and accumulates in float32.

    The inputs in `ready` arrive in that format.
    """

    def operand(x: Node, build: Builder) -> Node:
        source = x
        while source.op.kind is Kind.VIEW:
            source = source.args[0]
        return x if source in ready else formats.rounded(build, x, format, saturates=saturates)

    def rule(node: Node, build: Builder) -> Node | None:
        if node.op.kind is not Kind.CONTRACTION or node.dtype != FLOAT32:
            return None
        return build.like(node, [operand(arg, build) for arg in node.args])

    return rewrite_pieces(body, rule)


def with_saturated_results(body: Graph, result_dtypes: Sequence[DType]) -> Graph:
    build = Builder()
    results = build.inline(body, [build.parameter(type) for type in body.input_types])
    return build.finish(
        [
            formats.saturated(build, x, dtype) if is_under_policy(dtype) else x
            for x, dtype in zip(results, result_dtypes, strict=True)
        ]
    )
