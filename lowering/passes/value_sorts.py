"""Sorts values directly where their order is not needed, which takes a third of the time.

A graph comes in. In the one that goes out, `sort` replaces each `take_along_axis(x, argsort(x))`.
"""

from __future__ import annotations

from npujit.lowering.ir import ops
from npujit.lowering.ir.analysis import Analysis
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.passes.partial_sorts import takes_one_end
from npujit.lowering.passes.updates import counts_along
from npujit.runtime.base import dtypes


def sort_values(graph: Graph) -> Graph:
    if all(node.op is not ops.argsort for node in graph.walk()):
        return graph
    users = Analysis(graph).users

    def is_shortened_later(node: Node) -> bool:
        views = (user for user in users(node) if user.op.kind is Kind.VIEW)
        return any(takes_one_end(view) or is_shortened_later(view) for view in views)

    def rule(node: Node, build: Builder) -> Node | None:
        x, *rows, order = node.args
        if order.op is not ops.argsort or order.args[0] is not x or len(rows) != len(x.shape) - 1:
            return None
        if x.dtype == dtypes.BOOL or dtypes.is_small(x.dtype):
            return None
        if len(users(build.original.args[-1])) > 1 or is_shortened_later(build.original):
            return None
        is_aligned = all(counts_along(row, axis) for axis, row in enumerate(rows))
        return build(ops.sort, x) if is_aligned else None

    return rewrite(graph, rule, ops.gather)
