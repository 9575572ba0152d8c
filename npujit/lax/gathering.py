"""XLA's general gather and scatter. Their dimension numbers come in, and NumPy's indexing goes out.

Both put the operand's indexed axes first. The windows then have the axes of the batch of indices,
followed by one for each of the operand's.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from npujit import numpy as xp
from npujit.numpy import out_of_range
from npujit.numpy.shapes import along
from npujit.runtime.base.dtypes import INT64, Shape
from npujit.runtime.base.errors import ShapeError
from npujit.tracing import promotion
from npujit.tracing.arguments import (
    normalise_shape,
)
from npujit.tracing.bind import tensor
from npujit.tracing.tensor import Tensor

__all__ = [
    "GatherDimensionNumbers", "GatherScatterMode", "ScatterDimensionNumbers", "gather", "scatter",
    "scatter_add", "scatter_max", "scatter_min", "scatter_mul", "scatter_sub",
]  # fmt: skip


class GatherScatterMode(enum.Enum):
    """What happens to a window that does not fit."""

    CLIP = "clip"
    FILL_OR_DROP = "fill"
    PROMISE_IN_BOUNDS = "promise_in_bounds"


class GatherDimensionNumbers(NamedTuple):
    offset_dims: Shape
    collapsed_slice_dims: Shape
    start_index_map: Shape
    operand_batching_dims: Shape = ()
    start_indices_batching_dims: Shape = ()


class ScatterDimensionNumbers(NamedTuple):
    update_window_dims: Shape
    inserted_window_dims: Shape
    scatter_dims_to_operand_dims: Shape
    operand_batching_dims: Shape = ()
    scatter_indices_batching_dims: Shape = ()


_Numbers = GatherDimensionNumbers | ScatterDimensionNumbers


class _Windows(NamedTuple):
    order: list[int]  # the operand's axes, with the indexed ones first
    items: tuple[Any, ...]  # They index the operand in that order.
    batch: Shape


def _windows(x: Tensor, indices: Any, numbers: _Numbers, sizes: Shape, drops: bool) -> _Windows:
    """With `drops`, all of a window that does not fit is out of range. Otherwise it is moved."""
    _, _, mapped, own_batch_axes, index_batch_axes = numbers
    indices = tensor(promotion.cast(indices, INT64))
    if indices.shape[-1:] != (len(mapped),) or len(sizes) != x.ndim:
        raise ShapeError(
            f"{numbers} does not fit an operand of shape {x.shape}, indices of shape "
            f"{indices.shape} and windows of shape {sizes}."
        )
    batch = indices.shape[:-1]
    starts = {axis: indices[..., number] for number, axis in enumerate(mapped)}
    for axis, position in zip(own_batch_axes, index_batch_axes, strict=True):
        starts[axis] = along(xp.arange(batch[position]), position, len(batch))
    indexed = sorted(starts)
    index: list[Any] = []
    for number, axis in enumerate(indexed):
        start = xp.clip(starts[axis], 0, x.shape[axis] - sizes[axis])
        if drops:
            start = xp.where(start == starts[axis], start, x.shape[axis])
        start = xp.broadcast_to(start, batch).reshape(batch + (1,) * len(indexed))
        index.append(start + along(xp.arange(sizes[axis]), number, len(indexed)))
    others = [axis for axis in range(x.ndim) if axis not in starts]
    index += [slice(sizes[axis]) for axis in others]
    return _Windows(indexed + others, tuple(index), batch)


def _drops(mode: Any, default: str) -> bool:
    return out_of_range.checked_mode(mode or default) == "fill"


def _window_axes(numbers: _Numbers, ndim: int) -> list[int]:
    """Returns the operand's axes that the result or the updates have too."""
    _, left_out, _, batching, _ = numbers
    return [axis for axis in range(ndim) if axis not in (*left_out, *batching)]


def gather(
    operand: Any,
    start_indices: Any,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: Any = None,
    fill_value: Any = None,
) -> Tensor:
    """Reads a window at each start. The two flags are promises, which no result depends on."""
    x, sizes = xp.asarray(operand), normalise_shape("gather", slice_sizes)
    drops = _drops(mode, "clip")
    order, index, batch = _windows(x, start_indices, dimension_numbers, sizes, drops)
    ordered = xp.transpose(x, order)
    picked = out_of_range.get(ordered, index, "fill", fill_value) if drops else ordered[index]
    picked = xp.broadcast_to(picked, (*batch, *(sizes[axis] for axis in order)))
    picked = xp.moveaxis(picked, range(-x.ndim, 0), [len(batch) + axis for axis in order])
    window = [sizes[axis] for axis in _window_axes(dimension_numbers, x.ndim)]
    picked = picked.reshape((*batch, *window))
    return xp.moveaxis(picked, range(-len(window), 0), dimension_numbers.offset_dims)


def _scatter(name: str, method: str) -> Callable[..., Tensor]:
    def scatter(
        operand: Any,
        scatter_indices: Any,
        updates: Any,
        dimension_numbers: ScatterDimensionNumbers,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
    ) -> Tensor:
        """Updates a window at each start. By default, one that does not fit is dropped."""
        x, values = xp.asarray(operand), xp.asarray(updates)
        window_dims = dimension_numbers.update_window_dims
        lengths = (values.shape[axis] for axis in window_dims)
        window = dict(zip(_window_axes(dimension_numbers, x.ndim), lengths, strict=True))
        sizes = tuple(window.get(axis, 1) for axis in range(x.ndim))
        drops = _drops(mode, "fill")
        order, index, batch = _windows(x, scatter_indices, dimension_numbers, sizes, drops)
        values = xp.moveaxis(values, window_dims, range(-len(window), 0)).reshape(batch + sizes)
        values = xp.moveaxis(values, [len(batch) + axis for axis in order], range(-x.ndim, 0))
        updated = out_of_range.update(xp.transpose(x, order), index, method, values, "fill")
        return xp.moveaxis(updated, range(x.ndim), order)

    scatter.__name__ = scatter.__qualname__ = name
    return scatter


scatter = _scatter("scatter", "set")
scatter_add = _scatter("scatter_add", "add")
scatter_sub = _scatter("scatter_sub", "subtract")
scatter_mul = _scatter("scatter_mul", "multiply")
scatter_min = _scatter("scatter_min", "min")
scatter_max = _scatter("scatter_max", "max")
