"""Synchronisation that holds up under `fork` and Ctrl-C."""

from __future__ import annotations

import contextlib
import functools
import importlib
import logging  # noqa: F401  (so that `fork` takes its lock after `_finish_imports`, not before)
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
_IMPORTED_ON_FIRST_USE = (
    "npujit", "numpy", "llvmlite", "ml_dtypes", "networkx", "onnx", "rich", "safetensors", "zipfile"
)  # fmt: skip


def _finish_imports() -> None:
    """A child would wait for ever for a module that another thread had half imported."""
    # Python offers no public view of the imports that are under way.
    under_way = importlib._bootstrap._module_locks  # type: ignore[attr-defined]
    deadline, idle = time.monotonic() + 10, (None, threading.get_ident())
    while time.monotonic() < deadline and any(
        name.partition(".")[0] in _IMPORTED_ON_FIRST_USE
        and getattr(lock(), "owner", None) not in idle
        for name, lock in [*under_way.items()]
    ):
        time.sleep(0.001)


os.register_at_fork(before=_finish_imports)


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
