"""Says where the samples of a call lie in an output, so that each can be judged and named.

An output comes in. It goes out without the rows that only fill a batch, and with the axis that
counts the user's samples.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from npujit.inference.batching import split
from npujit.runtime.base.dtypes import NDArray, Shape


class Samples(Protocol):
    def arranged(self, output: NDArray) -> NDArray:
        """Returns the output with all its samples along one axis."""

    def axis_in(self, shape: Shape) -> int:
        """Returns that axis, of an output that is arranged."""


class OneBatch:
    """The samples lie along the first axis that is as long as some input's axis 0."""

    def __init__(self, inputs: Sequence[NDArray]) -> None:
        self._counts = {len(x) for x in inputs if x.ndim}

    def arranged(self, output: NDArray) -> NDArray:
        return output

    def axis_in(self, shape: Shape) -> int:
        return next((axis for axis, extent in enumerate(shape) if extent in self._counts), 0)


class Batches(NamedTuple):
    """The samples run in batches of one size. If there are several, their outputs are stacked."""

    total: int
    size: int
    axis: int | None  # It holds the rows in one batch's output.
    rank: int  # A batch's output has so many axes, unless squeeze() drops that of a lone row.

    def arranged(self, output: NDArray) -> NDArray:
        stack = output if self.total > self.size else output[np.newaxis]
        if self.axis is None:  # A sum over the batch, say, belongs to each of its samples.
            return np.repeat(stack, self.size, axis=0)[: self.total]
        if self.size == 1 and stack.ndim <= self.rank:
            stack = np.expand_dims(stack, min(self.axis + 1, stack.ndim))
        rows = np.moveaxis(split.unstacked(stack, self.axis), self.axis, 0)
        entries_per_sample = len(rows) // (len(stack) * self.size)
        if entries_per_sample > 1:  # All the samples' tokens, say, lie along one axis.
            rows = np.moveaxis(split.stacked(rows, entries_per_sample), 1, self.axis + 1)
        arranged: NDArray = np.moveaxis(rows[: self.total], 0, self.axis)
        return arranged

    def axis_in(self, shape: Shape) -> int:
        return self.axis or 0
