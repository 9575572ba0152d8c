"""The map and rows templates. A `Nest` goes in, and a function of the loop IR comes out.

A rows kernel is a map whose formula holds reductions. A sweep is one pass along a row.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Sequence

from npujit.lowering.cpus import Cpu
from npujit.lowering.kernels import transposing
from npujit.lowering.kernels.formula import Expr, Nest, Read, Reduce, lookups, walk
from npujit.lowering.kernels.scope import Scope, Span, merge_variables
from npujit.lowering.knobs import Knobs
from npujit.lowering.loops import ir
from npujit.lowering.loops.code import Block, Code, Values
from npujit.lowering.loops.index import Index, Var, unflatten
from npujit.runtime.base import sizes

_WORTH_KEEPING = 6  # the cost above which a stored copy of a row beats computing it again
_SHORTEST_ROW = 8  # shorter rows are reduced side by side, one to a lane
_LARGE_TABLE_BYTES = 2**14  # swapping loops doubled a 5x5 depthwise layer, and slowed a narrow 3x3
_MOST_CHUNKS = 2**20
_MAP_VECTORS = 2  # a step; independent vectors hide the latency of long formulas
_SWEEP_VECTORS = 4  # a reduction's accumulators
_STREAM_VECTORS = (
    8  # of each row, in a column reduction: rows that lie 4 KiB apart evict each other
)
# Six rows by two vectors is a fifth faster than one row at a time, and three by four a tenth.
_GROUP_ROWS = 6
_GROUP_VECTORS = 2
_LONGEST_GROUPED = 2**13  # in longer rows, so few accumulators would cost accuracy
_CHUNK_COST = 2**17  # some 10 microseconds
_LEAST_UNROLLED = 2**15  # unrolling less work only adds compile time


def work(nest: Nest) -> int:
    """Returns a rough count of scalar operations."""
    total = _points(nest.variables) * (_sweep_cost(nest.expressions) + 2 * len(nest.writes))
    for expr in _reductions(nest):
        total += _points([*expr.variables, *expr.reduced]) * (_sweep_cost(expr.operands) + 1)
    return total


def build(nest: Nest, cpu: Cpu, knobs: Knobs, *, is_shared: bool) -> ir.Function:
    is_small = nest.is_rare or (is_shared and sizes.hint(work(nest)) < _LEAST_UNROLLED)
    map_vectors = 1 if is_small else _MAP_VECTORS
    spans = _spans(nest)
    if spans and _can_vectorise(nest, spans[-1]):
        column_reductions = [e for e in _reductions(nest) if spans[-1].variables[-1] in e.variables]
        streams = any(len(e.reduced) == 1 and _waits_for_memory(e, cpu) for e in column_reductions)
        reduction_vectors = _STREAM_VECTORS if streams else _SWEEP_VECTORS
        vectors = (
            knobs.get("sweep_vectors", reduction_vectors) if column_reductions else map_vectors
        )
        spans[-1] = spans[-1]._replace(lanes=vectors * _lanes(nest, cpu))
        rereads = _rereads_a_large_table if column_reductions else transposing.splits_short_rows
        if rereads(nest, spans):
            spans[-2:] = spans[-1], spans[-2]

    def write(scope: Scope, _: Values) -> None:
        scope.write(nest.writes)

    grouped = _grouped_rows(nest, spans, cpu, knobs.get("group_rows", _GROUP_ROWS))
    spans, body = grouped or transposing.tiled(nest, spans, cpu) or (spans, write)
    shared = spans if grouped else spans[: _shareable(nest, spans)]
    cost, chunk_cost = work(nest), knobs.get("chunk_cost", _CHUNK_COST)
    partition = _partition_at_run_time if sizes.is_symbolic(cost) else _partition
    counts, size = partition(shared if is_shared else [], cost, chunk_cost)
    code = Code(nest.slots, math.prod(counts), cpu.lanes(4))
    sweep_vectors = knobs.get("sweep_vectors", _GROUP_VECTORS if grouped else _SWEEP_VECTORS)
    sweep_bytes = sweep_vectors * cpu.family.vector_bytes
    prefetches = _prefetches(nest, cpu) if knobs.get("prefetch", not grouped) else {}
    scope = Scope(code, sweep_bytes, _reused(nest), prefetches)
    if counts:
        *positions, number = unflatten(code.chunk, counts)
        for position in positions:
            scope = scope.bind(spans.pop(0).at(position))
        spans[0] = spans[0]._replace(block=Block(number, size))
    scope.sweep(spans, nest.expressions, body)
    return code.finish()


def write_inline(nest: Nest, code: Code, cpu: Cpu) -> None:
    """Writes a small nest into another kernel's code."""
    spans = _spans(nest)
    if spans and _can_vectorise(nest, spans[-1]):
        spans[-1] = spans[-1]._replace(lanes=_lanes(nest, cpu))
    scope = Scope(code, _SWEEP_VECTORS * cpu.family.vector_bytes)
    scope.sweep(spans, nest.expressions, lambda inner, _: inner.write(nest.writes))


def _lanes(nest: Nest, cpu: Cpu) -> int:
    widest = max(expr.dtype.itemsize for expr in walk(nest.expressions))
    return cpu.lanes(max(widest, 2))


def _points(variables: Sequence[Var]) -> int:
    return math.prod(variable.extent for variable in variables)


def _typical_points(variables: Sequence[Var]) -> int:
    return sizes.hint(_points(variables))


def _sweep_cost(roots: Sequence[Expr]) -> int:
    return sum(expr.cost for expr in walk(roots, lambda expr: not isinstance(expr, Reduce)))


def _reductions(nest: Nest) -> list[Reduce]:
    return [expr for expr in walk(nest.expressions) if isinstance(expr, Reduce)]


def _spans(nest: Nest) -> list[Span]:
    if nest.serial:
        return [Span((variable,)) for variable in nest.variables]
    return merge_variables(nest.variables, nest.expressions, (w.index for w in nest.writes))


def _shareable(nest: Nest, spans: Sequence[Span]) -> int:
    """Counts the outer loops that threads can divide without repeating a row's reductions."""
    reductions = [expr.variables for expr in _reductions(nest)]
    for count, span in enumerate(spans):
        variable = span.variables[-1]
        if variable in nest.serial or (reductions and all(variable not in v for v in reductions)):
            return count
    return len(spans)


def _can_vectorise(nest: Nest, span: Span) -> bool:
    """It cannot if lanes are better spent along rows that each point of this loop reduces."""
    variable = span.variables[-1]
    for reduction in _reductions(nest):
        if variable in reduction.variables and _typical_points(reduction.reduced) >= _SHORTEST_ROW:
            reads = [expr.index for expr in walk(reduction.operands) if isinstance(expr, Read)]
            if _scattered(reads, reduction.reduced[-1]) < _scattered(reads, variable):
                return False
    return variable not in nest.serial


def _rereads_a_large_table(nest: Nest, spans: Sequence[Span]) -> bool:
    """Says whether each step of the last loop but one reads the same weights, too many for L1."""
    last_two, reductions = {span.variables[-1] for span in spans[-2:]}, _reductions(nest)
    if len(spans) < 2 or nest.serial or not all(last_two <= r.variables for r in reductions):
        return False
    return any(
        _typical_points([*spans[-1].variables, *reduction.reduced]) * read.dtype.itemsize
        >= _LARGE_TABLE_BYTES
        for reduction in reductions
        for read in walk(reduction.operands)
        if isinstance(read, Read)
        and read.variables & last_two == {spans[-1].variables[-1]}
        and read.variables >= {*reduction.reduced}
    )


def _waits_for_memory(reduction: Reduce, cpu: Cpu) -> bool:
    is_large = _typical_points([*reduction.variables, *reduction.reduced]) * 4 > cpu.family.l2_bytes
    return is_large and _sweep_cost(reduction.operands) < _WORTH_KEEPING


def _grouped_rows(
    nest: Nest, spans: Sequence[Span], cpu: Cpu, height: int
) -> tuple[list[Span], transposing.LoopBody] | None:
    """Returns loops that end in one over groups of rows, and the body that writes a group.

    A cheap reduction of a large array waits for memory, which serves several streams faster.
    """
    reductions = _reductions(nest)
    if len(reductions) != 1 or not spans or spans[-1].lanes > 1 or nest.serial:
        return None
    (reduction,), (*outer, rows) = reductions, spans
    is_row = rows.variables[-1] in reduction.variables
    is_short = _typical_points(reduction.reduced) <= _LONGEST_GROUPED
    if not (is_row and is_short and _waits_for_memory(reduction, cpu)):
        return None
    group = Var("group", sizes.ceil_divide(rows.extent, height))

    def write_group(scope: Scope, _: Values) -> None:
        code = scope.code

        def write_row(row: Index, total: ir.Value) -> None:
            inner = scope.bind(rows.at(row))
            inner.values[reduction] = total
            inner.write(nest.writes)

        def write(first: Index, count: int) -> None:
            places = [rows.at(row) for row in code.rows_from(first, count, rows.extent)]
            for number, total in enumerate(scope.bind(places[0]).reduce(reduction, places)):
                row = first + number
                code.if_within(row, rows.extent, functools.partial(write_row, row, total))

        code.strips(rows.extent, height, Block(scope.bindings[group], height), write)

    return [*outer, Span((group,))], write_group


def _scattered(indices: Sequence[Index], variable: Var) -> int:
    """Counts how many of the accesses would be gathers if lanes ran along `variable`."""

    def is_scattered(index: Index) -> bool:
        step = index.stride(variable)
        return step not in (-1, 0, 1)

    return sum(map(is_scattered, indices))


def _partition(spans: Sequence[Span], cost: int, chunk_cost: int) -> tuple[list[int], int]:
    """Cuts the outer loops into chunks that each have about `chunk_cost` of the whole `cost`.

    A chunk takes one position of each loop before the last that is cut, and a block of that one.
    It returns the number of parts along each, and the block's size.
    """
    counts: list[int] = []
    size, wanted = 1, min(cost // chunk_cost, _MOST_CHUNKS)
    for span in spans:
        parts = wanted // math.prod(counts)
        if parts < 2 or size > 1:
            break
        size = -(-span.extent // (parts * span.lanes)) * span.lanes
        counts.append(-(-span.extent // size))
    return counts, size


def _partition_at_run_time(
    spans: Sequence[Span], cost: int, chunk_cost: int
) -> tuple[list[int], int]:
    """Works like `_partition`. Hints say which loop is cut, and the call's sizes how finely."""
    counts: list[int] = []
    for span in spans:
        cost //= span.extent
        if span is spans[-1] or span.lanes > 1 or sizes.hint(cost) <= chunk_cost:
            size = (chunk_cost // sizes.maximum(cost * span.lanes, 1) + 1) * span.lanes
            return [*counts, sizes.ceil_divide(span.extent, size)], size
        counts.append(span.extent)
    return [], 1


def _prefetches(nest: Nest, cpu: Cpu) -> dict[Expr, list[tuple[int, Index]]]:
    """While its costliest sweep computes, a row asks for its own output and the next row's input.

    Otherwise the sweeps that wait for memory and those that compute would take turns.
    """
    if len(nest.variables) < 2 or _typical_points(nest.variables) * 4 <= cpu.family.l2_bytes:
        return {}
    *_, row, column = nest.variables
    sweeps = [r for r in _reductions(nest) if r.reduced == (column,) and row in r.variables]
    if not sweeps:
        return {}

    def is_streamed(index: Index) -> bool:
        return index.stride(column) == 1 and bool(index.stride(row)) and not lookups(index)

    reads = [e for e in walk(nest.expressions) if isinstance(e, Read) and is_streamed(e.index)]
    places = [(read.slot, read.index + (read.index.stride(row) or 0)) for read in reads]
    places += [(write.slot, write.index) for write in nest.writes if is_streamed(write.index)]
    costliest = max(sweeps, key=lambda sweep: _sweep_cost(sweep.operands))
    return {
        costliest: [
            place for place in places if place[1].variables <= {*costliest.variables, column}
        ]
    }


def _reused(nest: Nest) -> frozenset[Expr]:
    """Finds the largest costly expressions that more than one sweep of a row needs."""

    def in_sweep(expr: Expr) -> bool:
        return not isinstance(expr, Reduce)

    sweeps = [nest.expressions, *(reduction.operands for reduction in _reductions(nest))]
    uses = collections.Counter(expr for roots in sweeps for expr in walk(roots, in_sweep))
    largest = {
        expr
        for roots in sweeps
        for expr in walk(roots, lambda expr: in_sweep(expr) and uses[expr] == 1)
        if uses[expr] > 1 and in_sweep(expr)
    }
    return frozenset(
        expr
        for expr in largest
        if sum(part.cost for part in walk([expr], in_sweep) if part.variables >= expr.variables)
        >= _WORTH_KEEPING
    )
