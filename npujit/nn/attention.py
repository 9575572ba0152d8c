"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from npujit import numpy as xp
from npujit.nn.activations import softmax
from npujit.runtime import dtypes
from npujit.runtime.errors import ShapeError
from npujit.tracing.bind import named_op
from npujit.tracing.promotion import as_inexact, broadcast_shapes, cast, operand, promoted
from npujit.tracing.tensor import Tensor


def attention(q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False) -> Tensor:
    """`softmax(q @ k.T / sqrt(depth)) @ v`, on arrays of shape (batch, heads, length, depth).

    A float `mask` is added to the scores. Any other says which keys each query may see. With
    `causal`, query i sees keys 0 to i. A query that sees no key gives NaN.
    """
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

    def body(q: Tensor, k: Tensor, v: Tensor, *masks: Tensor) -> Tensor:
        scores = (q @ k.mT) * (1 / math.sqrt(max(q.shape[-1], 1)))
        if causal:
            queries, keys = map(xp.arange, scores.shape[-2:])
            masks = (*masks, keys <= queries[:, None])
        for mask in masks:
            scores = xp.where(mask, scores, -math.inf) if mask.dtype == bool else scores + mask
        return softmax(scores) @ v

    return named_op("FlashAttentionScore", body, q, k, v, *masks)
