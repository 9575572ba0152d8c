"""A `Timeline` of several devices goes in, and each rank's view and communication files come out.

`msprof-analyze cluster` reads them. A device's rank is its place among the profile's device ids.
"""

from __future__ import annotations

import collections
import copy
import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TextIO

from npujit.runtime.profiler.recording import HostSpan, Lane
from npujit.runtime.profiler.timeline import Timeline

_STEP = "step"
_LINK = "HCCS"
_STEP_COLUMNS = (
    *("Device_id", "Step", "Computing", "Communication(Not Overlapped)", "Overlapped"),
    *("Communication", "Free", "Stage", "Bubble"),
    *("Communication(Not Overlapped and Exclude Receive)", "Preparing"),
)


class Rank(NamedTuple):
    number: int
    device_id: int
    timeline: Timeline  # It has the events of this device, and those of the host.


def ranks(timeline: Timeline) -> list[Rank]:
    """Returns no ranks for a profile of one device."""
    lanes = [each.run.lane for each in timeline.executions]
    lanes += [span.lane for span in timeline.spans if span.lane]
    ids = sorted({lane.device.id for lane in lanes if lane.device.kind == "ascend"})
    if len(ids) < 2:
        return []
    return [Rank(number, each, _of_device(timeline, each)) for number, each in enumerate(ids)]


def _of_device(timeline: Timeline, device_id: int) -> Timeline:
    def is_own(lane: Lane | None) -> bool:
        return lane is None or (lane.device.kind, lane.device.id) == ("ascend", device_id)

    own = copy.copy(timeline)
    own.executions = [each for each in timeline.executions if is_own(each.run.lane)]
    own.ranges = [each for each in timeline.ranges if is_own(each.lane)]
    own.totals = [each for each in timeline.totals if is_own(Lane(each.device, 0))]
    calls = {each.run.call for each in own.executions}
    own.spans = [
        span
        for span in timeline.spans
        if (span in calls if span.category == "cpu_op" else is_own(span.lane))
    ]
    return own


def _collectives(timeline: Timeline) -> list[HostSpan]:
    return [span for span in timeline.spans if span.lane]


def _covered(intervals: Iterable[tuple[int, int]]) -> float:
    """Returns the microseconds in which any of the intervals is open."""
    total = reached = 0
    for start, end in sorted(intervals):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total / 1e3


def write_step_times(rank: Rank, file: TextIO) -> None:
    executions = rank.timeline.executions
    kernels = [(x.start, x.end) for x in executions if not x.kernel.op_type.startswith("Hcom")]
    transfers = [(span.start, span.end) for span in _collectives(rank.timeline)]
    computing, communication, busy = map(_covered, (kernels, transfers, kernels + transfers))
    starts, ends = zip(*kernels, *transfers, *((x.start, x.end) for x in executions), strict=True)
    stage, alone = (max(ends) - min(starts)) / 1e3, busy - computing
    times = computing, alone, communication - alone, communication, stage - busy, stage, 0, alone, 0
    row = [rank.device_id, "", *(round(time, 3) for time in times)]
    csv.writer(file).writerows([_STEP_COLUMNS, row])


def _transit_ms(span: HostSpan) -> float:
    waited: float = span.details["wait(us)"]
    return max(0, (span.end - span.start) / 1e6 - waited / 1e3)


def _link_megabytes(span: HostSpan) -> float:
    """In a full mesh each peer gets its share of the data, and a reduction then sends it back."""
    details = span.details
    trips = {"allReduce": 2, "batchsendrecv": details["rank_size"]}.get(details["kind"], 1)
    megabytes: float = trips * details["size(B)"] / details["rank_size"] / 1e6
    return megabytes


def _traffic(megabytes: float, milliseconds: float) -> dict[str, Any]:
    return {
        "Transit Size(MB)": megabytes,
        "Transit Time(ms)": milliseconds,
        "Bandwidth(GB/s)": megabytes / milliseconds if milliseconds else 0,
    }


def _kind(span: HostSpan) -> str:
    return "p2p" if span.details["kind"] == "batchsendrecv" else "collective"


def write_communication(rank: Rank, file: TextIO) -> None:
    kinds: dict[str, dict[str, Any]] = {"p2p": {}, "collective": {}}
    for span in _collectives(rank.timeline):
        elapsed, transit = (span.end - span.start) / 1e6, _transit_ms(span)
        ratio = (elapsed - transit) / elapsed if elapsed else 0
        size, peers = _link_megabytes(span), len(span.details["targets"])
        unused = {**_traffic(0, 0), "Large Packet Ratio": 0, "Size Distribution": {}}
        used = unused | _traffic(size * peers, transit)
        used["Size Distribution"] = {str(size): [peers, transit]}
        kinds[_kind(span)][f"{span.name}@{span.details['group']}"] = {
            "Communication Time Info": {
                "Start Timestamp(us)": span.start / 1e3,
                "Elapse Time(ms)": elapsed,
                "Transit Time(ms)": transit,
                "Wait Time(ms)": elapsed - transit,
                "Synchronization Time(ms)": elapsed - transit,
                "Idle Time(ms)": 0,
                "Wait Time Ratio": ratio,
                "Synchronization Time Ratio": ratio,
            },
            "Communication Bandwidth Info": {
                "RDMA": unused,
                _LINK: used,
                "PCIE": unused,
                "SDMA": used,
            },
        }
    json.dump({_STEP: kinds}, file, indent=1)


def write_matrix(rank: Rank, file: TextIO) -> None:
    alike: dict[tuple[str, str], list[HostSpan]] = collections.defaultdict(list)
    for span in _collectives(rank.timeline):
        name = f"{span.details['kind'].lower()}-total@{span.details['group']}"
        alike[_kind(span), name].append(span)
    kinds: dict[str, dict[str, Any]] = {"p2p": {}, "collective": {}}
    for (kind, name), spans in alike.items():
        kinds[kind][name] = dict(_links(spans))
    json.dump({_STEP: kinds}, file, indent=1)


def _links(spans: Sequence[HostSpan]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The link to itself tells the reader which of the group's members a rank is."""
    own = spans[0].details["rank_in_group"]
    yield f"{own}-{own}", {"Transport Type": "LOCAL", **_traffic(0, 0), "Op Name": ""}
    for peer in sorted({peer for span in spans for peer in span.details["targets"]}):
        sent = [span for span in spans if peer in span.details["targets"]]
        traffic = _traffic(sum(map(_link_megabytes, sent)), sum(map(_transit_ms, sent)))
        yield f"{own}-{peer}", {"Transport Type": _LINK, **traffic, "Op Name": ""}
