"""Writes down a fused group: its nodes go in, and work for a kernel template comes out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from npujit.lowering.fusion import access
from npujit.lowering.fusion.plan import Group, Plan
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Kind, Node
from npujit.lowering.ir.ops.reductions import COMBINER
from npujit.lowering.kernels import formula
from npujit.lowering.kernels.formula import Apply, Expr, Literal, Read, Write
from npujit.lowering.loops.code import bits_of
from npujit.lowering.loops.index import ZERO, Coordinates, Index, flatten
from npujit.runtime import value_checks
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import BOOL, INT64


class Operand(NamedTuple):
    """A kernel argument. Offsets stay out of the code, so that `x[0]` and `x[1]` share a kernel."""

    node: Node
    offset: int  # in elements


@dataclass(frozen=True)
class Fused:
    work: formula.Work
    operands: tuple[Operand, ...]
    nodes: tuple[Node, ...]  # all that it computes
    index_checks: tuple[Node, ...]


def describe(group: Group, plan: Plan) -> Fused:
    return _Describer(group, plan).describe()


class _Describer:
    def __init__(self, group: Group, plan: Plan) -> None:
        self._group, self._plan = group, plan
        self._own = (
            {*group.also_stores} if group.piece.reads_back else {group.target, *group.also_stores}
        )
        self._slots: dict[Operand, int] = {}
        self._checks: dict[Node, int] = {}
        self._nodes: dict[Node, None] = {}
        self._known: dict[tuple[Node, Coordinates], Expr] = {}

    def describe(self) -> Fused:
        group, piece = self._group, self._group.piece
        writes = []
        for source, read, place in piece.moves:
            value, where = self._element(source, read), place(self._resolve)
            writes.append(Write(*self._address(group.target, where), value, piece.combine))
        for node, point in group.also_stores.items():
            writes.append(Write(*self._address(node, point), self._element(node, point)))
        if group.product:
            axes, *points = access.product_operands(group.product)
            left, right = map(self._element, group.product.args, points)

        slots = tuple(operand.node.dtype for operand in self._slots)
        work: formula.Work = formula.Nest(slots, piece.variables, tuple(writes), piece.serial)
        if group.product:
            assert isinstance(work, formula.Nest)
            dot = group.product.attrs.get("dot")
            work = formula.Gemm(work, self._product(), left, right, *axes, dot)
        return Fused(work, tuple(self._slots), (*self._nodes, group.target), tuple(self._checks))

    def _product(self) -> formula.Product:
        assert self._group.product
        return formula.Product(self._group.piece.position, self._group.product.dtype)

    def _address(self, node: Node, point: Coordinates) -> tuple[int, Index]:
        index = flatten(point, node.shape)
        slot = self._slots.setdefault(Operand(node, index.constant), len(self._slots))
        return slot, index - index.constant

    def _element(self, node: Node, point: Coordinates) -> Expr:
        if (node, point) not in self._known:
            self._known[node, point] = self._compute(node, point)
        return self._known[node, point]

    def _compute(self, node: Node, point: Coordinates) -> Expr:
        if node.op is ops.iota:
            return formula.Position(point[0])
        if node.op is ops.size:
            return _number(node.attrs["value"])
        if node in self._plan.literals:
            return Literal(bits_of(node.attrs["value"].value(), node.dtype), node.dtype)
        if node in self._plan.stored and node not in self._own:
            return Read(*self._address(node, point), node.dtype)
        expr: Expr
        if access.is_index_map(node):
            source = access.source_of(node, point, self._resolve)
            expr = self._element(node.args[0], source)
            if node.op is ops.gather:
                expr = _keeping_checks(expr, source[: len(node.args) - 1])
        elif node.op.kind is Kind.REDUCTION:
            variables, inner = access.reduced(node, point)
            form = formula.Search if node.op in ops.SEARCHES else formula.Reduce
            expr = form(COMBINER[node.op].name, variables, self._element(node.args[0], inner))
        elif node.op.kind is Kind.CONTRACTION:
            expr = self._product()
        elif node.op is ops.check:
            expr = self._checked(node, point)
        else:
            operands = [self._element(arg, point) for arg in node.args]
            attrs = {name: value for name, value in node.attrs.items() if name != "dtype"}
            expr = Apply(node.op.name, operands, node.dtype, node.op.cost, **attrs)
        self._nodes[node] = None
        return expr

    def _checked(self, node: Node, point: Coordinates) -> Expr:
        """The test stands apart from the value, so that it leaves loops that it is constant in."""
        value, is_valid = (self._element(arg, point) for arg in node.args)
        check = self._checks.setdefault(node, len(self._checks))
        failure = value_checks.NAMES.index(node.attrs["failure"])
        tested = Apply("checked_condition", [is_valid], BOOL, 4, failure=failure, check=check)
        return Apply("select", [tested, value, value], value.dtype)

    def _resolve(self, index: access.DataIndex) -> Index:
        value = self._element(index.node, index.coordinates)
        if index.checked_for is None:
            value = Apply("maximum", [value, Literal(0, INT64)], INT64)
            value = Apply("minimum", [value, _number(index.extent - 1)], INT64)
        else:
            check = self._checks.setdefault(index.checked_for, len(self._checks))
            value = Apply("checked_index", [value, _number(index.extent)], INT64, 4, check=check)
        return formula.Lookup(value, index.extent).index


def _number(size: int) -> Expr:
    return formula.Position(ZERO + size) if sizes.is_symbolic(size) else Literal(size, INT64)


def _keeping_checks(value: Expr, looked_up: Coordinates) -> Expr:
    """An index must be checked even where nothing depends on it, as along a broadcast axis."""
    for coordinate in looked_up:
        for index in formula.lookups(coordinate):
            if index not in formula.walk([value]):
                is_valid = Apply("greater_equal", [index, Literal(0, INT64)], BOOL)
                value = Apply("select", [is_valid, value, value], value.dtype)
    return value
