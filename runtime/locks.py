"""Synchronisation that holds up under `fork` and Ctrl-C."""

from __future__ import annotations

import contextlib
import math
import os
import queue
import threading
import time
from collections.abc import Callable

_SIGNAL_SECONDS = 0.1  # a signal that another thread received does not wake a waiting one


def held_across_fork() -> threading.RLock:
    """A process-wide lock. `fork` waits for it, so no child inherits half-changed state."""
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock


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
