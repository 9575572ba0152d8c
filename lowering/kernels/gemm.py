"""The gemm template: pack, register tile, fused epilogue.

A chunk owns a block of the result. For each block of the depth it packs the right operand into
panels, then sweeps strips of the left operand across them. Finished sums wait in scratch memory,
still in cache, for the epilogue, which is an ordinary map. Packing is where operands are rounded,
widened and gathered, so the tile only ever sees plain numbers.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

from npujit.lowering.cpus import Cpu
from npujit.lowering.kernels import transposing
from npujit.lowering.kernels.formula import Gemm, walk
from npujit.lowering.kernels.gemm_schedule import GemmSchedule, Packing, underlying_read
from npujit.lowering.kernels.scope import Scope, Span
from npujit.lowering.loops import ir
from npujit.lowering.loops.code import Block, Code, Values
from npujit.lowering.loops.index import ZERO, Index, flatten, lane, unflatten

_ROW_PADDING = 16  # elements; keeps the rows of a scratch block out of each other's cache sets
_ROWS_AHEAD = 16  # while packing; it gains 1 to 6%


def build(gemm: Gemm, cpu: Cpu, schedule: GemmSchedule) -> ir.Function:
    return _Writer(gemm, cpu, schedule).write()


class _Writer:
    def __init__(self, gemm: Gemm, cpu: Cpu, schedule: GemmSchedule) -> None:
        self.gemm, self.cpu, self.schedule = gemm, cpu, schedule
        self.dtype = gemm.product.dtype
        sizes = schedule.block_batches, schedule.block_rows, schedule.block_columns
        self.shape = [variable.extent for variable in (gemm.batch, gemm.row, gemm.column)]
        counts = [-(-extent // size) for extent, size in zip(self.shape, sizes, strict=True)]
        self.code = code = Code(gemm.epilogue.slots, math.prod(counts))
        self.batches, self.rows, self.columns = map(Block, unflatten(code.chunk, counts), sizes)

        self.depth_blocks = -(-gemm.depth.extent // schedule.block_depth)
        self.sum_pitch = schedule.block_columns + _ROW_PADDING
        self.left_pitch = schedule.block_depth + _ROW_PADDING
        sum_rows = schedule.block_rows if self.depth_blocks > 1 else schedule.tile_rows
        self.sums = code.scratch("sums", self.dtype, sum_rows * self.sum_pitch)
        if schedule.left is not Packing.NONE:
            self.strips = code.scratch("strips", self.dtype, schedule.group_rows * self.left_pitch)
        if schedule.right is not Packing.NONE:
            self.panels = code.scratch("panels", self.dtype, schedule.block_depth * sizes[2])

    def write(self) -> ir.Function:
        gemm, operands = self.gemm, [self.gemm.left, self.gemm.right]

        def multiply_blocks(scope: Scope, _: Values) -> None:
            scope.hoist(operands, [gemm.row, gemm.depth, gemm.column])
            self.code.blocks(
                gemm.depth.extent,
                self.schedule.block_depth,
                lambda depths: self._multiply_block(scope, depths),
            )

        Scope(self.code).sweep([Span((gemm.batch,), block=self.batches)], operands, multiply_blocks)
        return self.code.finish()

    def _multiply_block(self, scope: Scope, depths: Block) -> None:
        code, schedule, rows = self.code, self.schedule, self.gemm.row.extent
        if schedule.right is not Packing.NONE:
            self._pack_right(scope, depths)

        def multiply_group(group: Block) -> None:
            if schedule.left is not Packing.NONE:
                self._pack_left(scope, depths, group)
            code.blocks(rows, schedule.tile_rows, lambda strip: multiply_strip(group, strip), group)

        def multiply_strip(group: Block, strip: Block) -> None:
            def across(row: Index, height: int, _: Values) -> None:
                code.steps(
                    self.gemm.column.extent,
                    schedule.panel_columns * schedule.tile_panels,
                    lambda column, width, _: self._tile(
                        scope, depths, group, row, height, column, width
                    ),
                    block=self.columns,
                )

            def finish() -> None:
                code.blocks(rows, 1, lambda row: self._epilogue(scope, strip, row.start), strip)

            code.steps(rows, schedule.tile_rows, across, block=strip)
            if not schedule.finishes_tiles:
                code.when(depths.number, "equal", self.depth_blocks - 1, finish)

        code.blocks(rows, schedule.group_rows, multiply_group, self.rows)

    def _panel_index(self, depths: Block, depth: Index, column: Index) -> Index:
        return _interleaved(self.schedule.panel_columns, self.columns, column, depths, depth)

    def _strip_index(self, depths: Block, depth: Index, group: Block, row: Index) -> Index:
        if self.schedule.left is Packing.ACROSS_DEPTH:
            return _interleaved(self.schedule.tile_rows, group, row, depths, depth)
        return (row - group.start) * self.left_pitch + depth - depths.start

    def _sum_index(self, strip_start: Index, row: Index, column: Index) -> Index:
        first = self.rows.start if self.depth_blocks > 1 else strip_start
        return (row - first) * self.sum_pitch + column - self.columns.start

    def _pack_right(self, scope: Scope, depths: Block) -> None:
        gemm, place = self.gemm, functools.partial(self._panel_index, depths)

        read, width = underlying_read(gemm.right), self.schedule.panel_columns
        pitch = read and read.index.stride(gemm.depth)
        # The hardware does not foresee short runs that lie a page or more apart.
        jumps = self.schedule.right is Packing.ACROSS_DEPTH and self.columns.size < self.shape[2]
        ahead = [(read.slot, read.index + _ROWS_AHEAD * pitch)] if read and pitch and jumps else []

        def copy(inner: Scope, _: Values) -> None:
            index = place(inner.bindings[gemm.depth], inner.bindings[gemm.column])
            self.code.store(self.panels, index, inner.value(gemm.right))
            inner.prefetch(ahead, width)

        spans = [
            Span((gemm.depth,), block=depths),
            Span((gemm.column,), width, self.columns),
        ]
        if self.schedule.right is Packing.TURNED:
            transposing.copy_turned(scope, gemm.right, spans, self.panels, place, self.cpu)
        else:
            is_across = self.schedule.right is Packing.ACROSS_DEPTH
            scope.sweep(spans if is_across else spans[::-1], [gemm.right], copy)

    def _pack_left(self, scope: Scope, depths: Block, group: Block) -> None:
        gemm, schedule = self.gemm, self.schedule

        def copy(inner: Scope, _: Values) -> None:
            index = self._strip_index(
                depths, inner.bindings[gemm.depth], group, inner.bindings[gemm.row]
            )
            self.code.store(self.strips, index, inner.value(gemm.left))

        if schedule.left is Packing.ACROSS_DEPTH:
            spans = Span((gemm.depth,), block=depths), Span((gemm.row,), schedule.tile_rows, group)
        else:
            spans = (
                Span((gemm.row,), block=group),
                Span((gemm.depth,), schedule.panel_columns, depths),
            )
        scope.sweep(spans, [gemm.left], copy)

    def _tile(
        self,
        scope: Scope,
        depths: Block,
        group: Block,
        row: Index,
        height: int,
        column: Index,
        width: int,
    ) -> None:
        code, gemm, schedule = self.code, self.gemm, self.schedule
        rows, panel = [row + offset for offset in range(height)], schedule.panel_columns
        # An odd width that spans registers would be shuffled in every step, so the tail is cut up.
        starts = [*range(0, width - width % panel, panel)]
        starts += range(width - width % panel, width, panel // self.cpu.family.tile_vectors)
        widths = {start: stop - start for start, stop in itertools.pairwise([*starts, width])}
        vectors = [column + start + lane(count).index for start, count in widths.items()]

        def left(row: Index, depth: Index) -> ir.Value:
            if schedule.left is Packing.NONE:
                return scope.bind({gemm.row: row, gemm.depth: depth}).value(gemm.left)
            return code.load(self.strips, self._strip_index(depths, depth, group, row))

        def right(depth: Index, columns: Index) -> ir.Value:
            if schedule.right is Packing.NONE:
                return scope.bind({gemm.depth: depth, gemm.column: columns}).value(gemm.right)
            return code.load(self.panels, self._panel_index(depths, depth, columns))

        def accumulate(first: Index, count: int, sums: Values) -> Values:
            if schedule.prefetches_right and count > 1:
                self._prefetch_next_block(scope, row, first, count, column)
            for depth in (first + step for step in range(count)):
                rights, before = [right(depth, columns) for columns in vectors], iter(sums)
                lefts = (left(row, depth) for row in rows)
                sums = [
                    code.apply("multiply_add", a, b, next(before)) for a in lefts for b in rights
                ]
            return sums

        zeros = [code.literal(0, self.dtype, count) for count in widths.values()] * height
        sums = self._over_depth(depths, accumulate, zeros)
        points = [*itertools.product(rows, vectors)]
        if schedule.finishes_tiles:
            for point, total in zip(points, sums, strict=True):
                self._finish(scope, *point, total)
            return
        places = [self._sum_index(row, *point) for point in points]

        def store(adds: bool) -> None:
            for place, value in zip(places, sums, strict=True):
                total = code.apply("add", code.load(self.sums, place), value) if adds else value
                code.store(self.sums, place, total)

        code.when(depths.number, "equal", 0, lambda: store(adds=False))
        code.when(depths.number, "greater", 0, lambda: store(adds=True))

    def _prefetch_next_block(
        self, scope: Scope, row: Index, first: Index, count: int, column: Index
    ) -> None:
        """Asks for the same depths in the block of panels that this thread likely gets next.

        The strips share them out, so that requests flow evenly for as long as the block lasts.
        """
        gemm, schedule = self.gemm, self.schedule
        read = underlying_read(gemm.right)
        assert read
        for turn in range(0, count, -(-schedule.block_rows // schedule.tile_rows)):
            depth = first + (row // schedule.tile_rows + turn) % count
            here = scope.bind({gemm.depth: depth, gemm.column: column}).index(read.index)
            ahead = here + self.columns.size * gemm.depth.extent
            self.code.prefetch(read.slot, ahead, schedule.panel_columns)

    def _over_depth(
        self, depths: Block, accumulate: Callable[[Index, int, Values], Values], sums: Values
    ) -> Values:
        code, extent = self.code, self.gemm.depth.extent
        run, unroll = self.schedule.depth_run, self.schedule.unroll
        if run == extent:  # unrolled steps, then the odd ones that only the last block has
            bounds = code.bounds(extent // unroll, unroll, depths)
            sums = code.loop(*bounds, lambda i, s: accumulate(i * unroll, unroll, s), sums)
            if extent % unroll == 0:
                return sums
            odd = ZERO + (extent - extent % unroll), code.bounds(extent, 1, depths)[1]
            return code.loop(*odd, lambda i, s: accumulate(i, 1, s), sums)

        def over_run(number: Index, sums: Values) -> Values:
            return code.steps(run, unroll, lambda i, n, s: accumulate(number * run + i, n, s), sums)

        return code.loop(*code.bounds(extent // run, run, depths), over_run, sums)

    def _epilogue(self, scope: Scope, strip: Block, row: Index) -> None:
        gemm, nest = self.gemm, self.gemm.epilogue
        widest = max(expr.dtype.itemsize for expr in walk(nest.expressions))
        lanes = math.gcd(2 * self.cpu.lanes(max(widest, 4)), self.columns.size)

        def finish(column: Index, width: int, _: Values) -> None:
            columns = column + lane(width).index
            total = self.code.load(self.sums, self._sum_index(strip.start, row, columns))
            self._finish(scope, row, columns, total)

        self.code.steps(gemm.column.extent, lanes, finish, block=self.columns)

    def _finish(self, scope: Scope, row: Index, columns: Index, total: ir.Value) -> None:
        nest, place = self.gemm.epilogue, [scope.bindings[self.gemm.batch], row, columns]
        point = unflatten(flatten(place, self.shape), [v.extent for v in nest.variables])
        inner = scope.bind(dict(zip(nest.variables, point, strict=True)))
        inner.values[self.gemm.product] = total
        inner.write(nest.writes)


def _interleaved(width: int, block: Block, position: Index, depths: Block, depth: Index) -> Index:
    """The layout that the tile streams through: for each `width` positions, all their depths."""
    number = position // width - block.number * (block.size // width)
    return (number * depths.size + depth - depths.start) * width + position % width
