"""Scaled dot-product attention."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from npujit import numpy as xp
from npujit.nn import sliding
from npujit.nn.activations import masked_softmax, softmax
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import ShapeError
from npujit.runtime.base.sizes import is_symbolic, maximum, minimum
from npujit.tracing.arguments import choice
from npujit.tracing.bind import named_op
from npujit.tracing.promotion import as_inexact, broadcast_shapes, cast, operand, promoted
from npujit.tracing.tensor import Tensor

_NARROWEST_BAND, _MOST_BANDS = 384, 4  # four bands do 5/8 of the work, and each is compiled


def _bands(queries: int) -> Iterable[tuple[int, int]]:
    """Runs of causal queries, each of which leaves out the keys that it cannot see."""
    if is_symbolic(queries):  # Each number of bands is a program, so there are only two.
        count = _MOST_BANDS if queries >= _NARROWEST_BAND * _MOST_BANDS // 2 else 1
    else:
        count = min(max(queries // _NARROWEST_BAND, 1), _MOST_BANDS)
    return itertools.pairwise(queries * number // count for number in range(count + 1))


def _inverse_root(depth: int) -> Any:
    return depth**-0.5 if is_symbolic(depth) else 1 / math.sqrt(depth)


def attention(q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False) -> Tensor:
    """`softmax(q @ k.T / sqrt(depth)) @ v`, on arrays of shape (batch, heads, length, depth).

    A float `mask` is added to the scores. Any other says which keys each query may see. With
    `causal`, query i sees keys 0 to i. A query that sees no key gives zeros.
    """
    return scaled_attention(q, k, v, mask, causal, None)


def scaled_attention(q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: Any) -> Tensor:
    """Works like `attention`. A `scale` takes the place of `1 / sqrt(depth)`."""
    q, k, v = promoted(*map(as_inexact, (q, k, v)))
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(
            "attention takes q, k and v of shape (batch, heads, length, depth), with one depth for "
            f"q and k and one length for k and v. It got {q.shape}, {k.shape} and {v.shape}."
        )
    batch = broadcast_shapes(
        "attention's batch and head axes", q.shape[:-2], k.shape[:-2], v.shape[:-2]
    )
    masks = [] if mask is None else [operand(mask)]
    scores_shape = (*batch, q.shape[-2], k.shape[-2])
    broadcast_shapes(
        "attention's scores (batch, heads, queries, keys) and mask",
        scores_shape,
        *(m.shape for m in masks),
    )
    masks = [cast(m, q.dtype if dtypes.is_float(m.dtype) else dtypes.BOOL) for m in masks]

    normalise = masked_softmax if masks else softmax  # `causal` alone leaves each query a key

    def attend(q: Tensor, k: Tensor, v: Tensor, masks: Sequence[Tensor]) -> Tensor:
        factor = _inverse_root(maximum(q.shape[-1], 1)) if scale is None else scale
        scores = (q @ k.mT) * factor
        for mask in masks:
            scores = xp.where(mask, scores, -math.inf) if mask.dtype == bool else scores + mask
        return normalise(scores) @ v

    def body(q: Tensor, k: Tensor, v: Tensor, *masks: Tensor) -> Tensor:
        if not causal:
            return attend(q, k, v, masks)
        queries, keys = scores_shape[-2:]
        whole = [xp.broadcast_to(mask, (*mask.shape[:-2], queries, keys)) for mask in masks]
        parts = []
        for start, stop in _bands(queries):
            seen = minimum(stop, keys)
            band = [mask[..., start:stop, :seen] for mask in whole]
            band.append(xp.arange(seen) <= xp.arange(start, stop)[:, None])
            parts.append(attend(q[..., start:stop, :], k[..., :seen, :], v[..., :seen, :], band))
        return xp.concatenate(parts, -2)

    return named_op("FlashAttentionScore", body, q, k, v, *masks)


def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    scale: Any = None,
    is_causal: bool = False,
    query_seq_lengths: Any = None,
    key_value_seq_lengths: Any = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
) -> Tensor:
    """JAX's attention, on arrays of shape (batch, length, heads, depth).

    Several heads of the query may share one of the keys. A query that sees no key averages all.
    """
    choice("dot_product_attention", "implementation", implementation, [None, "xla"])
    q, k, v = (xp.array(x, ndmin=4).swapaxes(1, 2) for x in (query, key, value))
    if not q.ndim == k.ndim == v.ndim == 4 or q.shape[1] % k.shape[1]:
        raise ShapeError(
            "dot_product_attention takes (batch, length, heads, depth), where the keys' heads "
            f"divide the query's. It got {xp.shape(query)}, {xp.shape(key)} and {xp.shape(value)}."
        )
    k, v = (xp.repeat(x, q.shape[1] // k.shape[1], 1) for x in (k, v))
    queries, keys = xp.arange(q.shape[2])[:, None], xp.arange(k.shape[2])
    seen = [] if mask is None else [cast(mask, dtypes.BOOL)]
    if key_value_seq_lengths is not None:
        seen.append(keys < xp.reshape(key_value_seq_lengths, (-1, 1, 1, 1)))
    if local_window_size is not None:
        before, after = sliding.per_axis("attention", "local_window_size", local_window_size, 2, 0)
        seen.append((keys >= queries - before) & (keys <= queries + after))
    if seen:
        is_seen = functools.reduce(xp.logical_and, seen, keys <= queries if is_causal else True)
        hidden = cast(-0.7 * dtypes.largest_finite(q.dtype), q.dtype)  # Adding to it stays finite.
        bias = xp.where(is_seen, 0 if bias is None else bias, hidden)
    y = scaled_attention(q, k, v, bias, is_causal and not seen, scale)
    if query_seq_lengths is not None:
        y = xp.where(queries < xp.reshape(query_seq_lengths, (-1, 1, 1, 1)), y, 0)
    return y.swapaxes(1, 2).reshape(*xp.shape(query)[:-1], y.shape[-1])
