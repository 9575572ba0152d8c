"""Neural-network functions. Each is one op, which computes in at least float32 and rounds once."""

import importlib
from types import ModuleType

from npujit.nn.activations import (
    elu,
    erf,
    gelu,
    glu,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    logsumexp,
    mish,
    one_hot,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    swish,
    tanh,
)
from npujit.nn.attention import attention, dot_product_attention
from npujit.nn.convolution import conv1d, conv2d, conv_transpose2d
from npujit.nn.normalisation import batch_norm, layer_norm, rms_norm
from npujit.nn.pooling import avg_pool2d, max_pool2d

__all__ = [
    "attention", "avg_pool2d", "batch_norm", "conv1d", "conv2d", "conv_transpose2d",
    "dot_product_attention", "elu", "erf", "gelu", "glu", "hard_sigmoid", "hard_swish",
    "initializers", "layer_norm", "leaky_relu", "log_sigmoid", "log_softmax", "logsumexp",
    "max_pool2d", "mish", "one_hot", "relu", "relu6", "rms_norm", "selu", "sigmoid", "silu",
    "softmax", "softplus", "swish", "tanh",
]  # fmt: skip


def __getattr__(name: str) -> ModuleType:
    if name == "initializers":  # They draw from `npujit.random`, which is written with this module.
        return importlib.import_module("npujit.nn.initializers")
    raise AttributeError(f"module 'npujit.nn' has no attribute {name!r}")
