"""Convolutions, with channels before the spatial axes. Like PyTorch's, they flip no filter."""

from __future__ import annotations

from typing import Any, NamedTuple

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Op
from npujit.lowering.ir.ops.geometry import Axis, Geometry
from npujit.nn import sliding
from npujit.runtime.base.dtypes import BOOL
from npujit.runtime.base.errors import DTypeError, ShapeError
from npujit.tracing import promotion
from npujit.tracing.bind import bind, named_op
from npujit.tracing.tensor import Operand, Tensor

__all__ = ["conv1d", "conv2d", "conv_transpose2d"]


def conv1d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """`x` is (batch, channels, length) and `w` is (filters, channels / groups, length)."""
    return conv(1, x, w, bias, stride, padding, dilation, groups)


def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """`x` is NCHW, and `w` is OIHW: (filters, channels / groups, height, width).

    `padding` is "same", "valid", an integer, or an integer or a (before, after) pair for each axis.
    """
    return conv(2, x, w, bias, stride, padding, dilation, groups)


def conv_transpose2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """The transpose of `conv2d` by the same `w`, which is (channels, filters / groups, h, w).

    `padding` is cut from the result, and `output_padding` is added at the end of each axis.
    With "same", the result is `stride` times the size of `x`.
    """
    return conv_transpose(2, x, w, bias, stride, padding, output_padding, dilation, groups)


def conv(
    rank: int,
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """A convolution over `rank` spatial axes."""
    layer = _layer(f"conv{rank}d", ops.conv, rank, x, w, bias, groups)
    size, taps = layer.x.shape[2:], layer.w.shape[2:]
    geometry = sliding.geometry(layer.name, size, taps, stride, padding, dilation)
    sliding.require_a_window(layer.name, geometry, layer.description)
    return layer.apply(geometry)


def conv_transpose(
    rank: int,
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """A transposed convolution over `rank` spatial axes: the data gradient of a plain one."""
    layer = _layer(f"conv_transpose{rank}d", ops.conv_dgrad, rank, x, w, bias, groups)
    name, counts = layer.name, layer.x.shape[2:]
    axes = sliding.unpadded_axes(name, counts, layer.w.shape[2:], stride, dilation)
    extras = sliding.per_axis(name, "output_padding", output_padding, rank, least=0)
    if sliding.is_same(padding):
        overhangs = [axis.span - axis.stride for axis in axes]
        cuts = tuple((max(n, 0) // 2, n - max(n, 0) // 2) for n in overhangs)
    else:
        cuts = sliding.explicit_padding(name, padding, rank)

    def transposed(axis: Axis, cut: tuple[int, int], extra: int) -> Axis:
        size = (axis.size - 1) * axis.stride + axis.span - sum(cut) + extra
        return axis._replace(size=size, before=cut[0], after=cut[1] - extra)

    geometry = Geometry(map(transposed, axes, cuts, extras))
    if any(length < 1 for length in (*geometry.size, *counts)):
        raise ShapeError(
            f"{name}: an input of size {counts} would give a result of size {geometry.size}. "
            f"{layer.description} Use less padding, or a larger input."
        )
    return layer.apply(geometry)


class _Layer(NamedTuple):
    """Operands of one dtype whose channels and groups are known to fit."""

    name: str
    op: Op
    rank: int
    x: Operand
    w: Operand
    bias: Operand | None
    groups: int

    @property
    def description(self) -> str:
        letters, names = sliding.axis_names(self.rank)
        filters = (
            f"OI{letters}: (filters, channels / groups, {names})"
            if self.op is ops.conv
            else f"IO{letters}: (channels, filters / groups, {names})"
        )
        return (
            f"The input is {self.x.shape} and must be NC{letters}: (batch, channels, {names}). "
            f"The weight is {self.w.shape} and must be {filters}."
        )

    def apply(self, geometry: Geometry) -> Tensor:
        y = bind(self.op, self.x, self.w, geometry=geometry, groups=self.groups)
        if self.bias is not None:
            y = named_op("BiasAdd", _add_bias, y, self.bias)
        return y


def _add_bias(y: Tensor, bias: Tensor) -> Tensor:
    return y + bias.reshape(bias.size, *[1] * (y.ndim - 2))


def _layer(name: str, op: Op, rank: int, x: Any, w: Any, bias: Any, groups: Any) -> _Layer:
    x, w, *biases = promotion.promoted(x, w, *([] if bias is None else [bias]))
    if x.dtype == BOOL:
        raise DTypeError(f"{name} does not take bool. Convert the operands with astype.")
    (groups,) = sliding.per_axis(name, "groups", groups, 1)
    layer = _Layer(name, op, rank, x, w, biases[0] if biases else None, groups)
    if mismatch := _mismatch(layer):
        raise ShapeError(f"{name}: {mismatch}. {layer.description}")
    return layer


def _mismatch(layer: _Layer) -> str | None:
    _, op, rank, x, w, bias, groups = layer
    if not x.ndim == w.ndim == rank + 2:
        return f"the input and the weight must each have {rank + 2} axes"
    if 0 in w.shape[2:]:
        return "the kernel is empty"
    if x.shape[1] % groups or w.shape[0] % groups:
        return f"groups={groups} must divide the input's channels and the weight's first axis"
    whole, grouped = w.shape[0], w.shape[1] * groups
    channels, filters = (grouped, whole) if op is ops.conv else (whole, grouped)
    if x.shape[1] != channels:
        return f"the input has {x.shape[1]} channels, and with groups={groups} it needs {channels}"
    if bias is not None and bias.shape != (filters,):
        return f"the bias is {bias.shape} and must be {(filters,)}, one value a filter"
    return None
