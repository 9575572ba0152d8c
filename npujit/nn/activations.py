"""Activations, and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.lowering import ops
from npujit.tracing import promotion
from npujit.tracing.bind import Operand, bind, named_op
from npujit.tracing.tensor import Tensor


def as_float(x: Any) -> Operand:
    """Integers become the float that NumPy's own functions would give them."""
    x = promotion.operand(x)
    return promotion.cast(x, promotion.ufunc_dtypes(np.exp, [x])[0])


def _activation(op_type: str, body: Callable[[Tensor], Tensor], x: Operand) -> Tensor:
    result: Tensor = named_op(op_type, body, x)
    return result


def relu(x: Any) -> Tensor:
    return _activation("Relu", lambda x: xp.maximum(0, x), promotion.operand(x))


def erf(x: Any) -> Tensor:
    return bind(ops.erf, as_float(x))


def gelu(x: Any, approximate: bool = False) -> Tensor:
    def body(x: Tensor) -> Tensor:
        if approximate:
            return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))

    return _activation("Gelu", body, as_float(x))


def sigmoid(x: Any) -> Tensor:
    return _activation("Sigmoid", lambda x: 1 / (1 + xp.exp(-x)), as_float(x))


def silu(x: Any) -> Tensor:
    return _activation("Swish", lambda x: x / (1 + xp.exp(-x)), as_float(x))


def _below_peak(x: Tensor, axis: Any) -> Tensor:
    return x - bind(ops.stop_gradient, xp.max(x, axis, keepdims=True))


def softmax(x: Any, axis: Any = -1) -> Tensor:
    def body(x: Tensor) -> Tensor:
        weights = xp.exp(_below_peak(x, axis))
        return weights * (1 / xp.sum(weights, axis, keepdims=True))

    return _activation("SoftmaxV2", body, as_float(x))


def log_softmax(x: Any, axis: Any = -1) -> Tensor:
    def body(x: Tensor) -> Tensor:
        shifted = _below_peak(x, axis)
        # The peaks' own terms are kept apart, so that log1p sees what is too small to add to 1.
        is_peak = (shifted == 0).astype(x.dtype)
        rest = xp.sum(xp.exp(shifted) - is_peak, axis, keepdims=True)
        return shifted - xp.log1p(rest + (xp.sum(is_peak, axis, keepdims=True) - 1))

    return _activation("LogSoftmaxV2", body, as_float(x))
