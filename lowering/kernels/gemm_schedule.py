"""Decides how a matrix product is cut into blocks, and which operands are copied on the way.

A `Gemm`, the CPU and the tuner's knobs go in, and a `GemmSchedule` comes out.
"""

from __future__ import annotations

import enum
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from npujit.lowering.cpus import Cpu
from npujit.lowering.ir.ops import narrow
from npujit.lowering.kernels.formula import Apply, Expr, Gemm, Lookup, Read, walk
from npujit.lowering.knobs import Knobs
from npujit.lowering.loops.code import power_of_two_within
from npujit.lowering.loops.index import ZERO, Atom, Division, Index, Var
from npujit.runtime.base import sizes
from npujit.runtime.native.abi import SCRATCH_BYTES

# Blocks of the whole depth need no partial sums, and measured as fast as any other up to here.
_DEEPEST_BLOCK = 1024
# A packed left operand is packed again for each block of columns, so blocks go wide, not deep.
_DEEPEST_PACKED_BLOCK = 384
_NARROWEST_PACKED_BLOCK = 128  # unless that leaves threads too few blocks to share
_STREAMED_ROWS = 8  # at a time, of a large right operand read in place; 4 and 16 were slower
_TALLEST_BLOCK = 1024
_WIDEST_BLOCK = 512
_FEWEST_PACKED_DEPTHS = 4
_STRIPS_PACKED_ACROSS = 8  # a transposed left operand is then read in whole cache lines
_CHUNK_PRODUCTS = 2**19  # multiply-adds: the least that is worth handing to another thread
_CHUNKS_WANTED = 16
# A block's rows over its columns, by whether (left, right) are packed. More row blocks pack the
# right operand more often, and more column blocks the left one.
_ASPECTS = {(False, False): 0.5, (False, True): 8, (True, False): 0.125, (True, True): 0.5}
_FMAS_IN_FLIGHT = 8  # two units, each four cycles deep
# In a shallow tile, a detour through scratch memory costs 4%. A long epilogue would spill the sums.
_SHALLOW = 128
_LIGHT_EPILOGUE = 6
_FEWEST_UNROLLED = 2**14  # products; unrolling less only adds compile time
_FEWEST_TRANSPOSED = 2**11  # elements; below this, the longer code is not worth its compile time


class Packing(enum.Enum):
    """Whether an operand is copied to scratch memory, and which way the copy runs."""

    NONE = enum.auto()
    ALONG_DEPTH = enum.auto()
    ACROSS_DEPTH = enum.auto()
    TRANSPOSED = enum.auto()  # loaded along the depth and stored across it


@dataclass(frozen=True)
class GemmSchedule:
    left: Packing
    right: Packing
    tile_rows: int  # MR
    panel_columns: int  # NR
    tile_panels: int  # more than one where few rows leave registers free
    group_rows: int  # of the left operand, packed at a time
    block_batches: int
    block_rows: int  # MC
    block_columns: int  # NC
    block_depth: int  # KC
    depth_run: int  # the left operand lies evenly spaced over runs of this many depths
    packed_depths: int  # of a row of the left operand, copied in one step
    prefetches_right: bool
    finishes_tiles: bool  # the epilogue takes the sums from the tile's registers
    unroll: int


class _Operands(NamedTuple):
    """How the operands lie in memory, and so how the tile gets at them."""

    left: Packing
    right: Packing
    depth_run: int
    right_is_panels: bool

    @property
    def reads_packed_weights(self) -> bool:
        return self.right is Packing.NONE and self.right_is_panels


class _Tile(NamedTuple):
    rows: int
    columns: int
    group_rows: int


def choose(gemm: Gemm, cpu: Cpu, knobs: Knobs, *, is_shared: bool) -> GemmSchedule:
    batches, rows, depth, columns = gemm.extents
    itemsize = max(gemm.product.dtype.itemsize, 4)
    panel = cpu.panel_width(itemsize)
    tile_rows = min(_tile_rows(rows, cpu), sizes.highest(rows))
    left, depth_run = _left_packing(gemm, tile_rows)
    has_few_rows = sizes.at_most(rows, 2 * cpu.family.tile_rows)
    right, is_panels = _right_packing(gemm, panel, has_few_rows=has_few_rows)
    operands = _Operands(left, right, depth_run, is_panels)

    # A tile of few rows leaves registers free, and spends them on more panels.
    tile_panels = power_of_two_within(cpu.family.tile_rows // tile_rows)
    if _is_decoded(gemm.right):  # Decoding needs the registers, and hides the sums' latency too.
        tile_panels = 1
    strips_per_group = _STRIPS_PACKED_ACROSS if left is Packing.ACROSS_DEPTH else 1
    tile = _Tile(tile_rows, panel * tile_panels, tile_rows * strips_per_group)

    has_strips = rows != tile_rows
    prefetches = is_panels and has_strips and _waits_for_weights(gemm, cpu, is_shared=is_shared)

    # The right block stays in L2 while the strips pass over it. `room` counts its elements. The
    # block that is prefetched needs as much again, and crowding the two costs up to 10%.
    eighths = 2 if prefetches and left is Packing.NONE else 4
    room = cpu.family.l2_bytes * knobs.get("l2_eighths", eighths) // 8 // itemsize
    is_streamed = right is Packing.NONE and not is_panels and sizes.hint(depth * columns) > room
    block_depth = _block_depth(depth, operands, panel, knobs, is_streamed=is_streamed)
    deepest = min(block_depth, sizes.highest(depth))
    widest = min(room // deepest, _WIDEST_BLOCK * (4 if is_streamed else 1))
    block_columns = _even_block(columns, widest, tile.columns)
    row_bytes = sizes.highest(block_columns) * itemsize
    tallest = min(_TALLEST_BLOCK, SCRATCH_BYTES // 4 // row_bytes)  # for its sums
    block_rows = _even_block(rows, tallest, tile.group_rows)

    # With fewer rows, the time goes into reading.
    products = (rows if sizes.is_symbolic(rows) else max(rows, 4)) * depth * columns
    if is_shared:
        chunks = _chunks_wanted(batches * products, operands, is_streamed=is_streamed)
        split = _split_at_run_time if sizes.is_symbolic(*gemm.extents) else _split_for_threads
        block_rows, block_columns = split(
            gemm, operands, tile, block_rows, block_columns, knobs.get("chunks", chunks)
        )

    is_light = sum(expr.cost for expr in walk(gemm.epilogue.expressions)) <= _LIGHT_EPILOGUE
    is_shallow = sizes.at_most(depth, min(block_depth, _SHALLOW)) and not gemm.needs_microkernel
    is_worth_its_code = sizes.hint(products) >= _CHUNK_PRODUCTS or not is_shared

    unroll = 1 if sizes.hint(products) < _FEWEST_UNROLLED and is_shared else 4
    return GemmSchedule(
        left=left,
        right=right,
        tile_rows=tile_rows,
        panel_columns=panel,
        tile_panels=tile_panels,
        group_rows=tile.group_rows,
        block_batches=sizes.maximum(1, sizes.minimum(batches, _CHUNK_PRODUCTS // products)),
        block_rows=block_rows,
        block_columns=block_columns,
        block_depth=block_depth,
        depth_run=depth_run,
        packed_depths=_packed_depths(gemm, panel),
        prefetches_right=prefetches,
        finishes_tiles=is_light and is_shallow and is_worth_its_code,
        unroll=unroll if depth_run != depth else math.gcd(unroll, block_depth),
    )


def _waits_for_weights(gemm: Gemm, cpu: Cpu, *, is_shared: bool) -> bool:
    """Work that is not shared runs again and again, and finds its weights in L2 if they fit."""
    batches, _, depth, columns = gemm.extents
    if sizes.is_symbolic(batches, depth, columns) or _is_decoded(gemm.right):
        return False
    weight_bytes = batches * depth * columns * gemm.product.dtype.itemsize
    return weight_bytes > cpu.family.l2_bytes // (16 if is_shared else 2)


def _block_depth(
    depth: int, operands: _Operands, panel: int, knobs: Knobs, *, is_streamed: bool
) -> int:
    is_one_run = operands.depth_run == depth
    if is_streamed and operands.left is Packing.NONE and is_one_run:
        return _STREAMED_ROWS
    deepest = _DEEPEST_BLOCK if operands.left is Packing.NONE else _DEEPEST_PACKED_BLOCK
    unit = panel if is_one_run else operands.depth_run
    return sizes.highest(_even_block(depth, knobs.get("block_depth", deepest), unit))


def _chunks_wanted(products: int, operands: _Operands, *, is_streamed: bool) -> int:
    if operands.reads_packed_weights:  # More chunks do not pack them more often.
        return sizes.minimum(2 * _CHUNKS_WANTED, 4 * products // _CHUNK_PRODUCTS)
    return sizes.minimum(2 if is_streamed else _CHUNKS_WANTED, products // _CHUNK_PRODUCTS)


def _split_for_threads(
    gemm: Gemm, operands: _Operands, tile: _Tile, block_rows: int, block_columns: int, chunks: int
) -> tuple[int, int]:
    """Halves a block's rows or columns until there are that many chunks, and returns both."""
    batches, rows, _, columns = gemm.extents
    is_left_packed = operands.left is not Packing.NONE
    aspect = _ASPECTS[is_left_packed, operands.right is not Packing.NONE]
    narrowest = min(_NARROWEST_PACKED_BLOCK, columns // 4) if is_left_packed else 0
    while batches * -(-rows // block_rows) * -(-columns // block_columns) < chunks:
        if block_rows > max(16 * tile.rows, block_columns * aspect):
            block_rows = _even_block(rows, block_rows // 2 + tile.rows, tile.group_rows)
        elif block_columns > max(tile.columns, narrowest):
            block_columns = _even_block(columns, block_columns // 2, tile.columns)
        else:
            break
    return block_rows, block_columns


def _split_at_run_time(
    gemm: Gemm, operands: _Operands, tile: _Tile, block_rows: int, block_columns: int, chunks: int
) -> tuple[int, int]:
    """Works like `_split_for_threads`, in closed form: it cuts the rows, and then the columns."""
    batches, rows, _, columns = gemm.extents
    is_left_packed = operands.left is not Packing.NONE
    aspect = _ASPECTS[is_left_packed, operands.right is not Packing.NONE]
    tallest, widest = sizes.highest(block_rows), sizes.highest(block_columns)
    narrowest = min(_NARROWEST_PACKED_BLOCK, sizes.hint(columns) // 4) if is_left_packed else 0
    shortest = max(16 * tile.rows, int(aspect * max(tile.columns, narrowest, widest // 4)))

    def cut(extent: int, others: int, least: int, most: int, unit: int) -> int:
        wanted = extent * others // sizes.maximum(chunks, 1)
        return _even_block(extent, sizes.minimum(sizes.maximum(wanted, least), most), unit)

    column_blocks = sizes.ceil_divide(columns, widest)
    block_rows = cut(rows, batches * column_blocks, shortest, tallest, tile.group_rows)
    row_blocks = sizes.ceil_divide(rows, block_rows)
    return block_rows, cut(columns, batches * row_blocks, narrowest, widest, tile.columns)


def _tile_rows(rows: int, cpu: Cpu) -> int:
    """A last strip of a row or two waits on FMA latency. One row fewer a strip may even it out."""
    most = cpu.family.tile_rows
    if sizes.is_symbolic(rows):
        return most
    if rows <= most:
        return rows
    if rows >= 20 * most:  # The last strip is then too small a share to matter.
        return most
    fewest_busy = -(-_FMAS_IN_FLIGHT // cpu.family.tile_vectors)

    def time(height: int) -> float:
        whole, tail = divmod(rows, height)
        strips = [height] * whole + ([tail] if tail else [])
        return sum(max(strip, fewest_busy) + 0.7 for strip in strips)  # Each also loads the panel.

    return min((most, most - 1), key=time)


def _left_packing(gemm: Gemm, tile_rows: int) -> tuple[Packing, int]:
    """Also returns the depth run, which is the innermost axis where the depth joins several."""
    depth, run = gemm.depth.extent, _depth_run(gemm)
    is_usable = run == depth or (not sizes.is_symbolic(run) and 4 <= run <= _DEEPEST_BLOCK)
    if isinstance(gemm.left, Read) and is_usable and _stride(gemm.left, gemm.depth, run) in (0, 1):
        return Packing.NONE, run
    is_transposed = _stride(gemm.left, gemm.row, tile_rows) == 1
    return Packing.ACROSS_DEPTH if is_transposed else Packing.ALONG_DEPTH, depth


def _depth_run(gemm: Gemm) -> int:
    read = underlying_read(gemm.left)
    divisors = [
        atom.divisor
        for atom in (read.index if read else ZERO).atoms()
        if isinstance(atom, Division) and gemm.depth in atom.variables
    ]
    return functools.reduce(sizes.common_factor, divisors, gemm.depth.extent)


def _packed_depths(gemm: Gemm, panel: int) -> int:
    """A step that spanned two runs, such as two heads of an attention, would be a gather."""
    run = _depth_run(gemm)
    if run == gemm.depth.extent or sizes.is_symbolic(run):
        return panel
    within_a_run = math.gcd(run, panel)
    return within_a_run if within_a_run >= _FEWEST_PACKED_DEPTHS else panel


def _right_packing(gemm: Gemm, panel: int, *, has_few_rows: bool) -> tuple[Packing, bool]:
    """Also returns whether the operand already lies in panels, as packed weights do."""
    if _is_decoded(gemm.right):
        return Packing.NONE if has_few_rows else Packing.ALONG_DEPTH, True
    width = min(panel, sizes.highest(gemm.column.extent))
    if _stride(gemm.right, gemm.column, width) != 1:
        run = min(panel, sizes.highest(gemm.depth.extent))
        is_transposed = _stride(gemm.right, gemm.depth, run) == 1
        elements = gemm.batch.extent * gemm.depth.extent * gemm.column.extent
        is_large = sizes.hint(elements) >= _FEWEST_TRANSPOSED
        return Packing.TRANSPOSED if is_transposed and is_large else Packing.ALONG_DEPTH, False
    is_panels = _stride(gemm.right, gemm.column, width, gemm.depth) in (width, panel)
    if has_few_rows or (is_panels and isinstance(gemm.right, Read)):
        return Packing.NONE, is_panels
    return Packing.ALONG_DEPTH if is_panels else Packing.ACROSS_DEPTH, is_panels


def _is_decoded(operand: Expr) -> bool:
    return isinstance(operand, Apply) and operand.op == narrow.decoded.name


def underlying_read(operand: Expr) -> Read | None:
    """Returns the read that lies beneath an operand's roundings and casts."""
    while isinstance(operand, Apply):
        operand = operand.operands[0]
    return operand if isinstance(operand, Read) else None


def _stride(expr: Expr, variable: Var, run: int, moves: Var | None = None) -> int | None:
    """Returns the stride of an operand that is read as it lies, within aligned runs of `variable`.

    With `moves`, it returns the stride of that other variable instead.
    """
    if not (read := underlying_read(expr)):
        return 0
    within = Var("within", run)
    position = Var("run", variable.extent // run).index * run + within.index

    def replace(atom: Atom) -> Index:
        return position if atom == variable else atom.index

    if any(isinstance(a, Lookup) and variable in a.variables for a in read.index.atoms()):
        return None
    return read.index.substitute(replace).stride(moves or within)


def _even_block(extent: int, largest: int, unit: int) -> int:
    """Returns a multiple of `unit` near `largest` that leaves no runt of a last block."""
    units, most = sizes.ceil_divide(extent, unit), sizes.maximum(1, largest // unit)
    count = sizes.ceil_divide(units, most)
    # The minimum changes no value, but gives a run-time block the bound that scratch memory needs.
    return sizes.minimum(sizes.ceil_divide(units, count), most) * unit
