"""Carries events from the processes of a profiled program to the process that writes its profile.

Each change to a process's recording goes into a file at once, and `collecting` replays the files.
So no exit handler is needed, and a process that crashes or is killed has still been recorded, as
the workers of a `multiprocessing.Pool` must be. The files are pickles in a private folder.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import json
import os
import pathlib
import pickle
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from npujit.runtime.base.chips import Chip
from npujit.runtime.base.errors import warn
from npujit.runtime.devices import Device
from npujit.runtime.profiler import JOURNALS_VARIABLE, recording
from npujit.runtime.profiler.recording import Event, HostSpan, Overflow, Range, Recording

_FILTERS = "filters.json"

# A change is the name of a method of `Recording`, its arguments, and its keywords.
_Change = tuple[str, tuple[object, ...], dict[str, object]]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Device):
            return _device_of_child, (value.chip, value.index, value.id)
        if isinstance(value, np.memmap):
            return np.load, (value.filename,)
        return NotImplemented


@functools.cache
def _device_of_child(chip: Chip, index: int, device_id: int) -> Device:
    """Returns a device as the child saw it. This process may see others under the same index."""
    return Device(chip, index, device_id, chip.memory_bytes)


class Journal(Recording):
    """A recording that also writes each change to a file in `folder`."""

    def __init__(self, folder: pathlib.Path) -> None:
        domains, excluded = json.loads((folder / _FILTERS).read_text())
        super().__init__(None if domains is None else frozenset(domains), frozenset(excluded))
        self._path = folder / f"{os.getpid()}-{os.urandom(8).hex()}.journal"
        # One pickler writes all the changes, so that they can refer to what it has written before.
        self._file = self._path.open("xb", buffering=0)
        self._pickler = _Pickler(self._file, pickle.HIGHEST_PROTOCOL)
        self._pending: collections.deque[_Change] = collections.deque()
        self._writing = threading.Lock()

    def keep(self, event: Event) -> None:
        if isinstance(event, Overflow):
            event = self._with_mapped_totals(event)
        super().keep(event)
        if isinstance(event, HostSpan):  # Its run may have written it before it had an end.
            self._write("amend", event, end=event.end)
        self._write("keep", event)

    def amend(self, event: HostSpan | Range, **fields: object) -> None:
        super().amend(event, **fields)
        self._write("amend", event, **fields)

    def note_full(self) -> None:
        if not self.is_full:
            super().note_full()
            self._write("note_full")

    def close(self) -> None:
        self._file.close()

    def _with_mapped_totals(self, overflow: Overflow) -> Overflow:
        """Totals go on changing, so they live in a mapped file, and the journal stops growing."""
        path = self._path.with_suffix(f".{len(self.overflows)}.npy")
        try:
            np.save(path, overflow.totals)
            return overflow._replace(totals=np.load(path, mmap_mode="r+"))
        except OSError as error:
            self._give_up(error)
            return overflow

    def _write(self, method: str, *arguments: object, **keywords: object) -> None:
        self._pending.append((method, arguments, keywords))
        # Whoever holds the lock writes for the others, so that a signal handler never waits here.
        while self._pending and self._writing.acquire(blocking=False):
            try:
                change = self._pending.popleft() if self._pending else None
                if change and not self._file.closed:
                    self._pickler.dump(change)
            except OSError as error:
                self._give_up(error)
            finally:
                self._writing.release()

    def _give_up(self, error: OSError) -> None:
        self.close()
        _warn_of_loss(error)


own: Journal | None = None  # This process has one if it is part of a profiled program.


@contextlib.contextmanager
def collecting() -> Iterator[dict[str, str]]:
    """Yields the variables under which processes record for the profile that is open here."""
    target = recording.current
    assert target is not None
    with tempfile.TemporaryDirectory(prefix="npujit-", ignore_cleanup_errors=True) as folder:
        filters = [None if target.domains is None else [*target.domains], [*target.excluded]]
        pathlib.Path(folder, _FILTERS).write_text(json.dumps(filters))
        try:
            yield {JOURNALS_VARIABLE: folder}
        finally:
            for path in pathlib.Path(folder).glob("*.journal"):
                _replay(path, target)


def _replay(path: pathlib.Path, target: Recording) -> None:
    # The last change is cut short if its process was killed while it wrote.
    with path.open("rb") as file, contextlib.suppress(EOFError, pickle.UnpicklingError):
        unpickler = pickle.Unpickler(file)
        while True:
            method, arguments, keywords = unpickler.load()
            getattr(target, method)(*arguments, **keywords)


def pass_on(finished: Recording) -> None:
    """Gives the program's profile the events that a profile inside the program has taken."""
    if own is None:
        return
    for event in finished.events():
        own.keep(event)
    if finished.is_full:
        own.note_full()


def _start() -> None:
    global own
    if own:  # A forked child must not write to its parent's file.
        own.close()
    own = None
    if folder := os.environ.get(JOURNALS_VARIABLE):
        try:
            own = Journal(pathlib.Path(folder))
            recording.open_for_life(own)
        except OSError as error:
            _warn_of_loss(error)


def _warn_of_loss(error: OSError) -> None:
    warn(
        f"The profile misses events of process {os.getpid()}: {error}. Make the program wait for "
        "its child processes, and check that the temporary folder has room."
    )


_start()
os.register_at_fork(after_in_child=_start)
