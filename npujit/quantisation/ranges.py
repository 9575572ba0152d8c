"""Chooses the range of a layer's input, by AMCT's default method, IFMR.

Batches of values come in, and a step and an offset go out. The values are counted by their leading
bits, so no range has to be known first, and memory does not grow with the data.
"""

from __future__ import annotations

import numpy as np

from npujit.runtime.base.dtypes import FLOAT32, NDArray

_DROPPED_BITS = 13  # Ten bits of the mantissa are left, so a bin is at most a quarter of a step.
_PERCENTILE = 0.999999
_RATIOS = np.arange(70, 131) / 100  # The largest value is tried at each of these multiples.
_CHUNK = 2**22  # Counting makes an int64 of each value.


class Histogram:
    def __init__(self) -> None:
        self._bins = np.zeros(0, np.uint32)  # It has only those that have a count, ascending.
        self._counts = np.zeros(0, np.int64)
        self.lowest = self.highest = 0.0  # They always include zero, and are NaN after a NaN.

    @property
    def count(self) -> int:
        return int(self._counts.sum())

    @property
    def largest(self) -> float:
        return float(np.maximum(self.highest, -self.lowest))

    def add(self, values: NDArray) -> None:
        with np.errstate(over="ignore"):
            flat = np.ravel(values).astype(FLOAT32, copy=False)
        self.lowest = float(flat.min(initial=self.lowest))
        self.highest = float(flat.max(initial=self.highest))
        counts = np.zeros(2 ** (32 - _DROPPED_BITS), np.int64)
        counts[self._bins] = self._counts
        for start in range(0, flat.size, _CHUNK):
            bins = flat[start : start + _CHUNK].view(np.uint32) >> _DROPPED_BITS
            counts += np.bincount(bins, minlength=counts.size)
        self._bins = np.flatnonzero(counts).astype(np.uint32)
        self._counts = counts[self._bins]

    def step_and_offset(self) -> tuple[float, float]:
        """Returns the asymmetric int8 grid that has the least mean squared error."""
        values, counts = self._ascending()
        outliers = self.count - int(_PERCENTILE * self.count)
        low = min(values[np.cumsum(counts).searchsorted(outliers)], 0)
        high = max(values[::-1][np.cumsum(counts[::-1]).searchsorted(outliers)], 0)
        if low == high:  # All but a few values are zero.
            low, high = self.lowest, self.highest

        def grid(ratio: float) -> tuple[float, float]:
            step = (ratio * high - low) / 255
            return float(step), float(-np.rint(low / step) - 128)

        def squared_error(candidate: tuple[float, float]) -> float:
            step, offset = candidate
            integers = np.clip(np.rint(values / step) + offset, -128, 127)
            return float(np.sum(counts * ((integers - offset) * step - values) ** 2))

        return min(map(grid, _RATIOS), key=squared_error)

    def _ascending(self) -> tuple[NDArray, NDArray]:
        """Returns the middle of each bin, and its count. The extremes are known exactly."""
        middles = (self._bins << _DROPPED_BITS | 1 << (_DROPPED_BITS - 1)).view(FLOAT32)
        order = np.argsort(middles)
        values = np.clip(middles[order].astype(np.float64), self.lowest, self.highest)
        values[np.abs(values) < np.finfo(FLOAT32).tiny] = 0
        values[0] = self.lowest or values[0]
        values[-1] = self.highest or values[-1]
        return values, self._counts[order]
