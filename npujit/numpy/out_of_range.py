"""Indexes as JAX does, where no index is out of range: it is clamped, filled in or dropped.

An index comes in. It goes out to NumPy's indexing clamped, beside a mask of the valid points.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from npujit.lowering.ir import ops
from npujit.numpy import indexing
from npujit.numpy.creation import arange
from npujit.numpy.selection import clip, where
from npujit.numpy.shapes import broadcast_to, flattened_unless_given, moveaxis, reshape
from npujit.numpy.taking import open_grid
from npujit.numpy.translation import JAX_FORMS
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, INT64, DType, Shape
from npujit.runtime.base.errors import IndexingError
from npujit.runtime.base.sizes import Size, is_symbolic
from npujit.tracing.arguments import choice
from npujit.tracing.bind import bind, tensor
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.promotion import cast, kind_of, operand
from npujit.tracing.tensor import Tensor, is_numeric
from npujit.tracing.trace import Tracer
from npujit.tracing.trace_context import active_trace

_MODES = (None, "clip", "drop", "fill", "promise_in_bounds")


class _Clamped(NamedTuple):
    index: Any
    is_valid: Any  # It broadcasts to the shape of the index arrays. None means that all are valid.


def checked_mode(mode: Any) -> str | None:
    name = getattr(mode, "value", mode)  # `lax.GatherScatterMode` has the names as its values.
    choice("indexing", "mode", name, _MODES)
    return "fill" if name == "drop" else name


def _is_array(item: Any) -> bool:
    return is_numeric(item) and type(item) not in (int, Size)


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if _is_array(item) and item.dtype == BOOL else 1


def _clamped_item(item: Any, length: int, wraps: bool) -> tuple[Any, Any]:
    lowest = -length if wraps else 0
    if not _is_array(item):
        if lowest <= item < length:
            return item, None
        return (0 if item < 0 else length - 1), np.False_
    if not isinstance(item, Tracer) and not is_symbolic(length):
        values = np.asarray(item)
        if values.size == 0 or (lowest <= values.min() and values.max() < length):
            return item, None
    positions = tensor(cast(item, INT64))
    return clip(positions, lowest, length - 1), (positions >= lowest) & (positions < length)


def _clamped(index: Any, shape: Shape, wraps: bool = True) -> _Clamped:
    """With `wraps`, a negative index counts from the end. What is wrong is left for `parse`."""
    given = index if isinstance(index, tuple) else (index,)
    items = [operand(item) if _is_array(item) else item for item in given]
    spare = len(shape) - sum(map(_axes_used, items))
    axis = 0
    is_valid = None
    for number, item in enumerate(items if spare >= 0 else []):
        is_integer = kind_of(item) in "iu" if _is_array(item) else type(item) in (int, Size)
        if is_integer and axis < len(shape) and shape[axis] != 0:
            items[number], fits = _clamped_item(item, shape[axis], wraps)
            if fits is not None:
                is_valid = fits if is_valid is None else is_valid & fits
        axis += spare if item is Ellipsis else _axes_used(item)
    return _Clamped(index if is_valid is None else tuple(items), is_valid)


def _spread(is_valid: Any, selection: indexing.Selection) -> Tensor:
    """Returns the mask with the axes of the indexed values."""
    later = len(selection.shape) - selection.advanced_axes.stop
    return reshape(is_valid, is_valid.shape + (1,) * later) if is_valid.ndim else is_valid


def _default_fill(dtype: DType) -> Any:
    lowest, highest = (0, 0) if dtype.kind == "c" else dtypes.extremes(dtype)
    return {"i": lowest, "u": highest, "b": True}.get(dtypes.info(dtype).kind, math.nan)


def get(x: Any, index: Any, mode: Any = None, fill_value: Any = None, wraps: bool = True) -> Tensor:
    x = tensor(operand(x))
    index, is_valid = _clamped(index, x.shape, wraps)
    picked: Tensor = x[index]
    trace, name = active_trace.get(), checked_mode(mode)
    if is_valid is not None and name == "fill":
        filling = cast(_default_fill(x.dtype) if fill_value is None else fill_value, x.dtype)
    elif is_valid is not None and name is None and trace and trace.derivatives:
        filling = bind(ops.stop_gradient, picked)  # JAX clamps the value, and drops its gradient.
    else:
        return picked
    return where(_spread(is_valid, indexing.parse(index, x.shape)), picked, filling)


def _neutral(method: str, dtype: DType) -> Any:
    """Returns the update that changes nothing."""
    if method in ("max", "min"):
        return dtypes.extremes(dtype)[method == "min"]
    return {"add": -0.0, "subtract": 0, "multiply": 1}[method]


def update(
    x: Tensor, index: Any, method: str, values: Any, mode: Any, wraps: bool = True
) -> Tensor:
    """Applies the method of `x.at[index]`. Unless `mode` clips, what is out of range is dropped."""
    index, is_valid = _clamped(index, x.shape, wraps)
    values = cast(values, x.dtype)
    if is_valid is not None and checked_mode(mode) in (None, "fill"):
        selection = indexing.parse(index, x.shape)
        if method != "set":
            neutral = cast(_neutral(method, x.dtype), x.dtype)
            values = where(_spread(is_valid, selection), values, neutral)
        elif is_valid.ndim == 0:
            values = where(is_valid, values, x[index])
        elif 0 not in selection.shape:
            index, values = _onto_last_valid(index, values, is_valid, selection)
            values = where(is_valid.any(), values, x[index])
    updated: Tensor = getattr(x.at[index], method)(values)
    return updated


def _onto_last_valid(
    index: tuple[Any, ...], values: Any, is_valid: Tensor, selection: indexing.Selection
) -> tuple[tuple[Any, ...], Tensor]:
    """Makes each invalid point repeat the last valid one, whose value stays in any case.

    Writing the old value back would undo a valid write to the place that the point is clamped to.
    """
    shape, axes = selection.advanced_shape, selection.advanced_axes
    numbers = arange(math.prod(shape)).reshape(shape)
    sources = where(is_valid, numbers, where(is_valid, numbers, 0).max())

    def moved(item: Any) -> list[Any]:
        if not _is_array(item) or (item.dtype == BOOL and item.ndim == 0):
            return [item]
        arrays = item.nonzero() if item.dtype == BOOL else [item]
        return [broadcast_to(array, shape).ravel()[sources] for array in arrays]

    points_first = moveaxis(broadcast_to(values, selection.shape), axes, range(len(shape)))
    rows = points_first.reshape(math.prod(shape), *points_first.shape[len(shape) :])
    items = tuple(part for item in index for part in moved(item))
    return items, moveaxis(rows[sources], range(len(shape)), axes)


@dataclasses.dataclass(frozen=True)
class _Indexer:
    array: Tensor

    def __getitem__(self, index: Any) -> Any:
        return _Place(self.array, index)


def _updating(method: str) -> Any:
    def apply(
        self: _Place,
        values: Any,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Tensor:
        return update(self.array, self.where, method, values, mode, wrap_negative_indices)

    return apply


@dataclasses.dataclass(frozen=True)
class _Place:
    """`indices_are_sorted` and `unique_indices` are promises, which no result depends on."""

    array: Tensor
    where: Any

    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        fill_value: Any = None,
        wrap_negative_indices: bool = True,
    ) -> Tensor:
        return get(self.array, self.where, mode, fill_value, wrap_negative_indices)

    set, add, subtract = map(_updating, ["set", "add", "subtract"])
    multiply, mul, max, min = map(_updating, ["multiply", "multiply", "max", "min"])

    def _all_of(self, method: str, start: int, values: Any, options: Any) -> Tensor:
        """Returns each place's updates combined, in an array that is `start` elsewhere."""
        starts = FUNCTIONS["full_like"](self.array, start)
        combined: Tensor = getattr(_Place(starts, self.where), method)(values, **options)
        return combined

    def divide(self, values: Any, **options: Any) -> Tensor:
        return self.array / self._all_of("multiply", 1, values, options)

    def power(self, values: Any, **options: Any) -> Tensor:
        return self.array ** self._all_of("multiply", 1, values, options)

    def apply(self, func: Any, **options: Any) -> Tensor:
        """Applies `func` once for each time that a place is indexed."""
        counts = _Place(FUNCTIONS["zeros"](self.array.shape, INT64), self.where).add(1, **options)
        result = self.array
        for number in range(int(counts.max(initial=0))):
            result = where(counts > number, func(result), result)
        return result


def take(
    a: Any,
    indices: Any,
    axis: int | None = None,
    out: None = None,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: Any = None,
) -> Tensor:
    if mode in ("clip", "wrap") or out is not None:
        taken: Tensor = FUNCTIONS["take"](a, indices, axis, out, mode)
        return taken
    array, axis = flattened_unless_given("take", a, axis)
    positions = operand(indices)
    if positions.dtype == dtypes.BOOL:  # They are the numbers 0 and 1 here, and no mask.
        positions = positions.astype(dtypes.INT32)
    return get(array, (*[slice(None)] * axis, positions), mode or "fill", fill_value)


def take_along_axis(
    arr: Any, indices: Any, axis: int | None = -1, mode: Any = None, fill_value: Any = None
) -> Tensor:
    array, axis = flattened_unless_given("take_along_axis", arr, axis)
    indices = operand(indices)
    if indices.ndim != array.ndim or not dtypes.is_integer(indices.dtype):
        raise IndexingError(
            f"take_along_axis needs integer indices with as many axes as shape {array.shape}, and "
            f"got {indices.dtype} of shape {indices.shape}."
        )
    index = tuple(indices if n == axis else i for n, i in enumerate(open_grid(array.shape)))
    return get(array, index, mode or "fill", fill_value)


JAX_FORMS.update(getitem=get, at=_Indexer, take=take, take_along_axis=take_along_axis)
