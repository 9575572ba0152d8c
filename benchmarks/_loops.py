"""Scientific kernels as loops. Each takes JAX's or npujit's `numpy` and `lax`, then arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks._peers import normal


def heat(xp: Any, lax: Any, u: Any) -> Any:
    def step(_: Any, u: Any) -> Any:
        return u.at[1:-1, 1:-1].set(
            0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        )

    return lax.fori_loop(0, 50, step, u)


def wave(xp: Any, lax: Any, u: Any) -> Any:
    def step(_: Any, state: Any) -> Any:
        before, now = state
        return now, 2 * now - before + 0.1 * (xp.roll(now, 1) - 2 * now + xp.roll(now, -1))

    return lax.fori_loop(0, 100, step, (u, u))[1]


def biquad(xp: Any, lax: Any, signal: Any) -> Any:
    def step(state: Any, x: Any) -> Any:
        y = 0.2 * x + state[0]
        return (0.4 * x + 0.3 * y + state[1], 0.2 * x - 0.2 * y), y

    return lax.scan(step, (signal[0], signal[0]), signal)[1]


def recurrence(xp: Any, lax: Any, x: Any) -> Any:
    return lax.fori_loop(1, len(x), lambda i, x: x.at[i].set(0.5 * x[i - 1] + x[i]), x)


def column_recurrence(xp: Any, lax: Any, x: Any) -> Any:
    return lax.fori_loop(1, x.shape[1], lambda j, x: x.at[:, j].add(0.5 * x[:, j - 1]), x)


def tridiagonal(xp: Any, lax: Any, diagonal: Any, right: Any) -> Any:
    def eliminate(i: Any, state: Any) -> Any:
        d, r = state
        factor = 1 / d[i - 1]
        return d.at[i].add(-factor), r.at[i].add(-factor * r[i - 1])

    def substitute(k: Any, x: Any) -> Any:
        i = len(x) - 2 - k
        return x.at[i].set((r[i] - x[i + 1]) / d[i])

    d, r = lax.fori_loop(1, len(right), eliminate, (diagonal, right))
    return lax.fori_loop(0, len(right) - 1, substitute, r / d)


def cholesky(xp: Any, lax: Any, a: Any) -> Any:
    def step(j: Any, lower: Any) -> Any:
        column = a[j] - lower @ lower[j]
        return lower.at[:, j].set(xp.where(xp.arange(len(a)) >= j, column / xp.sqrt(column[j]), 0))

    return lax.fori_loop(0, len(a), step, xp.zeros_like(a))


def lu(xp: Any, lax: Any, a: Any) -> Any:
    def step(k: Any, a: Any) -> Any:
        is_later = xp.arange(len(a)) > k
        factors = xp.where(is_later, a[:, k] / a[k, k], 0)
        a = a - factors[:, None] * xp.where(is_later, a[k], 0)
        return a.at[:, k].set(xp.where(is_later, factors, a[:, k]))

    return lax.fori_loop(0, len(a), step, a)


def sliding_block(xp: Any, lax: Any, x: Any) -> Any:
    def step(i: Any, x: Any) -> Any:
        block = lax.dynamic_slice(x, (i * 32,), (64,))
        return lax.dynamic_update_slice(x, 0.5 * block[::-1], (i * 32 + 16,))

    return lax.fori_loop(0, len(x) // 32 - 3, step, x)


def bubble_pass(xp: Any, lax: Any, x: Any) -> Any:
    def step(i: Any, x: Any) -> Any:
        return xp.where(x[i] > x[i + 1], x.at[i].set(x[i + 1]).at[i + 1].set(x[i]), x)

    return lax.fori_loop(0, len(x) - 1, step, x)


def kernels() -> dict[str, tuple[Any, ...]]:
    """Returns each kernel with its arguments."""
    square = normal(192, 192)
    definite = square @ square.T + 192 * np.eye(192, dtype=np.float32)
    return {
        "heat equation": (heat, normal(256, 256)),
        "wave equation": (wave, normal(2**15)),
        "biquad filter": (biquad, normal(2**15)),
        "biquad filter, 64 channels": (biquad, normal(2**12, 64)),
        "element recurrence": (recurrence, normal(2**14)),
        "row recurrence": (recurrence, normal(512, 256)),
        "column recurrence": (column_recurrence, normal(250, 250)),
        "tridiagonal solve": (tridiagonal, 4 + abs(normal(2**13)), normal(2**13)),
        "Cholesky": (cholesky, definite),
        "LU": (lu, definite),
        "sliding block": (sliding_block, normal(2**15)),
        "masked swaps": (bubble_pass, normal(2**11)),
    }
