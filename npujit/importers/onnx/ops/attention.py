"""The Attention op: queries, keys and values in, and the attended values and the cache out.

ONNX gives it a function body, but one that changes with the release of the onnx package. In 1.19 it
pairs grouped heads wrongly, and misplaces the causal mask and the soft cap.
"""

from __future__ import annotations

import functools
import math
import operator

from npujit import nn
from npujit import numpy as xp
from npujit.importers.onnx import element_types
from npujit.importers.onnx.ops.registry import op
from npujit.nn.activations import masked_softmax
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.arguments import choice
from npujit.tracing.tensor import Tensor


@op("Attention", since=24)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    pads_mask: bool = True,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The last result is the stage of the scores that `qk_matmul_output_mode` picks."""
    choice("Attention", "qk_matmul_output_mode", qk_matmul_output_mode, [0, 1, 2, 3])
    has_merged_heads = q.ndim == 3
    q = by_head(q, q_num_heads)
    k = by_head(k, kv_num_heads)
    v = by_head(v, kv_num_heads)
    batch, heads, queries, depth = q.shape

    first_position: Tensor | int = 0  # that of the first query, among the keys
    if past_key is not None and past_value is not None:
        first_position = past_key.shape[2]
        k = xp.concatenate([past_key, k], 2)
        v = xp.concatenate([past_value, v], 2)
    elif past_key is not None or past_value is not None:
        raise ShapeError("Attention takes past_key and past_value together, or neither.")
    elif key_counts is not None:
        first_position = key_counts.reshape(-1, 1, 1, 1) - queries
    keys = xp.arange(k.shape[2])
    positions = xp.arange(queries)[:, None] + first_position

    conditions = []  # that a key must meet for a query to see it
    if is_causal:
        conditions.append(keys <= positions)
    if left_window_size >= 0:
        conditions.append(keys >= positions - left_window_size)
    if right_window_size >= 0:
        conditions.append(keys <= positions + right_window_size)
    if key_counts is not None:
        conditions.append(keys < key_counts.reshape(-1, 1, 1, 1))

    # Scaling both operands, as ONNX specifies, keeps a 16-bit product from overflowing.
    scale = 1 / math.sqrt(depth) if scale is None else scale
    root = math.sqrt(abs(scale))
    products = (q * math.copysign(root, scale)) @ (_for_each_head(k, heads) * root).mT
    capped = softcap * xp.tanh(products / softcap) if softcap else products
    scores = capped
    if mask is not None:
        bias = (xp.where(mask, 0.0, -math.inf) if mask.dtype == bool else mask).astype(scores.dtype)
        scores = scores + (_padded(bias, k.shape[2]) if pads_mask else bias)
    if conditions:
        scores = xp.where(functools.reduce(operator.and_, conditions), scores, -math.inf)

    normalise = masked_softmax if conditions or mask is not None else nn.softmax
    working = element_types.dtype(softmax_precision) if softmax_precision else scores.dtype
    weights = normalise(scores.astype(working)).astype(scores.dtype)
    y = weights @ _for_each_head(v, heads)
    if has_merged_heads:
        y = xp.transpose(y, (0, 2, 1, 3)).reshape(batch, queries, heads * v.shape[3])
    return y, k, v, (products, capped, scores, weights)[qk_matmul_output_mode]


# Before opset 24, a mask's last axis is broadcast like the others.
op("Attention")(functools.partial(attention, pads_mask=False))


def by_head(x: Tensor, heads: int | None) -> Tensor:
    """Splits `x` into heads. The result has the axes (batch, heads, length, depth)."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads or x.shape[2] % heads:
        raise ShapeError(
            "Attention takes operands of shape (batch, heads, length, depth), or else (batch, "
            f"length, heads * depth) with q_num_heads and kv_num_heads. It got {x.shape}."
        )
    batch, length, width = x.shape
    return xp.transpose(x.reshape(batch, length, heads, width // heads), (0, 2, 1, 3))


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    """Neighbouring query heads share one head of keys or values."""
    if heads % x.shape[1]:
        raise ShapeError(f"Attention cannot share {x.shape[1]} key heads among {heads} heads.")
    return x if heads == x.shape[1] else xp.repeat(x, heads // x.shape[1], 1)


def _padded(bias: Tensor, keys: int) -> Tensor:
    """A short mask hides the keys past its end."""
    if not bias.ndim or bias.shape[-1] == keys:
        return bias
    widths = [(0, 0)] * (bias.ndim - 1) + [(0, keys - bias.shape[-1])]
    return xp.pad(bias, widths, constant_values=-math.inf)
