"""`x.at[index]`: assignment that gives a new array."""

from __future__ import annotations

from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.numpy.creation import counting
from npujit.numpy.indexing import Selection, block_of, parse
from npujit.numpy.selection import where
from npujit.numpy.shapes import along, broadcast_to, moveaxis, reshape
from npujit.runtime.base.dtypes import BOOL, INT64, Shape
from npujit.runtime.base.errors import DTypeError, ShapeError
from npujit.runtime.base.sizes import length, same, span
from npujit.tracing.bind import bind, tensor
from npujit.tracing.promotion import broadcast, cast, kind_of, operand, scalars_and_operands
from npujit.tracing.tensor import Operand, Tensor, implements
from npujit.tracing.trace import Tracer

_BASIC = (int, slice, type(None), type(Ellipsis))


@implements("at")
class _Indexer:
    def __init__(self, array: Tensor) -> None:
        self._array = array

    def __getitem__(self, index: Any) -> _Place:
        return _Place(self._array, index)


class _Place:
    """A position that is indexed several times gets every update, in index order."""

    def __init__(self, array: Tensor, index: Any) -> None:
        self._array, self._index = array, index

    def get(self) -> Tensor:
        return self._array[self._index].__copy__()

    def set(self, values: Any) -> Tensor:
        return self._update("set", values)

    def add(self, values: Any) -> Tensor:
        return self._update("add", values)

    def subtract(self, values: Any) -> Tensor:
        return self._update("add", -tensor(self._converted("subtract", values)))

    def multiply(self, values: Any) -> Tensor:
        return self._update("multiply", values)

    def max(self, values: Any) -> Tensor:
        return self._update("maximum", values)

    def min(self, values: Any) -> Tensor:
        return self._update("minimum", values)

    def _converted(self, combine: str, values: Any) -> Operand:
        (values,), x = scalars_and_operands([values]), self._array
        if (
            combine != "set"
            and kind_of(values) in "fc"
            and kind_of(x) not in (kind_of(values), "c")
        ):
            kinds = "floats" if kind_of(values) == "f" else "complex numbers"
            raise DTypeError(
                f"x.at[...] cannot {combine} {kinds} into an array of {x.dtype}. Convert one of "
                "the two with astype."
            )
        return cast(values, x.dtype)

    def _update(self, combine: str, values: Any) -> Tensor:
        """The result shares no memory, even where it is all of the array or of the values."""
        return self._updated(combine, values).__copy__()

    def _updated(self, combine: str, values: Any) -> Tensor:
        x, index = tensor(operand(self._array)), self._index
        values = self._converted(combine, values)
        if _is_uniform_mask(x, index, values):
            mask = reshape(index, index.shape + (1,) * (x.ndim - index.ndim))
            return where(mask, _combined(combine, x, broadcast_to(values, x.shape)), x)
        if not values.shape and (parted := _without_mask(index, x.ndim)):
            basic, mask, before = parted
            block = x[basic]
            if mask.shape == block.shape[before : before + mask.ndim]:
                mask = reshape(mask, mask.shape + (1,) * (block.ndim - before - mask.ndim))
                new = _combined(combine, block, broadcast_to(values, block.shape))
                return _Place(x, basic).set(where(mask, new, block))
        selection = parse(index, x.shape)
        updates = _fitted(values, selection.shape)
        if 0 in updates.shape:
            return x
        if selection.arrays or any(taken.step != 1 for taken in selection.ranges):
            return _scatter(x, selection, updates, combine)
        block = block_of(x, selection.ranges)
        starts = [cast(taken.start, INT64) for taken in selection.ranges]
        block = _combined(combine, block, updates.reshape(block.shape))
        return (
            block
            if same(block.shape, x.shape)
            else bind(ops.dynamic_update_slice, x, block, *starts)
        )


def _is_uniform_mask(x: Tensor, index: Any, values: Operand) -> bool:
    """Where all that a mask picks gets the same values, no shape depends on the mask."""
    return (
        isinstance(index, Tensor | np.ndarray)
        and (index.dtype, index.shape) == (BOOL, x.shape[: index.ndim])
        and values.ndim <= x.ndim - index.ndim
    )


def _without_mask(index: Any, ndim: int) -> tuple[tuple[Any, ...], Tensor, int] | None:
    """Takes apart an index that is basic but for one traced mask, which then decides no shape.

    Returns the index with slices for the mask, the mask, and how many axes come before its own.
    """
    items = index if isinstance(index, tuple) else ()
    others = [n for n, item in enumerate(items) if type(item) not in _BASIC]
    if len(others) != 1 or not isinstance(mask := items[others[0]], Tracer) or mask.dtype != BOOL:
        return None
    first, last = items[: others[0]], items[others[0] + 1 :]
    spare = ndim - mask.ndim - sum(type(item) in (int, slice) for item in items)
    before = sum(spare if item is Ellipsis else type(item) is not int for item in first)
    return (*first, *[slice(None)] * mask.ndim, *last), mask, before


def _combined(combine: str, old: Tensor, new: Tensor) -> Tensor:
    return new if combine == "set" else bind(getattr(ops, combine), old, new)


def _fitted(values: Operand, shape: Shape) -> Tensor:
    """As in NumPy's assignment, values may have extra leading axes of length 1."""
    padded = (1,) * (values.ndim - len(shape)) + shape
    if any(
        not same(n, 1) and n not in (wanted, 1)
        for n, wanted in zip(values.shape[::-1], padded[::-1], strict=False)
    ):
        raise ShapeError(
            f"Values of shape {values.shape} cannot be broadcast to the indexed shape {shape}."
        )
    return broadcast_to(values, padded).reshape(shape)


def _scatter(x: Tensor, selection: Selection, updates: Tensor, combine: str) -> Tensor:
    """Slices become index arrays too, up to the axes that are taken whole. `x` never moves."""
    ranges, advanced = selection.ranges, selection.advanced_shape
    last = max(
        n for n in range(x.ndim) if n in selection.arrays or not same(ranges[n], span(x.shape[n]))
    )
    sliced_axes = [axis for axis in selection.sliced_axes if axis <= last]
    points = (*advanced, *(length(ranges[axis]) for axis in sliced_axes))
    indices = {
        axis: reshape(array, advanced + (1,) * len(sliced_axes))
        for axis, array in selection.arrays.items()
    } | {
        axis: along(counting(ranges[axis]), number, len(points))
        for number, axis in enumerate(sliced_axes, len(advanced))
    }
    updates = moveaxis(updates, selection.advanced_axes, range(len(advanced)))
    return bind(
        ops.scatter,
        x,
        updates.reshape(points + x.shape[last + 1 :]),
        *(broadcast(indices[axis], points) for axis in range(last + 1)),
        combine=combine,
    )
