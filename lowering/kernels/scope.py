"""The body builder that all templates share: turns expressions into values, once each.

An expression is computed outside every loop that it does not depend on. That is all it takes to
make softmax or a norm one kernel: a row's reductions are hoisted out of the row's last sweep.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from npujit.lowering.ir.ops.contractions import term
from npujit.lowering.kernels import accumulators, formula
from npujit.lowering.kernels.formula import Expr, Lookup, Read, Reduce, Write
from npujit.lowering.loops.code import Block, Code, Values, power_of_two_within
from npujit.lowering.loops.index import ZERO, Atom, Index, Var, flatten, lane
from npujit.lowering.loops.ir import Value
from npujit.lowering.passes.split_reductions import LONGEST_ROW
from npujit.runtime.base import sizes


class Span(NamedTuple):
    """One loop. Its variables run as one, as `merge_variables` found that they can."""

    variables: tuple[Var, ...]
    lanes: int = 1
    block: Block | None = None

    @property
    def extent(self) -> int:
        return math.prod(variable.extent for variable in self.variables)

    def at(self, position: Index) -> dict[Var, Index]:
        return dict.fromkeys(self.variables[:-1], ZERO) | {self.variables[-1]: position}


def merge_variables(
    variables: Sequence[Var], roots: Iterable[Expr], indices: Iterable[Index] = ()
) -> list[Span]:
    """Joins neighbours along which every access runs on without a jump, for longer vector loops."""
    exprs = list(formula.walk(roots))
    indices = [*indices, *(expr.index for expr in exprs if expr.index is not None)]
    reductions = [expr.variables for expr in exprs if isinstance(expr, Reduce)]

    def run_as_one(outer: Var, inner: Var) -> bool:
        strides = [(index.stride(outer), index.stride(inner)) for index in indices]
        return all(
            step is not None and jump == step * inner.extent for jump, step in strides
        ) and all((outer in free) == (inner in free) for free in reductions)

    spans: list[Span] = []
    for variable in variables:
        if spans and run_as_one(spans[-1].variables[-1], variable):
            spans[-1] = Span((*spans[-1].variables, variable))
        else:
            spans.append(Span((variable,)))
    return spans


@dataclass(frozen=True)
class Scope:
    code: Code
    sweep_bytes: int = 0  # a reduction takes in this much of a row at once
    reused: frozenset[Expr] = frozenset()  # worth keeping from one sweep of a row for the next
    # Addresses to ask for during a reduction's sweep, as (slot, index).
    prefetches: Mapping[Expr, Sequence[tuple[int, Index]]] = field(default_factory=dict)
    bindings: Mapping[Var, Index] = field(default_factory=dict)
    values: dict[Expr, Value] = field(default_factory=dict)
    kept: dict[Expr, Read] = field(default_factory=dict)

    def bind(self, bindings: Mapping[Var, Index]) -> Scope:
        """Returns an inner scope, which forgets what depended on the variables' earlier meaning."""
        return replace(
            self,
            bindings={**self.bindings, **bindings},
            values={e: v for e, v in self.values.items() if e.variables.isdisjoint(bindings)},
            kept={
                e: r
                for e, r in self.kept.items()
                if (e.variables - r.variables).isdisjoint(bindings)
            },
        )

    def index(self, index: Index) -> Index:
        def resolve(atom: Atom) -> Index:
            if isinstance(atom, Lookup):
                return self.code.as_index(self.value(atom.value), atom.high + 1)
            assert isinstance(atom, Var)
            return self.bindings[atom]

        return index.substitute(resolve)

    def value(self, expr: Expr) -> Value:
        if expr not in self.values:
            self.values[expr] = self._compute(self.kept.get(expr, expr))
        return self.values[expr]

    def _compute(self, expr: Expr) -> Value:
        match expr:
            case formula.Literal():
                return self.code.literal(expr.bits, expr.dtype)
            case formula.Position():
                return self.code.index_value(self.index(expr.index))
            case Read():
                return self.code.load(expr.slot, self.index(expr.index))
            case formula.Apply(op="add", operands=(total, last)) if _is_term(last):
                return self._plus_term(self.value(total), last)
            case formula.Apply():
                operands = map(self.value, expr.operands)
                return self.code.apply(expr.op, *operands, result=expr.dtype, **expr.attrs)
        assert isinstance(expr, Reduce)
        return self.reduce(expr)[0]

    def _plus_term(self, total: Value, term: Expr) -> Value:
        return self.code.apply("multiply_add", *map(self.value, term.operands), total)

    def write(self, writes: Sequence[Write]) -> None:
        """Reads everything before it stores anything, so a kernel may update a buffer in place."""
        stores = [(write, self.index(write.index), self.value(write.value)) for write in writes]
        for write, index, value in stores:
            if write.combine:
                value = self.code.apply(write.combine, self.code.load(write.slot, index), value)
            self.code.store(write.slot, index, value)

    def hoist(self, roots: Iterable[Expr], inner: Iterable[Var]) -> None:
        """Computes now whatever under `roots` does not depend on the `inner` variables."""
        ready = self.bindings.keys() - set(inner)

        def waits(expr: Expr) -> bool:
            return not expr.variables <= ready

        def enter(expr: Expr) -> bool:
            return waits(expr) and expr not in self.kept and not isinstance(expr, Reduce)

        for expr in formula.walk(roots, enter):
            if not waits(expr):
                self.value(expr)

    def sweep(
        self,
        spans: Sequence[Span],
        roots: Sequence[Expr],
        body: Callable[[Scope, Values], Values | None],
        initial: Values = (),
    ) -> Values:
        """Nests a loop for each span around `body(scope, carried values)`."""
        if not spans:
            return body(self, initial) or ()
        self.hoist(roots, (variable for span in spans for variable in span.variables))
        span = spans[0]

        def step(first: Index, count: int, carried: Values) -> Values:
            inner = self.bind(span.at(first + lane(count).index))
            return inner.sweep(spans[1:], roots, body, carried)

        return self.code.steps(span.extent, span.lanes, step, initial, span.block)

    def reduce(self, reduction: Reduce, rows: Sequence[Mapping[Var, Index]] = ({},)) -> Values:
        """With lanes already in use, each reduces a column. Otherwise they share a row.

        Several `rows`, each another binding of the row, are reduced side by side in one loop.
        """
        code, (operand,) = self.code, reduction.operands
        spans = merge_variables(reduction.reduced, [operand])
        bound = (self.bindings[variable] for variable in reduction.variables)
        lanes = max((v.lanes for index in bound for v in index.variables), default=1)
        is_row = lanes == 1
        if is_row:
            widest = max(expr.dtype.itemsize for expr in formula.walk([reduction]))
            most = min(self.sweep_bytes // max(widest, 2), sizes.highest(spans[-1].extent))
            lanes = power_of_two_within(most)
            spans[-1] = spans[-1]._replace(lanes=lanes)
        self.hoist([operand], reduction.reduced)
        keep = self._room_to_keep(reduction) if is_row else {}
        accumulator = accumulators.of(reduction, code, is_row=is_row)
        neutral = accumulator.neutral

        def combine(scope: Scope, total: Values) -> Values:
            if _is_term(operand) and reduction.combiner == "add" and not is_row:
                return [scope._plus_term(total[0], operand)]
            value, position = scope.value(operand), scope.bindings[reduction.reduced[-1]]
            scope.write([Write(read.slot, read.index, expr) for expr, read in keep.items()])
            if is_row:
                count = max((variable.lanes for variable in position.variables), default=1)
                scope.prefetch(self.prefetches.get(reduction, ()), count)
                # Lanes past the tail must not change the total.
                if code.is_masked and count > 1:
                    filler = code.literal(neutral, value.dtype, count)
                    value = code.apply("if_active", value, filler)
                if count < lanes:
                    filler = code.literal(neutral, value.dtype, count)
                    positions = [min(number, count) for number in range(lanes)]
                    value = code.pick_lanes(code.splat(value, count), filler, positions)
            return accumulator.add(total, value, position.substitute(_first_lane))

        def by_row(totals: Values) -> list[Values]:
            width = len(totals) // len(rows)
            return [totals[first : first + width] for first in range(0, len(totals), width)]

        def combine_rows(scope: Scope, totals: Values) -> Values:
            if rows[0]:
                scope.hoist([operand], rows[0])
            pairs = zip(rows, by_row(totals), strict=True)
            return [value for row, total in pairs for value in combine(scope.bind(row), total)]

        totals = self.sweep(spans, [operand], combine_rows, accumulator.start(lanes) * len(rows))
        self.kept.update(keep)
        return [accumulator.finish(total) for total in by_row(totals)]

    def prefetch(self, places: Iterable[tuple[int, Index]], lanes: int) -> None:
        """Asks for `lanes` elements at each (slot, index)."""
        for slot, index in places:
            first = self.index(index).substitute(_first_lane)
            self.code.prefetch(slot, first, lanes)

    def _room_to_keep(self, reduction: Reduce) -> dict[Expr, Read]:
        extents = [variable.extent for variable in reduction.reduced]
        position = flatten([v.index for v in reduction.reduced], extents)
        count = min(sizes.highest(math.prod(extents)), LONGEST_ROW)  # Longer rows have been split.
        room = {}
        for expr in formula.walk(
            reduction.operands, lambda e: e not in self.values and e not in self.kept
        ):
            is_wanted = expr in self.reused and expr not in self.kept
            fits = 2 * count * expr.dtype.itemsize < self.code.free_scratch_bytes
            if is_wanted and fits and expr.variables >= {*reduction.reduced}:
                room[expr] = Read(self.code.scratch("row", expr.dtype, count), position, expr.dtype)
        return room


def _is_term(expr: Expr) -> bool:
    return isinstance(expr, formula.Apply) and expr.op == term.name


def _first_lane(atom: Atom) -> Index:
    return ZERO if isinstance(atom, Var) and atom.lanes > 1 else atom.index
