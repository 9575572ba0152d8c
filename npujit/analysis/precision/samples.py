"""Says where the samples of a call lie in an output, so that each can be judged and named.

An output comes in. It goes out without padding, and with the axis that counts the user's samples.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from npujit.inference.batching import split
from npujit.runtime.base.dtypes import NDArray


class Samples(Protocol):
    def arranged(self, output: NDArray) -> tuple[NDArray, int]:
        """Returns the output with all its samples along one axis, and that axis."""


class OneBatch:
    """The samples lie along the first axis that is as long as some input's axis 0."""

    def __init__(self, inputs: Sequence[NDArray]) -> None:
        self._counts = {len(x) for x in inputs if x.ndim}

    def arranged(self, output: NDArray) -> tuple[NDArray, int]:
        axes = [axis for axis, extent in enumerate(output.shape) if extent in self._counts]
        return np.atleast_1d(output), axes[0] if axes else 0


class Batches(NamedTuple):
    """The samples run in batches of one size. If there are several, their outputs are stacked."""

    total: int
    size: int
    axis: int | None  # It holds the rows in one batch's output.

    def arranged(self, output: NDArray) -> tuple[NDArray, int]:
        stack = output if self.total > self.size else output[np.newaxis]
        if self.axis is None:  # A sum over the batch, say, belongs to each of its samples.
            return np.repeat(stack, self.size, axis=0)[: self.total], 0
        rows = np.moveaxis(split.unstacked(stack, self.axis), self.axis, 0)
        entries_per_sample = len(rows) // (len(stack) * self.size)
        if entries_per_sample > 1:  # All the samples' tokens, say, lie along one axis.
            rows = split.stacked(rows, entries_per_sample)
        return rows[: self.total], 0
