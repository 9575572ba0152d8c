"""Spells out the fused CPU kernels that `torch.nn`'s transformer layers call in inference.

A graph from Dynamo goes in, and is changed to call the ops that those layers otherwise use. torch
has no decomposition for the fused ones, and a policy has to see the ops inside them.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

_PADDING_MASK = 1  # A mask of this type has the shape (batch, keys).


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Each element of the mask that is not zero hides a key."""
    parts = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (
        torch.unflatten(functional.linear(*part), -1, (heads, -1)).transpose(1, 2) for part in parts
    )
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        is_hidden = (mask[:, None, None] if mask_type == _PADDING_MASK else mask) != 0
        scores = scores.masked_fill(is_hidden, -torch.inf)
    weights = scores.softmax(-1)
    y = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return y, None
    return y, weights.mean(1) if average_weights else weights


def _encoder_layer(x: Tensor, width: int, *args: Any) -> Tensor:
    of_attention, (use_gelu, norm_first, eps), rest = args[:5], args[5:8], args[8:]
    first_norm, second_norm, up, down = (rest[n : n + 2] for n in range(0, 8, 2))
    mask, mask_type = rest[8:]
    activation: Any = functional.gelu if use_gelu else functional.relu

    def attend(x: Tensor) -> Tensor:
        arguments: Any = (x, x, x, width, *of_attention, mask, False, False, mask_type)
        return _attention(*arguments)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return functional.linear(activation(functional.linear(x, *up)), *down)

    for block, (weight, bias) in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), weight, bias, eps)
    return x


_SPELLED_OUT: dict[Any, Any] = {
    torch._native_multi_head_attention: _attention,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
}


def spell_out(module: fx.GraphModule) -> None:
    for fused, function in _SPELLED_OUT.items():
        for node in [node for node in module.graph.nodes if node.target is fused]:
            node.target = function
    module.recompile()
