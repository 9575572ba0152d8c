"""Says which elements of its operands one element of a node is made from.

A node and the coordinates of an element go in, and coordinates in its operands come out.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Kind, Node
from npujit.lowering.loops.index import ZERO, Coordinates, Index, Var, flatten, unflatten
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import Shape


class DataIndex(NamedTuple):
    """An element of `node` that is used as a coordinate below `extent`."""

    node: Node
    coordinates: Coordinates
    extent: int
    checked_for: Node | None  # the op that fails on a bad one; with none, it is clamped


Resolve = Callable[[DataIndex], Index]


class LoopVar(Var):
    """The counter of the loop that has `depth` others around it."""

    __slots__ = ("depth",)

    def __init__(self, depth: int, extent: int) -> None:
        super().__init__(f"x{depth}", extent)
        self.depth = depth


@functools.lru_cache(maxsize=4096)
def domain(shape: Shape, first: int = 0) -> tuple[tuple[Var, ...], Coordinates]:
    """Returns a loop variable for each axis longer than one, and the point that they make."""
    depths = itertools.count(first)
    variables = [LoopVar(next(depths), extent) if extent != 1 else None for extent in shape]
    return tuple(filter(None, variables)), tuple(v.index if v else ZERO for v in variables)


@functools.lru_cache(maxsize=4096)
def loop_depth(coordinates: Coordinates) -> int:
    """Counts how many loops must be open for the coordinates to be known."""
    count = 0
    for coordinate in coordinates:
        for variable in coordinate.variables:
            assert isinstance(variable, LoopVar)
            count = max(count, variable.depth + 1)
    return count


@functools.lru_cache(maxsize=4096)  # repeated layers ask the same questions
def reshaped(coordinates: Coordinates, shape: Shape, new_shape: Shape) -> Coordinates:
    """Finds the same element in another shape. Each group of split or joined axes stands alone."""
    result: list[Index] = []
    start = 0
    for stop in range(1, len(shape) + 1):
        size, first = math.prod(shape[start:stop]), len(result)
        ends = (
            end
            for end in range(first, len(new_shape) + 1)
            if math.prod(new_shape[first:end]) == size
        )
        # Sizes may be equal by a guard alone, so the last group takes whatever is left.
        if (end := next(ends, len(new_shape) if stop == len(shape) else None)) is not None:
            result += unflatten(
                flatten(coordinates[start:stop], shape[start:stop]), new_shape[first:end]
            )
            start = stop
    return (*result, *[ZERO] * (len(new_shape) - len(result)))


def reduced(reduction: Node, coordinates: Coordinates) -> tuple[tuple[Var, ...], Coordinates]:
    """Returns a reduction's variables, and its operand's coordinates.

    The variables take the next free names. So two reductions of one row use the same variable,
    and what they have in common is the same expression.
    """
    shape, axes = reduction.args[0].shape, reduction.attrs["axes"]
    variables, point = domain(tuple(shape[axis] for axis in axes), loop_depth(coordinates))
    inner, outer = iter(point), iter(coordinates)
    return variables, tuple(next(inner if axis in axes else outer) for axis in range(len(shape)))


def looked_up(
    node: Node, indices: Sequence[Node], point: Coordinates, resolve: Resolve
) -> Coordinates:
    """Says where `x[indices]` finds the element at `point`, for a gather or a scatter."""
    rank = len(indices[0].shape)
    found = (
        resolve(DataIndex(index, point[:rank], extent, node))
        for index, extent in zip(indices, node.args[0].shape, strict=False)
    )
    return (*found, *point[rank:])


def shifted(
    whole: Shape, block: Shape, starts: Sequence[Node], point: Coordinates, resolve: Resolve
) -> Coordinates:
    """Says where a block at run-time `starts` has the element at `point`."""

    def offset(start: Node, room: int) -> Index | int:
        if start.op is ops.constant:
            known: int = max(0, start.attrs["value"].value().item())
            if sizes.at_most(known, room):
                return known
        return resolve(DataIndex(start, (), room + 1, None))

    return tuple(
        c + offset(start, extent - size) if size != extent else c
        for c, start, extent, size in zip(point, starts, whole, block, strict=True)
    )


def is_index_map(node: Node) -> bool:
    return node.op.kind is Kind.VIEW or node.op in (ops.gather, ops.dynamic_slice, ops.materialise)


def source_of(node: Node, point: Coordinates, resolve: Resolve) -> Coordinates:
    """Returns the coordinates, in an index map's first operand, of the element at `point`."""
    shape, attrs = node.args[0].shape, node.attrs
    match node.op:
        case ops.materialise:
            return point
        case ops.reshape:
            return reshaped(point, node.shape, shape)
        case ops.transpose:
            return tuple(point[attrs["axes"].index(axis)] for axis in range(len(shape)))
        case ops.broadcast:
            trailing = zip(point[len(point) - len(shape) :], shape, strict=True)
            return tuple(c if extent != 1 else ZERO for c, extent in trailing)
        case ops.strided_slice:
            return tuple(c * r.step + r.start for c, r in zip(point, attrs["ranges"], strict=True))
        case ops.windows:
            return tuple(
                c + point[-1] if a == attrs["axis"] else c for a, c in enumerate(point[:-1])
            )
        case ops.gather:
            return looked_up(node, node.args[1:], point, resolve)
    assert node.op is ops.dynamic_slice
    return shifted(shape, node.shape, node.args[1:], point, resolve)


class ProductAxes(NamedTuple):
    batch: Var
    row: Var
    depth: Var
    column: Var


def product_operands(node: Node) -> tuple[ProductAxes, Coordinates, Coordinates]:
    """Returns a matmul's loop variables, and the coordinates of its two operands."""
    a, b = (arg.shape for arg in node.args)
    batches = math.prod(b[:-2])
    extents = batches, math.prod(a[:-1]) // batches, *b[-2:]
    axes = ProductAxes(*(LoopVar(depth, extent) for depth, extent in enumerate(extents)))
    batch, row, depth, column = (variable.index for variable in axes)
    left = reshaped((batch, row, depth), extents[:3], a)
    return axes, left, reshaped((batch, depth, column), (batches, *b[-2:]), b)
