"""Loops over small updates against JAX. Sorts, argmax and short last axes against NumPy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import npujit
from benchmarks import _loops
from benchmarks._harness import Row, against, mean_against, race
from benchmarks._peers import check_agreement, normal, with_jax, with_npujit

_TOP = 50


def top_k(x: Any) -> Any:
    if not isinstance(x, np.ndarray):
        return npujit.lax.top_k(x, _TOP)
    chosen = np.argpartition(x, -_TOP)[..., -_TOP:]
    order = np.argsort(-np.take_along_axis(x, chosen, -1))
    indices = np.take_along_axis(chosen, order, -1)
    return np.take_along_axis(x, indices, -1), indices


def _distinct(*shape: int, dtype: str = "f4") -> np.ndarray:
    """Without ties, an unstable sort gives the same order."""
    values = np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape)
    return (values / 3 - 1000).astype(dtype)


def sorts() -> Iterator[tuple[str, Callable[..., Any], list[np.ndarray]]]:
    for shape, dtype in [
        ((1_000_000,), "f4"),
        ((256, 1000), "f4"),
        ((16384, 16), "f4"),
        ((100_000,), "f8"),
        ((256, 1000), "f8"),
    ]:
        x = _distinct(*shape, dtype=dtype)
        for function in (np.sort, np.argsort):
            yield f"{function.__name__} of {x.dtype} {shape}", function, [x]
    for shape in [(1_000_000,), (8, 50257), (256, 1000)]:
        yield f"top_k of {shape}", top_k, [_distinct(*shape)]


def reductions() -> Iterator[tuple[str, Callable[..., Any], list[np.ndarray]]]:
    for shape, axis in [
        ((1_000_000,), 0),
        ((100_000,), 0),
        ((8, 50257), 1),
        ((256, 1000), 1),
        ((25_000, 10), 1),
        ((1000, 256), 0),
    ]:
        yield f"argmax of {shape}, axis {axis}", lambda x, a=axis: x.argmax(a), [normal(*shape)]
    for width in (2, 3, 4):
        points, row = normal(100_000, width), normal(width)
        for name, function in {
            "scale and shift": lambda x, row: x * row + row,
            "normalise": lambda x, _: x / np.sqrt((x * x).sum(1, keepdims=True)),
            "column means": lambda x, _: (x + 1).mean(0, dtype=np.float64),
            "argmax": lambda x, _: x.argmax(1),
            "reverse": lambda x, _: x[:, ::-1].copy(),
            "transpose": lambda x, _: x.T.copy(),
            "stack": lambda x, _: np.stack([x[:, -1], x[:, 0] + x[:, 1]], 1),
            "product": lambda x, row: x @ (row[:, None] * row),
        }.items():
            yield f"{name}, last axis of {width}", function, [points, row]


def run() -> Iterator[Row]:
    import jax

    races = []
    for name, (kernel, *args) in _loops.kernels().items():
        contestants = {
            "npujit": with_npujit(functools.partial(kernel, npujit.numpy, npujit.lax), *args),
            "JAX": with_jax(functools.partial(kernel, jax.numpy, jax.lax), *args),
        }
        races.append(race(check_agreement(contestants), rounds=5))
        yield against(name, "JAX", races[-1], 0.7)
    yield mean_against("Loops", "JAX", races, 1.5)

    for cases, target in [(sorts(), 0.8), (reductions(), 1.2)]:
        for name, function, args in cases:
            contestants = {
                "npujit": with_npujit(function, *args),
                "NumPy": functools.partial(function, *args),
            }
            yield against(name, "NumPy", race(check_agreement(contestants), rounds=5), target)
