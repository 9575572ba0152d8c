"""A `Timeline` goes in, and tables of its costliest kernels and ranges come out as text."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from npujit.runtime.base import tables
from npujit.runtime.profiler.recording import Range
from npujit.runtime.profiler.timeline import KernelTotal, Timeline

_KERNEL_COLUMNS = ("kernel", "device", "result", "runs", "mean ms", "share %", "GFLOP/s", "GB/s")


def kernel_table(totals: Sequence[KernelTotal], limit: int | None = None) -> str:
    whole = max(1, sum(each.total for each in totals))
    rows = (
        (
            *(each.name, each.device, ", ".join(map(str, each.kernel.outputs)), each.count),
            *(each.mean_ms, 100 * each.total / whole, each.gflops, each.gb_per_s),
        )
        for each in totals[:limit]
    )
    hidden = len(totals) - len(totals[:limit])
    return tables.render(_KERNEL_COLUMNS, rows) + (f"\nand {hidden} more" if hidden else "")


def _range_table(ranges: Sequence[Range], limit: int | None) -> str:
    groups: dict[tuple[str, str], list[Range]] = collections.defaultdict(list)
    for each in ranges:
        groups[each.message, each.domain].append(each)
    rows = [
        (
            *(*names, len(group), sum(each.end - each.start for each in group) / 1e6),
            sum(e.device_times[-1] - e.device_times[0] for e in group if e.device_times) / 1e6,
        )
        for names, group in groups.items()
    ]
    rows.sort(key=lambda row: -max(row[3:]))
    return tables.render(("mstx", "domain", "count", "host ms", "device ms"), rows[:limit])


def summarise(timeline: Timeline, limit: int | None) -> str:
    counts = collections.Counter(span.category for span in timeline.spans)
    compiling = sum(s.end - s.start for s in timeline.spans if s.category == "compile") / 1e6
    computing = sum(each.total for each in timeline.totals) / 1e6
    parts = [
        f"Calls: {counts['cpu_op']}. Copies: {counts['copy']}. "
        f"Compiles: {counts['compile']}, {compiling:.1f} ms. Kernels: {computing:.3f} ms. "
        "Times are the emulator's, not the chip's."
    ]
    if not (timeline.spans or timeline.ranges):
        parts.append("The profile is empty, because nothing ran on the emulator.")
    if timeline.is_full:
        parts.append("The profile filled up, so only the kernels' figures count everything.")
    if timeline.totals:
        parts.append(kernel_table(timeline.totals, limit))
    if timeline.ranges:
        parts.append(_range_table(timeline.ranges, limit))
    return "\n\n".join(parts)
