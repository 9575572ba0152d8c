"""A `Timeline` goes in, and trace_view.json comes out: Chrome events in the vendor's layout."""

from __future__ import annotations

import collections
import itertools
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TextIO

from npujit.runtime.devices import Device
from npujit.runtime.profiler.recording import HostSpan, Lane, Range
from npujit.runtime.profiler.spelling import Descriptions, microseconds
from npujit.runtime.profiler.timeline import Execution, Timeline

Event = dict[str, Any]

_HOST_ID = 31
_LABELS = {"ascend": "NPU", "gpu": "GPU", "cpu": "CPU"}
_FIRST_SPARE_TID = 2**22  # above the system's thread ids


class _Process(NamedTuple):
    name: str
    sort_index: int
    system_id: int  # the pid of the process whose events it shows
    device: Device | None = None


class _Track(NamedTuple):
    process: _Process
    tid: int
    name: str


@dataclass(slots=True, eq=False)
class _Slice:
    track: _Track
    name: str
    start: int
    end: int
    args: Mapping[str, object]
    category: str = ""
    may_hold_others: bool = True


class _Flow(NamedTuple):
    category: str
    name: str
    source: _Slice
    target: _Slice


_PYTHON, _MSTX = ("Python", 0), ("npujit", 6)  # the name and the sort index


def _thread(kind: tuple[str, int], event: HostSpan | Range) -> _Track:
    return _Track(_Process(*kind, event.process), event.thread, f"Thread {event.thread}")


def _stream(lane: Lane, system_id: int) -> _Track:
    process = _Process("Ascend Hardware", 14, system_id, lane.device)
    return _Track(process, lane.stream_id, f"Stream {lane.stream_id}")


def write(timeline: Timeline, file: TextIO) -> None:
    spans = {span: _host_slice(span) for span in timeline.spans}
    slices, flows = [*spans.values()], []
    for each in timeline.ranges:
        kind = "marker" if each.is_mark else "start/end"
        args = {"event_type": kind, "domain": each.domain}
        host = _Slice(_thread(_MSTX, each), each.message, each.start, each.end, args)
        slices.append(host)
        if each.lane and each.device_times:
            place = {"domain": each.domain, "Physic Stream Id": each.lane.stream_id}
            start = each.device_times[0]
            end = each.device_times[-1]
            slices.append(_Slice(_stream(each.lane, each.process), each.message, start, end, place))
            flows.append(_Flow("MsTx", f"MsTx_{each.id}", host, slices[-1]))
    descriptions = Descriptions()
    for execution in timeline.executions:
        slices.append(_kernel_slice(execution, descriptions))
        if call := spans.get(execution.run.call):
            flows.append(_Flow("async_npu", "torch_to_npu", call, slices[-1]))
    slices += _overlap_analysis(timeline.executions)
    _separate_overlaps(slices)
    file.write("[")
    for position, event in enumerate(_events(slices, flows)):
        file.write((",\n" if position else "\n") + json.dumps(event))
    file.write("\n]\n")


def _host_slice(span: HostSpan) -> _Slice:
    track = _thread(_PYTHON, span)
    if span.lane:
        process, group = (
            _Process("Communication", 17, span.process, span.lane.device),
            span.details["group"],
        )
        track = _Track(process, int(group) % _FIRST_SPARE_TID, f"Group {group} Communication")
    return _Slice(track, span.name, span.start, span.end, span.details, span.category)


def _kernel_slice(execution: Execution, descriptions: Descriptions) -> _Slice:
    kernel, lane = execution.kernel, execution.run.lane
    args = {
        "Task Type": kernel.core,
        "Physic Stream Id": lane.stream_id,
        "Task Id": execution.task_id,
        "Device": lane.device.describe(),
        **{name: value for name, value in descriptions.of(execution).items() if value},
    }
    track = _stream(lane, execution.run.call.process)
    return _Slice(track, kernel.name, execution.start, execution.end, args, may_hold_others=False)


def _overlap_analysis(executions: Iterable[Execution]) -> Iterator[_Slice]:
    """Yields the times when each device was computing, on any stream, and when it was free."""
    latest: dict[_Process, _Slice] = {}
    for each in executions:
        process = _Process("Overlap Analysis", 19, each.run.call.process, each.run.lane.device)
        last = latest.get(process)
        if last and each.start <= last.end:
            last.end = max(last.end, each.end)
            continue
        if last:
            yield _Slice(_Track(process, 3, "Free"), "Free", last.end, each.start, {})
        computing = _Track(process, 0, "Computing")
        latest[process] = _Slice(computing, "Computing", each.start, each.end, {})
        yield latest[process]


def _separate_overlaps(slices: list[_Slice]) -> None:
    """Perfetto drops a slice that partly overlaps another, so such a one moves to a spare track."""
    spare_tids = itertools.count(_FIRST_SPARE_TID)
    # Each track has layers: itself and its spares, each with the slices that are open on it.
    layers: dict[_Track, list[tuple[_Track, list[_Slice]]]] = collections.defaultdict(list)
    slices.sort(key=lambda each: (each.start, -each.end))
    for each in slices:
        candidates = layers[each.track]
        for track, unfinished in candidates:  # noqa: B007
            if _nests(each, unfinished):
                break
        else:
            track, unfinished = each.track, []
            if candidates:
                name = f"{track.name} ({len(candidates) + 1})"
                track = _Track(track.process, next(spare_tids), name)
            candidates.append((track, unfinished))
        each.track = track
        unfinished.append(each)


def _nests(new: _Slice, unfinished: list[_Slice]) -> bool:
    while unfinished and unfinished[-1].end <= new.start:
        unfinished.pop()
    return not unfinished or (unfinished[-1].may_hold_others and new.end <= unfinished[-1].end)


def _pids(processes: Collection[_Process]) -> dict[_Process, int]:
    """Numbers processes by the vendor's formula, kept to 31 bits. Those that collide move up."""
    pids = {_Process(*_PYTHON, each.system_id): each.system_id for each in processes}
    for process in processes:
        device_id = process.device.id if process.device else _HOST_ID
        pid = (process.system_id % 2**20) << 10 | process.sort_index << 5 | device_id % 32
        while pid in pids.values():
            pid += 1
        pids.setdefault(process, pid)
    return pids


def _events(slices: Sequence[_Slice], flows: Iterable[_Flow]) -> Iterator[Event]:
    tracks = {each.track: None for each in slices}
    pids = _pids({track.process: None for track in tracks})

    def metadata(process: _Process, tid: int, name: str, args: Event) -> Event:
        return {"ph": "M", "name": name, "pid": pids[process], "tid": tid, "args": args}

    def at(each: _Slice) -> Event:
        track = each.track
        return {"pid": pids[track.process], "tid": track.tid, "ts": microseconds(each.start)}

    for process in pids:
        device = process.device
        label = f"{_LABELS[device.kind]} {device.id}" if device else "CPU"
        yield metadata(process, 0, "process_name", {"name": process.name})
        yield metadata(process, 0, "process_labels", {"labels": label})
        yield metadata(process, 0, "process_sort_index", {"sort_index": process.sort_index})
    for track in tracks:
        yield metadata(track.process, track.tid, "thread_name", {"name": track.name})
    for each in slices:
        category = {"cat": each.category} if each.category else {}
        duration = (each.end - each.start) / 1000
        yield {
            "ph": "X",
            "name": each.name,
            **category,
            **at(each),
            "dur": duration,
            "args": each.args,
        }
    for number, flow in enumerate(flows, 1):
        identity = {"name": flow.name, "cat": flow.category, "id": number}
        yield {"ph": "s", **identity, **at(flow.source)}
        yield {"ph": "f", "bp": "e", **identity, **at(flow.target)}
