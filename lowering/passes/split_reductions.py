"""Cuts long reductions into stages. Blocks give threads work to share, and bound rounding error.

A graph comes in, and one goes out in which no single reduction is long.
"""

from __future__ import annotations

import math

from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.ir.ops.reductions import COMBINER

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
    runs = _merge_neighbours(x, node.attrs["axes"])
    is_row = not runs or runs[-1][1]
    if x.type.size // node.type.size <= (LONGEST_ROW if is_row else _LONGEST_COLUMN):
        return None
    x = build.reshape(x, [extent for extent, _ in runs])
    for axis in reversed(range(len(runs))):
        if runs[axis][1]:
            x = _reduce_axis(node, build, x, axis)
    return build.reshape(x, node.shape)


def _merge_neighbours(x: Node, axes: tuple[int, ...]) -> list[tuple[int, bool]]:
    """Returns the shape as alternating runs of axes: each one's extent, and if it is reduced."""
    runs: list[tuple[int, bool]] = []
    for axis, extent in enumerate(x.shape):
        if runs and runs[-1][1] == (axis in axes):
            runs[-1] = (runs[-1][0] * extent, axis in axes)
        elif extent > 1:
            runs.append((extent, axis in axes))
    return runs


def _reduce_axis(node: Node, build: Builder, x: Node, axis: int) -> Node:
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    is_row = math.prod(after) == 1
    longest, block = (LONGEST_ROW, _ROW_BLOCK) if is_row else (_LONGEST_COLUMN, _COLUMN_BLOCK)
    if length <= longest:
        return build.like(node, [x], axes=(axis,))
    # A block that divides the length leaves no remainder to read in a second place.
    block = next((size for size in range(block, 2 * block) if length % size == 0), block)
    whole = length - length % block
    blocks = build.reshape(
        build.slice(x, axis, range(whole)), (*before, whole // block, block, *after)
    )
    total = _reduce_axis(node, build, build.like(node, [blocks], axes=(axis + 1,)), axis)
    if whole == length:
        return total
    rest = build.like(node, [build.slice(x, axis, range(whole, length))], axes=(axis,))
    return build(COMBINER[node.op], total, rest)
