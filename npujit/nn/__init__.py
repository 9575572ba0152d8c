"""Neural-network functions. Each is one op, which computes in at least float32 and rounds once."""

from npujit.nn.activations import erf, gelu, log_softmax, relu, sigmoid, silu, softmax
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
    "erf",
    "gelu",
    "layer_norm",
    "log_softmax",
    "max_pool2d",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
]
