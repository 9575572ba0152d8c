"""Functions that pick elements by position."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from npujit.numpy.creation import array, counting, zeros
from npujit.numpy.elementwise import remainder
from npujit.numpy.joining import concatenate, stack
from npujit.numpy.selection import clip, where
from npujit.numpy.shapes import (
    along,
    broadcast_arrays,
    broadcast_to,
    expand_dims,
    flattened_unless_given,
    moveaxis,
    sliced,
)
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, INT64, Shape
from npujit.runtime.base.errors import DTypeError, IndexingError, ShapeError
from npujit.runtime.base.sizes import Size, is_symbolic, span
from npujit.tracing.arguments import choice, integer, normalise_shape
from npujit.tracing.bind import tensor
from npujit.tracing.promotion import broadcast_together, cast, concrete, kind_of, operand, promoted
from npujit.tracing.size_reads import must_be_read
from npujit.tracing.tensor import Operand, Tensor, implements

__all__ = [
    "choose", "compress", "delete", "indices", "insert", "ravel_multi_index", "take",
    "take_along_axis", "unravel_index",
]  # fmt: skip


def _positions(op: str, indices: Any, length: int, mode: str) -> Operand:
    choice(op, "mode", mode, ["raise", "wrap", "clip"])
    given = operand(indices)
    if kind_of(given) in "fc" and given.size:
        raise DTypeError(f"{op} needs integer indices, not {given.dtype}. Use astype(int).")
    positions = given.astype(INT64)
    if mode == "raise":
        return positions
    return remainder(positions, length) if mode == "wrap" else clip(positions, 0, length - 1)


def unwrapped(positions: Any, length: int) -> Tensor:
    """As an index, a negative one of these is out of bounds instead of counting from the end."""
    numbers = tensor(cast(positions, INT64))
    return where(numbers < 0, numbers - length, numbers)


@implements()
def take(
    a: Any, indices: Any, axis: int | None = None, out: None = None, mode: str = "raise"
) -> Tensor:
    array, axis = flattened_unless_given("take", a, axis)
    return array[(*[slice(None)] * axis, _positions("take", indices, array.shape[axis], mode))]


def open_grid(shape: Shape) -> list[Tensor]:
    """Each axis's positions, along that axis."""
    return [along(counting(span(length)), n, len(shape)) for n, length in enumerate(shape)]


@implements()
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    array, axis = flattened_unless_given("take_along_axis", arr, axis)
    indices = operand(indices)
    if indices.ndim != array.ndim or not dtypes.is_integer(indices.dtype):
        raise IndexingError(
            f"take_along_axis needs integer indices with as many axes as shape {array.shape}, and "
            f"got {indices.dtype} of shape {indices.shape}."
        )
    return array[tuple(indices if n == axis else i for n, i in enumerate(open_grid(array.shape)))]


@implements()
def choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Tensor:
    options = promoted(*choices)
    picks = _positions("choose", a, len(options), mode)
    picks, *options = broadcast_together("choose", unwrapped(picks, len(options)), *options)
    return take_along_axis(stack(options), expand_dims(picks), 0)[0]


@implements()
def compress(condition: Any, a: Any, axis: int | None = None, out: None = None) -> Tensor:
    return take(a, np.flatnonzero(operand(condition)), axis)


def _fixed_positions(op: str, obj: Any) -> Any:
    if isinstance(obj, slice):
        return obj
    positions = concrete(obj, f"{op}'s positions", "List them in static_argnums.")
    return positions if positions.size else positions.astype(INT64)


def _one_place(obj: Any, length: int, last: int) -> int | None:
    """Returns one position on a symbolic axis, where slices must do the work of a table."""
    is_one = is_symbolic(length) and isinstance(obj, int | np.integer | Size)
    if not is_one or isinstance(obj, bool) or not -length <= obj <= last:
        return None
    return integer("index", "a position", obj + length if obj < 0 else obj)


@implements()
def delete(arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    array, axis = flattened_unless_given("delete", arr, axis)
    if (place := _one_place(obj, array.shape[axis], last=array.shape[axis] - 1)) is not None:
        return concatenate([sliced(array, axis, 0, place), sliced(array, axis, place + 1)], axis)
    if must_be_read(obj):
        is_deleted = zeros(array.shape[axis], BOOL).at[obj].set(True)
        return compress(~is_deleted, array, axis)
    return take(
        array, np.delete(np.arange(array.shape[axis]), _fixed_positions("delete", obj)), axis
    )


@implements()
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    old, axis = flattened_unless_given("insert", arr, axis)
    length = old.shape[axis]
    place = _one_place(obj, length, last=length)
    positions = _fixed_positions("insert", obj if place is None else 0)
    new = array(values, old.dtype, ndmin=old.ndim)
    if isinstance(positions, slice):
        positions = np.arange(length)[positions]
    if positions.ndim == 0:
        new = moveaxis(new, 0, axis)
    count = new.shape[axis] if positions.size == 1 else positions.size
    new = broadcast_to(new, (*old.shape[:axis], count, *old.shape[axis + 1 :]))
    if place is not None:
        return concatenate([sliced(old, axis, 0, place), new, sliced(old, axis, place)], axis)
    order = np.insert(np.arange(length), positions.ravel(), length + np.arange(count))
    return take(concatenate([old, new], axis), order, axis)


@implements()
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    grid = [i.astype(dtype) for i in open_grid(normalise_shape("indices", dimensions))]
    return tuple(grid) if sparse else stack(broadcast_arrays(*grid))


def _within(op: str, positions: Any, length: int, mode: str = "raise") -> Tensor:
    """Indexing a range by them is what checks their bounds."""
    return counting(span(length))[unwrapped(_positions(op, positions, length, mode), length)]


@implements()
def unravel_index(indices: Any, shape: Any) -> tuple[Tensor, ...]:
    shape = normalise_shape("unravel_index", shape)
    flat = _within("unravel_index", indices, math.prod(shape))
    return tuple(flat // math.prod(shape[n + 1 :]) % length for n, length in enumerate(shape))


@implements()
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Tensor:
    flat, shape = zeros((), INT64), normalise_shape("ravel_multi_index", dims)
    if len(multi_index) != len(shape):
        raise ShapeError(f"ravel_multi_index needs one index for each axis of shape {shape}.")
    for positions, length in zip(multi_index, shape, strict=True):
        flat = flat * length + _within("ravel_multi_index", positions, length, mode)
    return flat
