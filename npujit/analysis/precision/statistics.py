"""Compares arrays in compiled code. An array and its reference come in, and sums go out.

It works in blocks, so that all shapes share a few kernels.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from npujit.analysis.precision import native
from npujit.runtime.base.dtypes import FLOAT64, DType, NDArray, TensorType
from npujit.tracing.bind import trace_function
from npujit.tracing.tensor import Signature

_SMALL_BLOCK, _LARGE_BLOCK = 2**8, 2**14
_SUMS = 9
FIGURES = _SUMS + 2  # Two peaks follow the sums.


class Differences:
    """These sums say how values differ from their reference, over all blocks and loop steps."""

    def __init__(self) -> None:
        self._sums, self._peaks = np.zeros(_SUMS), np.zeros(2)

    def add(self, reference: NDArray, found: NDArray, limit: float = math.inf) -> Differences:
        """`limit` is the largest finite value of the format that `found` was computed in."""
        for row in _in_blocks(_compare, [reference, found], limit):
            self.merge(row)
        return self

    def merge(self, figures: NDArray) -> None:
        self._sums += figures[:_SUMS]
        np.maximum(self._peaks, figures[_SUMS:], out=self._peaks)

    @property
    def figures(self) -> NDArray:
        return np.concatenate([self._sums, self._peaks])

    @property
    def error(self) -> float:
        """Returns the relative L2 error. It is inf if an element turned non-finite."""
        reference, _, difference, _, broken = self._sums[:5].tolist()
        if broken or (difference and not 0 < reference < math.inf):
            return math.inf
        return math.sqrt(difference / reference) if difference else 0.0

    @property
    def cosine(self) -> float:
        """Returns the cosine similarity.

        It is NaN for zeros, and if an element turned non-finite.
        """
        reference, found, _, product, broken = self._sums[:5].tolist()
        norms = math.sqrt(reference) * math.sqrt(found)
        return product / norms if norms and not broken else math.nan

    @property
    def is_all_zeros(self) -> bool:
        _, found, _, _, broken = self._sums[:5].tolist()
        return not found and not broken

    @property
    def counts(self) -> list[int]:
        """Counts the overflows, new NaNs, new zeros, and the reference's non-finite elements."""
        return [*map(int, self._sums[5:])]

    @property
    def largest(self) -> float:
        """Returns the reference's largest finite magnitude."""
        return float(self._peaks[0])

    @property
    def max_abs_error(self) -> float:
        *_, broken = self._sums[:5].tolist()
        return math.inf if broken else float(self._peaks[1])


def _compare(reference: Any, found: Any, limit: Any) -> list[Any]:
    was_finite, is_finite = np.isfinite(reference), np.isfinite(found)
    old, new = (np.where(was_finite & is_finite, x, 0) for x in (reference, found))
    magnitude, turned_nan = _magnitude(reference), np.isnan(found) & ~np.isnan(reference)
    is_saturated = (abs(found) == limit) & (magnitude > limit)
    conditions = [
        (was_finite & ~is_finite) | turned_nan,
        (was_finite & np.isinf(found)) | is_saturated,
        turned_nan,
        (old != 0) & (new == 0),
        ~was_finite,
    ]
    terms = [old * old, new * new, np.square(new - old), old * new]
    terms += [np.where(condition, 1.0, 0.0) for condition in conditions]
    return [*map(np.sum, terms), np.max(magnitude), np.max(abs(new - old))]


def merged(figures: Any, reference: Any, found: Any, limit: float) -> Any:
    """Does on traced values what `Differences.add` does, for a loop that runs in native code."""
    new = np.stack(_compare(_in_float64(reference), _in_float64(found), limit))
    return np.where(np.arange(FIGURES) < _SUMS, figures + new, np.maximum(figures, new))


def traced_largest(x: Any) -> Any:
    return np.max(_magnitude(_in_float64(x)))


def _in_float64(x: Any) -> Any:
    """The parts of a complex number count as two elements."""
    return (np.stack([x.real, x.imag]) if x.dtype.kind == "c" else x).astype(FLOAT64)


def _magnitude(x: Any) -> Any:
    return np.where(np.isfinite(x), abs(x), 0)


def largest(array: NDArray) -> float:
    """Returns the largest finite magnitude."""
    return max((float(row[0]) for row in _in_blocks(_largest, [array])), default=0.0)


def _largest(x: Any) -> list[Any]:
    return [traced_largest(x)]


def _in_blocks(
    measure: Callable[..., list[Any]], arrays: list[NDArray], *numbers: float
) -> Iterator[NDArray]:
    """The last block is filled with zeros, which change no statistic."""
    flat, scalars = [np.ravel(x) for x in arrays], [np.array(x, FLOAT64) for x in numbers]
    size = _SMALL_BLOCK if flat[0].size <= 4 * _SMALL_BLOCK else _LARGE_BLOCK
    run = _kernel(measure, size, tuple(x.dtype for x in flat), len(scalars))
    for start in range(0, flat[0].size, size):
        yield run([*(_filled(x[start : start + size], size) for x in flat), *scalars])[0]


def _filled(block: NDArray, size: int) -> NDArray:
    missing = size - block.size
    return np.concatenate([block, np.zeros(missing, block.dtype)]) if missing else block


@functools.cache
def _kernel(
    measure: Callable[..., list[Any]], size: int, dtypes: tuple[DType, ...], scalars: int
) -> native.Compiled:
    def in_float64(*operands: Any) -> list[Any]:
        return [np.stack(measure(*map(_in_float64, operands)))]

    types = [TensorType((size,), dtype) for dtype in dtypes] + [TensorType((), FLOAT64)] * scalars
    return native.compiled(trace_function(in_float64, [*map(Signature, types)], "compare").graph)
