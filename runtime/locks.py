"""Synchronisation that holds up under `fork` and Ctrl-C."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

_Value = TypeVar("_Value")
_SIGNAL_SECONDS = 0.1  # a signal that another thread received does not wake a waiting one


def held_across_fork() -> threading.RLock:
    """A process-wide lock. `fork` waits for it, so no child inherits half-changed state."""
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock


class cached_property(functools.cached_property[_Value]):  # noqa: TID251
    """Without Python 3.11's one lock for all instances, which a forked child may inherit held."""

    def __init__(self, function: Callable[[Any], _Value]) -> None:
        super().__init__(function)
        self.lock = contextlib.nullcontext()


@contextlib.contextmanager
def ctrl_c_deferred() -> Iterator[None]:
    """Ctrl-C takes effect when the block ends."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    struck: list[FrameType | None] = []
    signal.signal(signal.SIGINT, lambda _, frame: struck.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if struck:
            handler(signal.SIGINT, struck[0])


class Bell:
    """Wakes waiting threads. Unlike `threading.Condition`, it survives Ctrl-C at any moment."""

    def __init__(self) -> None:
        self._listeners: set[queue.SimpleQueue[None]] = set()

    def ring(self) -> None:
        for listener in [*self._listeners]:
            listener.put(None)

    def wait_until(self, is_met: Callable[[], object], seconds: float = math.inf) -> None:
        if is_met():
            return
        deadline = time.monotonic() + seconds
        listener: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            self._listeners.add(listener)
            while not is_met() and time.monotonic() < deadline:
                with contextlib.suppress(queue.Empty):
                    listener.get(timeout=_SIGNAL_SECONDS)
        finally:
            self._listeners.discard(listener)
