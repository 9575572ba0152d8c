"""Blocks at run-time positions. An array and starts come in, and a block or an update goes out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.lowering.ir import ops
from npujit.runtime.base.errors import DTypeError, ShapeError
from npujit.tracing import promotion
from npujit.tracing.arguments import (
    normalise_axis,
    normalise_shape,
)
from npujit.tracing.bind import bind
from npujit.tracing.tensor import Operand, Tensor
from npujit.transforms.operands import one_index

__all__ = [
    "dynamic_index_in_dim", "dynamic_slice", "dynamic_slice_in_dim", "dynamic_update_index_in_dim",
    "dynamic_update_slice", "dynamic_update_slice_in_dim",
]  # fmt: skip


def _starts(op: str, x: Operand, start_indices: Any, sizes: Sequence[int]) -> list[Tensor]:
    """Returns the block's start on each axis. Negative ones count from the end."""
    start_indices = [*start_indices] if np.iterable(start_indices) else [start_indices]
    if not len(start_indices) == len(sizes) == x.ndim:
        raise ShapeError(
            f"{op} needs one start and one size for each axis of shape {x.shape}, and got "
            f"{len(start_indices)} starts and sizes {tuple(sizes)}."
        )
    starts = [one_index(start, f"A start index of {op}") for start in start_indices]
    return [xp.where(s < 0, s + length, s) for s, length in zip(starts, x.shape, strict=True)]


def dynamic_slice(operand: Any, start_indices: Any, slice_sizes: Sequence[int]) -> Tensor:
    """Returns a block of fixed size at a run-time position, which is clamped so that it fits."""
    x, sizes = promotion.operand(operand), normalise_shape("dynamic_slice", slice_sizes)
    return bind(
        ops.dynamic_slice, x, *_starts("dynamic_slice", x, start_indices, sizes), sizes=sizes
    )


def _update_for(x: Operand, update: Any) -> Operand:
    if not promotion.is_weak(update) and (dtype := promotion.operand(update).dtype) != x.dtype:
        raise DTypeError(f"The update is {dtype} and the array {x.dtype}. Convert one with astype.")
    return promotion.cast(update, x.dtype)


def dynamic_update_slice(operand: Any, update: Any, start_indices: Any) -> Tensor:
    """Returns `operand` with `update` at a run-time position, which is clamped so that it fits."""
    x = promotion.operand(operand)
    block = _update_for(x, update)
    starts = _starts("dynamic_update_slice", x, start_indices, block.shape)
    if any(size > length for size, length in zip(block.shape, x.shape, strict=True)):
        raise ShapeError(f"dynamic_update_slice: shape {block.shape} does not fit in {x.shape}.")
    return bind(ops.dynamic_update_slice, x, block, *starts)


def _along(op: str, axis: int, entry: Any, others: Sequence[int]) -> list[Any]:
    axis = normalise_axis(op, axis, len(others))
    return [*others[:axis], entry, *others[axis + 1 :]]


def dynamic_slice_in_dim(operand: Any, start_index: Any, slice_size: int, axis: int = 0) -> Tensor:
    x, op = promotion.operand(operand), "dynamic_slice_in_dim"
    starts = _along(op, axis, start_index, [0] * x.ndim)
    return dynamic_slice(x, starts, _along(op, axis, slice_size, x.shape))


def dynamic_index_in_dim(operand: Any, index: Any, axis: int = 0, keepdims: bool = True) -> Tensor:
    row = dynamic_slice_in_dim(operand, index, 1, axis)
    return row if keepdims else xp.squeeze(row, axis)


def dynamic_update_slice_in_dim(operand: Any, update: Any, start_index: Any, axis: int) -> Tensor:
    x = promotion.operand(operand)
    starts = _along("dynamic_update_slice_in_dim", axis, start_index, [0] * x.ndim)
    return dynamic_update_slice(x, update, starts)


def dynamic_update_index_in_dim(operand: Any, update: Any, index: Any, axis: int) -> Tensor:
    x = promotion.operand(operand)
    row = _update_for(x, update)
    row = row if row.ndim == x.ndim else xp.expand_dims(row, axis)
    return dynamic_update_slice_in_dim(x, row, index, axis)
