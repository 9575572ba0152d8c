"""Moves each loop's constant operands into its body, where passes see that they are constant.

A graph comes in, and one with the same loops goes out. The loops keep the operands, unread.
"""

from __future__ import annotations

from collections.abc import Callable

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node


def sink_constants(graph: Graph, tidy: Callable[[Graph], Graph]) -> Graph:
    """`tidy` gets each changed body before its own loops are looked at."""

    def rule(node: Node, build: Builder) -> list[Node] | None:
        body, fixed = node.attrs["body"], ops.split_operands(node, node.args).fixed
        if all(arg.op is not ops.constant for arg in fixed):
            return None
        inner = Builder()
        inner.inputs, inner.origin = [*body.inputs], node.origin
        args = [*body.inputs]
        for place, arg in enumerate(fixed, 1):  # input 0 is the step's number
            if arg.op is ops.constant:
                args[place] = inner.like(arg, [])
        body = sink_constants(tidy(inner.finish(inner.inline(body, args))), tidy)
        return build.results(build.like(node, node.args, body=body))

    return rewrite(graph, rule, ops.loop)
