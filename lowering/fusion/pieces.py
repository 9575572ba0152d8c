"""How a stored node is written: as one or more pieces, each of which is a loop nest.

Most nodes are one piece. A concatenation has one for each operand, so its operands are computed
straight into place. An update is a copy, which the memory plan drops where it can, then the update.
A stencil's update, which reads the old array and replaces most of it, copies only the frame.
A node goes in, and its pieces come out.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npujit.lowering.fusion import access, updates
from npujit.lowering.fusion.access import Resolve
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Kind, Node
from npujit.lowering.loops.index import Coordinates, Index, Var, flatten
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import Shape

_MOST_SIBLINGS = 64
_MOST_SEARCHED = 400
_FEWEST_FRAMED = 2**12  # elements; below this, the frame's kernels are not worth compiling

_Widths = Sequence[tuple[int, int]]  # Each axis has one before and one after.


class Move(NamedTuple):
    """`source[read]` goes to `place` in the stored node."""

    source: Node
    read: Coordinates
    place: Callable[[Resolve], Coordinates]


@dataclass(frozen=True, eq=False)
class Piece:
    """Makes its moves at each point of a domain."""

    variables: tuple[Var, ...]
    moves: tuple[Move, ...]
    combine: str | None = None
    serial: frozenset[Var] = frozenset()
    reads_back: bool = False  # the source is what earlier pieces stored

    @property
    def size(self) -> int:
        return math.prod(variable.extent for variable in self.variables)

    @property
    def position(self) -> Index:
        return flatten([v.index for v in self.variables], [v.extent for v in self.variables])


def is_assembled(node: Node) -> bool:
    """Says whether the node is made of pieces other than itself, and so can only be stored."""
    return (
        node.op.kind is Kind.INDEXED and not access.is_index_map(node) and node.op not in ops.SORTS
    )


def pieces(node: Node) -> Iterator[Piece]:
    if not is_assembled(node):
        yield _whole(node)
    elif node.op is ops.concatenate:
        yield from _concatenation(node)
    elif node.op is ops.pad:
        yield from _framed(node, node.args[0], node.args[1], node.attrs["widths"])
    elif widths := stencil_frame(node):
        yield from _framed(node, node.args[1], node.args[0], widths)
    else:
        yield _whole(node.args[0])
        yield from _update(node)


def _whole(node: Node) -> Piece:
    """Loops follow the finer shape on either side of a reshape, which leaves no division."""
    shape = node.shape
    if node.op is ops.reshape and _long_axes(node.args[0].shape) >= _long_axes(shape):
        shape = node.args[0].shape
    variables, point = access.domain(shape)
    point = access.reshaped(point, shape, node.shape)
    return Piece(variables, (Move(node, point, lambda _: point),))


def _long_axes(shape: Shape) -> int:
    return sum(extent != 1 for extent in shape)


def _block(source: Node, shape: Shape, offsets: Shape) -> Piece:
    variables, point = access.domain(shape)
    return Piece(variables, (_move(source, point, _moved(point, offsets)),))


def _moved(point: Coordinates, offsets: Shape) -> Coordinates:
    return tuple(c + offset for c, offset in zip(point, offsets, strict=True))


def _move(source: Node, read: Coordinates, place: Coordinates) -> Move:
    return Move(source, read if source.shape else (), lambda _: place)


def _concatenation(node: Node) -> list[Piece]:
    blocks, offsets = [], [0] * len(node.shape)
    for part in node.args:
        blocks.append(_block(part, part.shape, tuple(offsets)))
        offsets[node.attrs["axis"]] += part.shape[node.attrs["axis"]]
    if not _are_siblings(node.args):
        return blocks
    return [Piece(blocks[0].variables, tuple(block.moves[0] for block in blocks))]


def _are_siblings(parts: Sequence[Node]) -> bool:
    """Says whether parts of one shape are computed from the same data, and so best in one nest."""
    if not 1 < len(parts) <= _MOST_SIBLINGS or len({part.shape for part in parts}) > 1:
        return False
    return not _ingredients(parts[0]).isdisjoint(_ingredients(parts[1]))


def _ingredients(part: Node) -> set[Node]:
    found, pending = {part}, [part]
    while pending and len(found) < _MOST_SEARCHED:
        node = pending.pop()
        if node.op.kind in (Kind.ELEMENTWISE, Kind.VIEW) and node.op is not ops.materialise:
            pending += (arg for arg in node.args if arg not in found)
            found.update(node.args)
    large = (node for node in found if sizes.at_most(part.type.size, node.type.size))
    return {node for node in large if node.op is not ops.broadcast}


def stencil_frame(node: Node) -> _Widths | None:
    """Returns how much of the old array stays on each side, if the update is a stencil's."""
    if node.op is not ops.dynamic_update_slice or sizes.hint(node.type.size) < _FEWEST_FRAMED:
        return None
    x, block, *starts = node.args
    if updates.is_small_part(block, x) or any(start.op is not ops.constant for start in starts):
        return None
    widths = []
    for start, extent, size in zip(starts, x.shape, block.shape, strict=True):
        before = start.attrs["value"].value().item()
        after = extent - size - before
        if sizes.is_symbolic(after) or min(before, after) < 0:
            return None
        widths.append((before, after))
    replaced = tuple(
        sizes.span(before, before + n) for (before, _), n in zip(widths, block.shape, strict=True)
    )
    reads = (read for read in _ingredients(block) if x in read.args)
    reads_neighbours = any(not sizes.same(read.attrs.get("ranges"), replaced) for read in reads)
    return widths if reads_neighbours else None


def _framed(node: Node, x: Node, frame: Node, widths: _Widths) -> Iterator[Piece]:
    """`x` goes in the middle. The `frame` is a scalar, or has the node's shape."""
    starts = tuple(before for before, _ in widths)
    yield _block(x, x.shape, starts)
    for axis, (before, after) in enumerate(widths):
        later = node.shape[axis + 1 :]
        for start, width in [(0, before), (before + x.shape[axis], after)]:
            if width:
                offsets = (*starts[:axis], start, *[0] * len(later))
                variables, point = access.domain((*x.shape[:axis], width, *later))
                place = _moved(point, offsets)
                yield Piece(variables, (_move(frame, place, place),))


def _update(node: Node) -> Iterator[Piece]:
    if node.op is ops.cumulative:
        axis = node.attrs["axis"]
        if node.shape[axis] != 1:
            variables, point = access.domain(
                tuple(n - (a == axis) for a, n in enumerate(node.shape))
            )
            after = tuple(c + int(a == axis) for a, c in enumerate(point))
            moves, serial = (Move(node, point, lambda _: after),), point[axis].variables
            yield Piece(variables, moves, node.attrs["combine"], serial, reads_back=True)
        return
    _, update, *indices = node.args
    variables, point = access.domain(update.shape)
    if node.op is ops.dynamic_update_slice:
        place = functools.partial(access.shifted, node.shape, update.shape, indices, point)
        yield Piece(variables, (Move(update, point, place),))
        return
    move = Move(update, point, functools.partial(access.looked_up, node, indices, point))
    combine = None if node.attrs["combine"] == "set" else node.attrs["combine"]
    # Indices may repeat, so they are taken in order.
    serial = frozenset(v for c in point[: len(indices[0].shape)] for v in c.variables)
    yield Piece(variables, (move,), combine, serial)
