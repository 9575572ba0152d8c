"""Small functions that fail in float16 as real models do."""

import numpy as np

import npujit
from npujit import nn


def normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng(seed).standard_normal(shape)).astype(np.float32)


X, W = normal(8, 32), normal(32, 32, seed=1, scale=0.2)


def norm(x):
    return x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + 1e-6)


def harmless_then_norm(x):
    """The cube in GELU overflows first, and tanh absorbs that."""
    h = 300 * (x @ W)
    with npujit.scope("gelu"):
        h = h * (0.5 + 0.5 * np.tanh(0.8 * (h + 0.045 * h**3)))
    with npujit.scope("norm"):
        return norm(h) @ W


def residual(x):
    stream = 40000 + 100 * x
    return nn.rms_norm(stream + (40000 + 100 * (x @ W))) @ W


def large_product(x):
    return nn.rms_norm((300 * x) @ (1000 * W)) @ W


def masked(x, mask):
    return nn.softmax(x @ W + (1 - mask) * np.finfo(np.float32).min)


MASK = np.float32(np.arange(32) < 30)


def error_of(function, *args, policy):
    """As a user would measure it, with no help from the report."""
    found, wanted = (
        np.asarray(npujit.jit(function, **how)(*args), np.float64)
        for how in ({"policy": policy}, {"device": "cpu"})
    )
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
