"""Pooling, with channels before the spatial axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.lowering.ir import ops
from npujit.lowering.ir.ops.geometry import Axis, Geometry
from npujit.nn import sliding
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.bind import bind, named_op
from npujit.tracing.promotion import as_inexact, cast, operand
from npujit.tracing.tensor import Operand, Tensor

__all__ = ["avg_pool2d", "max_pool2d"]


def max_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """`x` is NCHW. `stride` defaults to `kernel_size`, and padding never wins."""
    return max_pool(2, x, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`x` is NCHW. `stride` defaults to `kernel_size`, and padding counts as zeros."""
    return avg_pool(2, x, kernel_size, stride, padding, 1, ceil_mode, count_include_pad)


def max_pool(
    rank: int,
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Max pooling over `rank` spatial axes."""
    x = operand(x)
    _, geometry = geometries("max_pool", rank, x, kernel_size, stride, padding, dilation, ceil_mode)

    def body(x: Tensor) -> Tensor:
        patches = windows(x, geometry, dtypes.extremes(x.dtype)[0])
        return bind(ops.pool_max, patches, axes=_tap_axes(rank))

    return named_op("MaxPool", body, x)


def avg_pool(
    rank: int,
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Average pooling over `rank` spatial axes. What `ceil_mode` adds is never counted."""
    x = as_inexact(x)
    given, geometry = geometries(
        "avg_pool", rank, x, kernel_size, stride, padding, dilation, ceil_mode
    )

    def counted(axis: Axis, outputs: int) -> Any:
        start, stop = (
            (0, axis.padded) if count_include_pad else (axis.before, axis.padded - axis.after)
        )
        last_tap = (outputs - 1) * axis.stride + axis.span - 1
        if sizes.same(start, 0) and sizes.at_most(last_tap + 1, stop):
            return axis.taps
        arange: Any = xp.arange if sizes.found_in(axis) else np.arange
        taps = (arange(outputs) * axis.stride)[:, None] + arange(axis.taps) * axis.dilation
        return ((start <= taps) & (taps < stop)).sum(axis=1)

    def body(x: Tensor) -> Tensor:
        total = bind(ops.reduce_sum, windows(x, geometry, 0), axes=_tap_axes(rank))
        counts: Any = 1
        for number, count in enumerate(map(counted, given, geometry.outputs), 1):
            counts = counts * (
                count.reshape(-1, *[1] * (rank - number)) if hasattr(count, "ndim") else count
            )
        if isinstance(counts, np.ndarray) and not np.ptp(counts):
            counts = counts.max()
        return total / cast(counts, x.dtype)

    return named_op("AvgPool", body, x)


def geometries(
    op: str,
    rank: int,
    x: Operand,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
) -> tuple[Geometry, Geometry]:
    """The windows as the arguments give them, and with the padding that `ceil_mode` adds."""
    name, (letters, names) = f"{op}{rank}d", sliding.axis_names(rank)
    description = f"The input is {x.shape} and must be NC{letters}: (batch, channels, {names})."
    if x.ndim != rank + 2:
        raise ShapeError(f"{name}: the input must have {rank + 2} axes. {description}")
    taps = sliding.per_axis(name, "kernel_size", kernel_size, rank)
    stride = taps if stride is None else stride
    given = sliding.geometry(name, x.shape[2:], taps, stride, padding, dilation)
    geometry = Geometry(map(_rounded_up, given)) if ceil_mode else given
    sliding.require_a_window(name, geometry, description)
    return given, geometry


def _rounded_up(axis: Axis) -> Axis:
    """Adds a last, partial window, unless it would start in the padding."""
    rounded_up = sizes.ceil_divide(axis.padded - axis.span, axis.stride) + 1
    starts_inside = sizes.ceil_divide(axis.before + axis.size, axis.stride)
    count = sizes.maximum(axis.outputs, sizes.minimum(rounded_up, starts_inside))
    return axis._replace(after=sizes.maximum(axis.after, axis.with_outputs(count).after))


def windows(x: Operand, geometry: Geometry, fill: float) -> Tensor:
    """`x` as (batch, channels, *outputs, *taps)."""
    if not all(sizes.same(pair, (0, 0)) for pair in geometry.padding):
        widths = ((0, 0), (0, 0), *geometry.padding)
        x = bind(ops.pad, x, np.asarray(fill, x.dtype), widths=widths)
    if any(axis.stride != axis.taps or axis.dilation > 1 for axis in geometry):
        view: Tensor = geometry.windows(bind, x, 2)
        return view
    # Windows that tile the input are a reshape, whose gradient has nothing to add up.
    covered = (*x.shape[:2], *(axis.outputs * axis.taps for axis in geometry))
    x = bind(ops.strided_slice, x, ranges=tuple(map(sizes.span, covered)))
    split = (*x.shape[:2], *(n for axis in geometry for n in (axis.outputs, axis.taps)))
    order = (0, 1, *range(2, len(split), 2), *range(3, len(split), 2))
    return x.reshape(split).transpose(order)


def _tap_axes(rank: int) -> tuple[int, ...]:
    return tuple(range(2 + rank, 2 + 2 * rank))
