"""How a matrix product is cut into blocks, and which operands are copied on the way."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass

from npujit.lowering.cpus import Cpu
from npujit.lowering.kernels.formula import Apply, Expr, Gemm, Lookup, Read, walk
from npujit.lowering.knobs import Knobs
from npujit.lowering.loops.index import ZERO, Atom, Division, Index, Var, lane
from npujit.runtime.native.abi import SCRATCH_BYTES

# Blocks of the whole depth need no partial sums, and measured as fast as any other up to here.
_DEEPEST_BLOCK = 1024
# A packed left operand is packed again for each block of columns, so blocks go wide, not deep.
_DEEPEST_PACKED_BLOCK = 384
_NARROWEST_PACKED_BLOCK = 128  # unless that leaves threads too few blocks to share
_STREAMED_ROWS = 8  # at a time, of a large right operand read in place; 4 and 16 were slower
_TALLEST_BLOCK = 1024
_WIDEST_BLOCK = 512
_STRIPS_PACKED_ACROSS = 8  # a transposed left operand is then read in whole cache lines
_CHUNK_PRODUCTS = 2**19  # multiply-adds: the least that is worth handing to another thread
_CHUNKS_WANTED = 16
# A block's rows over its columns, by whether (left, right) are packed. More row blocks pack the
# right operand more often, and more column blocks the left one.
_ASPECTS = {(False, False): 0.5, (False, True): 8, (True, False): 0.125, (True, True): 0.5}
_FMAS_IN_FLIGHT = 8  # two units, each four cycles deep
_MOST_ROWS_PREFETCHING = 400  # with more, the wait for each block of weights is soon repaid
# In a shallow tile, a detour through scratch memory costs 4%. A long epilogue would spill the sums.
_SHALLOW, _LIGHT_EPILOGUE = 128, 6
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
    prefetches_right: bool
    finishes_tiles: bool  # the epilogue takes the sums from the tile's registers
    unroll: int


def choose(gemm: Gemm, cpu: Cpu, knobs: Knobs, *, is_shared: bool) -> GemmSchedule:
    batches, rows, depth, columns = gemm.extents
    itemsize = max(gemm.product.dtype.itemsize, 4)
    tile_rows = min(knobs.get("tile_rows", _tile_rows(rows, cpu)), rows, cpu.family.tile_rows)
    panel = cpu.panel_width(itemsize)
    left, run = _left_packing(gemm, tile_rows)
    right, is_panels = _right_packing(gemm, panel, has_few_rows=rows <= 2 * cpu.family.tile_rows)
    tile_panels = 1 << (cpu.family.tile_rows // tile_rows).bit_length() - 1
    tile_columns = panel * tile_panels
    group_rows = tile_rows * (_STRIPS_PACKED_ACROSS if left is Packing.ACROSS_DEPTH else 1)

    # The right block stays in L2 while strips sweep it.
    room = cpu.family.l2_bytes * knobs.get("l2_eighths", 4) // 8 // itemsize
    deepest = _DEEPEST_BLOCK if left is Packing.NONE else _DEEPEST_PACKED_BLOCK
    is_streamed = right is Packing.NONE and not is_panels and depth * columns > room
    if is_streamed and left is Packing.NONE and run == depth:
        block_depth = _STREAMED_ROWS
    else:
        block_depth = _even_block(
            depth, knobs.get("block_depth", deepest), run if run < depth else panel
        )
    widest = min(room // min(block_depth, depth), _WIDEST_BLOCK * (4 if is_streamed else 1))
    block_columns = _even_block(columns, widest, tile_columns)
    tallest = min(_TALLEST_BLOCK, SCRATCH_BYTES // 4 // (block_columns * itemsize))  # for its sums
    block_rows = _even_block(rows, tallest, group_rows)

    products = max(rows, 4) * depth * columns  # with fewer rows, the time goes into reading
    wanted = min(2 if is_streamed else _CHUNKS_WANTED, batches * products // _CHUNK_PRODUCTS)
    if right is Packing.NONE and is_panels:  # more chunks do not pack it more often
        wanted = min(2 * _CHUNKS_WANTED, 4 * batches * products // _CHUNK_PRODUCTS)
    wanted = knobs.get("chunks", wanted)
    narrowest = 0 if left is Packing.NONE else min(_NARROWEST_PACKED_BLOCK, columns // 4)
    while is_shared and batches * -(-rows // block_rows) * -(-columns // block_columns) < wanted:
        aspect = _ASPECTS[left is not Packing.NONE, right is not Packing.NONE]
        if block_rows > max(16 * tile_rows, block_columns * aspect):
            block_rows = _even_block(rows, block_rows // 2 + tile_rows, group_rows)
        elif block_columns > max(tile_columns, narrowest):
            block_columns = _even_block(columns, block_columns // 2, tile_columns)
        else:
            break
    block_batches = max(1, min(batches, _CHUNK_PRODUCTS // products))
    is_weight = right is Packing.NONE and is_panels and batches * depth * columns > room // 4
    is_brief = tile_rows < rows <= _MOST_ROWS_PREFETCHING
    prefetches = is_weight and knobs.get("prefetch", is_shared and is_brief)
    is_light = sum(expr.cost for expr in walk(gemm.epilogue.expressions)) <= _LIGHT_EPILOGUE
    is_shallow = depth <= min(block_depth, _SHALLOW)
    finishes = is_light and is_shallow and (products >= _CHUNK_PRODUCTS or not is_shared)
    unroll = knobs.get("unroll", 1 if products < _FEWEST_UNROLLED and is_shared else 4)
    unroll = unroll if run < depth else math.gcd(unroll, block_depth)
    tile = tile_rows, panel, tile_panels, group_rows
    block = block_batches, block_rows, block_columns, block_depth
    return GemmSchedule(left, right, *tile, *block, run, bool(prefetches), finishes, unroll)


def _tile_rows(rows: int, cpu: Cpu) -> int:
    """A last strip of a row or two waits on FMA latency. One row fewer a strip may even it out."""
    most, fewest_busy = cpu.family.tile_rows, -(-_FMAS_IN_FLIGHT // cpu.family.tile_vectors)

    def time(height: int) -> float:
        strips = [height] * (rows // height) + [rows % height] * bool(rows % height)
        return sum(max(strip, fewest_busy) + 0.7 for strip in strips)  # each also loads the panel

    return rows if rows <= most else min((most, most - 1), key=time) if rows < 20 * most else most


def _left_packing(gemm: Gemm, tile_rows: int) -> tuple[Packing, int]:
    """Also the depth run. Where the depth joins axes, as in a convolution, it is the innermost."""
    depth = gemm.depth.extent
    divisors = [
        atom.divisor
        for atom in (gemm.left.index or ZERO).atoms()
        if isinstance(atom, Division) and gemm.depth in atom.variables
    ]
    run = math.gcd(depth, *divisors)
    is_usable = run == depth or 4 <= run <= _DEEPEST_BLOCK
    if isinstance(gemm.left, Read) and is_usable and _stride(gemm.left, gemm.depth, run) in (0, 1):
        return Packing.NONE, run
    is_transposed = _stride(gemm.left, gemm.row, tile_rows) == 1
    return Packing.ACROSS_DEPTH if is_transposed else Packing.ALONG_DEPTH, depth


def _right_packing(gemm: Gemm, panel: int, *, has_few_rows: bool) -> tuple[Packing, bool]:
    """Also whether the operand already lies in panels, as packed weights do."""
    width = min(panel, gemm.column.extent)
    if _stride(gemm.right, gemm.column, width) != 1:
        is_transposed = _stride(gemm.right, gemm.depth, min(panel, gemm.depth.extent)) == 1
        is_large = gemm.batch.extent * gemm.depth.extent * gemm.column.extent >= _FEWEST_TRANSPOSED
        return Packing.TRANSPOSED if is_transposed and is_large else Packing.ALONG_DEPTH, False
    is_panels = _stride(gemm.right, gemm.column, width, gemm.depth) in (width, panel)
    if has_few_rows or (is_panels and isinstance(gemm.right, Read)):
        return Packing.NONE, is_panels
    return Packing.ALONG_DEPTH if is_panels else Packing.ACROSS_DEPTH, is_panels


def underlying_read(operand: Expr) -> Read | None:
    """Beneath an operand's roundings and casts."""
    while isinstance(operand, Apply):
        operand = operand.operands[0]
    return operand if isinstance(operand, Read) else None


def _stride(expr: Expr, variable: Var, run: int, moves: Var | None = None) -> int | None:
    """The stride of an operand that is read as it lies, within aligned runs of `variable`.

    With `moves`, the stride of that other variable instead.
    """
    if not (read := underlying_read(expr)):
        return 0
    within = lane(run)
    position = Var("run", variable.extent // run).index * run + within.index

    def replace(atom: Atom) -> Index:
        return position if atom == variable else atom.index

    if any(isinstance(a, Lookup) and variable in a.variables for a in read.index.atoms()):
        return None
    return read.index.substitute(replace).stride(moves or within)


def _even_block(extent: int, largest: int, unit: int) -> int:
    """A multiple of `unit` near `largest` that leaves no runt of a last block."""
    units = -(-extent // unit)
    count = -(-units // max(1, largest // unit))
    return -(-units // count) * unit
