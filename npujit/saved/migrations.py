"""Translates the graphs of an older saved model into today's ops.

A verified graph comes in, and one that computes the same, and fails in the same way, goes out.
"""

from __future__ import annotations

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node
from npujit.runtime import value_checks


def with_check_ops(graph: Graph) -> Graph:
    """Version 1 has no `check` op.

    There, a check is a named op whose op type names the failure, and whose body gathers with an
    index that is out of bounds for a bad value.
    """
    if not any(map(_is_old_check, graph.walk())):
        return graph

    def rule(node: Node, build: Builder) -> Node:
        if _is_old_check(node):
            body = _with_checked_indices(node.attrs["body"], node.attrs["op_type"])
        else:
            body = with_check_ops(node.attrs["body"])
        return build.like(node, node.args, body=body)

    return rewrite(graph, rule, ops.named)


def _is_old_check(node: Node) -> bool:
    if node.op is not ops.named or node.attrs["op_type"] not in value_checks.NAMES:
        return False
    return all(part.op is not ops.check for part in node.attrs["body"].walk())


def _with_checked_indices(body: Graph, failure: str) -> Graph:
    """The gather stays, since under `vmap` it also lines the conditions up with the examples."""

    def rule(gather: Node, build: Builder) -> Node:
        x, *indices = gather.args
        checked = []
        for index, extent in zip(indices, x.shape, strict=False):
            is_valid = build(ops.less, index, build.full(index.type, extent))
            checked.append(build(ops.check, index, is_valid, failure=failure))
        return build(ops.gather, x, *checked)

    return rewrite(body, rule, ops.gather)
