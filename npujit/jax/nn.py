"""The functions of `jax.nn` that `npujit.nn` lacks, or gives other parameters."""

from __future__ import annotations

import math
from typing import Any

from npujit import lax, nn
from npujit import numpy as xp
from npujit.nn.activations import masked_softmax
from npujit.tracing.arguments import choice
from npujit.tracing.bind import tensor
from npujit.tracing.promotion import as_float, promoted
from npujit.tracing.tensor import Tensor

__all__ = [
    "celu", "gelu", "hard_silu", "hard_tanh", "identity", "log1mexp", "log_softmax", "logmeanexp",
    "logsumexp", "one_hot", "relu6", "soft_sign", "softmax", "sparse_plus", "sparse_sigmoid",
    "squareplus", "standardize",
]  # fmt: skip

hard_silu = nn.hard_swish


def _float(x: Any) -> Tensor:
    return tensor(as_float(x))


def _masked(x: Any, where: Any) -> Tensor:
    return _float(x) if where is None else xp.where(where, _float(x), -math.inf)


def gelu(x: Any, approximate: bool = True) -> Tensor:
    return nn.gelu(x, approximate)


def softmax(x: Any, axis: Any = -1, where: Any = None) -> Tensor:
    return nn.softmax(x, axis) if where is None else masked_softmax(_masked(x, where), axis)


def log_softmax(x: Any, axis: Any = -1, where: Any = None) -> Tensor:
    return _masked(nn.log_softmax(_masked(x, where), axis), where)


def logsumexp(
    a: Any,
    axis: Any = None,
    b: Any = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: Any = None,
) -> Any:
    """Returns `log(sum(b * exp(a)))`. With `return_sign`, that of its size, and its sign."""
    if b is None and not return_sign:
        return nn.logsumexp(_masked(a, where), axis, keepdims=keepdims)
    a, b = xp.broadcast_arrays(*promoted(_masked(a, where), 1 if b is None else b))
    a = _masked(a, b != 0)
    peak = lax.stop_gradient(xp.max(a, axis, keepdims=True, initial=-math.inf))
    peak = xp.where(xp.isfinite(peak), peak, 0)
    total = xp.sum(b * xp.exp(a - peak), axis, keepdims=keepdims)
    result = xp.log(abs(total) if return_sign else total) + peak.reshape(total.shape)
    return (result, xp.sign(total)) if return_sign else result


def logmeanexp(x: Any, axis: Any = None, where: Any = None, keepdims: bool = False) -> Any:
    total = logsumexp(x, axis, keepdims=keepdims, where=where)
    counted = xp.broadcast_to(True if where is None else where, xp.shape(x))
    return total - xp.log(counted.sum(axis, total.dtype, keepdims=keepdims))


def log1mexp(x: Any) -> Tensor:
    x = _float(x)
    is_small = x < math.log(2)
    large = xp.where(is_small, 1, x)  # An infinite slope on the unused side would give NaN.
    return xp.where(is_small, xp.log(-xp.expm1(-x)), xp.log1p(-xp.exp(-large)))


def one_hot(x: Any, num_classes: int, *, dtype: Any = None, axis: int = -1) -> Tensor:
    return nn.one_hot(
        x, num_classes, dtype=xp.result_type(1.0) if dtype is None else dtype, axis=axis
    )


def identity(x: Any) -> Tensor:
    return xp.asarray(x)


def celu(x: Any, alpha: Any = 1.0) -> Tensor:
    return xp.multiply(alpha, nn.elu(_float(x) / alpha))


def hard_tanh(x: Any) -> Tensor:
    x = xp.asarray(x)
    return xp.where((x > 1) | (x < -1), xp.sign(x), x)


def relu6(x: Any) -> Tensor:
    return nn.relu6(_float(x))


def soft_sign(x: Any) -> Tensor:
    return _float(x) / (abs(_float(x)) + 1)


def sparse_plus(x: Any) -> Tensor:
    x = _float(x)
    return xp.where(x >= 1, x, xp.square(nn.relu(x + 1)) / 4)


def sparse_sigmoid(x: Any) -> Tensor:
    return xp.clip(_float(x) + 1, 0, 2) / 2


def squareplus(x: Any, b: Any = 4) -> Tensor:
    return (_float(x) + xp.sqrt(xp.square(x) + b)) / 2


def standardize(
    x: Any,
    axis: Any = -1,
    mean: Any = None,
    variance: Any = None,
    epsilon: Any = 1e-5,
    where: Any = None,
    *,
    algorithm: str = "fast",
) -> Tensor:
    choice("standardize", "algorithm", algorithm, ["fast", "stable"])

    def average(values: Tensor) -> Tensor:
        return xp.mean(values, axis, keepdims=True, where=True if where is None else where)

    x = _float(x)
    mean = average(x) if mean is None else mean
    if variance is None and algorithm == "stable":
        variance = average(xp.square(x - mean))
    elif variance is None:
        variance = xp.maximum(average(xp.square(x)) - xp.square(mean), 0)
    return xp.subtract(x, mean) * lax.rsqrt(variance + epsilon)
