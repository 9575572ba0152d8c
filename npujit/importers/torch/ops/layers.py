"""The rules for products, softmax, the norms and attention. Each is one op, as on the chip."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from npujit import nn
from npujit import numpy as xp
from npujit.importers.torch.ops.elementwise import pulled_back, scaled
from npujit.importers.torch.ops.random import dropout
from npujit.importers.torch.ops.registry import exact_op, op, promoting_op
from npujit.nn.activations import masked_softmax
from npujit.nn.attention import scaled_attention
from npujit.nn.normalisation import centred, inverse_root_mean_square
from npujit.numpy.shapes import along
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import BOOL, Shape
from npujit.runtime.base.errors import UnsupportedError
from npujit.tracing.tensor import Tensor


@exact_op("mm bmm matmul mv dot")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@op("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    y = x @ weight.T
    return y if bias is None else y + bias


@op("addmm baddbmm addmv")
def add_product(x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    """With a `beta` of 0, not even a NaN in `x` counts."""
    y: Tensor = scaled(a @ b, alpha)
    return y if beta == 0 else y + scaled(x, beta)


@op("addbmm")
def add_products(x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    depth = b.shape[0] * b.shape[1]
    rows = xp.moveaxis(a, 0, 1).reshape(a.shape[1], depth)
    return add_product(x, rows, b.reshape(depth, b.shape[2]), beta, alpha)


@op("_trilinear")
def trilinear(a: Tensor, b: Tensor, c: Tensor, *axes: Any) -> Tensor:
    """Each operand gets its new axes, and their product is summed. `bilinear` calls it."""
    *added, summed, _ = axes
    every = range(a.ndim + len(added[0]))
    kept = [[axis for axis in every if axis not in each] for each in (*added, summed)]
    return xp.einsum(a, kept[0], b, kept[1], c, kept[2], kept[3])


@op("_grouped_mm transformers.grouped_mm_fallback")
def grouped_matmul(x: Tensor, weights: Tensor, ends: Tensor | None, bias: Any = None) -> Tensor:
    """Multiplies each run of rows by its expert's matrix. `ends` says where the runs end.

    Every row meets every expert, so that no size depends on the routing.
    """
    if x.ndim != 2 or weights.ndim != 3 or ends is None or bias is not None:
        raise UnsupportedError("npujit groups only the rows of a matrix, and adds no bias to them.")
    rows = xp.arange(x.shape[0])
    experts = xp.searchsorted(ends, rows, side="right")
    chosen = (x @ weights)[xp.minimum(experts, weights.shape[0] - 1), rows]
    return xp.where((experts < weights.shape[0])[:, None], chosen, 0)


def _over_one_axis(function: Any) -> Any:
    def apply(x: Tensor, dim: int, half_to_float: bool = False) -> Any:
        return function(x, dim) if x.ndim else function(x.reshape(1), 0).reshape(())

    return apply


promoting_op("_softmax")(_over_one_axis(nn.softmax))
promoting_op("_log_softmax")(_over_one_axis(nn.log_softmax))
promoting_op("_safe_softmax")(_over_one_axis(masked_softmax))


def _standardised(x: Tensor, axes: Shape, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Returns it with its mean and its inverse deviation, which keep their axes."""
    deviations = centred(x, axes)
    inverse = inverse_root_mean_square(deviations, axes, eps)
    return deviations * inverse, xp.mean(x, axes, keepdims=True), inverse


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _by_channel(x: Tensor, *parameters: Tensor | None) -> list[Tensor | None]:
    return [None if each is None else along(each, 1, x.ndim) for each in parameters]


def _last_axes(x: Tensor, shape: Shape) -> Shape:
    return tuple(range(x.ndim - len(shape), x.ndim))


@op("native_layer_norm")
def layer_norm(
    x: Tensor, shape: Shape, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Sequence[Tensor]:
    y, mean, inverse = _standardised(x, _last_axes(x, shape), eps)
    return _affine(y, weight, bias), mean, inverse


@op("rms_norm")
def rms_norm(x: Tensor, shape: Shape, weight: Tensor | None, eps: float | None) -> Tensor:
    eps = float(xp.finfo(x.dtype).eps) if eps is None else eps
    return _affine(x * inverse_root_mean_square(x, _last_axes(x, shape), eps), weight, None)


@op("native_group_norm")
def group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> Sequence[Tensor]:
    grouped = x.reshape(batch, groups, channels // groups * pixels)
    y, mean, inverse = _standardised(grouped, (2,), eps)
    y = _affine(y.reshape(x.shape), *_by_channel(x, weight, bias))
    return y, mean[..., 0], inverse[..., 0]


@op("_native_batch_norm_legit_functional _native_batch_norm_legit native_batch_norm")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Sequence[Tensor | None]:
    """Returns the result, the batch's mean and inverse deviation, and the running statistics."""
    if not training:
        nothing = xp.zeros(0, x.dtype)
        return nn.batch_norm(x, mean, variance, weight, bias, eps), nothing, nothing, mean, variance
    axes = (0, *range(2, x.ndim))
    y, own_mean, inverse = _standardised(x, axes, eps)
    if mean is not None and variance is not None:
        deviations = centred(x, axes)
        unbiased = xp.sum(deviations * deviations, axes) / (x.size // x.shape[1] - 1)
        mean = mean * (1 - momentum) + own_mean.ravel() * momentum
        variance = variance * (1 - momentum) + unbiased * momentum
    y = _affine(y, *_by_channel(x, weight, bias))
    return y, own_mean.ravel(), inverse.ravel(), mean, variance


@op("_native_batch_norm_legit_no_training")
def batch_norm_for_inference(*args: Any) -> Sequence[Tensor | None]:
    x, weight, bias, mean, variance, momentum, eps = args
    return batch_norm(x, weight, bias, mean, variance, False, momentum, eps)


@op("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(*args: Any) -> Sequence[Tensor | None]:
    x, weight, bias, _, momentum, eps = args
    return batch_norm(x, weight, bias, None, None, True, momentum, eps)


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    """Neighbouring query heads share one head of keys or values."""
    if x.ndim < 3 or q.ndim < 3 or sizes.same(x.shape[-3], q.shape[-3]):
        return x
    return xp.repeat(x, q.shape[-3] // x.shape[-3], -3)


def _scores(q: Tensor, k: Tensor, mask: Tensor | None, is_causal: bool, scale: Any) -> Tensor:
    scores: Tensor = (q @ k.mT) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = xp.where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + mask
    is_seen = xp.arange(k.shape[-2]) <= xp.arange(q.shape[-2])[:, None]
    return xp.where(is_seen, scores, -math.inf) if is_causal else scores


@op("scaled_dot_product_attention", draws=lambda args: bool(args[4]))
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool,
    key: Tensor | None = None,
) -> Tensor:
    if enable_gqa:
        k, v = _for_each_head(k, q), _for_each_head(v, q)
    if key is None:
        return scaled_attention(q, k, v, mask, is_causal, scale)
    weights = masked_softmax(_scores(q, k, mask, is_causal, scale))
    return dropout(weights, dropout_p, True, key=key)[0] @ v


@op("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float, is_causal: bool, mask: Any, scale: Any
) -> Sequence[Tensor]:
    """Autograd turns attention without dropout into this op."""
    totals = nn.logsumexp(_scores(q, _for_each_head(k, q), mask, is_causal, scale), -1)
    return attention(q, k, v, mask, 0, is_causal, scale, enable_gqa=True), totals


@op("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(gradient: Tensor, *args: Any) -> Sequence[Tensor]:
    q, k, v, _, _, _, is_causal, mask, scale = args

    def forward(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return attention(q, k, v, mask, 0, is_causal, scale, enable_gqa=True)

    return pulled_back(forward, [q, k, v], gradient)
