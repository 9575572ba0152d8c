"""How a matrix product is cut into blocks, and which operands are copied on the way."""

from __future__ import annotations

import math
from dataclasses import dataclass

from npujit.lowering.cpus import Cpu
from npujit.lowering.kernels.formula import Apply, Expr, Gemm, Lookup, Read
from npujit.lowering.loops.index import ZERO, Atom, Division, Index, Var, lane

_DEEPEST_BLOCK = 1024
_TALLEST_BLOCK = 1024
_CHUNK_PRODUCTS = 2**19  # multiply-adds: the least that is worth handing to another thread
_CHUNKS_WANTED = 16


@dataclass(frozen=True)
class GemmSchedule:
    tile_rows: int  # MR
    tile_columns: int  # NR
    block_batches: int
    block_rows: int  # MC
    block_columns: int  # NC
    block_depth: int  # KC
    depth_run: int  # the left operand lies evenly spaced over runs of this many depths
    packs_left: bool
    packs_right: bool
    unroll: int = 4


def stride_along(expr: Expr, variable: Var, run: int, moves: Var | None = None) -> int | None:
    """The stride of an operand that is read as it lies, within aligned runs of `variable`.

    With `moves`, the stride of that other variable instead.
    """
    while isinstance(expr, Apply):
        expr = expr.operands[0]
    if not isinstance(expr, Read):
        return 0
    within = lane(run)
    position = Var("run", variable.extent // run).index * run + within.index

    def replace(atom: Atom) -> Index:
        return position if atom == variable else atom.index

    if any(isinstance(a, Lookup) and variable in a.variables for a in expr.index.atoms()):
        return None
    return expr.index.substitute(replace).stride(moves or within)


def _depth_run(gemm: Gemm) -> int:
    """Where the depth joins several axes, as in a convolution, the length of the innermost."""
    index = gemm.left.index or ZERO
    divisors = [
        atom.divisor
        for atom in index.atoms()
        if isinstance(atom, Division) and gemm.depth in atom.variables
    ]
    return math.gcd(gemm.depth.extent, *divisors)


def _even_block(extent: int, largest: int, unit: int) -> int:
    """A multiple of `unit` near `largest` that leaves no runt of a last block."""
    units = -(-extent // unit)
    count = -(-units // max(1, largest // unit))
    return -(-units // count) * unit


def choose(gemm: Gemm, cpu: Cpu) -> GemmSchedule:
    batches, rows, depth, columns = (
        v.extent for v in (gemm.batch, gemm.row, gemm.depth, gemm.column)
    )
    itemsize = max(gemm.product.dtype.itemsize, 4)
    tile_rows, panel = min(cpu.family.tile_rows, rows), cpu.panel_width(itemsize)
    has_few_rows = rows <= 2 * tile_rows

    width = min(panel, columns)
    is_contiguous = stride_along(gemm.right, gemm.column, width) == 1
    is_panels = is_contiguous and stride_along(gemm.right, gemm.column, width, gemm.depth) == panel
    packs_right = not (
        is_contiguous and (has_few_rows or (is_panels and isinstance(gemm.right, Read)))
    )

    run = _depth_run(gemm)
    packs_left = not isinstance(gemm.left, Read) or stride_along(gemm.left, gemm.depth, run) != 1
    if packs_left or run < 4 or run > _DEEPEST_BLOCK or run == depth:
        packs_left, run = packs_left or run != depth, depth
    block_depth = _even_block(depth, _DEEPEST_BLOCK, run if run < depth else panel)

    # The right block stays in L2 while strips of the left operand sweep across it.
    fitting = cpu.family.l2_bytes // 2 // (min(block_depth, depth) * itemsize)
    block_columns = _even_block(columns, min(fitting, 512), panel)
    block_rows = _even_block(rows, _TALLEST_BLOCK, tile_rows)

    wanted = max(1, min(_CHUNKS_WANTED, batches * rows * depth * columns // _CHUNK_PRODUCTS))
    while batches * -(-rows // block_rows) * -(-columns // block_columns) < wanted:
        # More row blocks pack the right operand more often; more column blocks, the left one.
        if block_rows > max(16 * tile_rows, block_columns * (2 if packs_right else 0.5)):
            block_rows = _even_block(rows, block_rows // 2 + tile_rows, tile_rows)
        elif block_columns > panel:
            block_columns = _even_block(columns, block_columns // 2, panel)
        else:
            break
    block_batches = max(1, min(batches, _CHUNK_PRODUCTS // (rows * depth * columns)))
    return GemmSchedule(
        tile_rows,
        panel,
        block_batches,
        block_rows,
        block_columns,
        block_depth,
        run,
        packs_left,
        packs_right,
    )
