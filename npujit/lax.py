"""Provides control flow, and the array functions that JAX keeps in `jax.lax`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit import tree
from npujit.lowering.ir import ops
from npujit.numpy.shapes import sliced
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import ArgumentError, DTypeError, ShapeError
from npujit.runtime.base.sizes import is_symbolic, span
from npujit.tracing import promotion
from npujit.tracing.arguments import integer, normalise_axis, normalise_shape
from npujit.tracing.bind import bind, named_op
from npujit.tracing.tensor import Operand, Tensor
from npujit.transforms.branches import cond, switch
from npujit.transforms.functions import flatten, signature_of, with_weakness
from npujit.transforms.loops import fori_loop, scan, while_loop
from npujit.transforms.operands import one_index
from npujit.transforms.primitives import take

__all__ = [
    "associative_scan", "clamp", "cond", "dynamic_index_in_dim", "dynamic_slice",
    "dynamic_slice_in_dim", "dynamic_update_index_in_dim", "dynamic_update_slice",
    "dynamic_update_slice_in_dim", "fori_loop", "map", "rsqrt", "scan", "select", "stop_gradient",
    "switch", "top_k", "while_loop",
]  # fmt: skip


def map(f: Callable[[Any], Any], xs: Any) -> Any:
    """Stacks `f(x)` for each row of `xs`, one after another. It takes less memory than vmap."""

    @functools.wraps(f, updated=())
    def body(_: None, x: Any) -> tuple[None, Any]:
        return None, f(x)

    return scan(body, None, xs)[1]


def associative_scan(
    fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0
) -> Any:
    """Returns the running results of an associative `fn`, which gets slices along `axis`."""
    leaves, _, structure = flatten(elems, "The elements of associative_scan")
    axes = [normalise_axis("associative_scan", axis, x.ndim) for x in leaves]
    lengths = [x.shape[axis] for x in leaves]
    if any(length != lengths[0] for length in lengths):
        raise ShapeError(f"associative_scan needs one length along axis {axis}, not {lengths}.")

    def rows(arrays: list[Tensor], *bounds: int | None) -> list[Tensor]:
        return [sliced(x, n, *bounds) for x, n in zip(arrays, axes, strict=True)]

    def combined(*operands: list[Tensor]) -> list[Tensor]:
        return structure.flatten_up_to(fn(*(structure.unflatten(each) for each in operands)))

    def one_by_one(arrays: list[Tensor]) -> list[Tensor]:
        def step(total: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            total = combined(total, [xp.expand_dims(x, axis) for x in row])
            return total, [xp.squeeze(x, axis) for x in total]

        first, rest = rows(arrays, 0, 1), [xp.moveaxis(x, axis, 0) for x in rows(arrays, 1)]
        pairs = zip(first, scan(step, first, rest)[1], strict=True)
        return [xp.concatenate([x, xp.moveaxis(totals, 0, axis)], axis) for x, totals in pairs]

    def running(arrays: list[Tensor], length: int) -> list[Tensor]:
        """The running results of neighbouring pairs are the odd ones. One step gives the rest."""
        if length < 2:
            return arrays
        if is_symbolic(length):  # The depth of the recursion would depend on it.
            return one_by_one(arrays)
        odd = running(combined(rows(arrays, 0, -1, 2), rows(arrays, 1, None, 2)), length // 2)
        even = combined(rows(odd, 0, (length - 1) // 2), rows(arrays, 2, None, 2))
        places = np.argsort(np.r_[0, 1:length:2, 2:length:2])
        parts = zip(rows(arrays, 0, 1), odd, even, strict=True)
        return [xp.concatenate(each, axis).take(places, axis) for each in parts]

    order = None, None, -1 if reverse else 1
    return structure.unflatten(rows(running(rows(leaves, *order), max(lengths, default=0)), *order))


def stop_gradient(x: Any) -> Any:
    """Returns the same pytree, which derivatives treat as a constant."""

    def stopped(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return xp.asarray(leaf)
        if not isinstance(leaf, Tensor):
            return leaf
        return with_weakness([bind(ops.stop_gradient, leaf)], [signature_of(leaf, "x")])[0]

    return tree.map(stopped, x)


def select(pred: Any, on_true: Any, on_false: Any) -> Tensor:
    return xp.where(pred, on_true, on_false)


def clamp(min: Any, x: Any, max: Any) -> Tensor:
    return xp.clip(x, min, max)


def rsqrt(x: Any) -> Tensor:
    return xp.reciprocal(xp.sqrt(x))


def top_k(operand: Any, k: int, *, axis: int = -1) -> tuple[Tensor, Tensor]:
    """Returns the `k` largest values, descending, and their int32 indices.

    Ties keep their order.
    """
    x, k = promotion.operand(operand), integer("top_k", "k", k)
    axis = normalise_axis("top_k", axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise ArgumentError(f"top_k: cannot take {k} values from an axis of {x.shape[axis]}.")

    def body(x: Tensor) -> tuple[Tensor, Tensor]:
        indices = take(xp.argsort(x, axis, descending=True), {axis: span(k)})
        return xp.take_along_axis(x, indices, axis), indices.astype(dtypes.INT32)

    return named_op("TopKV2", body, x)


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
