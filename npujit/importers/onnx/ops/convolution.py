"""The rules for Conv and ConvTranspose, over any number of spatial axes."""

from __future__ import annotations

from typing import Any

from npujit.importers.onnx.ops import windows
from npujit.importers.onnx.ops.registry import op
from npujit.nn import convolution, sliding
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.tensor import Tensor


def _check_kernel(w: Tensor, kernel_shape: list[int] | None) -> None:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ShapeError(f"kernel_shape is {kernel_shape}, but the weight has shape {w.shape}.")


@op("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    kernel_shape: list[int] | None = None,
    **window: Any,
) -> Tensor:
    _check_kernel(w, kernel_shape)
    placement = windows.placement(x.shape[2:], w.shape[2:], **window) if x.ndim == w.ndim else {}
    return convolution.conv(w.ndim - 2, x, w, bias, groups=group, **placement)


@op("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
) -> Tensor:
    _check_kernel(w, kernel_shape)
    rank = w.ndim - 2
    stride = strides or 1
    dilation = dilations or 1
    axes = sliding.unpadded_axes("ConvTranspose", x.shape[2:], w.shape[2:], stride, dilation)
    extras = output_padding or [0] * rank
    cuts = windows.pairs(pads, rank)
    if output_shape or windows.is_same(auto_pad):
        wanted = output_shape[-rank:] if output_shape else [a.size * a.stride for a in axes]
        totals = [
            (axis.size - 1) * axis.stride + axis.span + extra - size
            for axis, extra, size in zip(axes, extras, wanted, strict=True)
        ]
        # A result that is to be longer than the windows reach gets zeros at its end.
        cuts = tuple(windows.halves(max(total, 0), auto_pad) for total in totals)
        extras = [extra - min(total, 0) for extra, total in zip(extras, totals, strict=True)]
    return convolution.conv_transpose(rank, x, w, bias, stride, cuts, extras, dilation, group)
