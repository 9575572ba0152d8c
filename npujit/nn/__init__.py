"""Neural-network functions. Each is one op, which computes in at least float32 and rounds once."""

from npujit.nn.activations import (
    elu,
    erf,
    gelu,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    logsumexp,
    one_hot,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    swish,
    tanh,
)
from npujit.nn.attention import attention
from npujit.nn.convolution import conv1d, conv2d, conv_transpose2d
from npujit.nn.normalisation import batch_norm, layer_norm, rms_norm
from npujit.nn.pooling import avg_pool2d, max_pool2d

__all__ = [
    "attention",
    "avg_pool2d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "elu",
    "erf",
    "gelu",
    "layer_norm",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "logsumexp",
    "max_pool2d",
    "one_hot",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "swish",
    "tanh",
]
