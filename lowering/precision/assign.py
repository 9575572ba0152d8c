"""The only reader of the policy: decides each op's formats, and inserts the roundings.

Every op hands on its result in its traced dtype. An op that ran narrow does so through a widening
cast, which the next narrow op looks through.
"""

from __future__ import annotations

import functools

from npujit.lowering import ops
from npujit.lowering.builder import Builder, rewrite
from npujit.lowering.graph.nodes import Graph, Kind, Node, Origin, Precision
from npujit.lowering.precision import formats
from npujit.lowering.precision.formats import Format
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.chips import Chip
from npujit.runtime.dtypes import FLOAT16, FLOAT32

# These are no kernels on the chip, so they pass on whatever format they are given.
_TRANSPARENT = (ops.reshape, ops.broadcast, ops.stop_gradient)


def assign(graph: Graph, policy: Policy, chip: Chip) -> Graph:
    @functools.cache
    def in_force(blocks: tuple[Overlay, ...]) -> Policy:
        return functools.reduce(lambda outer, block: block.applied_to(outer), blocks, policy)

    def rule(node: Node, build: Builder) -> Node | list[Node] | None:
        if node.op in _TRANSPARENT:
            return _pass_through(node, build)
        if not _has_format(node):
            return None
        operands, result, reason = _decide(node, in_force(node.origin.precision_blocks), chip)
        build.origin = node.origin._replace(precision=Precision(operands.name, result.name, reason))
        return _in_formats(node, build, operands, result)

    return rewrite(graph, rule)


def _has_format(node: Node) -> bool:
    if node.op in (ops.cast, ops.bitcast) or (
        node.op.kind is Kind.CONTROL and node.op is not ops.named
    ):
        return False
    return any(arg.dtype == FLOAT32 for arg in node.args)


def _decide(node: Node, policy: Policy, chip: Chip) -> tuple[Format, Format, str]:
    if chip.kind != "ascend":
        return formats.FLOAT32, formats.FLOAT32, f"no Ascend policy applies on the {chip.kind}"
    if policy.precision_mode == "force_fp16":
        return formats.FLOAT16, formats.FLOAT16, "force_fp16"
    if node.op.kind is Kind.CONTRACTION and policy.matmul_allow_hf32:
        return formats.HF32, formats.FLOAT32, "matmul_allow_hf32"
    return formats.FLOAT32, formats.FLOAT32, policy.precision_mode


def _in_formats(node: Node, build: Builder, operands: Format, result: Format) -> list[Node]:
    origin = build.origin
    build.origin = _cast_origin(origin)
    args = [_rounded(arg, build, operands) if arg.dtype == FLOAT32 else arg for arg in node.args]
    build.origin = origin
    narrowed = tuple(result.dtype if t.dtype == FLOAT32 else t.dtype for t in node.types)
    attrs = {"result_dtypes": narrowed} if node.op is ops.named and result.dtype != FLOAT32 else {}
    results = build.results(build.like(node, args, **attrs))
    build.origin = _cast_origin(origin)
    return [
        build.cast(value, traced.dtype) for value, traced in zip(results, node.types, strict=True)
    ]


def _rounded(x: Node, build: Builder, format: Format) -> Node:
    if format.mantissa_bits is not None:
        return build(ops.round_mantissa, x, bits=format.mantissa_bits)
    if x.op is ops.cast and x.args[0].dtype == format.dtype == FLOAT16:
        return x.args[0]
    return build.cast(x, format.dtype)


def _pass_through(node: Node, build: Builder) -> Node | None:
    (x,) = node.args
    if x.op is not ops.cast or (x.args[0].dtype, x.dtype) != (FLOAT16, FLOAT32):
        return None
    narrow = build.like(node, x.args)
    build.origin = x.origin
    return build.cast(narrow, x.dtype)


def _cast_origin(origin: Origin) -> Origin:
    return origin._replace(name=f"{origin.name}/Cast", op_type="Cast", precision=None)
