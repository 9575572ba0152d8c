"""Two threads against one, AVX2 code against NumPy held to AVX2, and a first call."""

from __future__ import annotations

import functools
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from unittest import mock

import jax
import numpy as np

import npujit
from benchmarks._harness import THREADS, Row, against, describe, race
from benchmarks._peers import Call, normal, with_npujit
from npujit import nn
from npujit.device_context.cpu.op_tuning import threads_num

# OpenBLAS chooses its kernels as it loads, so this needs a process of its own.
_ON_AVX2 = """
import numpy as np
from benchmarks._harness import race
from benchmarks._peers import normal, with_npujit
a, b, product = normal(3, 1024, 1024)
contestants = {"npujit": with_npujit(np.matmul, a, b), "NumPy": lambda: np.matmul(a, b, product)}
print(*race(contestants).values())
"""


def _threads(name: str, call: Call) -> Row:
    # Setting the count takes as long as a small kernel, so only a turn's warm-up pays for it.
    use = functools.lru_cache(maxsize=1)(threads_num)
    seconds = race(
        {"one thread": lambda: (use(1), call()), "two threads": lambda: (use(2), call())}
    )
    threads_num(THREADS)
    return Row(
        f"{name}: one thread / two",
        seconds["one thread"] / seconds["two threads"],
        1.8,
        detail=describe(seconds),
    )


def _first_calls() -> Row:
    """Each round has a new shape and an empty disk cache, so nothing is found compiled."""
    kernels = {"npujit": lambda x: np.tanh(x) * 2 + x, "JAX": lambda x: jax.numpy.tanh(x) * 2 + x}
    compilers, times = {"npujit": npujit.jit, "JAX": jax.jit}, {name: [] for name in kernels}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, NPUJIT_CACHE_DIR=folder),
    ):
        for rows, name in itertools.product(range(60, 71), kernels):
            x, start = normal(rows, 1024), time.perf_counter()
            compilers[name](kernels[name])(x).block_until_ready()
            times[name].append(time.perf_counter() - start)
    return against(
        "First call of a small kernel",
        "JAX",
        {n: statistics.median(t) for n, t in times.items()},
        2.0,
    )


def run() -> Iterator[Row]:
    yield _threads("GEMM 1024x1024x1024", with_npujit(np.matmul, *normal(2, 1024, 1024)))
    yield _threads("Attention, length 1024", with_npujit(nn.attention, *normal(3, 1, 8, 1024, 64)))
    for rows in (1024, 4096):
        yield _threads(f"GELU {rows}x1024", with_npujit(nn.gelu, normal(rows, 1024)))
    held = os.environ | {"NPUJIT_CPU": "haswell", "OPENBLAS_CORETYPE": "Haswell"}
    ours, theirs = map(
        float, subprocess.check_output([sys.executable, "-c", _ON_AVX2], env=held).split()
    )
    yield against("GEMM 1024x1024x1024 on AVX2", "NumPy", {"npujit": ours, "NumPy": theirs}, 0.9)
    yield _first_calls()
