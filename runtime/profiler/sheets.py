"""A `Timeline` goes in, and the vendor's three CSV files come out."""

from __future__ import annotations

import collections
import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from npujit.runtime.profiler.recording import Lane
from npujit.runtime.profiler.spelling import Descriptions, microseconds
from npujit.runtime.profiler.timeline import KernelTotal, Timeline

_MISSING = "N/A"
_FORMULA_STARTS = ("=", "+", "-", "@")

_KERNEL_COLUMNS = (
    *("Device_id", "Task ID", "Stream ID", "Name", "Type", "OP State", "Accelerator Core"),
    *("Start Time(us)", "Duration(us)", "Wait Time(us)", "Block Num"),
    *("aicore_time(us)", "aiv_vec_time(us)"),
)
_DESCRIBED_COLUMNS = (
    *("HF32 Eligible", "Input Shapes", "Input Data Types", "Input Formats"),
    *("Output Shapes", "Output Data Types", "Output Formats"),
    *("Operand Format", "Source Ops", "Source Lines", "mstx Ranges", "Note"),
)
_STATISTIC_COLUMNS = (
    *("Device_id", "OP Type", "Core Type", "Count"),
    *("Total Time(us)", "Min Time(us)", "Avg Time(us)", "Max Time(us)", "Ratio(%)"),
)
_RANGE_COLUMNS = (
    *("Device_id", "pid", "tid", "category", "event_type", "payload_type", "payload_value"),
    *("Start_time(us)", "End_time(us)", "message_type", "message", "domain"),
    *("Device Start_time(us)", "Device End_time(us)"),
)


def _as_text(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from running a user's name as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


def _write(file: TextIO, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    writer = csv.writer(file)
    writer.writerow(columns)
    writer.writerows(map(_as_text, row) for row in rows)


def write_kernel_details(timeline: Timeline, file: TextIO) -> None:
    rows = itertools.chain(_kernel_rows(timeline), _collective_rows(timeline))
    _write(file, _KERNEL_COLUMNS + _DESCRIBED_COLUMNS, rows)


def _collective_rows(timeline: Timeline) -> Iterator[Sequence[object]]:
    for span in timeline.spans:
        if lane := span.lane:
            yield (
                *(lane.device.id, _MISSING, lane.stream_id, span.name),
                *(f"hcom_{span.details['kind']}_", _MISSING, "HCCL"),
                *(microseconds(span.start), microseconds(span.end - span.start), 0, 0, 0, 0),
                *[_MISSING] * len(_DESCRIBED_COLUMNS),
            )


def _kernel_rows(timeline: Timeline) -> Iterator[Sequence[object]]:
    descriptions = Descriptions()
    previous_end: dict[tuple[int, Lane], int] = {}
    for each in timeline.executions:
        kernel = each.kernel
        lane = each.run.lane
        described = descriptions.of(each)
        duration = microseconds(each.end - each.start)
        stream = each.run.call.process, lane
        wait = max(0, each.start - previous_end.get(stream, each.start))
        previous_end[stream] = each.end
        yield (
            *(lane.device.id, each.task_id, lane.stream_id, kernel.name, kernel.op_type),
            *("static", kernel.core, microseconds(each.start), duration, microseconds(wait), 1),
            *(duration if kernel.core == core else 0 for core in ("AI_CORE", "AI_VECTOR_CORE")),
            *(described[column] or _MISSING for column in _DESCRIBED_COLUMNS),
        )


def write_op_statistic(timeline: Timeline, file: TextIO) -> None:
    _write(file, _STATISTIC_COLUMNS, _statistic_rows(timeline))


def _statistic_rows(timeline: Timeline) -> Iterator[Sequence[object]]:
    groups: dict[tuple[str, str, str], list[KernelTotal]] = collections.defaultdict(list)
    device_times: collections.Counter[str] = collections.Counter()
    for each in timeline.totals:
        device = f"{each.device.kind} {each.device.id}"  # Its index differs between processes.
        groups[device, each.kernel.op_type, each.kernel.core].append(each)
        device_times[device] += each.total
    for (device, op_type, core), group in groups.items():
        count = sum(each.count for each in group)
        total = sum(each.total for each in group)
        shortest = min(each.shortest for each in group)
        longest = max(each.longest for each in group)
        times = map(microseconds, (total, shortest, total // count, longest))
        ratio = round(100 * total / max(device_times[device], 1), 3)
        yield group[0].device.id, op_type, core, count, *times, ratio


def write_ranges(timeline: Timeline, file: TextIO) -> None:
    _write(file, _RANGE_COLUMNS, _range_rows(timeline))


def _range_rows(timeline: Timeline) -> Iterator[Sequence[object]]:
    for each in timeline.ranges:
        on_device = [*map(microseconds, each.device_times)] or [_MISSING]
        yield (
            *(each.lane.device.id if each.lane else _MISSING, each.process, each.thread, _MISSING),
            *("marker" if each.is_mark else "start/end", _MISSING, _MISSING),
            *(microseconds(each.start), microseconds(each.end), _MISSING),
            *(each.message, each.domain, on_device[0], on_device[-1]),
        )
