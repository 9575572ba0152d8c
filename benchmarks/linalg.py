"""Factorisations and Fourier transforms, against JAX, which calls LAPACK and DUCC."""

from __future__ import annotations

import time
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

from benchmarks._harness import Row, against, race
from benchmarks._peers import check_agreement, normal, with_jax, with_npujit

_MOST_COMPILE_SECONDS = 5


def run() -> Iterator[Row]:
    # The reversed identity keeps the matrix well conditioned, and makes every step swap rows.
    a = normal(512, 512) + 60 * np.eye(512, dtype=np.float32)[::-1]
    positive, signals = a @ a.T, normal(256, 2048).view(np.complex64)
    # name: the function of a namespace, its arguments, and the least ratio
    cases = {
        "Cholesky 512x512": (lambda xp: xp.linalg.cholesky, [positive], 0.5),
        "solve 512x512, 1 column": (lambda xp: xp.linalg.solve, [a, normal(512)], 0.5),
        "solve 512x512, 512 columns": (lambda xp: xp.linalg.solve, [a, normal(512, 512)], 0.5),
        "256 FFTs of 1,024": (lambda xp: xp.fft.fft, [signals], 0.5),
        "256 FFTs of 1,009": (lambda xp: xp.fft.fft, [signals[:, :1009].copy()], None),
        "QR 512x512": (lambda xp: xp.linalg.qr, [a], None),
        "eigenvalues 512x512": (lambda xp: xp.linalg.eigvalsh, [positive], None),
        "singular values 512x512": (lambda xp: xp.linalg.svdvals, [a], None),
        "10,000 determinants 3x3": (lambda xp: xp.linalg.det, [normal(10_000, 3, 3)], None),
    }
    slowest = 0.0
    for name, (function, args, at_least) in cases.items():
        ours, start = with_npujit(function(np), *args), time.perf_counter()
        ours()
        slowest = max(slowest, time.perf_counter() - start)
        contestants = {"npujit": ours, "JAX": with_jax(function(jnp), *args)}
        yield against(name, "JAX", race(check_agreement(contestants)), at_least)
    yield Row("Slowest first call, s", slowest, at_most=_MOST_COMPILE_SECONDS)
