"""A finished `Recording` goes in, and kernel executions, ranges and totals come out, sorted."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from npujit.runtime.artifact import KernelRecord
from npujit.runtime.devices import Device
from npujit.runtime.profiler.recording import Annotation, Lane, Range, Recording, Run


@dataclass(slots=True)
class Execution:
    """Holds one run of one kernel. The launches of its pieces count as one."""

    kernel: KernelRecord
    run: Run
    step: int
    start: int
    end: int
    task_id: int = 0
    stream_ranges: Sequence[Range] = ()  # Those that were open on its stream.

    @property
    def annotations(self) -> list[Annotation]:
        return [each for each in self.kernel.ranges if isinstance(each, Annotation)]


@dataclass
class KernelTotal:
    """Sums all runs of one kernel on one device. Times are in nanoseconds."""

    kernel: KernelRecord
    device: Device
    count: int = 0
    total: int = 0
    shortest: int = 2**63
    longest: int = 0

    def add(self, count: int, time: int) -> None:
        self.count += count
        self.total += time
        self.shortest = min(self.shortest, time // count)
        self.longest = max(self.longest, time // count)

    @property
    def name(self) -> str:
        return self.kernel.name

    @property
    def mean_ms(self) -> float:
        return self.total / self.count / 1e6

    @property
    def gflops(self) -> float:
        return self.kernel.flops * self.count / max(self.total, 1)

    @property
    def gb_per_s(self) -> float:
        """Counts each operand and result once, whole."""
        size = sum(spec.nbytes for spec in (*self.kernel.inputs, *self.kernel.outputs))
        return size * self.count / max(self.total, 1)


class Timeline:
    def __init__(self, recording: Recording) -> None:
        by_run = [_executions(run) for run in recording.runs]
        self.spans = sorted(recording.spans, key=lambda span: span.start)
        self.executions = sorted(itertools.chain(*by_run), key=lambda each: each.start)
        for task_id, execution in enumerate(self.executions):
            execution.task_id = task_id
        ranges = [*recording.ranges, *itertools.chain(*map(_annotated_ranges, by_run))]
        self.ranges = sorted(
            (each for each in ranges if each.end and recording.wants(each.domain)),
            key=lambda each: each.start,
        )
        _note_stream_ranges(self.executions, recording.ranges)
        self.totals = _totals(self.executions, recording)
        self.is_full = recording.is_full


def _executions(run: Run) -> list[Execution]:
    executions: list[Execution] = []
    for step, start, end in run.stamps.tolist():
        number = run.code.steps[step].kernel
        assert number is not None
        kernel = run.code.kernels[number]
        last = executions[-1] if executions else None
        if last and last.kernel is kernel and step > last.step:
            last.step, last.end = step, end
        else:
            executions.append(Execution(kernel, run, step, start, end))
    return executions


def _note_stream_ranges(executions: Sequence[Execution], ranges: Sequence[Range]) -> None:
    """Gives each execution the ranges between whose two ends its stream ran it."""
    waiting: dict[tuple[int, Lane | None], list[Range]] = collections.defaultdict(list)
    closed = (each for each in ranges if len(each.device_times) == 2)
    for each in sorted(closed, key=lambda each: each.device_times[0], reverse=True):
        waiting[each.process, each.lane].append(each)
    reached: dict[tuple[int, Lane | None], list[Range]] = collections.defaultdict(list)
    for execution in executions:
        stream = execution.run.call.process, execution.run.lane
        while waiting[stream] and waiting[stream][-1].device_times[0] <= execution.start:
            reached[stream].append(waiting[stream].pop())
        reached[stream] = [x for x in reached[stream] if execution.start < x.device_times[1]]
        execution.stream_ranges = tuple(reached[stream])


def _annotated_ranges(executions: Sequence[Execution]) -> Iterator[Range]:
    """Yields a range from each annotation's first kernel to its last, anew for each loop step."""
    latest: dict[Annotation, tuple[Range, int]] = {}
    for position, execution in enumerate(executions):
        call, lane = execution.run.call, execution.run.lane
        for annotation in execution.annotations:
            found, last = latest.get(annotation, (None, position))
            has_looped_back = last < position - 1 and execution.step <= executions[last].step
            if found is None or has_looped_back:
                found = Range(*annotation, call.thread, call.start, call.end, lane=lane)
                found.process = call.process
                found.device_times = [execution.start, execution.end]
                yield found
            found.device_times[1] = execution.end
            latest[annotation] = found, position


def _totals(executions: Sequence[Execution], recording: Recording) -> list[KernelTotal]:
    """Returns each kernel's total, the costliest first."""
    totals: dict[tuple[int, Device], KernelTotal] = {}

    def total_of(kernel: KernelRecord, device: Device) -> KernelTotal:
        return totals.setdefault((id(kernel), device), KernelTotal(kernel, device))

    for each in executions:
        total_of(each.kernel, each.run.lane.device).add(1, each.end - each.start)
    for device, code, step_totals in recording.overflows.values():
        pieces: dict[int, tuple[int, int]] = {}
        for step, (count, time) in zip(code.steps, step_totals.tolist(), strict=True):
            if count and step.kernel is not None:  # the last piece counts for the kernel
                pieces[step.kernel] = count, time + pieces.get(step.kernel, (0, 0))[1]
        for number, (count, time) in pieces.items():
            total_of(code.kernels[number], device).add(count, time)
    return sorted(totals.values(), key=lambda total: -total.total)
