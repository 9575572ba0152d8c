"""`x[index]`, basic and advanced."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.numpy.selection import where
from npujit.numpy.shapes import broadcast_to, moveaxis, reshape, transpose
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import BOOL, INT64, Shape
from npujit.runtime.base.errors import ArgumentError, IndexingError, ShapeError
from npujit.runtime.base.sizes import Size
from npujit.tracing.arguments import integer
from npujit.tracing.bind import bind, tensor
from npujit.tracing.promotion import (
    broadcast,
    broadcast_shapes,
    cast,
    concrete,
    holds_tracer,
    kind_of,
    operand,
)
from npujit.tracing.size_reads import must_be_read, read_or_concrete
from npujit.tracing.tensor import Operand, Tensor, implements, is_numeric
from npujit.tracing.trace import Tracer, as_view
from npujit.tracing.views import Step

_MASK_WAY_OUT = (
    "How many elements a mask picks decides a shape, which works under jit, and not in an export. "
    "Write np.where(mask, x, 0) to keep the shape, x.sum(where=mask) to reduce, or "
    "x.at[mask].set(scalar) to assign."
)
_SLICE_WAY_OUT = (
    "Write npujit.lax.dynamic_slice or x[start + np.arange(n)] for a fixed length at a traced "
    "position, or list the argument in static_argnums."
)


@dataclass(frozen=True)
class Selection:
    """What an index picks: a block of the array, and then points along some axes of that."""

    ranges: tuple[range, ...]  # the block; whole on the axes that have arrays
    arrays: dict[int, Operand]  # by axis, as int64, all of `advanced_shape`
    advanced_shape: Shape
    basic_shape: Shape  # the result's other axes
    position: int  # where the advanced axes go among those

    @property
    def shape(self) -> Shape:
        basic, position = self.basic_shape, self.position
        return (*basic[:position], *self.advanced_shape, *basic[position:])

    @property
    def advanced_axes(self) -> range:
        return range(self.position, self.position + len(self.advanced_shape))

    @property
    def sliced_axes(self) -> list[int]:
        return [axis for axis in range(len(self.ranges)) if axis not in self.arrays]


def _item(item: Any) -> Any:
    """None, an ellipsis, a slice, an int, an array of integers, or an array of booleans."""
    if item is None or item is Ellipsis or type(item) in (int, Size, slice):
        return item
    if isinstance(item, list | tuple | range) and not holds_tracer(item) and np.size(item) == 0:
        return np.asarray(item, INT64)
    array = operand(item) if is_numeric(item) else None
    if array is None or kind_of(array) in "fc":
        found = f"{item!r:.40}" if array is None else f"{array.dtype} values"
        raise IndexingError(
            "An index is made of integers, slices, ..., None, and arrays of integers or booleans, "
            f"not {found}."
        )
    if array.dtype == BOOL and not must_be_read(array):
        return concrete(array, "Indexing with a boolean mask", _MASK_WAY_OUT)
    return int(array) if isinstance(array, np.ndarray) and array.ndim == 0 else array


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if isinstance(item, np.ndarray | Tensor) and item.dtype == BOOL else 1


def _is_traced_bound(x: Any) -> bool:
    return must_be_read(x) and not x.shape and kind_of(x) in "iu"


def _read_bound(x: Tracer, length: int, step: int | None, guess: int) -> int:
    """No symbol is negative, so the program counts a bound from the start before it is read."""
    bound = tensor(cast(x, INT64))
    if step is None or step > 0:
        bound = where(bound < 0, bound + length, bound).clip(0, length)
    assert isinstance(bound, Tracer)
    return read_or_concrete(bound, "A slice", _SLICE_WAY_OUT, guess)


def _taken(item: slice, length: int) -> range:
    def bound(x: Any) -> int | None:
        x = concrete(x, "A slice", _SLICE_WAY_OUT) if isinstance(x, Tracer) else x
        return None if x is None else integer("slice", "each bound", x)

    step = bound(item.step)
    if step == 0:
        raise ArgumentError("A slice's step cannot be zero.")
    start, stop = (
        _read_bound(x, length, step, guess) if _is_traced_bound(x) else bound(x)
        for x, guess in [(item.start, 2), (item.stop, length)]
    )
    taken = sizes.sliced(sizes.span(length), slice(start, stop, step))
    if not isinstance(taken, range):
        return taken
    return taken if len(taken) > 1 else range(taken[0], taken[0] + 1) if taken else range(0)


def _check_bounds(indices: Iterable[int], axis: int, length: int) -> None:
    for index in indices:
        if not -length <= index < length:
            raise IndexingError(
                f"index {index} is out of bounds for axis {axis} with size {length}."
            )


def _points_of_mask(mask: Any, axis: int, shape: Shape) -> tuple[Operand, ...]:
    """A mask with no axis counts as one of length 1."""
    if mask.shape != (covered := shape[axis : axis + mask.ndim]):
        raise IndexingError(
            f"A boolean index of shape {mask.shape} does not match the lengths {covered} that it "
            f"covers from axis {axis}."
        )
    return tuple(np.nonzero(mask if mask.ndim else mask.reshape(1)))


def parse(index: Any, shape: Shape) -> Selection:
    items = [_item(item) for item in (index if isinstance(index, tuple) else [index])]
    if (spare := len(shape) - sum(map(_axes_used, items))) < 0:
        raise IndexingError(
            f"Too many indices: {len(shape) - spare} for an array of shape {shape}."
        )
    if (ellipses := sum(item is Ellipsis for item in items)) > 1:
        raise IndexingError("An index can have only one ellipsis (...).")

    ranges, axis = [*map(sizes.span, shape)], 0
    arrays: dict[int, Operand] = {}
    shapes: list[Shape] = []
    basic: list[int] = []
    places: dict[int, int] = {}  # of each integer and array: how many basic axes come before it
    for number, item in enumerate(items if ellipses else [*items, Ellipsis]):
        if item is None:
            basic.append(1)
        elif item is Ellipsis:
            basic += shape[axis : axis + spare]
            axis += spare
        elif type(item) is slice:
            ranges[axis] = _taken(item, shape[axis])
            basic.append(sizes.length(ranges[axis]))
        else:
            places[number] = len(basic)
            if type(item) in (int, Size):
                _check_bounds([item], axis, shape[axis])
                ranges[axis] = sizes.counted(item + shape[axis] if item < 0 else item, 1)
            elif item.dtype == BOOL:
                points = _points_of_mask(item, axis, shape)
                arrays |= dict(enumerate(points[: item.ndim], axis))
                shapes.append(points[0].shape)
            else:
                arrays[axis] = item
                shapes.append(item.shape)
        axis += _axes_used(item)

    advanced = _common_shape(shapes)
    for axis, array in arrays.items():
        if isinstance(array, np.ndarray) and 0 not in advanced:
            _check_bounds([int(array.min()), int(array.max())], axis, shape[axis])
    arrays = {axis: broadcast(cast(array, INT64), advanced) for axis, array in arrays.items()}
    are_adjacent = places and max(places) - min(places) < len(places)
    position = min(places.values()) if are_adjacent else 0
    return Selection(tuple(ranges), arrays, advanced, tuple(basic), position)


def _common_shape(shapes: Sequence[Shape]) -> Shape:
    try:
        return broadcast_shapes("index", *shapes)
    except ShapeError:
        raise IndexingError(
            f"Index arrays of shapes {' and '.join(map(str, shapes))} cannot be broadcast together."
            " For every combination of them, use np.ix_."
        ) from None


def block_of(x: Tensor, ranges: tuple[range, ...]) -> Tensor:
    is_whole = sizes.same(ranges, tuple(map(sizes.span, x.shape)))
    return x if is_whole else bind(ops.strided_slice, x, ranges=ranges)


FLAT = "flat"  # the key of the step that `x.flat` takes


@implements("flat")
def _flat(x: Tensor) -> Tensor:
    """Unlike `ravel`, it writes through to an array of any layout."""
    step = Step(FLAT, lambda base: base.reshape(-1), lambda base, new: new.reshape(base.shape))
    return as_view(x.reshape(-1), x, step)


def _is_traced_integer(item: Any) -> bool:
    return isinstance(item, Tracer) and not item.shape and item.dtype != BOOL


def _is_basic(item: Any) -> bool:
    is_integer = isinstance(item, int | np.integer | Size) and not isinstance(item, bool)
    is_slice = item is None or item is Ellipsis or isinstance(item, slice)
    return is_integer or is_slice or _is_traced_integer(item)


@implements("getitem")
def _getitem(x: Tensor, index: Any) -> Tensor:
    """As in NumPy, basic indexing gives a view, unless it picks one element."""
    picked = _picked(x, index)
    if not isinstance(x, Tracer):
        return picked
    items = index if isinstance(index, tuple) else (index,)
    is_element = not picked.shape and not any(item is Ellipsis for item in items)
    is_flat = x.place is not None and x.place.has_key(FLAT)
    if is_element or is_flat or not all(map(_is_basic, items)):
        return picked.__copy__()
    if not any(map(_is_traced_integer, items)):
        return picked
    kept = tuple(item.__copy__() if isinstance(item, Tracer) else item for item in items)
    key = [item.node if isinstance(item, Tracer) else repr(item) for item in items]
    step = Step(key, lambda base: _picked(base, kept), lambda base, new: base.at[kept].set(new))
    return as_view(picked, x, step)


def _picked(x: Tensor, index: Any) -> Tensor:
    selection = parse(index, x.shape)
    picked, advanced = block_of(tensor(operand(x)), selection.ranges), selection.advanced_shape
    if selection.arrays:
        points_first = transpose(picked, [*selection.arrays, *selection.sliced_axes])
        picked = bind(ops.gather, points_first, *selection.arrays.values())
    elif advanced:  # True or False as an index
        picked = broadcast_to(picked, advanced + picked.shape)
    picked = reshape(picked, advanced + selection.basic_shape)
    return moveaxis(picked, range(len(advanced)), selection.advanced_axes) if advanced else picked
