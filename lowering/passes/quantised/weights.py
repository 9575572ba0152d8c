"""Keeps the weight of a float product narrow, where an elementwise formula decodes it.

The right operand of a matmul goes in, and a `NarrowWeight` comes out. Later passes see an ordinary
constant. The last one, in `packing.py`, lays out its tables, and has the kernel apply the formula.
"""

from __future__ import annotations

from typing import NamedTuple

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.passes.fold import constant_value
from npujit.lowering.passes.quantised.operands import DEEPEST, is_constant, table, unfolded
from npujit.lowering.passes.simplify import repeated_value
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, FLOAT32

_MOST_WIDENED = 2**12  # elements; so small a weight stays in cache as floats
_MOST_COST = 16  # A longer formula would take longer than reading floats from memory.


class Rows(NamedTuple):
    """One operand of the formula. It has one column, or one for each of the weight's."""

    values: Constant
    run: int  # This many neighbouring depths share a row.
    is_nibbles: bool  # The values are integers of at most four bits.


class NarrowWeight(Constant):
    def __init__(self, constant: Constant, formula: Graph, tables: list[Rows]) -> None:
        vars(self).update(vars(constant))
        self.formula, self.tables = formula, tables


def kept_narrow(weight: Node, build: Builder) -> Node | None:
    if weight.dtype != FLOAT32 or len(weight.shape) != 2 or not is_constant(weight):
        return None
    if weight.type.size <= _MOST_WIDENED:
        return None
    formula = Builder()
    formula.origin = build.origin
    leaves: list[Node] = []

    def visit(x: Node, views: tuple[Node, ...], depth: int) -> Node:
        """Moves the views to the leaves, and so leaves a formula that is only elementwise."""
        x = unfolded(x, build)
        is_inner = depth and x.dtype.itemsize > 1 and len(leaves) < _MOST_COST
        if is_inner and x.op.kind is Kind.ELEMENTWISE:
            return formula.like(x, [visit(arg, views, depth - 1) for arg in x.args])
        if is_inner and x.op.kind is Kind.VIEW and x.op is not ops.broadcast:
            return visit(x.args[0], (x, *views), depth - 1)
        for view in views:
            x = build.like(view, [x])
        leaves.append(x)
        return formula.parameter(x.type)

    graph = formula.finish([visit(weight, (), DEEPEST)])
    tables = [_rows(leaf, build) for leaf in leaves]
    operations = graph.nodes[len(leaves) :]
    codes = {node for node in graph.inputs if node.dtype.itemsize == 1}
    is_cheap = sum(node.op.cost for node in operations) <= _MOST_COST
    is_compact = 2 * sum(rows.values.type.nbytes for rows in tables) <= weight.type.nbytes
    only_casts = all(node.op is ops.cast for node in operations if not codes.isdisjoint(node.args))
    has_codes = any(node.dtype != BOOL for node in codes)
    if not (has_codes and only_casts and is_cheap and is_compact):
        return None
    return build(ops.constant, value=NarrowWeight(constant_value(weight), graph, tables))


def _rows(x: Node, build: Builder) -> Rows:
    values, (run, _) = table(x, build)
    if values.shape[1] not in (1, x.shape[1]):
        values, run = x, 1
    return Rows(constant_value(values), run, values.shape == x.shape and _is_nibbles(x))


def _is_nibbles(x: Node) -> bool:
    while x.op.kind is Kind.VIEW:
        (x,) = x.args
    if x.op is ops.bitwise_and and dtypes.info(x.dtype).kind == "u":
        return repeated_value(x.args[1]) in range(16)
    return dtypes.is_integer(x.dtype) and dtypes.info(x.dtype).bits <= 4
