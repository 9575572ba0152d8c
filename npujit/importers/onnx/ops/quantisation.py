"""The rules for integer quantisation. Sums of products are taken in int32, so they are exact."""

from __future__ import annotations

from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.importers.onnx import element_types
from npujit.importers.onnx.ops.casts import converted
from npujit.importers.onnx.ops.convolution import conv
from npujit.importers.onnx.ops.registry import exact_op, op
from npujit.numpy.shapes import along, sliced
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, INT32
from npujit.tracing.arguments import normalise_axis
from npujit.tracing.tensor import Tensor


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Broadcasts a scale or zero point that is given per tensor, per slice or per block to `x`."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = normalise_axis("A quantised op", axis, x.ndim)
    if block_size:
        return sliced(xp.repeat(parameter, block_size, axis), axis, 0, x.shape[axis])
    return along(parameter, axis, x.ndim) if parameter.ndim == 1 else parameter


def _centred(x: Tensor, zero_point: Tensor | None, axis: int, block_size: int = 0) -> Tensor:
    wide = x.astype(FLOAT32 if dtypes.is_float(x.dtype) else INT32)
    return (
        wide
        if zero_point is None
        else wide - _spread(zero_point, x, axis, block_size).astype(wide.dtype)
    )


def _quantised(steps: Tensor, zero_point: Tensor, saturate: int = 1) -> Tensor:
    """Rounds ties to even, and saturates. Only 8-bit floats have a choice in that."""
    if dtypes.is_float(zero_point.dtype):
        # Adding a zero would turn -0 into 0.
        shifted = steps.astype(FLOAT32) - (0 - zero_point.astype(FLOAT32))
        return converted(shifted, zero_point.dtype, saturate=saturate)
    lowest, highest = dtypes.extremes(zero_point.dtype)
    shifted = xp.rint(steps).astype(FLOAT32) + zero_point.astype(FLOAT32)
    return xp.clip(shifted, lowest, highest).astype(zero_point.dtype)


@exact_op("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    working = element_types.dtype(precision) if precision else scale.dtype
    if dtypes.is_small(working):  # An E8M0 scale is a power of two.
        working = FLOAT32
    steps = x.astype(working) / _spread(scale, x, axis, block_size).astype(working)
    if zero_point is not None:
        return _quantised(steps, _spread(zero_point, x, axis, block_size), saturate)
    dtype = element_types.dtype(output_dtype) if output_dtype else np.dtype(np.uint8)
    return _quantised(steps, xp.zeros((), dtype), saturate)


@op("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """An input of zeros gets the scale 1. The function body in onnx 1.19 divides by zero there."""
    lowest = xp.minimum(xp.min(x), 0)
    highest = xp.maximum(xp.max(x), 0)
    scale = xp.where(highest == lowest, 1, (highest - lowest) / 255)
    zero_point = _quantised(-lowest / scale, xp.zeros((), np.uint8))
    return quantize(x, scale, zero_point), scale, zero_point


@exact_op("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = _centred(x, zero_point, axis, block_size).astype(FLOAT32)
    y = steps * _spread(scale, x, axis, block_size).astype(FLOAT32)
    return y.astype(element_types.dtype(output_dtype) if output_dtype else scale.dtype)


@op("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    return _centred(a, a_zero_point, -2) @ _centred(b, b_zero_point, -1)


@op("QLinearMatMul")
def quantised_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    ratio = _spread(a_scale, a, -2) * _spread(b_scale, b, -1) / _spread(y_scale, sums, -2)
    steps = sums.astype(FLOAT32) * ratio
    return _quantised(steps, _spread(y_zero_point, sums, -2))


@op("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    return conv(_centred(x, x_zero_point, 1), _centred(w, w_zero_point, 0), **attributes)


@op("QLinearConv")
def quantised_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    sums = conv(_centred(x, x_zero_point, 1), _centred(w, w_zero_point, 0), bias, **attributes)
    steps = sums.astype(FLOAT32) * _spread(x_scale * w_scale / y_scale, sums, 1)
    return _quantised(steps, y_zero_point.reshape(()))
