"""The gemm template: pack, register tile, fused epilogue.

A chunk owns a block of the result. For each block of the depth it packs the right operand into
panels, then sweeps strips of the left operand across them. Finished sums wait in scratch memory,
still in cache, for the epilogue, which is an ordinary map. Packing is where operands are rounded,
widened and gathered, so the tile only ever sees plain numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from npujit.lowering.cpus import Cpu
from npujit.lowering.kernels.formula import Gemm, walk
from npujit.lowering.kernels.gemm_schedule import GemmSchedule, stride_along
from npujit.lowering.kernels.scope import Scope, Span
from npujit.lowering.loops import ir
from npujit.lowering.loops.code import Block, Code, Values
from npujit.lowering.loops.index import ZERO, Index, flatten, lane, unflatten

Accumulate = Callable[[Index, int, Values], Values]
_ROW_PADDING = 16  # elements; keeps the rows of a scratch block out of each other's cache sets


def work(gemm: Gemm) -> int:
    return math.prod(v.extent for v in (gemm.batch, gemm.row, gemm.depth, gemm.column))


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
        if schedule.packs_left:
            self.strip = code.scratch("strip", self.dtype, schedule.tile_rows * self.left_pitch)
        if schedule.packs_right:
            self.panels = code.scratch("panels", self.dtype, schedule.block_depth * sizes[2])

    def write(self) -> ir.Function:
        gemm, operands = self.gemm, [self.gemm.left, self.gemm.right]

        def multiply_blocks(scope: Scope, _: Values) -> None:
            scope.hoist(operands, [gemm.row, gemm.depth, gemm.column])
            self.code.loop(
                ZERO,
                ZERO + self.depth_blocks,
                lambda number, _: self._multiply_block(
                    scope, Block(number, self.schedule.block_depth)
                ),
            )

        Scope(self.code).sweep([Span((gemm.batch,), block=self.batches)], operands, multiply_blocks)
        return self.code.finish()

    def _multiply_block(self, scope: Scope, depths: Block) -> None:
        code, schedule = self.code, self.schedule
        if schedule.packs_right:
            self._pack_right(scope, depths)

        def multiply_strip(row: Index, height: int, _: Values) -> None:
            if schedule.packs_left:
                self._pack_left(scope, depths, row, height)
            code.steps(
                self.gemm.column.extent,
                schedule.tile_columns,
                lambda column, width, _: self._tile(scope, depths, row, height, column, width),
                block=self.columns,
            )

        def finish_strip(row: Index, _: Values) -> None:
            first = row * schedule.tile_rows
            stop = code.minimum(first + schedule.tile_rows, self.gemm.row.extent)
            code.loop(first, stop, lambda each, _: self._epilogue(scope, first, each))

        def strip(number: Index, _: Values) -> None:
            extent, one = self.gemm.row.extent, Block(number, schedule.tile_rows)
            code.steps(extent, schedule.tile_rows, multiply_strip, block=one)
            code.when(
                depths.number, "equal", self.depth_blocks - 1, lambda: finish_strip(number, ())
            )

        strips = -(-self.gemm.row.extent // schedule.tile_rows)
        first = self.rows.number * (schedule.block_rows // schedule.tile_rows)
        code.loop(
            first, code.minimum(first + schedule.block_rows // schedule.tile_rows, strips), strip
        )

    def _panel_index(self, depths: Block, depth: Index, column: Index) -> Index:
        width = self.schedule.tile_columns
        panel = column // width - self.columns.number * (self.columns.size // width)
        return (panel * depths.size + depth - depths.start) * width + column % width

    def _sum_index(self, strip: Index, row: Index, column: Index) -> Index:
        first = self.rows.start if self.depth_blocks > 1 else strip
        return (row - first) * self.sum_pitch + column - self.columns.start

    def _pack_right(self, scope: Scope, depths: Block) -> None:
        gemm, width = self.gemm, self.schedule.tile_columns

        def copy(inner: Scope, _: Values) -> None:
            index = self._panel_index(
                depths, inner.bindings[gemm.depth], inner.bindings[gemm.column]
            )
            self.code.store(self.panels, index, inner.value(gemm.right))

        spans = [Span((gemm.depth,), block=depths), Span((gemm.column,), width, self.columns)]
        # Walk the operand in the order in which it lies.
        width = min(width, gemm.column.extent)
        depth_stride = stride_along(gemm.right, gemm.column, width, gemm.depth) or 0
        scope.sweep(spans if depth_stride > width else spans[::-1], [gemm.right], copy)

    def _pack_left(self, scope: Scope, depths: Block, row: Index, height: int) -> None:
        gemm = self.gemm

        def copy(inner: Scope, _: Values) -> None:
            depth = inner.bindings[gemm.depth]
            index = self._strip_index(depths, inner.bindings[gemm.row] - row, depth)
            self.code.store(self.strip, index, inner.value(gemm.left))

        if self._left_is_transposed():
            across = scope.bind({gemm.row: row + lane(height).index})
            across.sweep([Span((gemm.depth,), block=depths)], [gemm.left], copy)
            return
        lanes = math.gcd(self.schedule.tile_columns, depths.size)
        along = [Span((gemm.depth,), lanes, depths)]
        self.code.loop(
            ZERO,
            ZERO + height,
            lambda offset, _: scope.bind({gemm.row: row + offset}).sweep(along, [gemm.left], copy),
        )

    def _left_is_transposed(self) -> bool:
        gemm = self.gemm
        return (
            stride_along(gemm.left, gemm.row, self.schedule.tile_rows) == 1
            and gemm.depth.extent > 1
        )

    def _strip_index(self, depths: Block, offset: Index, depth: Index) -> Index:
        if self._left_is_transposed():
            return (depth - depths.start) * self.schedule.tile_rows + offset
        return offset * self.left_pitch + depth - depths.start

    def _tile(
        self, scope: Scope, depths: Block, row: Index, height: int, column: Index, width: int
    ) -> None:
        code, gemm, schedule = self.code, self.gemm, self.schedule
        columns = column + lane(width).index

        def left(offset: int, depth: Index) -> ir.Value:
            if schedule.packs_left:
                return code.load(self.strip, self._strip_index(depths, ZERO + offset, depth))
            return scope.bind({gemm.row: row + offset, gemm.depth: depth}).value(gemm.left)

        def right(depth: Index) -> ir.Value:
            if schedule.packs_right:
                return code.load(self.panels, self._panel_index(depths, depth, columns))
            return scope.bind({gemm.depth: depth, gemm.column: columns}).value(gemm.right)

        def accumulate(first: Index, count: int, sums: Values) -> Values:
            for depth in (first + step for step in range(count)):
                b = right(depth)
                sums = [
                    code.apply("multiply_add", left(i, depth), b, s) for i, s in enumerate(sums)
                ]
            return sums

        sums = self._over_depth(depths, accumulate, [code.literal(0, self.dtype, width)] * height)
        places = [self._sum_index(row, row + offset, columns) for offset in range(height)]

        def store(adds: bool) -> None:
            for place, value in zip(places, sums, strict=True):
                total = code.apply("add", code.load(self.sums, place), value) if adds else value
                code.store(self.sums, place, total)

        code.when(depths.number, "equal", 0, lambda: store(adds=False))
        code.when(depths.number, "greater", 0, lambda: store(adds=True))

    def _over_depth(self, depths: Block, accumulate: Accumulate, sums: Values) -> Values:
        code, extent = self.code, self.gemm.depth.extent
        run, unroll = self.schedule.depth_run, self.schedule.unroll
        if run == extent:  # unrolled steps, then the odd ones that only the last block has
            first = depths.number * (depths.size // unroll)
            stop = code.minimum(first + depths.size // unroll, extent // unroll)
            sums = code.loop(first, stop, lambda i, s: accumulate(i * unroll, unroll, s), sums)
            end = code.minimum(depths.start + depths.size, extent)
            return code.loop(
                ZERO + (extent - extent % unroll), end, lambda i, s: accumulate(i, 1, s), sums
            )

        def over_run(number: Index, sums: Values) -> Values:
            return code.steps(run, unroll, lambda i, n, s: accumulate(number * run + i, n, s), sums)

        first = depths.number * (depths.size // run)
        return code.loop(
            first, code.minimum(first + depths.size // run, extent // run), over_run, sums
        )

    def _epilogue(self, scope: Scope, strip: Index, row: Index) -> None:
        gemm, nest = self.gemm, self.gemm.epilogue
        batch, extents = scope.bindings[gemm.batch], [v.extent for v in nest.variables]
        widest = max(expr.dtype.itemsize for expr in walk(nest.expressions))
        lanes = math.gcd(2 * self.cpu.lanes(max(widest, 4)), self.columns.size)

        def finish(column: Index, width: int, _: Values) -> None:
            columns = column + lane(width).index
            point = unflatten(flatten([batch, row, columns], self.shape), extents)
            inner = scope.bind(dict(zip(nest.variables, point, strict=True)))
            inner.values[gemm.product] = self.code.load(
                self.sums, self._sum_index(strip, row, columns)
            )
            inner.write(nest.writes)

        self.code.steps(gemm.column.extent, lanes, finish, block=self.columns)
