"""Turns a graph that was written in 16 bits into the float32 graph that is its reference.

The inputs keep their types. Every 16-bit value after them is a float32, and is never rounded.
"""

from __future__ import annotations

from collections.abc import Sequence

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, with_bodies
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, DType, TensorType


def wide_dtype(dtype: DType) -> DType:
    return FLOAT32 if dtypes.is_narrow_float(dtype) else dtype


def has_16_bits(node: Node) -> bool:
    """Says whether the op takes, gives or holds a 16-bit float."""
    inside = [piece for body in node.bodies() for piece in body.walk()]
    values = [node, *node.args, *inside]
    return any(dtypes.is_narrow_float(type.dtype) for value in values for type in value.types)


def widened(graph: Graph) -> Graph:
    if not any(map(has_16_bits, graph.nodes)):
        return graph
    build = Builder()
    inputs = [build.parameter(type) for type in graph.input_types]
    wide_inputs = [build.cast(x, wide_dtype(x.dtype)) for x in inputs]
    return build.finish(build.inline(_wide_body(graph), wide_inputs))


def _wide_body(graph: Graph) -> Graph:
    """Widens the inputs too, as the body of a widened op needs."""
    build = Builder()
    values = {}
    for node in graph.inputs:
        values[node] = build.parameter(TensorType(node.shape, wide_dtype(node.dtype)))
    for node in graph.nodes[len(graph.inputs) :]:
        build.origin = node.origin
        values[node] = wide_op(build, node, [values[arg] for arg in node.args])
    return build.finish([values[node] for node in graph.outputs])


def wide_op(build: Builder, node: Node, args: Sequence[Node]) -> Node:
    """Builds `node` on `args`, which are float32 where its own operands have 16 bits."""
    if node.op is ops.cast:
        return build.cast(args[0], wide_dtype(node.dtype))
    if node.op is ops.bitcast or node.op.kind is Kind.SOURCE:
        # These mean something in the written dtype alone.
        narrow = [build.cast(x, arg.dtype) for x, arg in zip(args, node.args, strict=True)]
        return build.cast(build.like(node, narrow), wide_dtype(node.dtype))
    return build.like(with_bodies(node, _wide_body), args)
