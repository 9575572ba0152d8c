"""The rules for the activations, norms and products that ONNX Runtime's optimiser fuses."""

from __future__ import annotations

from collections.abc import Sequence

from npujit import nn
from npujit import numpy as xp
from npujit.importers.onnx.ops.convolution import conv
from npujit.importers.onnx.ops.microsoft.domain import microsoft_op
from npujit.importers.onnx.ops.normalisation import layer_norm, rms_norm
from npujit.importers.onnx.ops.products import gemm
from npujit.importers.onnx.ops.registry import op, rule_for
from npujit.nn.normalisation import inverse_root_mean_square
from npujit.runtime.base.dtypes import INT32
from npujit.tracing.arguments import choice, normalise_axis
from npujit.tracing.tensor import Tensor

_FLOAT = 1  # This is ONNX's number for float32.
# A fused op can end with one of these standard ops, which takes this many parameters.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"), 0),
    **dict.fromkeys(("LeakyRelu", "Elu"), 1),
    **dict.fromkeys(("Clip", "HardSigmoid", "Selu"), 2),
}


def plus(x: Tensor, addend: Tensor | None) -> Tensor:
    return x if addend is None else x + addend


@microsoft_op("Gelu", widens=False)
def gelu(x: Tensor) -> Tensor:
    return nn.gelu(x)


@microsoft_op("BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return nn.gelu(x + bias)


@microsoft_op("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return nn.gelu(plus(x, bias), approximate=True)


@microsoft_op("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return nn.silu(x) if alpha == 1 else x * nn.sigmoid(alpha * x)


# ONNX Runtime puts this one in the standard domain.
@op("SimplifiedLayerNormalization", outputs_like=(1, None))
def simplified_layer_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _FLOAT
) -> tuple[Tensor, Tensor]:
    axes = tuple(range(normalise_axis("SimplifiedLayerNormalization", axis, x.ndim), x.ndim))
    y = rms_norm(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return y, inverse_root_mean_square(x, axes, epsilon)


@microsoft_op("SkipLayerNormalization", 0, None, None, 0)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = plus(x + skip, bias)
    return *layer_norm(total, gamma, beta, axis=-1, epsilon=epsilon, stash_type=_FLOAT), total


@microsoft_op("SkipSimplifiedLayerNormalization", 0, None, None, 0)
def skip_simplified_layer_norm(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    """The second result is the mean that it subtracts, which is zero."""
    total = plus(x + skip, bias)
    y, inverse_deviation = simplified_layer_norm(total, gamma, epsilon=epsilon)
    return y, xp.zeros_like(inverse_deviation), inverse_deviation, total


@microsoft_op("EmbedLayerNormalization", 2, None, 2)
def embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # It says whether the node has the second output.
) -> tuple[Tensor, Tensor, Tensor]:
    """The second result counts each sample's tokens."""
    total = (
        words[ids] + positions[xp.arange(ids.shape[1]) if position_ids is None else position_ids]
    )
    if segments is not None and segment_ids is not None:
        total = total + segments[segment_ids]
    y, *_ = layer_norm(total, gamma, beta, axis=-1, epsilon=epsilon, stash_type=_FLOAT)
    counts = xp.zeros(ids.shape[0], INT32) if mask is None else xp.sum(mask == 1, 1, INT32)
    return y, counts, total


@microsoft_op("FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    y = _transposed(a, transA, transBatchA) @ _transposed(b, transB, transBatchB)
    return y if alpha == 1 else y * alpha


def _transposed(x: Tensor, swaps_last_axes: int, has_rows_first: int) -> Tensor:
    x = xp.moveaxis(x, 0, -2) if has_rows_first else x
    return x.mT if swaps_last_axes and x.ndim > 1 else x


@microsoft_op("FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Tensor:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = (activation_alpha, activation_beta, activation_gamma)
    return _activated(y, activation, [each for each in given if each is not None])


@microsoft_op("FusedConv")
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: list[float] | None = None,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    window = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    y = conv(x, w, bias, group=group, kernel_shape=kernel_shape, **window)
    return _activated(plus(y, addend), activation, activation_params or [])


def _activated(x: Tensor, op_type: str, parameters: Sequence[float]) -> Tensor:
    if not op_type:
        return x
    choice("A fused op", "activation", op_type, [*_ACTIVATIONS])
    rule = rule_for(op_type, 1)
    assert rule is not None
    y: Tensor = rule.function(x, *parameters[: _ACTIVATIONS[op_type]])
    return y
