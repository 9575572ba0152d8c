"""Splits rows into batches of the allowed sizes, and puts the batches' results together again.

A model's call, offline inference and the precision report all use it. A number of rows and the
sizes come in, and the parts go out. The functions on arrays also take traced values.
"""

from __future__ import annotations

import bisect
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError

MOST_SIZES = 100  # This is ATC's limit.
LARGEST_SIZE = 2**31
_LARGE_BATCH = 257  # stands for all larger ones, whose masks and indices would take much memory

_Extent = TypeVar("_Extent")


class Part(NamedTuple):
    """The rows of one batch, and the size that they are padded to."""

    rows: range
    size: int


class Split:
    """A split has parts of the largest size, and then one of the smallest size that holds the rest.

    It makes each part on demand, so its memory does not grow with a data set. No rows at all still
    make one part, since a run is needed to give the empty results their types.
    """

    def __init__(self, count: int, ascending_sizes: Sequence[int]) -> None:
        self.count = count
        self._sizes = ascending_sizes
        self._starts = range(0, max(count, 1), ascending_sizes[-1])

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, number: int) -> Part:
        start = self._starts[number]
        rows = range(start, min(start + self._starts.step, self.count))
        return Part(rows, self._sizes[bisect.bisect_left(self._sizes, len(rows))])

    def __iter__(self) -> Iterator[Part]:
        return (self[number] for number in range(len(self)))


def checked_sizes(sizes: Iterable[int] | None) -> tuple[int, ...]:
    """Returns the user's batch sizes in ascending order, each once."""
    if sizes is None:
        return ()
    listed = list(sizes) if isinstance(sizes, Iterable) else [None]
    if any(isinstance(size, bool) or not isinstance(size, numbers.Integral) for size in listed):
        raise ArgumentTypeError(f"batch_sizes takes integers, as in [1, 8], not {sizes!r:.60}.")
    ascending = tuple(sorted({int(size) for size in listed if size is not None}))
    if not 0 < len(ascending) <= MOST_SIZES or ascending[0] < 1 or ascending[-1] > LARGEST_SIZE:
        raise ArgumentError(
            f"Declare 1 to {MOST_SIZES} batch sizes, each from 1 to {LARGEST_SIZE:,}, "
            f"not {listed!r:.60}."
        )
    return ascending


def with_axis(shape: Sequence[_Extent], axis: int, extent: _Extent) -> tuple[_Extent, ...]:
    return (*shape[:axis], extent, *shape[axis:])


def without_axis(shape: Sequence[_Extent], axis: int) -> tuple[_Extent, ...]:
    return (*shape[:axis], *shape[axis + 1 :])


def as_input(rows: Any, size: int, axis: int) -> Any:
    """Pads an array that has a sample in each row, and moves the samples to the model's axis."""
    return np.asarray(np.moveaxis(padded(rows, size), 0, axis), order="C")


def padded(rows: Any, size: int) -> Any:
    """Fills a batch by repeating its last row, which is valid input where zeros may not be."""
    count, *row_shape = rows.shape
    if count == size:
        return rows
    filler = rows[-1:] if count else np.zeros((), rows.dtype)
    return np.concatenate([rows, np.broadcast_to(filler, (size - count, *row_shape))])


def trimmed(result: Any, axis: int, part: Part) -> Any:
    """Drops the padding's results. A row may have several entries along `axis`."""
    length = result.shape[axis] * len(part.rows) // part.size
    leading_axes = (slice(None),) * axis
    return result[*leading_axes, :length]


def joined(results: Sequence[Any], axis: int, parts: Sequence[Part]) -> Any:
    """Joins one output of all the parts, without the padding."""
    pairs = zip(results, parts, strict=True)
    return np.concatenate([trimmed(result, axis, part) for result, part in pairs], axis)


def stacked(rows: Any, size: int) -> Any:
    """Arranges whole batches along a new axis 0, for a loop to step through."""
    count, *row_shape = rows.shape
    return rows.reshape(count // size, size, *row_shape)


def unstacked(stack: Any, axis: int) -> Any:
    """Joins the results of such a loop. Each step's result has its rows along `axis`."""
    steps, *shape = stack.shape
    shape[axis] *= steps
    return np.moveaxis(stack, 0, axis).reshape(shape)


def large_batch(sizes: Iterable[int]) -> int:
    """Returns a batch size that has to be split onto `sizes`, and stands for all larger ones."""
    return max(_LARGE_BATCH, max(sizes) + 1)
