"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from npujit import numpy as xp
from npujit.lowering import ops
from npujit.nn.activations import as_float, softmax
from npujit.runtime import dtypes
from npujit.runtime.errors import ShapeError
from npujit.tracing import promotion
from npujit.tracing.bind import bind, named_op
from npujit.tracing.tensor import Tensor


def attention(q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False) -> Tensor:
    """`softmax(q @ k.T / sqrt(depth)) @ v`, on arrays of shape (batch, heads, length, depth).

    A float `mask` is added to the scores. Any other says which keys each query may see. With
    `causal`, query i sees keys 0 to i. A query that sees no key gives NaN.
    """
    q, k, v = promotion.promoted(*map(as_float, (q, k, v)))
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(
            "attention takes q, k and v of shape (batch, heads, length, depth), with one depth for "
            f"q and k and one length for k and v. It got {q.shape}, {k.shape} and {v.shape}."
        )
    batch = promotion.broadcast_shapes(
        "attention's batch and head axes", q.shape[:-2], k.shape[:-2], v.shape[:-2]
    )
    masks = [] if mask is None else [promotion.operand(mask)]
    scores_shape = (*batch, q.shape[-2], k.shape[-2])
    promotion.broadcast_shapes(
        "attention's scores (batch, heads, queries, keys) and mask",
        scores_shape,
        *(m.shape for m in masks),
    )
    masks = [promotion.cast(m, q.dtype if dtypes.is_float(m.dtype) else dtypes.BOOL) for m in masks]

    def body(q: Tensor, k: Tensor, v: Tensor, *masks: Tensor) -> Tensor:
        scores = (q @ xp.swapaxes(k, -1, -2)) * (1 / math.sqrt(max(q.shape[-1], 1)))
        if causal:
            queries, keys = (bind(ops.iota, length=length) for length in scores.shape[-2:])
            masks = (*masks, keys <= queries.reshape(-1, 1))
        for mask in masks:
            scores = xp.where(mask, scores, -math.inf) if mask.dtype == bool else scores + mask
        return softmax(scores) @ v

    result: Tensor = named_op("FlashAttentionScore", body, q, k, v, *masks)
    return result
