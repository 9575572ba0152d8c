"""How a stored node is written: as one or more pieces, each of which is a loop nest.

Most nodes are one piece. A concatenation has one for each operand, so its operands are computed
straight into place. An update is a copy, which the memory plan drops where it can, then the update.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from npujit.lowering import ops
from npujit.lowering.fusion import access
from npujit.lowering.fusion.access import Resolve
from npujit.lowering.graph.nodes import Kind, Node
from npujit.lowering.loops.index import Coordinates, Index, Var, flatten
from npujit.runtime.dtypes import Shape


@dataclass(frozen=True, eq=False)
class Piece:
    """For each point of the domain, `source[read]` goes to `place` in the stored node."""

    variables: tuple[Var, ...]
    source: Node
    read: Coordinates
    place: Callable[[Resolve], Coordinates]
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
    """Whether the node is made of pieces other than itself, and so can only be stored."""
    return (
        node.op.kind is Kind.INDEXED
        and not access.is_renumbering(node)
        and node.op is not ops.argsort
    )


def pieces(node: Node) -> Iterator[Piece]:
    if not is_assembled(node):
        yield _whole(node)
    elif node.op is ops.concatenate:
        offsets = [0] * len(node.shape)
        for part in node.args:
            yield _block(part, part.shape, tuple(offsets))
            offsets[node.attrs["axis"]] += part.shape[node.attrs["axis"]]
    elif node.op is ops.pad:
        yield from _padding(node)
    else:
        yield _whole(node.args[0])
        yield from _update(node)


def _whole(node: Node) -> Piece:
    """Loops follow the finer shape on either side of a reshape, which leaves no division."""
    shape = node.shape
    if node.op is ops.reshape and sum(n > 1 for n in node.args[0].shape) >= sum(
        n > 1 for n in shape
    ):
        shape = node.args[0].shape
    variables, point = access.domain(shape)
    point = access.reshaped(point, shape, node.shape)
    return Piece(variables, node, point, lambda _: point)


def _block(source: Node, shape: Shape, offsets: Shape) -> Piece:
    variables, point = access.domain(shape)
    place = tuple(c + offset for c, offset in zip(point, offsets, strict=True))
    return Piece(variables, source, point if source.shape else (), lambda _: place)


def _padding(node: Node) -> Iterator[Piece]:
    (x, fill), widths = node.args, node.attrs["widths"]
    starts = tuple(before for before, _ in widths)
    yield _block(x, x.shape, starts)
    for axis, (before, after) in enumerate(widths):
        later = node.shape[axis + 1 :]
        for start, width in [(0, before), (before + x.shape[axis], after)]:
            if width:
                offsets = (*starts[:axis], start, *[0] * len(later))
                yield _block(fill, (*x.shape[:axis], width, *later), offsets)


def _update(node: Node) -> Iterator[Piece]:
    if node.op is ops.cumulative:
        axis = node.attrs["axis"]
        if node.shape[axis] > 1:
            variables, point = access.domain(
                tuple(n - (a == axis) for a, n in enumerate(node.shape))
            )
            after = tuple(c + int(a == axis) for a, c in enumerate(point))
            combine, serial = node.attrs["combine"], point[axis].variables
            yield Piece(variables, node, point, lambda _: after, combine, serial, reads_back=True)
        return
    _, update, *indices = node.args
    variables, point = access.domain(update.shape)
    if node.op is ops.dynamic_update_slice:
        yield Piece(
            variables,
            update,
            point,
            lambda resolve: access.shifted(node.shape, update.shape, indices, point, resolve),
        )
        return
    # Indices may repeat, so they are taken in order.
    yield Piece(
        variables,
        update,
        point,
        lambda resolve: access.looked_up(node, indices, point, resolve),
        None if node.attrs["combine"] == "set" else node.attrs["combine"],
        frozenset(v for c in point[: len(indices[0].shape)] for v in c.variables),
    )
