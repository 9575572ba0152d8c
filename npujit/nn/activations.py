"""Activations, and softmax."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.lowering.ir import ops
from npujit.tracing.bind import bind, named_op
from npujit.tracing.promotion import as_inexact, operand
from npujit.tracing.tensor import Tensor

# These keep a mean of 0 and a variance of 1 from layer to layer (Klambauer and others, 2017).
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_GELU_SATURATES = 30  # past it, the tanh form's gate is 0 or 1 in float64


def relu(x: Any) -> Tensor:
    return named_op("Relu", lambda x: xp.maximum(0, x), operand(x))


def erf(x: Any) -> Tensor:
    return bind(ops.erf, as_inexact(x))


def _exact_gelu(x: Tensor) -> Tensor:
    """This form has an op type of its own, which its derivative rule is found by."""

    def body(x: Tensor) -> Tensor:
        return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))

    return named_op("ExactGelu", body, x)


def _tanh_gelu(x: Tensor) -> Tensor:
    """(1 + tanh(u)) / 2 would cancel below zero, and is the same as sigmoid(2 * u)."""
    bounded = xp.clip(x, -_GELU_SATURATES, _GELU_SATURATES)  # or the cube's slope overflows
    return x * sigmoid(math.sqrt(8 / math.pi) * (bounded + 0.044715 * bounded**3))


def gelu(x: Any, approximate: bool = False) -> Tensor:
    return named_op("Gelu", _tanh_gelu if approximate else _exact_gelu, as_inexact(x))


def sigmoid(x: Any) -> Tensor:
    return named_op("Sigmoid", lambda x: 1 / (1 + xp.exp(-x)), as_inexact(x))


def silu(x: Any) -> Tensor:
    return named_op("Swish", lambda x: xp.multiply(x, sigmoid(x)), as_inexact(x))


swish = silu


def tanh(x: Any) -> Tensor:
    return bind(ops.tanh, as_inexact(x))


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Tensor:
    return named_op("LeakyRelu", lambda x: xp.where(x < 0, negative_slope * x, x), as_inexact(x))


def elu(x: Any, alpha: float = 1.0) -> Tensor:
    def body(x: Tensor) -> Tensor:
        # The inner `where` keeps an overflow on the unused side out of the gradient.
        return xp.where(x > 0, x, alpha * xp.expm1(xp.where(x > 0, 0, x)))

    return named_op("Elu", body, as_inexact(x))


def softplus(x: Any) -> Tensor:
    return named_op("Softplus", lambda x: xp.logaddexp(x, 0), as_inexact(x))


def log_sigmoid(x: Any) -> Tensor:
    return named_op("LogSigmoid", lambda x: -xp.logaddexp(-x, 0), as_inexact(x))


def selu(x: Any) -> Tensor:
    return named_op("Selu", lambda x: _SELU_SCALE * elu(x, _SELU_ALPHA), as_inexact(x))


def mish(x: Any) -> Tensor:
    return named_op("Mish", lambda x: xp.multiply(x, tanh(softplus(x))), as_inexact(x))


def capped_relu(x: Tensor, cap: int) -> Tensor:
    return xp.where(x >= cap, cap, relu(x))  # `minimum` would pass half the gradient at the cap


def relu6(x: Any) -> Tensor:
    return named_op("Relu6", lambda x: capped_relu(x, 6), operand(x))


def hard_sigmoid(x: Any) -> Tensor:
    return named_op("HardSigmoid", lambda x: relu6(x + 3) / 6, as_inexact(x))


def hard_swish(x: Any) -> Tensor:
    return named_op("HardSwish", lambda x: xp.multiply(x, hard_sigmoid(x)), as_inexact(x))


def glu(x: Any, axis: int = -1) -> Tensor:
    """The first half of `axis`, gated by the sigmoid of the second."""

    def body(x: Tensor) -> Tensor:
        values, gates = xp.split(x, 2, axis)
        return values * sigmoid(gates)

    return named_op("GLU", body, as_inexact(x))


def one_hot(x: Any, num_classes: int, *, dtype: Any = np.float32, axis: int = -1) -> Tensor:
    """A new axis that is 1 at index `x`. An index out of range gives all zeros."""
    matches = xp.expand_dims(x, -1) == xp.arange(num_classes)
    return xp.moveaxis(matches.astype(dtype), -1, axis)


def _log_sum_exp(shifted: Tensor, axis: Any) -> Tensor:
    """The peaks' own terms are kept apart, so that log1p sees what is too small to add to 1."""
    is_peak = (shifted == 0).astype(shifted.dtype)
    rest = xp.sum(xp.exp(shifted) - is_peak, axis, keepdims=True)
    return xp.log1p(rest + (xp.sum(is_peak, axis, keepdims=True) - 1))


def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(a)))`, without overflow."""

    def body(a: Tensor) -> Tensor:
        peak = bind(ops.stop_gradient, _peak(a, axis))
        peak = xp.where(xp.isfinite(peak), peak, 0)
        total = _log_sum_exp(a - peak, axis) + peak
        return total if keepdims else xp.squeeze(total, axis)

    return named_op("ReduceLogSumExp", body, as_inexact(a))


def _peak(x: Tensor, axis: Any) -> Tensor:
    """Softmax lets its gradient flow through this, although the result does not depend on it.

    The largest logit's gradient then comes out as minus the sum of the others'. It would otherwise
    hold 1 - p, which cancels as its probability p nears 1.
    """
    return xp.max(x, axis, keepdims=True, initial=None if x.size else -math.inf)


def softmax(x: Any, axis: Any = -1) -> Tensor:
    def body(x: Tensor) -> Tensor:
        weights = xp.exp(x - _peak(x, axis))
        return weights * (1 / xp.sum(weights, axis, keepdims=True))

    return named_op("SoftmaxV2", body, as_inexact(x))


def masked_softmax(x: Tensor, axis: Any = -1) -> Tensor:
    """A row that is all -inf gives zeros and a zero gradient, where softmax gives NaN."""

    def body(x: Tensor) -> Tensor:
        peak = _peak(x, axis)
        weights = xp.exp(x - xp.where(peak == -math.inf, 0, peak))
        total = xp.sum(weights, axis, keepdims=True)
        return weights * (1 / xp.where(total == 0, 1, total))

    return named_op("SoftmaxV2", body, x)


def log_softmax(x: Any, axis: Any = -1) -> Tensor:
    def body(x: Tensor) -> Tensor:
        shifted = x - _peak(x, axis)
        return shifted - _log_sum_exp(shifted, axis)

    return named_op("LogSoftmaxV2", body, as_inexact(x))
