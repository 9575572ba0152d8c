"""The rules for ops that pick or place elements by index."""

from __future__ import annotations

from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.importers.onnx.ops.registry import exact_op, ints, number, op
from npujit.numpy.shapes import along, sliced
from npujit.numpy.taking import open_grid
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import INT64, NDArray
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.arguments import choice, normalise_axis
from npujit.tracing.bind import tensor
from npujit.tracing.tensor import Operand, Tensor

_UPDATES = {"none": "set", "add": "add", "mul": "multiply", "max": "max", "min": "min"}


@exact_op("Gather", sees_indices=True)
def gather(x: Operand, indices: Operand, *, axis: int) -> Tensor:
    """A single index that is known at import makes a view."""
    is_known = isinstance(indices, np.ndarray) and indices.ndim == 0
    before = [slice(None)] * normalise_axis("Gather", axis, x.ndim)
    return tensor(x)[*before, number(indices) if is_known else indices]


def _along_axis(op_type: str, x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    if indices.ndim != x.ndim:
        raise ShapeError(f"{op_type}: indices {indices.shape} need the rank of data {x.shape}.")
    grid = open_grid(indices.shape)
    grid[normalise_axis(op_type, axis, x.ndim)] = indices
    return tuple(grid)


@exact_op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return x[_along_axis("GatherElements", x, indices, axis)]


@exact_op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = open_grid(indices.shape[:-1])[:batch_dims]
    if not indices.shape[-1]:
        rest = x.shape[batch_dims:]
        return xp.broadcast_to(x[*batches], indices.shape[:-1] + rest)
    return x[*batches, *xp.unstack(indices, axis=-1)]


def _updated(x: Tensor, index: tuple[Tensor, ...], updates: Tensor, reduction: str) -> Tensor:
    choice("Scatter", "reduction", reduction, [*_UPDATES, "mean"])
    if reduction == "mean":  # the old value counts once
        wide = x.astype(dtypes.FLOAT64 if dtypes.is_float(x.dtype) else INT64)
        totals = _updated(wide, index, updates, "add")
        counts = _updated(xp.ones_like(wide), index, xp.ones_like(updates), "add")
        return totals / counts if dtypes.is_float(x.dtype) else totals // counts
    result: Tensor = getattr(x.at[index], _UPDATES[reduction])(updates)
    return result


@exact_op("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    return _updated(x, _along_axis("ScatterElements", x, indices, axis), updates, reduction)


@exact_op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _updated(x, xp.unstack(indices, axis=-1), updates, reduction)


@exact_op("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    choice("TensorScatter", "mode", mode, ["linear", "circular"])
    axis = normalise_axis("TensorScatter", axis, cache.ndim)
    *leading, positions = open_grid(update.shape[: axis + 1])
    if starts is not None:
        positions = positions + along(starts, 0, axis + 1)
    if mode == "circular":
        positions = positions % cache.shape[axis]
    return _updated(cache, (*leading, positions), update, "none")


@exact_op("OneHot", sized=["depth"])
def one_hot(indices: Tensor, depth: NDArray, values: Tensor, *, axis: int) -> Tensor:
    (count,) = ints(depth)
    axis = normalise_axis("OneHot", axis, indices.ndim + 1)
    hot = xp.expand_dims(indices.astype(INT64), axis)
    is_hot = xp.where(hot < 0, hot + count, hot) == along(xp.arange(count), axis, hot.ndim)
    return xp.where(is_hot, values[1], values[0])


@exact_op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    grid = open_grid(x.shape[:2])
    time, length = grid[time_axis], along(lengths, batch_axis, 2)
    grid[time_axis] = xp.where(time < length, length - 1 - time, time)
    return x[*grid]


@op("TopK", sized=["k"])
def top_k(
    x: Tensor, k: Any, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """The result is always sorted, which ONNX allows. Ties keep their order, and NaN is largest."""
    axis, count = normalise_axis("TopK", axis, x.ndim), number(k)
    if not 0 <= count <= x.shape[axis]:
        raise ShapeError(f"TopK cannot take {count} elements along axis {axis} of {x.shape}.")
    indices = sliced(xp.argsort(x, axis, descending=bool(largest)), axis, 0, count)
    return xp.take_along_axis(x, indices, axis), indices
