"""Single kernels: a matrix product against NumPy, and row kernels against JAX."""

from __future__ import annotations

from collections.abc import Iterator

import jax
import numpy as np

import npujit
from benchmarks._harness import Row, against, race
from npujit import nn


def run() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 1024, 1024), np.float32)
    matmul, product = npujit.jit(np.matmul), np.empty_like(a)
    seconds = race(
        {"npujit": lambda: matmul(a, b), "NumPy": lambda: np.matmul(a, b, out=product)}, 15
    )
    yield against("GEMM 1024x1024x1024", "NumPy", seconds, 1.0)

    x = rng.standard_normal((4096, 1024), np.float32)
    weight, bias = rng.standard_normal((2, 1024), np.float32)
    kernels = {
        "GELU": (nn.gelu, lambda x: jax.nn.gelu(x, approximate=False)),
        "softmax": (nn.softmax, jax.nn.softmax),
        "layer norm": (
            lambda x: nn.layer_norm(x, weight, bias),
            lambda x: jax.nn.standardize(x, epsilon=1e-5) * weight + bias,
        ),
    }
    on_jax = jax.device_put(x)
    for name, (ours, theirs) in kernels.items():
        ours, theirs = npujit.jit(ours), jax.jit(theirs)
        np.testing.assert_allclose(ours(x), theirs(on_jax), atol=1e-4)
        seconds = race(
            {"npujit": lambda f=ours: f(x), "JAX": lambda f=theirs: f(on_jax).block_until_ready()}
        )
        yield against(f"{name} 4096x1024", "JAX", seconds, 1.2)
