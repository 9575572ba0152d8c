"""Functions of `jax.lax` that make arrays, or move their elements to fixed places."""

from __future__ import annotations

import builtins
import itertools
import math
from collections.abc import Sequence
from typing import Any

from npujit import numpy as xp
from npujit.lowering.ir import ops
from npujit.numpy.shapes import sliced
from npujit.runtime.base.errors import ShapeError
from npujit.runtime.base.sizes import maximum, same
from npujit.tracing import promotion
from npujit.tracing.arguments import (
    integer,
    normalise_axis,
)
from npujit.tracing.bind import bind
from npujit.tracing.tensor import Operand, Tensor

__all__ = [
    "broadcast", "broadcast_in_dim", "broadcast_shapes", "broadcast_to_rank", "broadcasted_iota",
    "collapse", "concatenate", "expand_dims", "full", "full_like", "index_in_dim", "iota", "pad",
    "reshape", "rev", "slice", "slice_in_dim", "split", "squeeze", "transpose",
]  # fmt: skip


broadcast_shapes = xp.broadcast_shapes


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return xp.full(shape, fill_value, dtype)


def full_like(x: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Tensor:
    return xp.full_like(x, fill_value, dtype, shape=shape)


def iota(dtype: Any, size: int) -> Tensor:
    return xp.arange(size, dtype=dtype)


def broadcasted_iota(dtype: Any, shape: Any, dimension: int) -> Tensor:
    return broadcast_in_dim(iota(dtype, shape[dimension]), shape, [dimension % len(shape)])


def broadcast(operand: Any, sizes: Sequence[int]) -> Tensor:
    """Adds leading axes of these sizes."""
    return xp.broadcast_to(operand, (*sizes, *xp.shape(operand)))


def broadcast_in_dim(operand: Any, shape: Any, broadcast_dimensions: Sequence[int]) -> Tensor:
    """Axis `n` of the operand becomes axis `broadcast_dimensions[n]` of the result."""
    places = [*broadcast_dimensions]
    if len(places) != xp.ndim(operand):
        raise ShapeError(
            f"broadcast_in_dim needs one dimension for each axis of shape {xp.shape(operand)}, "
            f"and got {places}."
        )
    ordered = xp.transpose(operand, [places.index(place) for place in sorted(places)])
    added = [axis for axis in range(len(shape)) if axis not in places]
    return xp.broadcast_to(xp.expand_dims(ordered, added), shape)


def broadcast_to_rank(x: Any, rank: int) -> Tensor:
    return broadcast(x, [1] * (rank - xp.ndim(x)))


def reshape(operand: Any, new_sizes: Any, dimensions: Sequence[int] | None = None) -> Tensor:
    """With `dimensions`, the operand is transposed first."""
    ordered = operand if dimensions is None else xp.transpose(operand, dimensions)
    return xp.reshape(ordered, new_sizes)


def collapse(operand: Any, start_dimension: int, stop_dimension: int | None = None) -> Tensor:
    shape = xp.shape(operand)
    start, stop, _ = builtins.slice(start_dimension, stop_dimension).indices(len(shape))
    return xp.reshape(operand, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


def transpose(operand: Any, permutation: Sequence[int]) -> Tensor:
    return xp.transpose(operand, permutation)


def rev(operand: Any, dimensions: Sequence[int]) -> Tensor:
    return xp.flip(operand, dimensions)


def squeeze(array: Any, dimensions: Sequence[int]) -> Tensor:
    return xp.squeeze(array, dimensions)


def expand_dims(array: Any, dimensions: Sequence[int]) -> Tensor:
    return xp.expand_dims(array, dimensions)


def concatenate(operands: Sequence[Any], dimension: int) -> Tensor:
    return xp.concatenate(operands, dimension)


def split(operand: Any, sizes: Sequence[int], axis: int = 0) -> list[Tensor]:
    if sum(sizes) != xp.shape(operand)[axis]:
        raise ShapeError(f"split: sizes {sizes} must add up to axis {axis} of {xp.shape(operand)}.")
    return xp.split(operand, [*itertools.accumulate(sizes[:-1])], axis)


def slice(
    operand: Any,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Tensor:
    x = xp.asarray(operand)
    bounds = [*zip(start_indices, limit_indices, strides or [1] * x.ndim, strict=True)]
    pairs = zip(bounds, x.shape, strict=True)
    if not all(0 <= start <= stop <= length for (start, stop, _), length in pairs):
        raise ShapeError(f"slice: {start_indices} to {limit_indices} is not within {x.shape}.")
    return x[tuple(itertools.starmap(builtins.slice, bounds))]


def slice_in_dim(
    operand: Any, start_index: int | None, limit_index: int | None, stride: int = 1, axis: int = 0
) -> Tensor:
    x = xp.asarray(operand)
    return sliced(x, normalise_axis("slice_in_dim", axis, x.ndim), start_index, limit_index, stride)


def index_in_dim(operand: Any, index: int, axis: int = 0, keepdims: bool = True) -> Tensor:
    row = xp.moveaxis(operand, axis, 0)[integer("index_in_dim", "index", index)]
    return xp.expand_dims(row, axis) if keepdims else row


def pad(operand: Any, padding_value: Any, padding_config: Sequence[Sequence[int]]) -> Tensor:
    """Each axis has the padding (before, after, between elements). A negative one crops."""
    x = xp.asarray(operand)
    if len(padding_config) != x.ndim:
        raise ShapeError(f"pad needs (before, after, between) for each axis of shape {x.shape}.")
    value = promotion.cast(padding_value, x.dtype)
    for axis, (_, _, between) in enumerate(padding_config):
        if between > 0 and x.shape[axis] > 0:
            x = _spread(x, value, axis, between)
    widths = tuple((maximum(before, 0), maximum(after, 0)) for before, after, _ in padding_config)
    if not all(same(pair, (0, 0)) for pair in widths):
        x = bind(ops.pad, x, value, widths=widths)
    for axis, (before, after, _) in enumerate(padding_config):
        if before < 0 or after < 0:
            x = sliced(x, axis, maximum(-before, 0), x.shape[axis] - maximum(-after, 0))
    return x


def _spread(x: Tensor, value: Operand, axis: int, gap: int) -> Tensor:
    widths = tuple((0, gap * (n == axis + 1)) for n in range(x.ndim + 1))
    padded = bind(ops.pad, xp.expand_dims(x, axis + 1), value, widths=widths)
    joined = collapse(padded, axis, axis + 2)
    return sliced(joined, axis, 0, joined.shape[axis] - gap)
