"""Scaled dot-product attention."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from npujit import numpy as xp
from npujit.nn.activations import masked_softmax, softmax
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import ShapeError
from npujit.runtime.base.sizes import is_symbolic, maximum, minimum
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
