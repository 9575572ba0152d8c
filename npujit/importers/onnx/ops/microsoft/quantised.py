"""The rules for ONNX Runtime's int8 ops. Products sum in int32, and the rest compute in float32."""

from __future__ import annotations

from npujit import nn
from npujit import numpy as xp
from npujit.importers.onnx.ops import pooling, quantisation
from npujit.importers.onnx.ops.microsoft.domain import microsoft_op
from npujit.importers.onnx.ops.microsoft.fused import embed_layer_norm, plus
from npujit.importers.onnx.ops.quantisation import dequantize, matmul_integer
from npujit.importers.onnx.ops.registry import rule_for
from npujit.runtime.base.dtypes import FLOAT32
from npujit.tracing.tensor import Tensor


def _quantised_like(x: Tensor, y: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    """Quantises `y`. With no zero point, it gets the dtype of the quantised input `x`."""
    return quantisation.quantize(
        y, scale, xp.zeros((), x.dtype) if zero_point is None else zero_point
    )


@microsoft_op("QuantizeLinear", None, widens=False)
def quantize_linear(
    x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    return quantisation.quantize(x, scale, zero_point, axis=axis)


@microsoft_op("DequantizeLinear", 1, widens=False)
def dequantize_linear(
    x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    return dequantize(x, scale, zero_point, axis=axis)


@microsoft_op("MatMulIntegerToFloat", 2)
def matmul_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    return plus(sums.astype(FLOAT32) * (a_scale * b_scale), bias)


@microsoft_op("DynamicQuantizeMatMul")
def quantize_and_matmul(
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    codes, scale, zero_point = quantisation.quantize_dynamically(a)
    return matmul_to_float(codes, b, scale, b_scale, zero_point, b_zero_point, bias)


@microsoft_op("QGemm", None)
def quantised_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """With no `y_scale`, the result is float32."""
    sums = matmul_integer(a.T if transA else a, b.T if transB else b, a_zero_point, b_zero_point)
    y = plus(sums, c).astype(FLOAT32) * (alpha * a_scale * b_scale)
    return y if y_scale is None else _quantised_like(a, y, y_scale, y_zero_point)


@microsoft_op("QLinearAdd")
def add(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
) -> Tensor:
    y = dequantize(a, a_scale, a_zero_point) + dequantize(b, b_scale, b_zero_point)
    return _quantised_like(a, y, y_scale, y_zero_point)


@microsoft_op("QLinearMul")
def multiply(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
) -> Tensor:
    y = dequantize(a, a_scale, a_zero_point) * dequantize(b, b_scale, b_zero_point)
    return _quantised_like(a, y, y_scale, y_zero_point)


@microsoft_op("QLinearWhere", 1)
def where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    yes, no = dequantize(a, a_scale, a_zero_point), dequantize(b, b_scale, b_zero_point)
    return _quantised_like(a, xp.where(condition, yes, no), y_scale, y_zero_point)


@microsoft_op("QLinearConcat", 1)
def concatenate(y_scale: Tensor, y_zero_point: Tensor, *triples: Tensor, axis: int) -> Tensor:
    """Each part comes with its scale and its zero point."""
    parts = [dequantize(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return quantisation.quantize(xp.concatenate(parts, axis), y_scale, y_zero_point)


@microsoft_op("QLinearSigmoid")
def sigmoid(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
) -> Tensor:
    y = nn.sigmoid(dequantize(x, x_scale, x_zero_point))
    return _quantised_like(x, y, y_scale, y_zero_point)


@microsoft_op("QLinearLeakyRelu")
def leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    y = nn.leaky_relu(dequantize(x, x_scale, x_zero_point), alpha)
    return _quantised_like(x, y, y_scale, y_zero_point)


@microsoft_op("QLinearSoftmax")
def softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    """`opset` says which version of Softmax it stands for."""
    rule = rule_for("Softmax", max(opset, 1))
    assert rule is not None
    y = rule.function(dequantize(x, x_scale, x_zero_point), axis=axis)
    return _quantised_like(x, y, y_scale, y_zero_point)


@microsoft_op("QLinearGlobalAveragePool")
def global_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    channels_last: int = 0,
) -> Tensor:
    axes = range(1, x.ndim - 1) if channels_last else range(2, x.ndim)
    y = xp.mean(dequantize(x, x_scale, x_zero_point), tuple(axes), keepdims=True)
    return _quantised_like(x, y, y_scale, y_zero_point)


@microsoft_op("QLinearAveragePool")
def average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    channel_axis = -1 if channels_last else 1
    y = pooling.average_pool(
        xp.moveaxis(dequantize(x, x_scale, x_zero_point), channel_axis, 1),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return _quantised_like(x, xp.moveaxis(y, 1, channel_axis), y_scale, y_zero_point)


@microsoft_op("QEmbedLayerNormalization", 8, None)
def quantised_embed_layer_norm(
    ids: Tensor, segment_ids: Tensor | None, *operands: Tensor, epsilon: float = 1e-12
) -> tuple[Tensor, Tensor]:
    """The three tables, gamma and beta come first. The mask, scales and zero points follow."""
    codes, mask, scales, zero_points = operands[:5], operands[5], operands[6:11], operands[11:]
    words, positions, segments, gamma, beta = (
        x if x is None else dequantize(x, scale, zero_point)
        for x, scale, zero_point in zip(codes, scales, zero_points, strict=True)
    )
    tables = words, positions, segments
    y, counts, _ = embed_layer_norm(ids, segment_ids, *tables, gamma, beta, mask, epsilon=epsilon)
    return y, counts
