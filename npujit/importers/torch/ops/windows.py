"""The rules for convolution, pooling and resizing, over any number of spatial axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit import tree
from npujit.importers import pooling, resizing
from npujit.importers.torch.ops.elementwise import pulled_back
from npujit.importers.torch.ops.registry import exact_op, op
from npujit.nn import convolution, sliding
from npujit.nn import pooling as nn_pooling
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import FLOAT32, FLOAT64, INT64, Shape
from npujit.tracing.tensor import Tensor

_SMALL_IMAGE = 128  # The height and the width of the result, added.
_CUBIC, _ANTIALIASED_CUBIC = -0.75, -0.5


def _each(values: Sequence[int], rank: int) -> Shape:
    """One number stands for every axis."""
    return tuple(values) * (rank // len(values))


@op("convolution")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: int,
) -> Tensor:
    rank = w.ndim - 2
    padding = _each(padding, rank)
    if not transposed:
        return convolution.conv(rank, x, w, bias, stride, padding, dilation, groups)
    extras = output_padding
    return convolution.conv_transpose(rank, x, w, bias, stride, padding, extras, dilation, groups)


@op("convolution_backward")
def conv_backward(gradient: Tensor, x: Tensor, w: Tensor, *args: Any) -> Sequence[Tensor]:
    _, *settings, _ = args
    of_x, of_w = pulled_back(lambda x, w: conv(x, w, None, *settings), [x, w], gradient)
    return of_x, of_w, xp.sum(gradient, (0, *range(2, gradient.ndim)))


def _batched(rule: Callable[..., Any], rank: int) -> Callable[..., Any]:
    """Gives a rule its rank, and lets it take one image without a batch axis."""

    def apply(x: Tensor, *args: Any) -> Any:
        if x.ndim == rank + 2:
            return rule(rank, x, *args)
        return tree.map(lambda y: y[0], rule(rank, x[None], *args))

    return apply


def _max_pool(
    rank: int, x: Tensor, kernel: Shape, stride: Shape, padding: Shape, *rest: Any
) -> Sequence[Tensor]:
    """The indices count through one channel of one image."""
    arguments: Any = rank, x, kernel, stride or kernel, _each(padding, rank), *rest
    _, geometry = nn_pooling.geometries("max_pool", *arguments)
    indices = pooling.argmax_pool(x, geometry) % math.prod(x.shape[2:])
    return nn_pooling.max_pool(*arguments), indices


def _max_pool_backward(rank: int, gradient: Tensor, x: Tensor, *args: Any) -> Tensor:
    planes = math.prod(x.shape[:-rank])
    indices = args[-1].reshape(planes, -1)
    zeros = xp.zeros((planes, math.prod(x.shape[-rank:])), gradient.dtype)
    totals: Tensor = zeros.at[xp.arange(planes)[:, None], indices].add(gradient.reshape(planes, -1))
    return totals.reshape(x.shape)


def _average_pool(
    rank: int,
    x: Tensor,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Tensor:
    arguments = rank, x, kernel, stride or kernel, _each(padding, rank), 1, ceil_mode
    if divisor is None:
        return nn_pooling.avg_pool(*arguments, count_include_pad)
    _, geometry = nn_pooling.geometries("avg_pool", *arguments)
    return xp.sum(nn_pooling.windows(x, geometry, 0), tuple(range(-rank, 0))) / divisor


def _adaptive_windows(x: Tensor, axis: int, count: int) -> tuple[Tensor, Tensor]:
    """Returns where each window's elements lie along the axis, and which of them it has."""
    length = x.shape[axis]
    numbers = xp.arange(count)[:, None]
    starts, ends = numbers * length // count, -(-(numbers + 1) * length // count)
    positions = starts + xp.arange(length // count + 2)
    return xp.minimum(positions, ends - 1), positions < ends


def _adaptive_average_pool(x: Tensor, shape: Shape) -> Tensor:
    for axis, count in enumerate(shape, x.ndim - len(shape)):
        before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if length % count == 0:
            x = xp.mean(x.reshape(*before, count, length // count, *after), axis + 1)
            continue
        positions, is_inside = _adaptive_windows(x, axis, count)
        is_inside = is_inside.reshape(is_inside.shape + (1,) * len(after))
        totals = xp.sum(xp.where(is_inside, xp.take(x, positions, axis), 0), axis + 1)
        x = totals / xp.sum(is_inside, 1).astype(x.dtype)
    return x


def _adaptive_max_pool(x: Tensor, shape: Shape) -> Sequence[Tensor]:
    """The last axis goes first, so that a tie gives the element that is first in memory."""
    spatial = x.shape[-len(shape) :]
    indices = xp.broadcast_to(xp.arange(math.prod(spatial)).reshape(spatial), x.shape)
    for axis, count in reversed([*enumerate(shape, x.ndim - len(shape))]):
        positions, _ = _adaptive_windows(x, axis, count)
        windows = xp.take(x, positions, axis)
        best = xp.argmax(windows, axis + 1, keepdims=True)
        chosen = xp.take_along_axis(xp.take(indices, positions, axis), best, axis + 1)
        x, indices = xp.max(windows, axis + 1), xp.squeeze(chosen, axis + 1)
    return x, indices


def _backward_of(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda gradient, x, *args: pulled_back(lambda x: forward(x, *args), [x], gradient)[0]


def _adaptive_backward(rank: int, gradient: Tensor, x: Tensor) -> Tensor:
    return _backward_of(_adaptive_average_pool)(gradient, x, gradient.shape[-rank:])


op("avg_pool1d")(_batched(_average_pool, 1))
op("adaptive_avg_pool1d _adaptive_avg_pool2d _adaptive_avg_pool3d")(_adaptive_average_pool)
exact_op("adaptive_max_pool2d adaptive_max_pool3d")(_adaptive_max_pool)
for _rank in (2, 3):
    exact_op(f"max_pool{_rank}d_with_indices")(_batched(_max_pool, _rank))
    op(f"max_pool{_rank}d_with_indices_backward adaptive_max_pool{_rank}d_backward")(
        functools.partial(_max_pool_backward, _rank)
    )
    op(f"avg_pool{_rank}d")(_batched(_average_pool, _rank))
    op(f"avg_pool{_rank}d_backward")(_backward_of(_batched(_average_pool, _rank)))
    op(f"_adaptive_avg_pool{_rank}d_backward")(functools.partial(_adaptive_backward, _rank))


@op("col2im")
def col2im(
    x: Tensor, size: Shape, kernel: Shape, dilation: Shape, padding: Shape, stride: Shape
) -> Tensor:
    geometry = sliding.geometry("col2im", size, kernel, stride, padding, dilation)
    return pooling.col2im(x, geometry) if x.ndim == 3 else pooling.col2im(x[None], geometry)[0]


def _resized_axes(
    x: Tensor, shape: Shape | None, factors: Sequence[float] | None
) -> list[tuple[int, int, Any]]:
    """Returns each axis with its new length, and the factor if one was given."""
    if shape is not None:
        return [(axis, length, None) for axis, length in enumerate(shape, 2)]
    assert factors is not None
    return [
        (axis, x.shape[axis] * int(f) if f == int(f) else int(int(x.shape[axis]) * f), f)
        for axis, f in enumerate(factors, 2)
    ]


def _step(x: Tensor, axis: int, length: int, factor: float | None) -> Any:
    """Returns the distance between two new elements, rounded as PyTorch's kernels round it."""
    number = (FLOAT64 if x.dtype == FLOAT64 else FLOAT32).type
    return number(1 / factor) if factor else number(int(x.shape[axis])) / number(int(length))


def _nearest(
    x: Tensor, shape: Shape | None, factors: Sequence[float] | None, *, shift: float
) -> Tensor:
    axes = [*_resized_axes(x, shape, factors)]

    def overlooks_factor() -> bool:
        """torch's kernel for small images does, on an axis that keeps or doubles its length."""
        return len(axes) == 2 and not shift and sum(each[1] for each in axes) <= _SMALL_IMAGE

    for axis, length, factor in axes:
        old = x.shape[axis]
        times = sizes.exact_quotient(length, old)
        if times and (factor in (None, times) or (times <= 2 and overlooks_factor())):
            x = xp.repeat(x, times, axis)  # This is a view, so it needs no table.
        else:
            step = _step(x, axis, length, factor)
            places = (np.arange(int(length), dtype=step.dtype) + shift) * step
            x = xp.take(x, np.minimum(places.astype(INT64), int(old) - 1), axis)
    return x


def _interpolated(
    x: Tensor,
    shape: Shape | None,
    align_corners: bool,
    factors: Sequence[float] | None,
    *,
    cubic: float | None = None,
    antialias: bool = False,
) -> Tensor:
    """PyTorch resizes integers from the last axis to the first, and rounds after each."""
    is_float, axes = dtypes.is_float(x.dtype), [*_resized_axes(x, shape, factors)]
    y = x if is_float else x.astype(FLOAT32)
    for axis, length, factor in axes if is_float else reversed(axes):
        if cubic is None and not antialias and sizes.same(length, x.shape[axis]):
            continue  # PyTorch copies such an axis, even for a factor such as 1.05.
        step = _step(x, axis, length, factor)
        numbers = np.arange(int(length), dtype=step.dtype)
        if align_corners:
            step = step.dtype.type((int(x.shape[axis]) - 1) / (length - 1) if length > 1 else 0)
        places = numbers * step if align_corners else (numbers + 0.5) * step - 0.5
        y = resizing.interpolate(
            y,
            axis,
            (numbers + 0.5) * step - 0.5 if antialias else places,
            cubic_coefficient=cubic,
            antialias_scale=1 / max(float(step), 1) if antialias else 1,
            excludes_outside=antialias,
        )
        y = y if is_float else xp.clip(xp.floor(y + 0.5), *dtypes.extremes(x.dtype))
    return y


for _rank in (1, 2, 3):
    exact_op(f"upsample_nearest{_rank}d.vec")(functools.partial(_nearest, shift=0))
    exact_op(f"_upsample_nearest_exact{_rank}d.vec")(functools.partial(_nearest, shift=0.5))
op("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec")(_interpolated)
op("upsample_bicubic2d.vec")(functools.partial(_interpolated, cubic=_CUBIC))
op("_upsample_bilinear2d_aa.vec")(functools.partial(_interpolated, antialias=True))
op("_upsample_bicubic2d_aa.vec")(
    functools.partial(_interpolated, cubic=_ANTIALIASED_CUBIC, antialias=True)
)
