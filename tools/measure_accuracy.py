"""Measures the worst error of each compiled elementary function, for docs/accuracy.md.

    python tools/measure_accuracy.py [--samples N] [FUNCTION ...]

NPUJIT_CPU=x86-64 measures the code for CPUs without FMA.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import click
import numpy as np
from scipy import special

import npujit
from npujit.lowering.ir import ops
from npujit.lowering.llvm.math import FUNCTIONS
from npujit.runtime.base.dtypes import NDArray
from npujit.tracing.bind import bind

BINARY = ("power", "hypot", "arctan2")
_WIDER = {np.float32: np.float64, np.float64: np.longdouble}
_BATCH = 2**14


def traceable(name: str) -> Callable[..., Any]:
    return lambda *operands: bind(getattr(ops, name), *operands)


def _erf(x: NDArray) -> NDArray:
    """SciPy has no long double erf. This series has no negative terms, so nothing cancels."""
    if x.dtype != np.longdouble:
        return special.erf(x)
    x = np.clip(x, -7, 7)
    total, twice_square = np.ones_like(x), 2 * x * x
    for odd in range(301, 1, -2):
        total = 1 + total * twice_square / odd
    return x * total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


def reference(name: str, *operands: NDArray) -> NDArray:
    """In a type with at least 11 more bits."""
    function = _erf if name == "erf" else getattr(np, name)
    with np.errstate(all="ignore"):
        return function(*(x.astype(_WIDER[x.dtype.type]) for x in operands))


def ulp_errors(got: NDArray, exact: NDArray) -> NDArray:
    """In units of the last place at the exact value. A wrong NaN or infinity counts as infinite."""
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        nearest = exact.astype(got.dtype)
        exponent = np.frexp(np.maximum(abs(exact), info.smallest_normal))[1]
        errors = np.nan_to_num(np.ldexp(abs(got - exact), info.nmant + 1 - exponent), nan=np.inf)
    is_same = np.isinf(nearest) & (got == nearest) | np.isnan(nearest) & np.isnan(got)
    return np.where(is_same, 0, errors)


def _groups(rng: np.random.Generator, dtype: type, size: int) -> Iterator[NDArray]:
    info, signs = np.finfo(dtype), rng.choice([-1, 1], size)
    yield np.frombuffer(rng.bytes(size * info.bits // 8), dtype)  # every float is as likely
    for reach in (1, 2, 8, (info.nmant - info.minexp + 3) * np.log(2)):  # the last is exp's range
        yield rng.uniform(-reach, reach, size)
    yield signs * 2 ** rng.uniform(-info.nmant - 3, info.nmant + 3, size)
    yield signs * (1 + rng.normal(size=size) * 2 ** rng.uniform(-info.nmant, 0, size))
    yield signs * np.pi / 2 * np.rint(2 ** rng.uniform(0, 24, size))


def samples(name: str, dtype: type, size: int, seed: int = 0) -> list[NDArray]:
    """Operands in eight groups, each aimed at one way to lose accuracy."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    with np.errstate(all="ignore"):
        x, y = (np.concatenate([*_groups(rng, dtype, size // 8)], dtype=dtype) for _ in range(2))
        if name == "power":  # or nearly every result would be 0, infinity or NaN
            doublings = rng.uniform(info.minexp - info.nmant, info.maxexp, len(x))
            y = np.where(rng.random(len(x)) < 0.5, y, doublings / np.log2(abs(x))).astype(dtype)
            y = np.where(x < 0, np.rint(y), y)
    return [x, y] if name in BINARY else [x]


def _worst(name: str, dtype: type, count: int) -> tuple[float, list[float]]:
    compiled, worst = npujit.jit(traceable(name)), []
    for seed in range(-(-count // _BATCH)):
        operands = samples(name, dtype, _BATCH, seed)
        errors = ulp_errors(np.asarray(compiled(*operands)), reference(name, *operands))
        worst.append((float(errors.max()), [float(x[errors.argmax()]) for x in operands]))
    return max(worst)


@click.command(help=__doc__)
@click.option("--samples", "count", default=2**21, help="For each function and dtype.")
@click.argument("names", nargs=-1, type=click.Choice([*FUNCTIONS]))
def main(count: int, names: tuple[str, ...]) -> None:
    for name in names or FUNCTIONS:
        for dtype in _WIDER:
            error, operands = _worst(name, dtype, count)
            click.echo(f"{name:8} {dtype.__name__} {error:5.2f} ulp at {operands}")


if __name__ == "__main__":
    main()
