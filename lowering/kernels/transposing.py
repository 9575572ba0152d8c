"""Maps that read across the direction in which they write.

Lane by lane, such a read would touch a cache line for each element. So the map is cut into tiles.
Each tile of the operand is loaded along its rows, transposed in registers, and left in scratch
memory. A map's loops go in, and loops over tiles come out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from npujit.lowering.cpus import Cpu
from npujit.lowering.kernels.formula import Expr, Nest, Read, Reduce, walk
from npujit.lowering.kernels.scope import Scope, Span
from npujit.lowering.loops.code import Block, Code, Values, is_ragged
from npujit.lowering.loops.index import Index, Var, lane
from npujit.lowering.loops.ir import Value
from npujit.runtime.base import sizes

LoopBody = Callable[[Scope, Values], None]

_TILE = 64  # on a side; oblong tiles were faster on some shapes and slower on others
_SHORTEST_SIDE = 4
_FEWEST_POINTS = 2**12  # below this, the longer code is not worth its compile time
_MOST_READS = 4


def tiled(nest: Nest, spans: Sequence[Span], cpu: Cpu) -> tuple[list[Span], LoopBody] | None:
    """Returns loops that end in two over the tiles, and the body that writes one tile."""
    if nest.is_rare:
        return None
    exprs = list(walk(nest.expressions))
    if len(spans) < 2 or nest.serial or any(isinstance(expr, Reduce) for expr in exprs):
        return None
    *outer, columns = spans
    reads = [e for e in exprs if isinstance(e, Read) and not e.operands and _jumps(e, columns)]

    def along(span: Span) -> list[Read]:
        return [read for read in reads if read.index.stride(span.variables[-1]) == 1]

    rows = max(outer, key=lambda span: len(along(span)))
    transposed = along(rows)[:_MOST_READS]
    is_small = sizes.hint(math.prod(span.extent for span in spans)) < _FEWEST_POINTS
    shortest = min(sizes.hint(rows.extent), sizes.hint(columns.extent))
    if not transposed or is_small or shortest < _SHORTEST_SIDE:
        return None
    down = Var("tile_row", sizes.ceil_divide(rows.extent, _TILE))
    across = Var("tile_column", sizes.ceil_divide(columns.extent, _TILE))

    def write_tile(scope: Scope, _: Values) -> None:
        tile = [
            rows._replace(block=Block(scope.bindings[down], _TILE)),
            columns._replace(block=Block(scope.bindings[across], _TILE)),
        ]
        slots = {read: _stage(scope, read, tile, cpu) for read in transposed}

        def write(inner: Scope, _: Values) -> None:
            place = _place(tile, *(inner.bindings[span.variables[-1]] for span in tile))
            inner.values.update({read: scope.code.load(slots[read], place) for read in transposed})
            inner.write(nest.writes)

        scope.sweep(tile, nest.expressions, write)

    outer.remove(rows)
    return [*outer, Span((down,)), Span((across,))], write_tile


def splits_short_rows(nest: Nest, spans: Sequence[Span]) -> bool:
    """Says whether each step of the last loop but one takes a column of rows too short to tile."""
    if len(spans) < 2 or nest.serial or not sizes.at_most(spans[-2].extent, _SHORTEST_SIDE - 1):
        return False
    exprs = list(walk(nest.expressions))
    return not any(isinstance(expr, Reduce) for expr in exprs) and any(
        read.index.stride(spans[-2].variables[-1]) == 1 and _jumps(read, spans[-1])
        for read in exprs
        if isinstance(read, Read)
    )


def _jumps(read: Read, span: Span) -> bool:
    return read.index.stride(span.variables[-1]) not in (-1, 0, 1)


def _place(tile: Sequence[Span], row: Index, column: Index) -> Index:
    top, left = (span.block.start for span in tile if span.block)
    return (row - top) * _TILE + column - left


def _stage(scope: Scope, read: Read, tile: Sequence[Span], cpu: Cpu) -> int:
    """Copies a tile of `read` to scratch memory, and says where."""
    slot = scope.code.scratch("tile", read.dtype, _TILE * _TILE)
    copy_transposed(scope, read, tile, slot, lambda row, column: _place(tile, row, column), cpu)
    return slot


def copy_transposed(
    scope: Scope,
    source: Expr,
    tile: Sequence[Span],
    slot: int,
    place: Callable[[Index, Index], Index],
    cpu: Cpu,
) -> None:
    """Loads down the tile's rows and stores across its columns, square by square.

    Along an axis whose tail only the run time knows, whole squares are stored all the same.
    """
    code, (rows, columns), side = scope.code, tile, cpu.lanes(max(source.dtype.itemsize, 4))

    def padded(extent: int) -> int:
        return sizes.ceil_divide(extent, side) * side if is_ragged(extent, side) else extent

    def strip(column: Index, width: int, _: Values) -> None:
        read_columns = code.rows_from(column, width, columns.extent)

        def square(row: Index, height: int, _: Values) -> None:
            def load() -> Values:
                lines = rows.at(row + lane(height).index)
                scopes = (scope.bind(lines | columns.at(each)) for each in read_columns)
                return [code.splat(each.value(source), height) for each in scopes]

            is_masked = is_ragged(rows.extent, side)
            loaded = code.masked(row, side, rows.extent, load) if is_masked else load()
            for number, line in enumerate(_transposed(code, loaded, side)):
                code.store(slot, place(row + number, column + lane(width).index), line)

        code.steps(padded(rows.extent), side, square, block=rows.block)

    code.steps(padded(columns.extent), side, strip, block=columns.block)


def _transposed(code: Code, vectors: Values, side: int) -> Values:
    """Transposes up to `side` vectors of up to `side` lanes, by swapping ever smaller blocks."""
    count, lanes = len(vectors), vectors[0].lanes
    if lanes < side:
        filled = [min(number, lanes - 1) for number in range(side)]
        vectors = [code.pick_lanes(vector, vector, filled) for vector in vectors]
    square = [*vectors, *[vectors[-1]] * (side - count)]
    block = side // 2
    while block:
        square = [_with_blocks_swapped(code, square, row, block) for row in range(side)]
        block //= 2
    if count < side:
        square = [code.pick_lanes(vector, vector, range(count)) for vector in square]
    return square[:lanes]


def _with_blocks_swapped(code: Code, square: Values, row: int, block: int) -> Value:
    """Returns one row of the square in which rows and columns have swapped the bit `block`."""
    side = len(square)
    upper, lower = square[row & ~block], square[row | block]
    positions = []
    for column in range(side):
        source_column = (column & ~block) | (row & block)
        is_from_lower = column & block
        positions.append(side + source_column if is_from_lower else source_column)
    return code.pick_lanes(upper, lower, positions)
