"""`npujit.profile` opens a recording for a block, and writes its files when the block ends."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

from npujit.runtime import mstx, stream
from npujit.runtime.base.errors import (
    ArgumentError,
    ArgumentTypeError,
    FileError,
    ProfilerError,
    warn,
)
from npujit.runtime.profiler import cluster, journal, recording, sheets, summary, trace_view
from npujit.runtime.profiler.timeline import Timeline

Domains = Iterable[mstx.Domain | str] | mstx.Domain | str


def _write_info(timeline: Timeline, file: TextIO) -> None:
    info = {
        "config": {"experimental_config": {"_profiler_level": "Level1"}},
        "producer": "npujit. Times are the emulator's, not the chip's.",
        "device_ids": {str(each.device): each.device.id for each in timeline.totals},
    }
    json.dump(info, file, indent=1)


_OUTPUT = "ASCEND_PROFILER_OUTPUT"
_FILES = {
    "profiler_info.json": _write_info,
    f"{_OUTPUT}/trace_view.json": trace_view.write,
    f"{_OUTPUT}/kernel_details.csv": sheets.write_kernel_details,
    f"{_OUTPUT}/op_statistic.csv": sheets.write_op_statistic,
    f"{_OUTPUT}/msprof_tx.csv": sheets.write_ranges,
}
_RANK_FILES = {
    f"{_OUTPUT}/step_trace_time.csv": cluster.write_step_times,
    f"{_OUTPUT}/communication.json": cluster.write_communication,
    f"{_OUTPUT}/communication_matrix.json": cluster.write_matrix,
}
_RANK_FOLDER = "npujit-rank{rank}_{timestamp}_ascend_pt"


def _write_file(path: pathlib.Path, write: Callable[[Any, TextIO], None], source: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write(source, file)


def _write_ranks(directory: pathlib.Path, timeline: Timeline) -> None:
    """The ranks of an earlier profile go, since they would be read as a part of this one."""
    for folder in directory.glob(_RANK_FOLDER.format(rank="[0-9]*", timestamp="[0-9]*")):
        for path in [
            *folder.glob("profiler_info_*.json"),
            *map(folder.joinpath, [*_FILES, *_RANK_FILES]),
        ]:
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # Whatever the user has put there stays.
            (folder / _OUTPUT).rmdir()
            folder.rmdir()
    timestamp = time.strftime("%Y%m%d%H%M%S")
    for rank in cluster.ranks(timeline):
        folder = directory / _RANK_FOLDER.format(rank=rank.number, timestamp=timestamp)
        for name, write in _FILES.items():
            numbered = name.replace("profiler_info", f"profiler_info_{rank.number}")
            _write_file(folder / numbered, write, rank.timeline)
        for name, write_rank in _RANK_FILES.items():
            _write_file(folder / name, write_rank, rank)


class profile:
    """Records the calls, compiles, copies, kernels and mstx ranges of all threads in a block.

    On leaving the block it waits for queued work and writes `directory/ASCEND_PROFILER_OUTPUT`.
    If several devices have worked, each of them also gets a folder.
    `domains` keeps only those mstx domains, and `exclude_domains` all but those.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        domains: Domains | None = None,
        exclude_domains: Domains | None = None,
    ) -> None:
        if not isinstance(directory, str | os.PathLike):
            raise ArgumentTypeError(f"profile takes the path of a folder, not {directory!r}.")
        if domains is not None and exclude_domains is not None:
            raise ArgumentError("profile takes domains or exclude_domains, not both. Drop one.")
        self.directory = pathlib.Path(directory).expanduser().absolute()
        self.trace_path = self.directory / _OUTPUT / "trace_view.json"
        self._domains = None if domains is None else _names(domains)
        self._excluded = _names(exclude_domains or ())
        self._timeline: Timeline | None = None

    def __enter__(self) -> profile:
        if recording.current not in (None, journal.own):
            raise ProfilerError("A profile is already open, and it sees all threads. Use that one.")
        with self._writing():  # fail before the work, not after it
            self.trace_path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.trace_path.parent).close()
        self._recording = recording.Recording(self._domains, self._excluded)
        self._timeline, self._process_id, self._block = None, os.getpid(), contextlib.ExitStack()
        self._block.enter_context(recording.diverted_to(self._recording))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if os.getpid() != self._process_id:  # a forked child leaves the files to its parent
            return
        try:
            if kind is KeyboardInterrupt:
                stream.cancel_all()
            stream.drain()
        finally:
            self._block.close()
            mstx.abandon_open_ranges(self._recording)
            journal.pass_on(self._recording)
            self._write()
        if unfinished := [each.message for each in self._recording.ranges if not each.end]:
            warn(f"mstx ranges that never ended are not in the profile: {unfinished[:10]}.")
        if self._recording.is_full:
            warn(
                f"The profile is full: it details the first {recording.MOST_LAUNCHES:,} launches, "
                f"{recording.MOST_HOST_SPANS:,} host events and {recording.MOST_RANGES:,} ranges. "
                "op_statistic.csv and the kernels in summary() count all. Profile a shorter part."
            )

    def summary(self, limit: int | None = 20) -> str:
        """Returns tables of the `limit` costliest kernels and mstx ranges."""
        if self._timeline is None:
            raise ProfilerError("The profile is not finished. Call summary() after its block.")
        return summary.summarise(self._timeline, limit)

    def __repr__(self) -> str:
        timeline = self._timeline
        runs = f"kernel runs: {sum(t.count for t in timeline.totals)}" if timeline else "unfinished"
        return f"<profile in {self.directory}, {runs}>"

    def _write(self) -> None:
        self._timeline = Timeline(self._recording)
        with self._writing():
            for name, write in _FILES.items():
                _write_file(self.directory / name, write, self._timeline)
            _write_ranks(self.directory, self._timeline)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FileError(
                f"The profile cannot be written to {self.directory}: {error.strerror}. "
                "Name a folder that you can write to."
            ) from None


def _names(domains: Domains) -> frozenset[str]:
    listed = [*domains] if isinstance(domains, Iterable) and type(domains) is not str else [domains]
    if not all(isinstance(domain, mstx.Domain | str) for domain in listed):
        raise ArgumentTypeError(f"mstx domains are given by name or by handle, not as {domains!r}.")
    return frozenset(each.name if isinstance(each, mstx.Domain) else str(each) for each in listed)
