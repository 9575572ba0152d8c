"""The rules for activations. Each is its twin in `npujit.nn`, or is built from one.

ONNX gives most of them a function body, which is written for values alone. Elu's, for one, takes
exp of a large input on the side that it does not select, and so has a NaN gradient.
"""

from __future__ import annotations

from collections.abc import Callable

from npujit import nn
from npujit import numpy as xp
from npujit.importers.onnx.ops.registry import exact_op, op
from npujit.nn.activations import capped_relu
from npujit.tracing.arguments import choice
from npujit.tracing.tensor import Tensor

_WITHOUT_ATTRIBUTES: dict[str, Callable[[Tensor], Tensor]] = {
    "HardSwish": nn.hard_swish,
    "Mish": nn.mish,
    "Relu": nn.relu,
    "Sigmoid": nn.sigmoid,
    "Softplus": nn.softplus,
}
for _op_type, _function in _WITHOUT_ATTRIBUTES.items():
    exact_op(_op_type)(_function)  # each is one named op, and so rounds once


@exact_op("Elu")
def elu(x: Tensor, alpha: float) -> Tensor:
    return nn.elu(x, alpha)


@op("Celu")
def celu(x: Tensor, alpha: float) -> Tensor:
    return alpha * nn.elu(x / alpha)


@op("Selu")
def selu(x: Tensor, alpha: float, gamma: float) -> Tensor:
    return gamma * nn.elu(x, alpha)


@exact_op("LeakyRelu")
def leaky_relu(x: Tensor, alpha: float) -> Tensor:
    return nn.leaky_relu(x, alpha)


@op("HardSigmoid")
def hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Tensor:
    return capped_relu(alpha * x + beta, 1)


@op("Swish")
def swish(x: Tensor, alpha: float) -> Tensor:
    return nn.silu(x) if alpha == 1 else x * nn.sigmoid(alpha * x)


@op("Gelu")
def gelu(x: Tensor, approximate: str) -> Tensor:
    choice("Gelu", "approximate", approximate, ["none", "tanh"])
    return nn.gelu(x, approximate == "tanh")


@op("Softsign")
def softsign(x: Tensor) -> Tensor:
    """The slope of x / (1 + |x|) cancels far from zero, so there it is spelled otherwise."""
    is_small = abs(x) < 1
    small = xp.where(is_small, x, 0)
    return xp.where(is_small, small / (1 + abs(small)), xp.sign(x) * (1 - 1 / (1 + abs(x))))
