"""Writes out HCCL's reductions. `combine_ranks` comes in, and its rounded steps go out."""

from __future__ import annotations

from npujit.lowering.ir import collectives
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.precision import formats
from npujit.runtime.base.dtypes import FLOAT32


def expand_collectives(graph: Graph) -> Graph:
    return rewrite(graph, _steps, collectives.combine_ranks)


def _steps(node: Node, build: Builder) -> Node:
    combiner = collectives.COMBINERS[node.attrs["combine"]]

    def step(a: Node, b: Node) -> Node:
        if not node.attrs.get("saturates"):
            return build(combiner, a, b)
        wide = build(combiner, build.cast(a, FLOAT32), build.cast(b, FLOAT32))
        return build.cast(formats.saturated(build, wide, node.dtype), node.dtype)

    return collectives.in_strict_order(node.args, step)
