"""Neural-network functions. Each is one op, which computes in at least float32 and rounds once."""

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
from npujit.nn.attention import attention
from npujit.nn.convolution import conv1d, conv2d, conv_transpose2d
from npujit.nn.normalisation import batch_norm, layer_norm, rms_norm
from npujit.nn.pooling import avg_pool2d, max_pool2d

__all__ = [
    "attention", "avg_pool2d", "batch_norm", "conv1d", "conv2d", "conv_transpose2d", "elu", "erf",
    "gelu", "glu", "hard_sigmoid", "hard_swish", "layer_norm", "leaky_relu", "log_sigmoid",
    "log_softmax", "logsumexp", "max_pool2d", "mish", "one_hot", "relu", "relu6", "rms_norm",
    "selu", "sigmoid", "silu", "softmax", "softplus", "swish", "tanh",
]  # fmt: skip
