"""Says where the samples of a call lie in its outputs, so that each can be judged and named."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from npujit.analysis.precision.ruin import Ruin
from npujit.runtime.base.dtypes import NDArray


class Samples(Protocol):
    def arranged(self, output: NDArray) -> tuple[NDArray, int]:
        """Returns the output with all its samples along one axis, and that axis."""

    def numbered(self, ruin: Ruin) -> Ruin:
        """Turns indices along that axis into the numbers of the user's samples."""


class OneBatch:
    """The samples lie along the first axis that is as long as some input's axis 0."""

    def __init__(self, inputs: Sequence[NDArray]) -> None:
        self._counts = {len(x) for x in inputs if x.ndim}

    def arranged(self, output: NDArray) -> tuple[NDArray, int]:
        axes = [axis for axis, extent in enumerate(output.shape) if extent in self._counts]
        return np.atleast_1d(output), axes[0] if axes else 0

    def numbered(self, ruin: Ruin) -> Ruin:
        return ruin


class Batches(NamedTuple):
    """The outputs of `steps` batches are stacked, and the last is filled with the first samples."""

    total: int
    steps: int
    size: int

    def arranged(self, output: NDArray) -> tuple[NDArray, int]:
        stack = output if self.steps > 1 else output[np.newaxis]
        axes = [axis for axis in range(1, stack.ndim) if stack.shape[axis] == self.size]
        if not axes and stack[0].size % self.size == 0:  # such as all samples' tokens in a row
            return stack.reshape(self.steps * self.size, -1), 0
        if not axes:  # such as a sum over the batch, which belongs to each of its samples
            return np.repeat(stack, self.size, axis=0), 0
        moved = np.moveaxis(stack, axes[0], 1)
        joined = moved.reshape(self.steps * self.size, *moved.shape[2:])
        # Where two axes may be the samples', cutting the wrong one would drop real results.
        return joined[: self.total] if len(axes) == 1 else joined, 0

    def numbered(self, ruin: Ruin) -> Ruin:
        if ruin.axis is not None:
            return ruin
        return Ruin(tuple(sorted({index % self.total for index in ruin.indices})))
