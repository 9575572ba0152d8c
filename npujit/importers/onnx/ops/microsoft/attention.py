"""The rules for ONNX Runtime's fused attentions and its rotary embedding.

Each brings its operands into the axes (batch, heads, length, depth), and turns its kind of mask
into one that the standard Attention takes.
"""

from __future__ import annotations

import math
from typing import Any

from npujit import nn
from npujit import numpy as xp
from npujit.importers.onnx.ops.attention import attention, by_head
from npujit.importers.onnx.ops.microsoft.domain import microsoft_op, refuse
from npujit.importers.onnx.ops.microsoft.fused import plus
from npujit.importers.onnx.ops.microsoft.quantised import matmul_to_float
from npujit.importers.onnx.ops.registry import ints
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.tensor import Tensor

_MASK_FILTER_VALUE = -10000.0  # By default, this is added to the score of a padding token.


def _merged_heads(x: Tensor) -> Tensor:
    batch, heads, length, depth = x.shape
    return xp.transpose(x, (0, 2, 1, 3)).reshape(batch, length, heads * depth)


def _cut(x: Tensor, first_width: int, second_width: int) -> tuple[Tensor, Tensor, Tensor]:
    """Cuts the last axis into the parts for the queries, the keys and the values."""
    end = first_width + second_width
    return x[..., :first_width], x[..., first_width:end], x[..., end:]


def _is_token(mask: Tensor, batch: int, keys: int) -> Tensor:
    """A mask of one axis has each sample's end, and after those it may have each one's start."""
    if mask.ndim in (2, 3):
        return (mask > 0)[:, None] if mask.ndim == 3 else (mask > 0)[:, None, None]
    positions, bounds = xp.arange(keys), mask.reshape(-1, 1, 1, 1)
    if mask.shape == (batch,):
        return positions < bounds
    refuse(**{f"mask of shape {mask.shape}": mask.shape != (2 * batch,)})
    return (positions < bounds[:batch]) & (positions >= bounds[batch:])


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    past: tuple[Tensor | None, Tensor | None],
    *,
    mask_filter_value: float,
    scale: float,
    unidirectional: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the result with its heads merged, and the keys and values that include the past."""
    if mask is not None:
        keys = k.shape[2] + (0 if past[0] is None else past[0].shape[2])
        is_token = _is_token(mask, q.shape[0], keys)
        bias = plus(xp.where(is_token, 0.0, mask_filter_value).astype(q.dtype), bias)
    y, k, v, _ = attention(
        q, k, v, bias, *past, is_causal=unidirectional, scale=scale or None, pads_mask=False
    )
    return _merged_heads(y), k, v


def _attend_to_itself(
    projected: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    past: Tensor | None,
    heads: int,
    widths: list[int] | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    """The cache is one tensor, with the keys and then the values along its first axis."""
    query_width, key_width, _ = widths or [projected.shape[-1] // 3] * 3
    q, k, v = (by_head(x, heads) for x in _cut(projected, query_width, key_width))
    cache = (None, None) if past is None else (past[0], past[1])
    y, k, v = _attend(q, k, v, mask, bias, cache, **options)
    return (y, xp.stack([k, v])) if k.shape[3] == v.shape[3] else (y,)


@microsoft_op("Attention", 0, 0)
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
) -> tuple[Tensor, ...]:
    refuse(past_present_share_buffer=past_present_share_buffer, do_rotary=do_rotary)
    return _attend_to_itself(
        plus(x @ weights, bias),
        mask,
        attention_bias,
        past,
        num_heads,
        qkv_hidden_sizes,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )


@microsoft_op("QAttention", 2, 2)
def quantised_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
) -> tuple[Tensor, ...]:
    refuse(past_present_share_buffer=past_present_share_buffer, do_rotary=do_rotary)
    return _attend_to_itself(
        matmul_to_float(x, weights, x_scale, weight_scale, x_zero_point, weight_zero_point, bias),
        mask,
        None,
        past,
        num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )


@microsoft_op("MultiHeadAttention", 0, 0, 0, 0)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
) -> tuple[Tensor, Tensor, Tensor]:
    """Keys and values with four axes are split into heads already, and have their bias."""
    refuse(
        past_sequence_length=past_length is not None,
        cache_indirection=cache_indirection is not None,
    )
    if k is None:
        q, k, v = _unstacked(q)
    elif v is None:
        k, v = _unstacked(k)
    assert v is not None
    if bias is not None:
        q_bias, k_bias, v_bias = _cut(bias, q.shape[-1], q.shape[-1])
        q = q + q_bias
        k, v = (k + k_bias, v + v_bias) if k.ndim == 3 else (k, v)
    return _attend(
        by_head(q, num_heads),
        by_head(k, num_heads),
        by_head(v, num_heads),
        mask,
        attention_bias,
        (past_key, past_value),
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )


def _unstacked(x: Tensor) -> list[Tensor]:
    """Takes apart operands that come with the axes (batch, length, heads, 2 or 3, depth)."""
    batch, length, heads, count, depth = x.shape
    return [x[:, :, :, n].reshape(batch, length, heads * depth) for n in range(count)]


@microsoft_op("GroupQueryAttention", 0, 0, 0, 0, sized=["total_length"])
def group_query_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: NDArray,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    position_ids: Tensor | None = None,
    bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *later_inputs: Tensor | None,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 1e-6,
) -> tuple[Tensor, Tensor, Tensor]:
    """Samples are padded on the right. `last_positions` says where each one ends, past included."""
    refuse(
        qk_output=qk_output,
        sliding_window_cache=sliding_window_cache,
        **{
            "quantised cache": {k_quant_type, v_quant_type} != {"NONE"},
            "inputs after head_sink": any(x is not None for x in later_inputs),
        },
    )
    if k is None or v is None:
        depth = q.shape[-1] // (num_heads + 2 * kv_num_heads)
        q, k, v = _cut(q, num_heads * depth, kv_num_heads * depth)
    q, k, v = by_head(q, num_heads), by_head(k, kv_num_heads), by_head(v, kv_num_heads)

    (total,) = ints(total_length)
    ends = last_positions.reshape(-1, 1) + 1
    starts = xp.maximum(ends - q.shape[2], 0)  # A first prompt starts at 0, however it is padded.
    positions = starts + xp.arange(q.shape[2])
    if do_rotary:
        if cosines is None or sines is None:
            raise ShapeError("With do_rotary, GroupQueryAttention needs cos_cache and sin_cache.")
        ids = positions if position_ids is None else position_ids
        q, k = (_rotated(x, cosines[ids], sines[ids], rotary_interleaved) for x in (q, k))
    k, v = _appended(past_key, k, starts, total), _appended(past_value, v, starts, total)

    keys, queries = xp.arange(total), positions[:, None, :, None]
    is_seen = keys < ends[:, None, :, None]
    if causal:
        is_seen = is_seen & (keys <= queries)
    if local_window_size > 0:
        is_seen = is_seen & (keys > queries - local_window_size)
    mask = is_seen if bias is None else xp.where(is_seen, bias[..., :total], -math.inf)
    options: dict[str, Any] = {"scale": scale or None, "softcap": softcap, "pads_mask": False}
    y, _, _, scores = attention(
        q, k[:, :, :total], v[:, :, :total], mask, qk_matmul_output_mode=2, **options
    )
    if head_sink is not None or smooth_softmax > 0:  # One more score takes its share.
        sink = 0 if head_sink is None else head_sink[:, None, None]
        y = y * nn.sigmoid(nn.logsumexp(scores, -1, keepdims=True) - sink)
    return _merged_heads(y), k, v


def _appended(past: Tensor | None, new: Tensor, starts: Tensor, total: int) -> Tensor:
    """Returns the cache, in which `new` begins at each sample's own start. Zeros follow it."""
    if past is None:
        return new
    batch, heads, length, _ = new.shape
    places = xp.arange(sizes.maximum(total, past.shape[2]))
    is_filled = places < starts + length
    # With the past last, a start that lies beyond it is an index error.
    rows = xp.where(places < starts, length + places, xp.minimum(places - starts, length - 1))
    both = xp.concatenate([new, past], 2)
    cache = both[xp.arange(batch)[:, None, None], xp.arange(heads)[:, None], rows[:, None]]
    return xp.where(is_filled[:, None, :, None], cache, 0)


@microsoft_op("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """`position_ids` has each token's position, or else that of the first token alone."""
    refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    half = rotary_embedding_dim // 2 or cosines.shape[1]
    heads = by_head(x, num_heads or x.shape[-1] // (2 * half))
    if position_ids.ndim < 2:
        position_ids = position_ids.reshape(1, 1) + xp.arange(heads.shape[2])
    y = _rotated(heads, cosines[position_ids, :half], sines[position_ids, :half], interleaved)
    return _merged_heads(y) if x.ndim == 3 else y


def _rotated(x: Tensor, cosines: Tensor, sines: Tensor, is_interleaved: int) -> Tensor:
    """Rotates pairs of a head's first elements. The angles have the axes (batch, length, pair)."""
    cosines, sines, pairs = cosines[:, None], sines[:, None], cosines.shape[-1]
    turning, rest = x[..., : 2 * pairs], x[..., 2 * pairs :]
    if is_interleaved:
        first, second = turning[..., ::2], turning[..., 1::2]
    else:
        first, second = turning[..., :pairs], turning[..., pairs:]
    halves = [first * cosines - second * sines, first * sines + second * cosines]
    turned = xp.stack(halves, -1 if is_interleaved else -2).reshape(turning.shape)
    return xp.concatenate([turned, rest], -1)
