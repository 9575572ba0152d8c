"""Collects events while a profile is open: spans, ranges and launches go into a `Recording`.

They stay raw, so that collecting costs little.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from npujit.runtime.artifact import KernelRecord, StepRecord
from npujit.runtime.base import clock, locks
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.devices import Device
from npujit.runtime.executable import Executable
from npujit.runtime.native import abi

# Past these, only the kernels' totals are kept. The trace of a full profile is about 100 MB.
MOST_HOST_SPANS = 100_000
MOST_RANGES = 100_000
MOST_LAUNCHES = 100_000

# Among a call's details: what its program took to compile, whenever that was.
COMPILE_TIME = "Compile Time(us)"


class Lane(NamedTuple):
    """Names a stream of a device, which a trace shows as one track."""

    device: Device
    stream_id: int


@dataclass(slots=True, eq=False)
class HostSpan:
    name: str
    category: str  # "cpu_op" for a call, "compile", "copy" or "communication"
    details: Mapping[str, Any]
    thread: int = field(default_factory=threading.get_native_id)
    start: int = field(default_factory=clock.now)
    end: int = 0
    process: int = field(default_factory=os.getpid)
    lane: Lane | None = None  # Only a rank's share of a collective has one.


@dataclass(slots=True, eq=False)
class Range:
    """Holds an mstx range or mark. A mark ends as it starts."""

    id: int
    message: str
    domain: str
    thread: int
    start: int
    end: int = 0
    is_mark: bool = False
    lane: Lane | None = None
    device_times: list[int] = field(default_factory=list)  # when the stream reached either end
    process: int = field(default_factory=os.getpid)


class Annotation(NamedTuple):
    """Stands for an mstx range that was open while ops were traced. Each entry has its own id."""

    id: int
    message: str
    domain: str


class Code(NamedTuple):
    """Holds what a profile needs of an executable, which it must not keep alive."""

    kernels: tuple[KernelRecord, ...]
    steps: tuple[StepRecord, ...]


class Run(NamedTuple):
    call: HostSpan
    lane: Lane
    code: Code
    stamps: NDArray  # step, start and end of each launch


class Overflow(NamedTuple):
    device: Device
    code: Code
    totals: NDArray  # for each step, the launches that got no stamp, and their time


Event = HostSpan | Range | Run | Overflow


class Recording:
    """Holds the events of a profile. Only `keep`, `amend` and `note_full` change it."""

    def __init__(
        self, domains: frozenset[str] | None = None, excluded: frozenset[str] = frozenset()
    ) -> None:
        self.domains, self.excluded = domains, excluded
        self.spans: list[HostSpan] = []
        self.ranges: list[Range] = []
        self.runs: list[Run] = []
        self.overflows: dict[tuple[Device, int], Overflow] = {}
        self.is_full = False
        self._launches = 0
        self._lock = locks.Lock()

    def wants(self, domain: str) -> bool:
        return domain not in self.excluded and (self.domains is None or domain in self.domains)

    def keep(self, event: Event) -> None:
        if isinstance(event, HostSpan):
            self.spans.append(event)
        elif isinstance(event, Range):
            self.ranges.append(event)
        elif isinstance(event, Run):
            self.runs.append(event)
        else:
            self.overflows[event.device, id(event.code.steps)] = event

    def amend(self, event: HostSpan | Range, **fields: object) -> None:
        for name, value in fields.items():
            setattr(event, name, value)

    def note_full(self) -> None:
        self.is_full = True

    def events(self) -> list[Event]:
        return [*self.spans, *self.ranges, *self.runs, *self.overflows.values()]

    def add_range(self, new: Range) -> bool:
        """Adds the range if there is room, and returns whether there was."""
        if len(self.ranges) >= MOST_RANGES:
            self.note_full()
            return False
        self.keep(new)
        return True

    @contextlib.contextmanager
    def span(self, name: str, category: str, details: Mapping[str, Any]) -> Iterator[HostSpan]:
        span = HostSpan(name, category, details)
        try:
            yield span
        finally:
            self.add_span(span)

    def add_span(self, span: HostSpan) -> None:
        """Ends the span now, and adds it if there is room."""
        span.end = clock.now()
        if len(self.spans) < MOST_HOST_SPANS:
            self.keep(span)
        else:
            self.note_full()

    @contextlib.contextmanager
    def stamping(self, executable: Executable, call: HostSpan, lane: Lane) -> Iterator[abi.Stamps]:
        """Yields the timestamps for one run to fill, and keeps them even if the run fails."""
        code = Code(executable.kernels, executable.steps)
        room = max(0, MOST_LAUNCHES - self._launches)
        may_repeat = any(step.kernel is None for step in code.steps)
        stamps = abi.Stamps(room if may_repeat else min(room, len(code.steps)), len(code.steps))
        try:
            yield stamps
        finally:
            self._keep_run(stamps, Run(call, lane, code, stamps.rows[: stamps["count"]].copy()))

    def _keep_run(self, stamps: abi.Stamps, run: Run) -> None:
        with self._lock:
            if len(run.stamps):
                self._launches += len(run.stamps)
                self.keep(run)
            if stamps["count"] > len(run.stamps):
                self.note_full()
                if kept := self.overflows.get((run.lane.device, id(run.code.steps))):
                    kept.totals[:] += stamps.totals
                else:
                    self.keep(Overflow(run.lane.device, run.code, stamps.totals))


current: Recording | None = None  # one for the whole process: that of the latest open block
_open: dict[object, Recording | None] = {}  # threads may leave their blocks in any order
_lock = locks.held_across_fork()


@contextlib.contextmanager
def diverted_to(recording: Recording | None) -> Iterator[None]:
    """Sends the block's events to `recording`. One that was open misses them, and then goes on."""
    block = object()
    try:
        _open[block] = recording
        _follow_latest()
        yield
    finally:
        _open.pop(block, None)
        _follow_latest()


def open_for_life(recording: Recording) -> None:
    """Sends events to `recording` until the process ends, except while a block diverts them."""
    _open[object()] = recording
    _follow_latest()


def _follow_latest() -> None:
    global current
    with _lock:
        recordings = [*_open.values()]
        current = recordings[-1] if recordings else None


def span(
    name: str, category: str, details: Mapping[str, Any]
) -> contextlib.AbstractContextManager[object]:
    """Records the block, if a profile is open."""
    recording = current
    return recording.span(name, category, details) if recording else contextlib.nullcontext()


def _leave_to_parent() -> None:
    _open.clear()
    _follow_latest()


os.register_at_fork(after_in_child=_leave_to_parent)
