"""Softmax and its relatives, and the normalisation layers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from npujit import nn
from npujit import numpy as xp
from npujit.numpy.shapes import along, sliding_window_view
from npujit.onnx import element_types
from npujit.onnx.ops.registry import op
from npujit.runtime.errors import UnsupportedError
from npujit.tracing.arguments import choice, normalise_axis
from npujit.tracing.tensor import Tensor


def _hardmax(x: Tensor, axis: int) -> Tensor:
    positions = along(xp.arange(x.shape[axis]), axis % x.ndim, x.ndim)
    return (positions == xp.argmax(x, axis, keepdims=True)).astype(x.dtype)


def _over_trailing_axes(function: Callable[..., Tensor], x: Tensor, *, axis: int) -> Tensor:
    """Before opset 13, all axes from `axis` on count as one."""
    axis = normalise_axis("Softmax", axis, x.ndim)
    return function(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])), -1).reshape(x.shape)


def _over_one_axis(function: Callable[..., Tensor], x: Tensor, *, axis: int) -> Tensor:
    return function(x, axis) if x.size else x


_SOFTMAXES = {"Softmax": nn.softmax, "LogSoftmax": nn.log_softmax, "Hardmax": _hardmax}
for _op_type, _function in _SOFTMAXES.items():
    op(_op_type)(functools.partial(_over_trailing_axes, _function))
    op(_op_type, since=13)(functools.partial(_over_one_axis, _function))


def _standardised(x: Tensor, axes: range | tuple[int, ...], epsilon: float) -> tuple[Tensor, ...]:
    """Also gives the mean, and the inverse of the standard deviation."""
    mean = xp.mean(x, tuple(axes), keepdims=True)
    centred = x - mean
    inverse = 1 / xp.sqrt(xp.mean(centred * centred, tuple(axes), keepdims=True) + epsilon)
    return centred * inverse, mean, inverse


@op("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> tuple[Tensor, ...]:
    """ONNX's function body takes the variance as E[x**2] - E[x]**2, which cancels."""
    axes = range(normalise_axis("LayerNormalization", axis, x.ndim), x.ndim)
    y, *statistics = _standardised(x, axes, epsilon)
    y = y * scale if bias is None else y * scale + bias
    return y, *(statistic.astype(element_types.dtype(stash_type)) for statistic in statistics)


def _scaled_channels(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return x * along(scale, 1, x.ndim) + along(bias, 1, x.ndim)


@op("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return _scaled_channels(_standardised(x, range(2, x.ndim), epsilon)[0], scale, bias)


@op("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
    output_count: int,
) -> tuple[Tensor, ...]:
    """Before opset 14, a node is in training mode if it has more than one output."""
    if not spatial:
        raise UnsupportedError("BatchNormalization with spatial=0 was dropped in opset 9.")
    channels = x if x.ndim > 1 else x.reshape(-1, 1)
    if not training_mode and output_count == 1:
        return (nn.batch_norm(channels, mean, variance, scale, bias, epsilon).reshape(x.shape),)
    axes = (0, *range(2, channels.ndim))
    own_mean, own_variance = xp.mean(channels, axes), xp.var(channels, axes)
    return (
        nn.batch_norm(channels, own_mean, own_variance, scale, bias, epsilon).reshape(x.shape),
        mean * momentum + own_mean * (1 - momentum),
        variance * momentum + own_variance * (1 - momentum),
        own_mean,
        own_variance,
    )


@op("LpNormalization")
def lp_norm(x: Tensor, *, axis: int, p: int) -> Tensor:
    choice("LpNormalization", "p", p, [1, 2])
    total = xp.sum(abs(x) if p == 1 else x * x, axis, keepdims=True)
    return xp.where(total == 0, 0, x / (total if p == 1 else xp.sqrt(total)))


@op("LRN")
def local_response_norm(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    widths = [((size - 1) // 2, size // 2) if axis == 1 else (0, 0) for axis in range(x.ndim)]
    sums = xp.sum(sliding_window_view(xp.pad(x * x, widths), size, 1), -1)
    return x / (bias + alpha / size * sums) ** beta
