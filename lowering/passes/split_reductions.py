"""Cuts long reductions into stages. Blocks give threads work to share, and bound rounding error.

A graph comes in, and one goes out in which no single reduction is long.
"""

from __future__ import annotations

import math

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.ir.ops.reductions import COMBINER
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import INT64

# Each pair is the most elements that one stage reduces, and the block that longer runs are cut
# into. Many lanes share a row. One lane reduces a column, each of whose rows is a memory stream.
LONGEST_ROW, _ROW_BLOCK = 2**16, 2**13
_LONGEST_COLUMN, _COLUMN_BLOCK = 256, 16


def split_reductions(graph: Graph) -> Graph:
    return rewrite(
        graph, lambda n, build: _split(n, build) if n.op.kind is Kind.REDUCTION else None
    )


def _split(node: Node, build: Builder) -> Node | None:
    (x,) = node.args
    if node.op in ops.SEARCHES:
        return _split_search(node, build)
    runs = _merge_neighbours(x, node.attrs["axes"])
    is_row = not runs or runs[-1][1]
    if _is_short(x.type.size // node.type.size, LONGEST_ROW if is_row else _LONGEST_COLUMN):
        return None
    x = build.reshape(x, [extent for extent, _ in runs])
    for axis in reversed(range(len(runs))):
        if runs[axis][1]:
            x = _reduce_axis(node, build, x, axis)
    return build.reshape(x, node.shape)


def _split_search(node: Node, build: Builder) -> Node | None:
    """Each block of a row names a candidate, and a second search chooses among those."""
    (x,), (axis,) = node.args, node.attrs["axes"]
    rows, length = node.type.size, x.shape[axis]
    if _is_short(length, LONGEST_ROW):
        return None
    x = build.transpose(x, [*(n for n in range(len(x.shape)) if n != axis), axis])
    x = build.reshape(x, (rows, length))

    def candidates(start: int, count: int, block: int) -> Node:
        part = build.slice(x, 1, sizes.span(start, start + count * block))
        found = build.like(node, [build.reshape(part, (rows, count, block))], axes=(2,))
        first, step = (build.broadcast(build.size(n), (count,)) for n in (start, block))
        starts = build(ops.add, first, build(ops.multiply, build(ops.iota, length=count), step))
        return build(ops.add, build.cast(found, INT64), build.broadcast(starts, found.shape))

    count, block = _blocks(length, _ROW_BLOCK)
    places, whole = candidates(0, count, block), count * block
    if not sizes.same(whole, length):
        places = build(ops.concatenate, places, candidates(whole, 1, length - whole), axis=1)
    row = build(ops.iota, length=rows)
    row_of_each = build.broadcast(build.reshape(row, (rows, 1)), places.shape)
    best = build.like(node, [build(ops.gather, x, row_of_each, places)], axes=(1,))
    place = build(ops.gather, places, row, build.cast(best, INT64))
    return build.reshape(build.cast(place, node.dtype), node.shape)


def _is_short(length: int, longest: int) -> bool:
    """A run-time length that is usually long is always split, which spares a guard."""
    is_usually_long = sizes.is_symbolic(length) and sizes.hint(length) > longest // 2
    return sizes.at_most(length, longest) or (not is_usually_long and length <= longest)


def _blocks(length: int, wanted: int) -> tuple[int, int]:
    """Returns the number of blocks and their size. They may leave a remainder."""
    # A block that divides the length leaves no remainder to read in a second place.
    for size in range(wanted, 2 * wanted if not sizes.is_symbolic(length) else wanted + 1):
        if sizes.divides(size, length):
            return length // size, size
    if not sizes.is_symbolic(length):
        return length // wanted, wanted
    # Some is always left over, so that one program serves every length from 2 on.
    return sizes.maximum((length - 1) // wanted, 1), sizes.minimum(length - 1, wanted)


def _merge_neighbours(x: Node, axes: tuple[int, ...]) -> list[tuple[int, bool]]:
    """Returns the shape as alternating runs of axes: each one's extent, and if it is reduced."""
    runs: list[tuple[int, bool]] = []
    for axis, extent in enumerate(x.shape):
        if runs and runs[-1][1] == (axis in axes):
            runs[-1] = (runs[-1][0] * extent, axis in axes)
        elif not sizes.same(extent, 1):
            runs.append((extent, axis in axes))
    return runs


def _reduce_axis(node: Node, build: Builder, x: Node, axis: int, *, is_first: bool = True) -> Node:
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    is_row = sizes.same(math.prod(after), 1)
    longest, block = (LONGEST_ROW, _ROW_BLOCK) if is_row else (_LONGEST_COLUMN, _COLUMN_BLOCK)
    if _is_short(length, longest) if is_first else length <= longest:
        return build.like(node, [x], axes=(axis,))
    count, block = _blocks(length, block)
    whole = count * block
    blocks = build.reshape(build.slice(x, axis, sizes.span(whole)), (*before, count, block, *after))
    total = _reduce_axis(
        node, build, build.like(node, [blocks], axes=(axis + 1,)), axis, is_first=False
    )
    if sizes.same(whole, length):
        return total
    rest = build.like(node, [build.slice(x, axis, sizes.span(whole, length))], axes=(axis,))
    return build(COMBINER[node.op], total, rest)
