"""Replaces each named op with its body. Every part keeps the named op's origin.

A graph with its precision assigned comes in, and one of primitives alone goes out.
"""

from __future__ import annotations

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Kind, Node, Origin


def inline_named_ops(graph: Graph) -> Graph:
    return rewrite(graph, inlined, ops.named)


def inlined(node: Node, build: Builder) -> list[Node]:
    body = _attributed(inline_named_ops(node.attrs["body"]), node.origin)
    args = [build.cast(arg, want.dtype) for arg, want in zip(node.args, body.inputs, strict=True)]
    results = build.inline(body, args, node.origin)
    return [build.cast(value, want.dtype) for value, want in zip(results, node.types, strict=True)]


def _attributed(body: Graph, origin: Origin) -> Graph:
    """`inline` renames only the top level, so loops inside a named op are renamed here."""
    if all(node.op.kind is not Kind.CONTROL for node in body.nodes):
        return body
    return rewrite(
        body, lambda n, build: build.append(Node(n.op, n.args, n.attrs, n.types, origin))
    )
