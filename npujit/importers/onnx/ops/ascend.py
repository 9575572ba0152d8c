"""The rules for the vendor's quantisation ops, which AMCT writes in the standard domain.

QuantisedLayer is npujit's own. `npujit.quantize` writes it, and `amct.py` makes one of the three
nodes that a layer has in a deploy file.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from npujit.importers.onnx.ops import convolution
from npujit.importers.onnx.ops.registry import exact_op
from npujit.lowering.precision.quantised import LAYER
from npujit.nn import quantised
from npujit.nn.quantised import Quant
from npujit.numpy.shapes import along
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT16, FLOAT32, INT32, DType
from npujit.runtime.base.errors import UnsupportedError
from npujit.tracing.arguments import choice
from npujit.tracing.tensor import Tensor

PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")

_OFFSET_BIT, _OFFSET_BITS = 37, 9  # A scale's word holds a signed offset there.
_vendor_op = functools.partial(exact_op, outputs_like=(None,))


def _result_dtype(code: int) -> DType:
    """The attribute `dtype` has the vendor's codes, and not ONNX's."""
    if code not in (0, 1):
        raise ValueError(f"dtype must be 0 for float32 or 1 for float16, not {code}")
    return FLOAT16 if code else FLOAT32


def _scales(words: Tensor) -> Tensor:
    """The low 32 bits of each uint64 word are a float32."""
    if dtypes.is_float(words.dtype):
        return words.astype(FLOAT32)
    return words.astype(np.uint32).view(FLOAT32)


def _for_sums(parameter: Tensor, sums: Tensor) -> Tensor:
    """With no layer to say where the channels are, an image's come second, and others last."""
    if sums.dtype != INT32:
        raise UnsupportedError(
            f"Its input is {sums.dtype}, and must be the int32 sums of a {', '.join(PRODUCTS)}. "
            "List any other layer in AMCT's skip_layers, and quantise the model again."
        )
    if parameter.size == 1:
        return parameter.reshape(())
    may_be_second = sums.ndim > 2 and sums.shape[1] == parameter.size
    is_second = may_be_second and (sums.ndim > 3 or sums.shape[-1] != parameter.size)
    return along(parameter.reshape(-1), 1 if is_second else sums.ndim - 1, sums.ndim)


@_vendor_op("AscendQuant")
def quant(
    x: Tensor,
    *,
    scale: float,
    offset: float,
    sqrt_mode: int = 0,
    round_mode: str = "Round",
    dst_type: str = "INT8",
) -> Tensor:
    return quantised.quant(x, Quant(scale, offset, sqrt_mode, round_mode, dst_type))


@_vendor_op("AscendAntiQuant")
def anti_quant(
    q: Tensor, *, scale: float, offset: float, sqrt_mode: int = 0, dtype: int = 0
) -> Tensor:
    """ATC negates the offset that a file has."""
    return quantised.anti_quant(q, scale, -offset, sqrt_mode).astype(_result_dtype(dtype))


@_vendor_op("AscendDequant")
def dequant(
    sums: Tensor, words: Tensor, *, sqrt_mode: int = 0, relu_flag: int = 0, dtype: int = 0
) -> Tensor:
    y = quantised.dequant(sums, _for_sums(_scales(words), sums), sqrt_mode, relu_flag)
    return y.astype(_result_dtype(dtype))


@_vendor_op("AscendRequant")
def requant(sums: Tensor, words: Tensor, *, relu_flag: int = 0) -> Tensor:
    words = _for_sums(words, sums)
    offsets = words.astype(np.int64) << (64 - _OFFSET_BIT - _OFFSET_BITS) >> (64 - _OFFSET_BITS)
    return quantised.requant(sums, _scales(words), offsets, relu_flag)


@_vendor_op(LAYER)
def layer(
    x: Tensor,
    weight: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    scheme: str,
    product: str,
    # These are AscendQuant's.
    input_scale: float = 1.0,
    input_offset: float = 0.0,
    input_sqrt_mode: int = 0,
    round_mode: str = "Round",
    dst_type: str = "INT8",
    # These are AscendDequant's. With no `dtype`, the result has the input's.
    sqrt_mode: int = 0,
    relu_flag: int = 0,
    dtype: int | None = None,
    # These are the product's.
    transB: int = 0,
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
) -> Tensor:
    choice(LAYER, "product", product, PRODUCTS)
    window: dict[str, Any] = {"auto_pad": auto_pad, "group": group, "kernel_shape": kernel_shape}
    window |= {"pads": pads, "strides": strides, "dilations": dilations}

    def multiply(x: Tensor, w: Tensor) -> Tensor:
        if product == "Conv":
            return convolution.conv(x, w, **window)
        if product == "ConvTranspose":
            return convolution.conv_transpose(
                x, w, output_padding=output_padding, output_shape=output_shape, **window
            )
        return x @ (w.T if transB else w)

    quant = Quant(input_scale, input_offset, input_sqrt_mode, round_mode, dst_type)
    channel_axis = 1 if product.startswith("Conv") else -1
    settings = quantised.Layer(scheme, multiply, channel_axis, quant, sqrt_mode, relu_flag)
    if scale is None:
        return quantised.apply(settings, x, weight, None, bias)
    y = quantised.apply(settings, x, weight, _scales(scale), bias)
    return y.astype(x.dtype if dtype is None else _result_dtype(dtype))
