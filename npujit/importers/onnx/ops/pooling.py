"""The rules for pooling, and for the ops that put windows back into an image.

They turn ONNX's attributes into the arguments of `npujit.nn` and `importers.pooling`.
"""

from __future__ import annotations

import math
from typing import Any

from npujit import numpy as xp
from npujit.importers import pooling
from npujit.importers.onnx.ops import windows
from npujit.importers.onnx.ops.registry import exact_op, ints, op
from npujit.lowering.ir.ops.geometry import Geometry
from npujit.nn import pooling as nn_pooling
from npujit.nn import sliding
from npujit.numpy.moments import norm_root
from npujit.runtime.base.dtypes import NDArray
from npujit.tracing.tensor import Tensor


def _arguments(
    x: Tensor, *, kernel_shape: list[int], ceil_mode: int = 0, **window: Any
) -> dict[str, Any]:
    """Returns the arguments that the pooling functions of `npujit.nn` take."""
    placement = windows.placement(x.shape[2:], kernel_shape, **window)
    rank = len(kernel_shape)
    return dict(rank=rank, x=x, kernel_size=kernel_shape, ceil_mode=bool(ceil_mode), **placement)


def _geometry(arguments: dict[str, Any]) -> Geometry:
    _, geometry = nn_pooling.geometries("pool", **arguments)
    return geometry


@exact_op("MaxPool")
def max_pool(
    x: Tensor, *, storage_order: int = 0, has_optional_outputs: bool, **window: Any
) -> tuple[Tensor, ...]:
    """The indices count through all of `x`; `storage_order` reverses the spatial axes in them."""
    arguments = _arguments(x, **window)
    if not has_optional_outputs:
        return (nn_pooling.max_pool(**arguments),)
    index = pooling.argmax_pool(x, _geometry(arguments), is_column_major=bool(storage_order))
    return nn_pooling.max_pool(**arguments), index


@op("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int, **window: Any) -> Tensor:
    return nn_pooling.avg_pool(**_arguments(x, **window), count_include_pad=bool(count_include_pad))


@op("LpPool")
def lp_pool(x: Tensor, *, p: int, **window: Any) -> Tensor:
    return pooling.lp_pool(x, _geometry(_arguments(x, **window)), p)


def _spatial_axes(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return xp.mean(x, _spatial_axes(x), keepdims=True)


@exact_op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return xp.max(x, _spatial_axes(x), keepdims=True)


@op("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    return norm_root(xp.sum(abs(x) ** p, _spatial_axes(x), keepdims=True), p)


@exact_op("MaxUnpool", sized=["output_shape"])
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: NDArray | None = None,
    *,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    axes = sliding.unpadded_axes("MaxUnpool", x.shape[2:], tuple(kernel_shape), strides or 1, 1)
    cuts = windows.pairs(pads, len(axes))
    size = [(a.size - 1) * a.stride + a.span - sum(cut) for a, cut in zip(axes, cuts, strict=True)]
    shape = ints(output_shape) or [*x.shape[:2], *size]
    flat: Tensor = xp.zeros(math.prod(shape), x.dtype).at[indices].set(x)
    return flat.reshape(shape)


@op("Col2Im", sized=["image_shape"], static=["block_shape"])
def col2im(x: Tensor, image_shape: NDArray, block_shape: NDArray, **window: Any) -> Tensor:
    size = tuple(ints(image_shape))
    taps = tuple(ints(block_shape))
    geometry = sliding.geometry("Col2Im", size, taps, **windows.placement(size, taps, **window))
    return pooling.col2im(x, geometry)
