"""Timing two versions of a program against each other, in place and on real inputs."""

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

Times = dict[Hashable, float]
Grouping = Callable[[Lowering, Launch], Hashable]


class Contestant:
    def __init__(self, lowering: Lowering, inputs: Sequence[NDArray], timeout_seconds: int) -> None:
        self.lowering, self._inputs, self._timeout = lowering, inputs, timeout_seconds
        self._executable = Executable(lowering.artifact())
        self._memory = Memory("tuning", HOST.memory_bytes)
        self.outputs = self._executable.allocate_outputs(self._memory)
        self._run(None)

    def _run(self, stamps: abi.Stamps | None) -> None:
        self._executable.run(self._inputs, self.outputs, self._memory, self._timeout, None, stamps)

    def sample(self, grouping: Grouping | None) -> Times:
        """Seconds a call, for each group of launches. With no grouping, for the whole as None."""
        steps = self.lowering.records.step_numbers
        stamps, calls, start = grouping and abi.Stamps(0, len(steps)), 0, time.perf_counter()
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

    def agrees_with(self, reference: Contestant) -> bool:
        """Choices may change the order of sums, and so flip a rounding, and nothing else."""
        formats = {
            node.origin.precision and node.origin.precision.operand_format
            for node in self.lowering.assigned.nodes
        }
        tolerance = (
            2e-2
            if "bfloat16" in formats
            else 3e-3
            if formats & {"float16", "hf32", "tf32"}
            else 1e-4
        )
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
        self, old: Contestant, new: Contestant, grouping: Grouping | None, laps: int
    ) -> None:
        self._laps = []
        for lap in range(laps):
            times = {each: each.sample(grouping) for each in (old, new)[:: -1 if lap % 2 else 1]}
            self._laps.append((times[old], times[new]))

    def medians(self, group: Hashable = None) -> tuple[float, float]:
        old, new = (statistics.median(lap[side][group] for lap in self._laps) for side in (0, 1))
        return old, new

    def winners(self, margin: float) -> Iterator[Hashable]:
        """Groups in which the new one won five laps in six, and by `margin` in the median lap."""
        for group in self._laps[0][0].keys() & self._laps[0][1].keys():
            ratios = [new[group] / old[group] for old, new in self._laps if old[group]]
            wins = sum(ratio < 1 for ratio in ratios)
            if 6 * wins >= 5 * len(self._laps) and statistics.median(ratios) < 1 - margin:
                yield group
