"""Normalisation layers."""

from __future__ import annotations

from typing import Any

from npujit import numpy as xp
from npujit.nn.activations import as_float
from npujit.tracing import promotion
from npujit.tracing.bind import named_op
from npujit.tracing.tensor import Tensor


def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
    """Normalises over the last axis."""
    given = [promotion.operand(p) for p in (weight, bias) if p is not None]

    def body(x: Tensor, *parameters: Tensor) -> Tensor:
        centred = xp.subtract(x, xp.mean(x, -1, keepdims=True))
        y = centred * (1 / xp.sqrt(xp.mean(centred * centred, -1, keepdims=True) + eps))
        y = y if weight is None else y * parameters[0]
        return y if bias is None else y + parameters[-1]

    result: Tensor = named_op("LayerNorm", body, as_float(x), *given)
    return result
