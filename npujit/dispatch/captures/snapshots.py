"""Notices a write into a captured NumPy array.

An array comes in, and spans of memory go out, each with the bytes that it holds now. `leaves.ll`
compares them at each call: all of a small array, and a fixed sample of a large one.
"""

from __future__ import annotations

import ctypes
import random
from collections.abc import Iterable

import numpy as np

from npujit.runtime.base.dtypes import NDArray

# Comparing either takes about 0.2 microseconds, a tenth of a cached call.
MOST_WHOLE_BYTES = 16 * 1024
SAMPLE_SIZE = 128

_WORD = ctypes.sizeof(ctypes.c_void_p)
# NumPy's PyArrayObject_fields begins with the data, the rank, the shape, the strides, the base and
# the dtype. The strides lie right after the shape.
_HEADER_BYTES = 6 * _WORD
_SHAPE_OFFSET = 2 * _WORD


def sample(count: int) -> list[int]:
    """Returns the first position, the last, and one in each of the equal stretches between.

    Even steps would meet the same few columns of a matrix in every row.
    """
    draw = random.Random(0).random
    inner = (int((stretch + draw()) * count / SAMPLE_SIZE) for stretch in range(1, SAMPLE_SIZE - 1))
    return [0, *inner, count - 1]


class Snapshot:
    """An array's layout and contents at one moment."""

    def __init__(self, array: NDArray) -> None:
        self._kept_alive = array, array.dtype
        header = id(array) + object.__basicsize__
        # The header comes first: while it is unchanged, the addresses that it holds are valid.
        spans = [(header, _HEADER_BYTES)]
        if array.ndim:
            shape = ctypes.c_size_t.from_address(header + _SHAPE_OFFSET).value
            spans.append((shape, 2 * array.ndim * _WORD))
        self._layout = [(start, ctypes.string_at(start, size)) for start, size in spans]
        self._data = [(start, ctypes.string_at(start, size)) for start, size in _data_spans(array)]

    @property
    def spans(self) -> list[tuple[int, bytes]]:
        """Each is an address, and what must be found there."""
        return self._layout + self._data

    @property
    def contents(self) -> bytes:
        return b"".join(content for _, content in self._data)


def _data_spans(array: NDArray) -> list[tuple[int, int]]:
    start, is_small = array.ctypes.data, array.nbytes <= MOST_WHOLE_BYTES
    if array.flags.forc and is_small:
        return [(start, array.nbytes)]
    if array.flags.forc:
        return [
            (start + position * array.itemsize, array.itemsize) for position in sample(array.size)
        ]
    positions = range(array.size) if is_small else sample(array.size)
    offsets = np.dot(array.strides, np.unravel_index(positions, array.shape))
    return [(start + offset, array.itemsize) for offset in offsets.tolist()]


class Table:
    """The spans of several snapshots, laid out for `npujit_unchanged`."""

    def __init__(self, snapshots: Iterable[Snapshot]) -> None:
        self._snapshots = [*snapshots]
        spans = [span for snapshot in self._snapshots for span in snapshot.spans]
        self._expected = np.frombuffer(b"".join(content for _, content in spans), np.uint8)
        rows, expected = [], self._expected.ctypes.data
        for address, content in spans:
            rows.append((address, expected, len(content)))
            expected += len(content)
        self.rows = np.array(rows, np.uintp)
