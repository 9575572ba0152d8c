"""Records collectives. The streams of a group come in, and a span for each rank goes out."""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Sequence

from npujit.runtime.base import clock
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.profiler import recording
from npujit.runtime.profiler.recording import HostSpan, Lane
from npujit.runtime.stream import Stream, Task

CATEGORY = "communication"

_VENDOR_NAMES = {
    "HcomAllReduce": "allReduce",
    "HcomAllGather": "allGather",
    "HcomReduceScatter": "reduceScatter",
    "HcomAllToAll": "alltoall",
    "HcomBatchSendRecv": "batchsendrecv",
}
_numbers = itertools.count()


class Record:
    """A rank's span starts when its stream reaches the collective, and ends with the result."""

    def __init__(
        self,
        op_type: str,
        op_name: str,
        tensor: TensorType,
        streams: Sequence[Stream],
        pairs: Sequence[tuple[int, int]] | None = None,
    ) -> None:
        """`pairs` says who sends to whom. By default every rank sends to every other."""
        group = str(zlib.crc32(repr([stream.device.id for stream in streams]).encode()))
        kind = _VENDOR_NAMES[op_type]
        self._name = f"hcom_{kind}__{group[-3:]}_{next(_numbers)}"
        self._details = {
            "kind": kind,
            "op": op_name,
            "group": group,
            "rank_size": len(streams),
            "data_type": tensor.dtype.name,
            "count": tensor.size,
            "size(B)": tensor.nbytes,
        }
        self._pairs = [*itertools.permutations(range(len(streams)), 2)] if pairs is None else pairs
        self._recording, self._streams = recording.current, streams
        self._arrivals: dict[Stream, int] = {}
        self._markers = [each.submit(functools.partial(self._arrive, each)) for each in streams]

    def _arrive(self, stream: Stream) -> None:
        self._arrivals[stream] = clock.now()

    def finish(self, tasks: Sequence[Task]) -> None:
        for rank, stream in enumerate(self._streams):
            stream.submit(functools.partial(self._leave, rank), [*self._markers, *tasks])

    def _leave(self, rank: int) -> None:
        stream = self._streams[rank]
        start, lane = self._arrivals[stream], Lane(stream.device, stream.id)
        details = {
            **self._details,
            "rank_in_group": rank,
            "targets": [target for source, target in self._pairs if source == rank != target],
            "wait(us)": (max(self._arrivals.values()) - start) / 1e3,
        }
        if self._recording:
            self._recording.add_span(
                HostSpan(self._name, CATEGORY, details, start=start, lane=lane)
            )
