"""Times two versions of a program against each other, on real inputs.

Two lowerings come in, and the groups of kernels in which the new one is faster go out.
"""

from __future__ import annotations

import collections
import statistics
import time
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from npujit.lowering.pipeline import Lowering
from npujit.lowering.program.steps import Launch
from npujit.runtime.base import dtypes
from npujit.runtime.base.chips import HOST
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.executable import Executable
from npujit.runtime.memory import Memory
from npujit.runtime.native import abi

_SHORTEST_SAMPLE_SECONDS = 0.002
# How far two candidates' results may differ, as a share of the largest, by the coarsest format.
_FLOAT32_TOLERANCE = 1e-4
_TOLERANCES: dict[str | None, float] = {
    "bfloat16": 2e-2,
    "float16": 3e-3,
    "hf32": 3e-3,
    "tf32": 3e-3,
}

Times = dict[Hashable, float]
Grouping = Callable[[Lowering, Launch], Hashable]


class Candidate:
    """One version of the program, compiled and ready to be timed."""

    def __init__(self, lowering: Lowering, inputs: Sequence[NDArray], timeout_seconds: int) -> None:
        self.lowering, self._inputs, self._timeout = lowering, inputs, timeout_seconds
        self._executable = Executable(lowering.artifact())
        self._memory = Memory("tuning", HOST.memory_bytes)
        self.outputs = self._executable.allocate_outputs(self._memory)
        self._run(None)

    def _run(self, stamps: abi.Stamps | None) -> None:
        self._executable.run(self._inputs, self.outputs, self._memory, self._timeout, None, stamps)

    def sample(self, grouping: Grouping | None) -> Times:
        """Returns the seconds of a call by group of launches, or else in all under the key None."""
        steps = self.lowering.records.step_numbers
        stamps = abi.Stamps(0, len(steps)) if grouping else None
        calls = 0
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < _SHORTEST_SAMPLE_SECONDS or not calls:
            self._run(stamps)
            calls += 1
        if not (grouping and stamps):
            return {None: elapsed / calls}
        times: Times = collections.defaultdict(float)
        for step, number in steps.items():
            if isinstance(step, Launch):
                times[grouping(self.lowering, step)] += stamps.totals[number, 1] / 1e9 / calls
        return times

    def agrees_with(self, reference: Candidate) -> bool:
        """Choices may change the order of sums, and so flip a rounding, and nothing else."""
        formats = {
            node.origin.precision and node.origin.precision.operand_format
            for node in self.lowering.assigned.nodes
        }
        tolerance = max(_TOLERANCES.get(format, _FLOAT32_TOLERANCE) for format in {None, *formats})
        return all(
            _is_close(*pair, tolerance)
            for pair in zip(self.outputs, reference.outputs, strict=True)
        )


def _is_close(got: NDArray, want: NDArray, tolerance: float) -> bool:
    if not dtypes.is_float(want.dtype):
        return np.array_equal(got, want)
    got, want = got.astype(float), want.astype(float)
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=True)


class Race:
    """The two run in turns, so that noise falls on both alike."""

    def __init__(
        self, old: Candidate, new: Candidate, grouping: Grouping | None, rounds: int
    ) -> None:
        self._rounds: list[tuple[Times, Times]] = []
        for number in range(rounds):
            order = (new, old) if number % 2 else (old, new)
            times = {candidate: candidate.sample(grouping) for candidate in order}
            self._rounds.append((times[old], times[new]))

    def medians(self, group: Hashable = None) -> tuple[float, float]:
        before = statistics.median(old[group] for old, _ in self._rounds)
        after = statistics.median(new[group] for _, new in self._rounds)
        return before, after

    def winners(self, margin: float) -> Iterator[Hashable]:
        """Yields the groups where the new one won five rounds in six, and by `margin` at median."""
        first_old, first_new = self._rounds[0]
        for group in first_old.keys() & first_new.keys():
            ratios = [new[group] / old[group] for old, new in self._rounds if old[group]]
            wins = sum(ratio < 1 for ratio in ratios)
            if 6 * wins >= 5 * len(self._rounds) and statistics.median(ratios) < 1 - margin:
                yield group
