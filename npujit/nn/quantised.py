"""The arithmetic of the vendor's quantisation ops, and of a layer in each scheme.

Tensors come in and go out. Each formula is written in float32, with a mark wherever some chip
rounds. `lowering/precision/quantised.py` says which chip rounds at which mark.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from npujit import numpy as xp
from npujit.lowering.precision.quantised import SCHEMES, Mark
from npujit.numpy.shapes import along
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, INT32, DType
from npujit.tracing.arguments import choice
from npujit.tracing.bind import named_op
from npujit.tracing.tensor import Tensor

GROUP_SIZE = 64  # This many int4 weights along a product's depth share one scale.

Marker = Callable[[Tensor, Mark], Tensor]

_ROUND_MODES = {"Round": "rint", "Floor": "floor", "Ceil": "ceil", "Trunc": "trunc"}
_INTEGERS = ("INT8", "INT4", "INT16")


class Quant(NamedTuple):
    """These are the attributes of AscendQuant."""

    scale: float = 1.0  # It is a multiplier, so it is one over the step.
    offset: float = 0.0
    sqrt_mode: int = 0  # The scale is applied twice, since float16 could not hold its square.
    round_mode: str = "Round"
    dst_type: str = "INT8"


class Layer(NamedTuple):
    """This is all that a quantised layer has besides its operands."""

    scheme: str
    product: Callable[[Tensor, Tensor], Tensor]  # It takes the input and the weight.
    channel_axis: int  # The product's result has its channels there.
    quant: Quant = Quant()
    sqrt_mode: int = 0  # This and `relu_flag` are AscendDequant's.
    relu_flag: int = 0


def marked(x: Tensor, mark: Mark) -> Tensor:
    same: Tensor = named_op(mark.value, lambda x: x, x)
    return same


def _unmarked(x: Tensor, _: Mark) -> Tensor:
    return x


def quant(x: Tensor, attributes: Quant, mark: Marker = marked) -> Tensor:
    """Computes AscendQuant."""
    choice("AscendQuant", "round_mode", attributes.round_mode, [*_ROUND_MODES])
    choice("AscendQuant", "dst_type", attributes.dst_type, _INTEGERS)

    def half(x: Any) -> Tensor:
        return mark(xp.asarray(x, FLOAT32), Mark.FLOAT16_BEFORE_950)

    steps = half(x)
    for _ in range(2 if attributes.sqrt_mode else 1):
        steps = half(steps * half(attributes.scale))
    steps = half(steps + half(attributes.offset))
    whole = getattr(xp, _ROUND_MODES[attributes.round_mode])(steps)
    return _saturated(whole, dtypes.canonical(attributes.dst_type.lower()))


def anti_quant(q: Tensor, scale: float, offset: float, sqrt_mode: int) -> Tensor:
    """Computes AscendAntiQuant, which adds its offset."""

    def half(x: Any) -> Tensor:
        return marked(xp.asarray(x, FLOAT32), Mark.FLOAT16_BEFORE_950)

    y = half(half(q) + half(offset))
    for _ in range(2 if sqrt_mode else 1):
        y = half(y * half(scale))
    return y


def dequant(
    sums: Tensor, scale: Tensor, sqrt_mode: int, relu_flag: int, mark: Marker = marked
) -> Tensor:
    """Computes AscendDequant."""
    y = sums.astype(FLOAT32)
    y = xp.maximum(y, 0) if relu_flag else y  # A scale is positive, so the order is free.
    for _ in range(2 if sqrt_mode else 1):
        y = mark(y * mark(scale, Mark.SCALE), Mark.FLOAT16_BEFORE_950)
    return y


def requant(sums: Tensor, scale: Tensor, offset: Tensor, relu_flag: int) -> Tensor:
    """Computes AscendRequant."""
    steps = sums.astype(FLOAT32) * marked(scale, Mark.SCALE)
    steps = xp.maximum(steps, 0) if relu_flag else steps
    return _saturated(xp.rint(steps) + offset.astype(FLOAT32), np.dtype(np.int8))


def _saturated(x: Tensor, dtype: DType) -> Tensor:
    return xp.clip(x, *dtypes.extremes(dtype)).astype(dtype)


def apply(
    layer: Layer, x: Tensor, weight: Tensor, scale: Tensor | None, bias: Tensor | None
) -> Tensor:
    """Returns float32. With no scale, a w8a8 layer returns its int32 sums."""
    choice("A quantised layer", "scheme", layer.scheme, [*SCHEMES])
    # The kernels for bfloat16 have float32 scales, and no step in float16.
    mark = _unmarked if x.dtype.name == "bfloat16" else marked
    return _BY_SCHEME[layer.scheme](layer, x, weight, scale, bias, mark)


def _by_channel(layer: Layer, parameter: Tensor, y: Tensor) -> Tensor:
    if parameter.size == 1:
        return parameter.reshape(())
    is_vector = parameter.ndim == 1
    return along(parameter, layer.channel_axis % y.ndim, y.ndim) if is_vector else parameter


def _with_bias(layer: Layer, y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + _by_channel(layer, bias, y).astype(y.dtype)


def _static(
    layer: Layer, x: Tensor, weight: Tensor, scale: Tensor | None, bias: Tensor | None, mark: Marker
) -> Tensor:
    """The offset comes off before the product, so a convolution pads with real zeros."""
    q = quant(x, layer.quant, mark) if dtypes.is_float(x.dtype) else x
    centred = q.astype(INT32) - round(layer.quant.offset)
    sums = _with_bias(layer, layer.product(centred, weight.astype(INT32)), bias)
    if scale is None:
        return sums
    return dequant(sums, _by_channel(layer, scale, sums), layer.sqrt_mode, layer.relu_flag, mark)


def _dynamic(
    layer: Layer, x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None, mark: Marker
) -> Tensor:
    """Computes DynamicQuant, and then QuantBatchMatmul with a scale for each token."""
    x = mark(x.astype(FLOAT32), Mark.FLOAT16)
    largest = xp.max(abs(x), axis=-1, keepdims=True)
    q = xp.rint(x * (127 / xp.where(largest == 0, 1, largest))).astype(np.int8)
    sums = layer.product(q.astype(INT32), weight.astype(INT32))
    y = sums.astype(FLOAT32) * scale * (largest / 127)
    return mark(_with_bias(layer, y, bias), Mark.FLOAT16)


def _weight_only(
    layer: Layer, x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None, mark: Marker
) -> Tensor:
    """Computes WeightQuantBatchMatmul.

    The chip rounds each scaled weight to float16. The scales are picked so that this is exact.
    """
    if weight.ndim == 2 and scale.shape[0] > 1:
        groups, columns = scale.shape
        repeated = xp.broadcast_to(scale[:, None], (groups, GROUP_SIZE, columns))
        scale = repeated.reshape(groups * GROUP_SIZE, columns)[: weight.shape[0]]
    y = layer.product(mark(x.astype(FLOAT32), Mark.FLOAT16), weight.astype(FLOAT32) * scale)
    bias = None if bias is None else mark(bias, Mark.FLOAT16)
    return mark(_with_bias(layer, y, bias), Mark.FLOAT16)


def _small_floats(
    layer: Layer, x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None, _: Marker
) -> Tensor:
    x = x.astype(FLOAT32) * layer.quant.scale
    if layer.scheme == "hif8":
        x = xp.from_hifloat8(xp.to_hifloat8(x, saturate=True))
        weight = xp.from_hifloat8(weight)
    else:
        x = _saturated(x, weight.dtype)
    y = layer.product(x.astype(FLOAT32), weight.astype(FLOAT32))
    return _with_bias(layer, y * _by_channel(layer, scale, y), bias)


_BY_SCHEME: dict[str, Callable[..., Tensor]] = {
    "w8a8": _static,
    "w8a8_dynamic": _dynamic,
    "w8a16": _weight_only,
    "w4a16": _weight_only,
    "fp8": _small_floats,
    "hif8": _small_floats,
}
