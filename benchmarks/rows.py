"""Elementwise and row kernels on 4096x1024, against JAX and torch.compile."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

import jax
import torch
from torch.nn import functional

from benchmarks._harness import Row, against, mean_against, race
from benchmarks._peers import check_agreement, normal, with_jax, with_npujit, with_torch
from npujit import nn

# npujit's results come from its pool. Unless malloc keeps freed memory too, a peer faults its pages
# in on some runs and not others, and takes up to ten times as long.
_MALLOC_OPTIONS = {-1: 2**31 - 1, -4: 0, -8: 1}  # M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX


def adam_step(weights: Any, gradient: Any, first: Any, second: Any) -> Any:
    first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient * gradient
    return weights - 1e-3 * first / (second**0.5 + 1e-8), first, second


def run() -> Iterator[Row]:
    for option, value in _MALLOC_OPTIONS.items():
        ctypes.CDLL(None).mallopt(option, value)
    x, weight, bias = normal(4096, 1024), normal(1024), normal(1024)
    # name: the arguments, then the function for npujit, JAX and torch
    kernels = {
        "GELU": ([x], nn.gelu, lambda x: jax.nn.gelu(x, approximate=False), functional.gelu),
        "softmax": ([x], nn.softmax, jax.nn.softmax, lambda x: torch.softmax(x, -1)),
        "layer norm": (
            [x, weight, bias],
            nn.layer_norm,
            lambda x, w, b: jax.nn.standardize(x, epsilon=1e-5) * w + b,
            lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
        ),
        "RMS norm": (
            [x, weight],
            nn.rms_norm,
            lambda x, w: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w,
            lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6),
        ),
        "Adam step": ([x, *abs(normal(3, *x.shape))], *[adam_step] * 3),
        "column sums": ([x], *[lambda x: x.sum(0)] * 3),
    }
    races = []
    for name, (args, ours, for_jax, for_torch) in kernels.items():
        contestants = {
            "npujit": with_npujit(ours, *args),
            "JAX": with_jax(for_jax, *args),
            "torch.compile": with_torch(for_torch, *args, compiled=True),
        }
        races.append(race(check_agreement(contestants)))
        yield against(name, "JAX", races[-1], 1.2)
    yield mean_against("Row kernels", "JAX", races, 1.5)
    yield mean_against("Row kernels", "torch.compile", races, 1.1)
