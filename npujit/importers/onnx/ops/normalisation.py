"""The rules for Softmax and its relatives, and for the normalisation layers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from npujit import nn
from npujit import numpy as xp
from npujit.importers.onnx import element_types
from npujit.importers.onnx.ops.registry import op
from npujit.nn.normalisation import centred, inverse_root_mean_square, standardised
from npujit.numpy.moments import norm_root
from npujit.numpy.shapes import along, sliding_window_view
from npujit.runtime.base.errors import ShapeError, UnsupportedError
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
    axes = tuple(range(normalise_axis("LayerNormalization", axis, x.ndim), x.ndim))
    x = _at_least(x, stash_type)
    y = standardised(x, axes, epsilon) * scale
    mean = xp.mean(x, axes, keepdims=True)
    inverse_deviation = inverse_root_mean_square(centred(x, axes), axes, epsilon)
    stashed = element_types.dtype(stash_type)
    return y if bias is None else y + bias, mean.astype(stashed), inverse_deviation.astype(stashed)


@op("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int) -> Tensor:
    """`stash_type` asks for a least precision, which float32 or the input's own gives."""
    axes = tuple(range(normalise_axis("RMSNormalization", axis, x.ndim), x.ndim))
    x = _at_least(x, stash_type)
    return x * inverse_root_mean_square(x, axes, epsilon) * scale


def _at_least(x: Tensor, stash_type: int) -> Tensor:
    return x.astype(xp.result_type(x, element_types.dtype(stash_type)))


def _scaled_channels(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return x * along(scale, 1, x.ndim) + along(bias, 1, x.ndim)


@op("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return _scaled_channels(standardised(x, tuple(range(2, x.ndim)), epsilon), scale, bias)


@op("GroupNormalization", since=21)
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int, stash_type: int = 1
) -> Tensor:
    """ONNX's function body takes the variance as E[x**2] - E[x]**2, which cancels."""
    if x.ndim < 2 or num_groups < 1 or x.shape[1] % num_groups:
        raise ShapeError(
            f"GroupNormalization cannot divide the channels of {x.shape} into {num_groups} groups."
        )
    groups = x.reshape(x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups)
    y = standardised(_at_least(groups, stash_type), -1, epsilon)
    return _scaled_channels(y.reshape(x.shape), scale, bias)


@op("GroupNormalization")
def group_norm_scaled_by_group(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int
) -> Tensor:
    """Before opset 21, there is one scale and one bias for each group, not for each channel."""
    scale, bias = (xp.repeat(each, x.shape[1] // num_groups) for each in (scale, bias))
    return group_norm(x, scale, bias, epsilon=epsilon, num_groups=num_groups)


@op("MeanVarianceNormalization")
def mean_variance_norm(x: Tensor, *, axes: list[int], epsilon: float = 1e-9) -> Tensor:
    """Its epsilon is added after the root. No axes mean all of them."""
    reduced = tuple(axes) or None
    deviations = centred(x, reduced)
    variance = xp.mean(deviations * deviations, reduced, keepdims=True)
    return deviations / (norm_root(variance) + epsilon)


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
    training_mode: int | None = None,
    spatial: int = 1,
    has_optional_outputs: bool,
) -> tuple[Tensor, ...]:
    """Before opset 14 there is no `training_mode`, and a node trains if it names a statistic."""
    if not spatial:
        raise UnsupportedError("BatchNormalization with spatial=0 was dropped in opset 9.")
    channels = x if x.ndim > 1 else x.reshape(-1, 1)
    is_training = has_optional_outputs if training_mode is None else training_mode
    if not is_training:
        return (nn.batch_norm(channels, mean, variance, scale, bias, epsilon).reshape(x.shape),)
    axes = (0, *range(2, channels.ndim))
    own_mean = xp.mean(channels, axes)
    own_variance = xp.var(channels, axes)
    return (
        nn.batch_norm(channels, None, None, scale, bias, epsilon).reshape(x.shape),
        mean * momentum + own_mean * (1 - momentum),
        variance * momentum + own_variance * (1 - momentum),
        own_mean,
        own_variance,
    )


@op("LpNormalization")
def lp_norm(x: Tensor, *, axis: int, p: int) -> Tensor:
    choice("LpNormalization", "p", p, [1, 2])
    total = xp.sum(abs(x) if p == 1 else x * x, axis, keepdims=True)
    safe = xp.where(total == 0, 1, total)  # keeps 0 / 0 out of the gradient
    return xp.where(total == 0, 0, x / (safe if p == 1 else xp.sqrt(safe)))


@op("LRN")
def local_response_norm(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    widths = [((size - 1) // 2, size // 2) if axis == 1 else (0, 0) for axis in range(x.ndim)]
    sums = xp.sum(sliding_window_view(xp.pad(x * x, widths), size, 1), -1)
    return x / (bias + alpha / size * sums) ** beta
