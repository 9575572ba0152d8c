"""The gemm template: pack, register tile, fused epilogue.

A chunk owns a block of the result. For each block of the depth it packs the right operand into
panels, then passes strips of the left operand across them. Finished sums wait in scratch memory,
still in cache, for the epilogue, which is an ordinary map. Packing is where operands are rounded,
widened and gathered, so the tile only ever sees plain numbers. A `Gemm` and its schedule go in, and
a function of the loop IR comes out.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from npujit.lowering.cpus import Cpu
from npujit.lowering.kernels import transposing
from npujit.lowering.kernels.formula import Expr, Gemm, Read, walk
from npujit.lowering.kernels.gemm_schedule import GemmSchedule, Packing, underlying_read
from npujit.lowering.kernels.scope import Scope, Span
from npujit.lowering.loops import ir
from npujit.lowering.loops.code import Block, Code, Values, is_ragged
from npujit.lowering.loops.index import ZERO, Index, Var, flatten, lane, unflatten
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import FLOAT32, FLOAT64
from npujit.runtime.memory import ALIGNMENT

_ROW_PADDING = 16  # elements; keeps the rows of a scratch block out of each other's cache sets
_ROWS_AHEAD = 16  # while packing; it gains 1 to 6%
# Over fewer depths, a call and its arguments would cost more than 1% of the tile's time.
_SHALLOWEST_CALL = 128
_FEWEST_STREAMS = 8  # of all strips together; with AVX2, 4 and 16 were slower for few rows
_RUN_TIME_STREAMS = 4  # of an inlined tile; with few strips, a part of the block goes unasked
_HEIGHT_STEP = 2  # Each height is a microkernel to compile.


def build(gemm: Gemm, cpu: Cpu, schedule: GemmSchedule) -> ir.Function:
    return _Writer(gemm, cpu, schedule).write()


class _Tile(NamedTuple):
    """The part of the result whose sums fit in registers, over one block of the depth."""

    depths: Block
    group: Block  # The rows of the left operand that were packed together.
    row: Index
    height: int
    column: Index
    width: int


class _Writer:
    def __init__(self, gemm: Gemm, cpu: Cpu, schedule: GemmSchedule) -> None:
        self.gemm, self.cpu, self.schedule = gemm, cpu, schedule
        self.dtype, operands = gemm.product.dtype, gemm.left.dtype
        blocks = schedule.block_batches, schedule.block_rows, schedule.block_columns
        self.shape = [variable.extent for variable in (gemm.batch, gemm.row, gemm.column)]
        counts = [*map(sizes.ceil_divide, self.shape, blocks)]
        tail_lanes = schedule.panel_columns // cpu.family.tile_vectors
        self.code = code = Code(gemm.epilogue.slots, math.prod(counts), tail_lanes)
        self.batches, self.rows, self.columns = map(Block, unflatten(code.chunk, counts), blocks)

        self.depth_blocks = sizes.ceil_divide(gemm.depth.extent, schedule.block_depth)
        widest = sizes.highest(schedule.block_columns)
        self.sum_pitch = widest + _ROW_PADDING
        self.left_pitch = schedule.block_depth + _ROW_PADDING
        sum_rows = schedule.block_rows if self.depth_blocks != 1 else schedule.tile_rows
        self.sums = code.scratch("sums", self.dtype, sizes.highest(sum_rows) * self.sum_pitch)
        if schedule.left is not Packing.NONE:
            self.strips = code.scratch("strips", operands, schedule.group_rows * self.left_pitch)
        if schedule.right is not Packing.NONE:
            self.panels = code.scratch("panels", operands, schedule.block_depth * widest)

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
            def across(row: Index, height: int) -> None:
                code.steps(
                    self.gemm.column.extent,
                    schedule.panel_columns * schedule.tile_panels,
                    lambda column, width, _: self._tile(
                        scope, _Tile(depths, group, row, height, column, width)
                    ),
                    block=self.columns,
                )

            def finish() -> None:
                code.blocks(rows, 1, lambda row: self._epilogue(scope, strip, row.start), strip)

            code.strips(rows, schedule.tile_rows, strip, across)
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
        first = self.rows.start if self.depth_blocks != 1 else strip_start
        return (row - first) * self.sum_pitch + column - self.columns.start

    def _pack_right(self, scope: Scope, depths: Block) -> None:
        gemm, place = self.gemm, functools.partial(self._panel_index, depths)

        read, width = underlying_read(gemm.right), self.schedule.panel_columns
        pitch = read and read.index.stride(gemm.depth)
        is_whole = sizes.at_most(self.shape[2], self.columns.size)
        # The hardware does not foresee short runs that lie a page or more apart.
        jumps = self.schedule.right is Packing.ACROSS_DEPTH and not is_whole
        ahead = [(read.slot, read.index + _ROWS_AHEAD * pitch)] if read and pitch and jumps else []

        def copy(inner: Scope, _: Values) -> None:
            index = place(inner.bindings[gemm.depth], inner.bindings[gemm.column])
            self.code.store(self.panels, index, inner.value(gemm.right))
            inner.prefetch(ahead, width)

        spans = [
            Span((gemm.depth,), block=depths),
            Span((gemm.column,), width, self.columns),
        ]
        if self.schedule.right is Packing.TRANSPOSED:
            transposing.copy_transposed(scope, gemm.right, spans, self.panels, place, self.cpu)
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
                Span((gemm.depth,), schedule.packed_depths, depths),
            )
        scope.sweep(spans, [gemm.left], copy)

    def _tile(self, scope: Scope, tile: _Tile) -> None:
        code, rows = self.code, self.gemm.row.extent
        if not (call := self._microkernel_call(scope, tile)):
            self._inline_tile(scope, tile)
        elif is_ragged(rows, self.schedule.tile_rows):
            # A switch over heights spares the last strip all but one of the rows that it lacks.
            present = code.minimum(tile.row * -1 + rows, tile.height)
            case = (present * -1 + tile.height) // _HEIGHT_STEP
            for number, height in enumerate(range(tile.height, 0, -_HEIGHT_STEP)):
                lower = call.microkernel._replace(rows=height)
                shorter = dataclasses.replace(call, microkernel=lower, lefts=call.lefts[:height])
                code.when(case, "equal", number, functools.partial(code.multiply_tile, shorter))
        else:
            code.multiply_tile(call)

    def _rows_read(self, tile: _Tile) -> list[Index]:
        """Packed rows lie in scratch memory, which has room for whole strips."""
        if self.schedule.left is Packing.NONE:
            return self.code.rows_from(tile.row, tile.height, self.gemm.row.extent)
        return [tile.row + offset for offset in range(tile.height)]

    def _microkernel_call(self, scope: Scope, tile: _Tile) -> ir.MultiplyTile | None:
        """Returns None unless the tile is deep, and both operands lie evenly spaced in memory."""
        code, schedule, depths = self.code, self.schedule, tile.depths
        extent, run, unroll = self.gemm.depth.extent, schedule.depth_run, schedule.unroll
        if (
            schedule.finishes_tiles
            or not (self.gemm.dot or self.dtype in (FLOAT32, FLOAT64))
            or tile.width != schedule.panel_columns
            or sizes.is_symbolic(extent)
            or (min(extent, depths.size) < _SHALLOWEST_CALL and not self.gemm.needs_microkernel)
            or run % unroll
            or not _is_in_memory(self.gemm.left, schedule.left)
            or not _is_in_memory(self.gemm.right, schedule.right)
        ):
            return None

        # The strides are read off the addresses at a symbolic depth.
        depth, columns = Var("depth", extent), lane(tile.width)
        right = self._right_address(scope, tile, depth.index, tile.column + columns.index)
        right_stride = right.offset.stride(depth)
        if not right_stride or sizes.is_symbolic(right_stride) or right.offset.stride(columns) != 1:
            return None
        number, within = Var("run", extent // run), Var("within_run", run)
        rows = [tile.row + offset for offset in range(tile.height)]
        depth_in_run = number.index * run + within.index
        lefts = [self._left_address(scope, tile, row, depth_in_run).offset for row in rows]
        strides = {(left.stride(number), left.stride(within)) for left in lefts}
        run_stride, left_stride = strides.pop()
        if strides or run_stride is None or left_stride is None or sizes.is_symbolic(left_stride):
            return None

        if run == extent:
            start, stop = code.bounds(extent // unroll, unroll, depths)
            runs, steps = ZERO + 1, stop - start
        else:
            start, stop = code.bounds(extent // run, run, depths)
            runs, steps = stop - start, ZERO + run // unroll
        first_right = self._right_address(scope, tile, depths.start, tile.column)
        prefetches = schedule.prefetches_right
        shape = tile.height, tile.width, unroll
        return ir.MultiplyTile(
            ir.Microkernel(
                self.dtype, *shape, left_stride, right_stride, prefetches, self.gemm.dot
            ),
            lefts=tuple(
                self._left_address(scope, tile, row, depths.start) for row in self._rows_read(tile)
            ),
            right=first_right,
            sums=code.address(self.sums, self._sum_index(tile.row, tile.row, tile.column)),
            runs=runs,
            steps=steps,
            left_run_stride=run_stride,
            sum_stride=self.sum_pitch,
            depth_block=depths.number,
            ahead=self._streams(scope, tile) if prefetches else ir.Streams(first_right),
        )

    def _left_address(self, scope: Scope, tile: _Tile, row: Index, depth: Index) -> ir.Address:
        gemm = self.gemm
        if self.schedule.left is Packing.NONE:
            return _address_of(gemm.left, scope.bind({gemm.row: row, gemm.depth: depth}))
        index = self._strip_index(tile.depths, depth, tile.group, row)
        return self.code.address(self.strips, index)

    def _right_address(self, scope: Scope, tile: _Tile, depth: Index, column: Index) -> ir.Address:
        gemm = self.gemm
        if self.schedule.right is Packing.NONE:
            return _address_of(gemm.right, scope.bind({gemm.depth: depth, gemm.column: column}))
        return self.code.address(self.panels, self._panel_index(tile.depths, depth, column))

    def _inline_tile(self, scope: Scope, tile: _Tile) -> None:
        """Writes a tile for this kernel alone, which may compute its operands and its epilogue."""
        code, gemm, schedule = self.code, self.gemm, self.schedule
        depths, group, row, height, column, width = tile
        rows, panel = [row + offset for offset in range(height)], schedule.panel_columns
        rows_read = self._rows_read(tile)
        # An odd width that spans registers would be shuffled in every step, so the tail is cut up.
        starts = [*range(0, width - width % panel, panel)]
        starts += range(width - width % panel, width, panel // self.cpu.family.tile_vectors)
        widths = {start: stop - start for start, stop in itertools.pairwise([*starts, width])}
        vectors = [column + start + lane(count).index for start, count in widths.items()]

        attrs: dict[str, Any] = {"dot": gemm.dot.without_flushing} if gemm.dot else {}
        multiply_add = functools.partial(code.apply, "multiply_add", **attrs)

        def left(row: Index, depth: Index) -> ir.Value:
            if schedule.left is Packing.NONE:
                return scope.bind({gemm.row: row, gemm.depth: depth}).value(gemm.left)
            return code.load(self.strips, self._strip_index(depths, depth, group, row))

        def right(depth: Index, columns: Index) -> ir.Value:
            if schedule.right is Packing.NONE:
                return scope.bind({gemm.depth: depth, gemm.column: columns}).value(gemm.right)
            return code.load(self.panels, self._panel_index(depths, depth, columns))

        def accumulate(first: Index, count: int, sums: Values) -> Values:
            if schedule.prefetches_right and count == schedule.unroll:
                self._prefetch_step(scope, tile, (first - depths.start) // count)
            for depth in (first + step for step in range(count)):
                rights, before = [right(depth, columns) for columns in vectors], iter(sums)
                lefts = (left(row, depth) for row in rows_read)
                sums = [multiply_add(a, b, next(before)) for a in lefts for b in rights]
            return sums

        zeros = [code.literal(0, self.dtype, count) for count in widths.values()] * height
        sums = self._over_depth(depths, accumulate, zeros)
        points = [*itertools.product(rows, vectors)]
        if schedule.finishes_tiles:
            totals = dict(zip(points, sums, strict=True))

            def finish(row: Index) -> None:
                for columns in vectors:
                    self._finish(scope, row, columns, totals[row, columns])

            for each in rows:
                code.if_within(each, gemm.row.extent, functools.partial(finish, each))
            return
        places = [self._sum_index(row, *point) for point in points]

        def store(adds: bool) -> None:
            for place, value in zip(places, sums, strict=True):
                total = code.apply("add", code.load(self.sums, place), value) if adds else value
                code.store(self.sums, place, total)

        code.when(depths.number, "equal", 0, lambda: store(adds=False))
        code.when(depths.number, "greater", 0, lambda: store(adds=True))

    def _next_panel(self, scope: Scope, tile: _Tile) -> ir.Address:
        """Returns where the tile's panel lies in the block that this thread likely gets next."""
        gemm, depths, panel = self.gemm, tile.depths, self.schedule.panel_columns
        batches, _, depth, columns = gemm.extents
        read = underlying_read(gemm.right)
        assert read
        here = scope.bind({gemm.depth: depths.start, gemm.column: tile.column}).index(read.index)
        is_last = (depths.number + 1) // self.depth_blocks
        to_next_columns = self.columns.size * depth - self.depth_blocks * depths.size * panel
        following = here + depths.size * panel + is_last * to_next_columns
        if sizes.same(batches, 1):  # The next block of rows starts over.
            first = scope.bind({gemm.depth: ZERO, gemm.column: ZERO}).index(read.index)
            elements = depth * sizes.ceil_divide(columns, panel) * panel
            following = first + (following - first) % elements
        return self.code.address(read.slot, following)

    def _streams(self, scope: Scope, tile: _Tile) -> ir.Streams:
        """Gives the tile's strip its share of the next panel to prefetch.

        All strips take part, since memory cannot deliver a whole block during the first few. A
        large share is cut into streams, which memory serves a third faster than a single one.
        """
        schedule, (pointer, start) = self.schedule, self._next_panel(scope, tile)
        itemsize, step = pointer.dtype.itemsize, schedule.unroll * schedule.panel_columns
        strips = sizes.ceil_divide(schedule.block_rows, schedule.tile_rows)
        lines = sizes.ceil_divide(step * itemsize, ALIGNMENT)
        streams = sizes.ceil_divide(max(lines, _FEWEST_STREAMS), strips)
        advance = sizes.ceil_divide(step, strips * streams)
        stream = min(tile.depths.size, self.gemm.depth.extent) // schedule.unroll * advance
        strip = (tile.row - self.rows.start) // schedule.tile_rows
        first = ir.Address(pointer, start + strip * (streams * stream))
        return ir.Streams(first, streams, stream * itemsize, advance * itemsize)

    def _prefetch_step(self, scope: Scope, tile: _Tile, number: Index) -> None:
        """Does for a step of an inlined tile what a microkernel does."""
        (pointer, start), streams, stream_bytes, step_bytes = self._streams(scope, tile)
        slot, itemsize = self.code.pointers.index(pointer), pointer.dtype.itemsize
        start += number * (step_bytes // itemsize)
        # A loop here would make LLVM spill the sums.
        for stream in range(_RUN_TIME_STREAMS if sizes.is_symbolic(streams) else streams):
            self.code.prefetch(slot, start + stream * (stream_bytes // itemsize), 1)

    def _over_depth(
        self, depths: Block, accumulate: Callable[[Index, int, Values], Values], sums: Values
    ) -> Values:
        code, extent = self.code, self.gemm.depth.extent
        run, unroll = self.schedule.depth_run, self.schedule.unroll
        if run == extent:  # unrolled steps, then the odd ones that only the last block has
            bounds = code.bounds(extent // unroll, unroll, depths)
            sums = code.loop(*bounds, lambda i, s: accumulate(i * unroll, unroll, s), sums)
            if sizes.divides(unroll, extent):
                return sums
            odd = ZERO + (extent - extent % unroll), code.bounds(extent, 1, depths)[1]
            return code.loop(*odd, lambda i, s: accumulate(i, 1, s), sums)

        def over_run(number: Index, sums: Values) -> Values:
            return code.steps(run, unroll, lambda i, n, s: accumulate(number * run + i, n, s), sums)

        return code.loop(*code.bounds(extent // run, run, depths), over_run, sums)

    def _epilogue(self, scope: Scope, strip: Block, row: Index) -> None:
        gemm, nest = self.gemm, self.gemm.epilogue
        widest = max(expr.dtype.itemsize for expr in walk(nest.expressions))
        lanes = sizes.common_factor(2 * self.cpu.lanes(max(widest, 4)), self.columns.size)

        def finish(column: Index, width: int, _: Values) -> None:
            columns = column + lane(width).index
            total = self.code.load(self.sums, self._sum_index(strip.start, row, columns))
            self._finish(scope, row, columns, total)

        self.code.steps(gemm.column.extent, lanes, finish, block=self.columns)

    def _finish(self, scope: Scope, row: Index, columns: Index, total: ir.Value) -> None:
        gemm, nest = self.gemm, self.gemm.epilogue
        # The axes' own bounds cancel divisions that those of a run-time tail would leave.
        position = flatten([axis.index for axis in (gemm.batch, gemm.row, gemm.column)], self.shape)
        point = unflatten(position, [variable.extent for variable in nest.variables])
        here = scope.bind({gemm.row: row, gemm.column: columns})
        inner = scope.bind(dict(zip(nest.variables, map(here.index, point), strict=True)))
        inner.values[self.gemm.product] = total
        inner.write(nest.writes)


def _is_in_memory(operand: Expr, packing: Packing) -> bool:
    """Whether a tile only has to load the operand, at addresses that do not depend on data."""
    return packing is not Packing.NONE or (isinstance(operand, Read) and not operand.operands)


def _address_of(operand: Expr, scope: Scope) -> ir.Address:
    assert isinstance(operand, Read)
    return scope.code.address(operand.slot, scope.index(operand.index))


def _interleaved(width: int, block: Block, position: Index, depths: Block, depth: Index) -> Index:
    """The tile streams through this layout, which has all depths of each `width` positions."""
    number = position // width - block.number * (block.size // width)
    return (number * depths.size + depth - depths.start) * width + position % width
