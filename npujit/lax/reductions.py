"""Reductions and sorts of `jax.lax`, over whole axes or over sliding windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from npujit import numpy as xp
from npujit import tree
from npujit.lax.scans import associative_scan
from npujit.lax.shapes import collapse, pad
from npujit.lowering.ir import ops
from npujit.lowering.ir.ops.geometry import Axis, Geometry
from npujit.nn import pooling, sliding
from npujit.numpy.ufuncs import Ufunc
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.runtime.base.sizes import maximum, span
from npujit.tracing import promotion
from npujit.tracing.arguments import (
    choice,
    integer,
    integers,
    normalise_axes,
    normalise_axis,
)
from npujit.tracing.bind import bind, named_op
from npujit.tracing.tensor import Tensor
from npujit.transforms.primitives import take

__all__ = [
    "argmax", "argmin", "padtype_to_pads", "reduce", "reduce_max", "reduce_min", "reduce_prod",
    "reduce_sum", "reduce_window", "sort", "sort_key_val", "top_k",
]  # fmt: skip


# These computations are primitives. Any other is applied to pairs of arrays.
_PRIMITIVES = {
    xp.add: ops.reduce_sum,
    xp.multiply: ops.reduce_prod,
    xp.maximum: ops.reduce_max,
    xp.minimum: ops.reduce_min,
}


def reduce_sum(operand: Any, axes: Sequence[int]) -> Tensor:
    return xp.sum(operand, axes, xp.result_type(operand))


def reduce_prod(operand: Any, axes: Sequence[int]) -> Tensor:
    return xp.prod(operand, axes, xp.result_type(operand))


def reduce_max(operand: Any, axes: Sequence[int]) -> Tensor:
    return xp.max(operand, axes)


def reduce_min(operand: Any, axes: Sequence[int]) -> Tensor:
    return xp.min(operand, axes)


def argmax(operand: Any, axis: int, index_dtype: Any) -> Tensor:
    return xp.astype(xp.argmax(operand, axis), index_dtype)


def argmin(operand: Any, axis: int, index_dtype: Any) -> Tensor:
    return xp.astype(xp.argmin(operand, axis), index_dtype)


def reduce(
    operands: Any, init_values: Any, computation: Callable[..., Any], dimensions: Sequence[int]
) -> Any:
    """Folds the axes with an associative `computation`, whose identity `init_values` holds."""
    if isinstance(computation, Ufunc) and computation in _PRIMITIVES:
        x = xp.asarray(operands)
        axes = tuple(sorted(normalise_axes("reduce", dimensions, x.ndim)))
        total = bind(_PRIMITIVES[computation], x, axes=axes)
        return computation(total, promotion.cast(init_values, x.dtype))

    def as_rows(x: Any, identity: Any) -> Tensor:
        rows = collapse(xp.moveaxis(x, dimensions, range(len(dimensions))), 0, len(dimensions))
        return xp.concatenate([xp.full((1, *rows.shape[1:]), identity, rows.dtype), rows])

    totals = associative_scan(computation, tree.map(as_rows, operands, init_values))
    return tree.map(lambda x: x[-1], totals)


def padtype_to_pads(
    in_shape: Sequence[int],
    window_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: str,
) -> list[tuple[int, int]]:
    """Returns the padding before and after each axis that "SAME", "SAME_LOWER" or "VALID" means."""
    name = padding.upper()
    choice("The window", "padding", name, ["SAME", "SAME_LOWER", "VALID"])
    size, taps = tuple(in_shape), tuple(window_shape)
    if name == "VALID" or not size:
        return [(0, 0)] * len(size)
    pairs = sliding.geometry("The window", size, taps, window_strides, "same", 1).padding
    return [(after, before) for before, after in pairs] if name == "SAME_LOWER" else [*pairs]


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[..., Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """Reduces each window, as `reduce` does. `lax.max` and `lax.add` make the usual pools."""
    rank = len(window_dimensions)
    shape = xp.shape(tree.leaves(operand)[0])
    if len(shape) != rank:
        raise ShapeError(f"reduce_window needs one window dimension for each axis of {shape}.")
    strides, gaps, dilations = (
        (1,) * rank if steps is None else integers("reduce_window", "each step", steps)
        for steps in (window_strides, base_dilation, window_dilation)
    )
    window = integers("reduce_window", "each dimension", window_dimensions)
    if isinstance(padding, str):
        spans = [Axis(0, taps, 1, step).span for taps, step in zip(window, dilations, strict=True)]
        padding = padtype_to_pads(shape, spans, strides, padding)
    widths = [(*pair, gap - 1) for pair, gap in zip(padding, gaps, strict=True)]
    taps = tuple(range(rank, 2 * rank))

    def windows(x: Any, identity: Any) -> Tensor:
        padded = pad(x, identity, widths)
        geometry = Geometry(map(Axis, padded.shape, window, strides, dilations))
        if any(count < 1 for count in geometry.outputs):
            counts = (maximum(count, 0) for count in geometry.outputs)
            return xp.zeros((*counts, *window), padded.dtype)
        return pooling.windows(padded[None, None], geometry, 0)[0, 0]

    def max_pool(x: Tensor) -> Tensor:
        """The whole gradient goes to the first of equal elements."""
        peaks = bind(ops.pool_max, windows(x, init_value), axes=taps)
        return xp.where(peaks < init_value, xp.asarray(init_value, x.dtype), peaks)

    if computation is xp.maximum:
        return named_op("MaxPool", max_pool, promotion.operand(operand))
    return reduce(tree.map(windows, operand, init_value), init_value, computation, taps)


def sort(operand: Any, dimension: int = -1, is_stable: bool = True, num_keys: int = 1) -> Any:
    """Sorts an array, or a sequence of arrays by the first `num_keys`. It is always stable."""
    if not isinstance(operand, Sequence):
        return xp.sort(operand, dimension)
    order = xp.lexsort([*operand[:num_keys]][::-1], dimension)
    return tuple(xp.take_along_axis(x, order, dimension) for x in operand)


def sort_key_val(keys: Any, values: Any, dimension: int = -1, is_stable: bool = True) -> Any:
    return sort((keys, values), dimension, is_stable)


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
