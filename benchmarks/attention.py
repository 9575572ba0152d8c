"""Attention with 8 heads of depth 64, against JAX and torch's fused kernel."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from torch.nn import functional

from benchmarks._harness import Row, against, race
from benchmarks._peers import check_agreement, normal, with_jax, with_npujit, with_torch
from npujit import nn


def spelled_out(q: Any, k: Any, v: Any) -> Any:
    scores = q @ k.swapaxes(-1, -2) / 8
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def run() -> Iterator[Row]:
    for length in (128, 512, 2048):
        args = normal(3, 1, 8, length, 64)
        contestants = {
            "npujit": with_npujit(nn.attention, *args),
            "spelled out": with_npujit(spelled_out, *args),
            "JAX": with_jax(lambda q, k, v: jax.nn.softmax(q @ k.swapaxes(-1, -2) / 8) @ v, *args),
            "torch": with_torch(functional.scaled_dot_product_attention, *args),
        }
        seconds = race(check_agreement(contestants))
        slower = seconds | {"npujit": max(seconds["npujit"], seconds["spelled out"])}
        yield against(f"Attention, length {length}", "JAX", slower, 1.5)
        yield against(f"Attention, length {length}", "torch", slower, 1.0)
    fused = functools.partial(functional.scaled_dot_product_attention, is_causal=True)
    causal = {
        "npujit": with_npujit(functools.partial(nn.attention, causal=True), *args),
        "torch": with_torch(fused, *args),
    }
    yield against(f"Causal attention, length {length}", "torch", race(check_agreement(causal)), 1.0)
