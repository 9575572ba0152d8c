"""Rebuilds published transformers as functions of one batch, with attention spelled out."""

from __future__ import annotations

from typing import Any

import npujit.numpy as xp
from npujit import nn
from tools.chip_speed.convnets import conv, linear, norm, weight

_HEAD_DEPTH = 64


def _encoded(x: Any, layers: int) -> Any:
    batch, length, width = x.shape
    for _ in range(layers):
        q, k, v = (linear(x, width).reshape(batch, length, -1, _HEAD_DEPTH) for _ in range(3))
        scores = q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1)
        weights = nn.softmax(scores * _HEAD_DEPTH**-0.5)
        mixed = (weights @ v.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3).reshape(x.shape)
        x = norm(x + linear(mixed, width))
        x = norm(x + linear(nn.gelu(linear(x, 4 * width)), width))
    return x


def bert(tokens: Any, width: int, layers: int, outputs: int = 2) -> Any:
    """The vocabulary is small, since a lookup reads only the rows that it needs."""
    x = xp.take(weight(1000, width), tokens, axis=0) + weight(tokens.shape[1], width)
    return linear(_encoded(norm(x), layers), outputs)


def vit(images: Any, patch: int, width: int) -> Any:
    x = conv(images, width, patch, patch, then=None)
    x = x.reshape(len(x), width, -1).transpose(0, 2, 1)
    x = xp.concatenate([xp.broadcast_to(weight(width), (len(x), 1, width)), x], 1)
    return linear(_encoded(x + weight(x.shape[1], width), 12)[:, 0], 1000)


def wav2vec2(audio: Any) -> Any:
    x = nn.conv1d(audio[:, None], weight(512, 1, 10), stride=5)
    x = nn.gelu(nn.layer_norm(x))  # It stands for a GroupNorm with a group for each channel.
    for taps in (3, 3, 3, 3, 2, 2):
        x = nn.gelu(nn.conv1d(x, weight(512, 512, taps), stride=2))
    x = linear(norm(x.transpose(0, 2, 1)), 768)
    positions = nn.conv1d(x.transpose(0, 2, 1), weight(768, 48, 128), padding=64, groups=16)
    x = norm(x + nn.gelu(positions[..., :-1]).transpose(0, 2, 1))
    return linear(_encoded(x, 12), 32)
