"""Neural-network functions. Each is one op, which computes in at least float32 and rounds once."""

# ruff: noqa: F403, F401
from npujit.nn.activations import erf, gelu, log_softmax, relu, sigmoid, silu, softmax
from npujit.nn.attention import attention
from npujit.nn.convolution import *
from npujit.nn.normalisation import batch_norm, layer_norm, rms_norm
from npujit.nn.pooling import *
