"""Traces a model that `npujit atc` converted: AIPP and casts, then its graph, then more casts.

The caller's inputs go in, and the outputs come out in the dtypes that the model declares.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.inference.definition import Definition
from npujit.lowering.ir.value_info import ValueInfo
from npujit.lowering.precision.policy import Overlay
from npujit.runtime.base.dtypes import FLOAT16, FLOAT32, INT32, DType
from npujit.saved.conversion import YUV420SP, Aipp
from npujit.tracing import promotion, trace_context
from npujit.tracing.bind import named_op, tensor
from npujit.tracing.tensor import Operand, Tensor

_EXACT = Overlay.of("must_keep_origin_dtype")  # The precision mode governs only the graph.
_FAMILIES_WITH_WIDE_CONSTANTS = ("310B",)  # They hold min_chn and var_reci_chn in float32.


def applied(definition: Definition, arrays: Sequence[Operand], draw: Any) -> tuple[Tensor, ...]:
    assert definition.conversion is not None
    aipp = {each.input: each for each in definition.conversion.aipp}
    is_wide = definition.chip and definition.chip.family in _FAMILIES_WITH_WIDE_CONSTANTS
    constant_dtype = FLOAT32 if is_wide else FLOAT16

    def adapted(input: ValueInfo, x: Operand) -> Operand:
        if input.name in aipp:
            channel_count = (input.shape or ())[1]
            steps = functools.partial(_aipp, aipp[input.name], constant_dtype, channel_count)
            x = named_op("Aipp", steps, x)
        return promotion.cast(x, input.dtype)

    with trace_context.pushed(trace_context.precision_blocks, _EXACT):
        inputs = [*map(adapted, definition.conversion.graph_inputs, arrays)]
    results = definition.source(*inputs, draw=draw)
    with trace_context.pushed(trace_context.precision_blocks, _EXACT):
        pairs = zip(results, definition.outputs, strict=True)
        return tuple(tensor(promotion.cast(x, output.dtype)) for x, output in pairs)


def _aipp(aipp: Aipp, constant_dtype: DType, channel_count: Any, images: Any) -> Any:
    """Turns uint8 NHWC images into a float16 NCHW tensor, by the vendor's steps in their order."""
    channels = _channels(aipp, images)
    if aipp.crop_size_h:
        rows = slice(aipp.load_start_pos_h, aipp.load_start_pos_h + aipp.crop_size_h)
        columns = slice(aipp.load_start_pos_w, aipp.load_start_pos_w + aipp.crop_size_w)
        channels = [channel[:, rows, columns] for channel in channels]
    channels = [channel.astype(INT32) for channel in channels]
    if aipp.csc_switch:
        channels = _in_other_colour_space(aipp, channels)

    def normalised(number: int, channel: Any) -> Any:
        minimum = constant_dtype.type(aipp.min_chn[number])
        scale = constant_dtype.type(aipp.var_reci_chn[number])
        centred = (channel - aipp.mean_chn[number]).astype(FLOAT16)
        shifted = (centred - minimum).astype(FLOAT16)
        return (shifted * scale).astype(FLOAT16)

    planes = xp.stack([normalised(*each) for each in enumerate(channels[:channel_count])], axis=1)
    above_and_below = aipp.top_padding_size, aipp.bottom_padding_size
    left_and_right = aipp.left_padding_size, aipp.right_padding_size
    widths = (0, 0), (0, 0), above_and_below, left_and_right
    return xp.pad(planes, widths, constant_values=np.float16(aipp.padding_value))


def _channels(aipp: Aipp, images: Any) -> list[Any]:
    """Returns a [N, H, W] plane for each channel, after the swaps."""
    if aipp.input_format == YUV420SP:
        count, rows, width, _ = images.shape
        height = rows * 2 // 3
        chroma = images[:, height:].reshape(count, height // 2, width // 2, 2)
        chroma = xp.repeat(xp.repeat(chroma, 2, axis=1), 2, axis=2)
        u, v = chroma[..., 0], chroma[..., 1]
        luma = images[:, :height, :, 0]
        return [luma, v, u] if aipp.rbuv_swap_switch else [luma, u, v]
    channels = [images[..., number] for number in range(images.shape[-1])]
    if len(channels) == 4:  # X is dropped.
        channels = channels[1:] if aipp.ax_swap_switch else channels[:3]
    return channels[::-1] if aipp.rbuv_swap_switch else channels


def _in_other_colour_space(aipp: Aipp, channels: list[Any]) -> list[Any]:
    """The matrix has 8 fractional bits, and the sums are rounded half up."""
    centred = [channel - bias for channel, bias in zip(channels, aipp.input_bias, strict=True)]
    converted = []
    for row, bias in enumerate(aipp.output_bias):
        weights = aipp.matrix[3 * row : 3 * row + 3]
        total = sum(weight * channel for weight, channel in zip(weights, centred, strict=True))
        converted.append(xp.clip(((total + 128) >> 8) + bias, 0, 255))
    return converted
