"""Makes products read their quantised operands as the few bits that they are.

A graph of primitives comes in. In the one that goes out, products of two quantised operands run on
integers (`integers.py`), and float products decode their weights as they read them (`weights.py`).
Quantising itself gets shorter code (`rounding.py`). A policy's rounding is never crossed, so a
product whose operands it rounds stays one of floats.
"""

from __future__ import annotations

from collections.abc import Callable

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.ops import narrow
from npujit.lowering.passes.fold import Folded
from npujit.lowering.passes.quantised import integers, rounding, weights
from npujit.lowering.passes.quantised.operands import is_code
from npujit.lowering.passes.sinking import sink_constants
from npujit.runtime.base.dtypes import BOOL


def narrow_products(graph: Graph, choose_dot: Callable[[], narrow.Dot]) -> Graph:
    """`choose_dot` is only called if a product needs the answer."""

    def rule(node: Node, build: Builder) -> Node | None:
        if node.op is ops.cast and is_code(node.dtype):
            return rounding.shortened(node, build)
        if node.op not in (ops.matmul, ops.conv):
            return None
        if product := integers.on_codes(node, choose_dot, build):
            return product
        a, b = node.args
        weight = weights.kept_narrow(b, build) if node.op is ops.matmul else None
        return weight and build(ops.matmul, a, weight)

    if not any(map(_has_codes, graph.walk())):
        return graph
    return rewrite(sink_constants(graph, lambda body: body), rule)


def _has_codes(node: Node) -> bool:
    if isinstance(value := node.attrs.get("value"), Folded) and value.is_of_codes:
        return True
    return any(type.dtype.itemsize == 1 and type.dtype != BOOL for type in node.types)
