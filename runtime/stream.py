"""Streams: first-in, first-out queues of work on one device."""

from __future__ import annotations

import collections
import itertools
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar

from npujit.runtime import devices

_QUEUE_LIMIT = 256
_IDLE_SECONDS = 1.0


class Task:
    """One piece of queued work. Its failure is raised to whoever waits for it."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work: Callable[[], object] | None = work
        self._finished = threading.Event()
        self.error: BaseException | None = None

    def run(self) -> None:
        assert self._work is not None
        try:
            self._work()
        except Exception as error:
            self.error = error
        self._work = None
        self._finished.set()

    def wait(self) -> None:
        self._finished.wait()
        if self.error is not None:
            raise self.error


class Stream:
    """Calls made inside `with stream:` are queued and return at once."""

    _ids = itertools.count(1)

    def __init__(self, device: devices.DeviceLike | None = None) -> None:
        self.device = devices.default_device() if device is None else devices.resolve(device)
        self.id = next(self._ids)
        self._queue: collections.deque[Task] = collections.deque()
        self._changed = threading.Condition()
        self._has_thread = False
        self._failure: BaseException | None = None
        _streams.add(self)

    def submit(self, work: Callable[[], object]) -> Task:
        task = Task(work)
        with self._changed:
            self._changed.wait_for(lambda: len(self._queue) < _QUEUE_LIMIT)
            self._queue.append(task)
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._serve, name=repr(self), daemon=True).start()
            self._changed.notify_all()
        return task

    def query(self) -> bool:
        """Whether all queued work has finished."""
        return not self._queue

    def synchronize(self) -> None:
        """Waits for all queued work, and raises its first failure."""
        with self._changed:
            self._changed.wait_for(self.query)
            failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._queue, _IDLE_SECONDS):
                    self._has_thread = False
                    return
            self._queue[0].run()
            with self._changed:
                self._failure = self._failure or self._queue[0].error
                self._queue.popleft()
                self._changed.notify_all()

    def __enter__(self) -> Stream:
        entered_streams.set((*entered_streams.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        entered_streams.set(entered_streams.get()[:-1])

    def __repr__(self) -> str:
        return f"Stream({self.id}, device={self.device})"


entered_streams: ContextVar[tuple[Stream, ...]] = ContextVar("npujit_streams", default=())
_streams: weakref.WeakSet[Stream] = weakref.WeakSet()


def synchronize(device: devices.DeviceLike | None = None) -> None:
    """Waits for the queued work of one device, or of all."""
    chosen = None if device is None else devices.resolve(device)
    for stream in list(_streams):
        if chosen in (None, stream.device):
            stream.synchronize()
