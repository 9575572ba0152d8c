"""Locks, a condition variable and a cached property that hold up under `fork` and Ctrl-C.

Each stands in for its namesake in the standard library, which one of the two can leave locked.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import logging  # noqa: F401  (so that `fork` takes its lock after `_before_fork`, not before)
import math
import os
import queue
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

_Value = TypeVar("_Value")
_SIGNAL_SECONDS = 0.1  # a signal that another thread received does not wake a waiting one
_IMPORT_SECONDS = 10.0
_IMPORTED_ON_FIRST_USE = (
    "npujit", "numpy", "llvmlite", "ml_dtypes", "networkx", "onnx", "rich", "safetensors", "zipfile"
)  # fmt: skip


def _is_another_thread_importing() -> bool:
    """This reads importlib's private table of locks, since no public view shows the same.

    `sys.modules` will not do: a module's lock is taken while its file is still being looked for.
    Python 3.11 to 3.15 have the table. On one without it `fork` does not wait, and
    tests/hazards/test_forks.py, which CI also runs on the newest Python, says whether it must.
    """
    module_locks = getattr(getattr(importlib, "_bootstrap", None), "_module_locks", {})
    for name, reference in [*module_locks.items()]:
        lock = reference() if isinstance(reference, weakref.ref) else None
        is_held = getattr(lock, "owner", None) not in (None, threading.get_ident())
        if is_held and name.partition(".")[0] in _IMPORTED_ON_FIRST_USE:
            return True
    return False


class Lock:
    """A reentrant lock that Ctrl-C cannot leave held by a `with` statement.

    Python 3.14 looks for signals between a built-in `__enter__` and the block (python/cpython
    #148874), but not after one that is written in Python. Every version looks for them on entering
    a Python function, so `__exit__` has to be the built-in one.
    """

    def __init__(self) -> None:
        lock = threading.RLock()
        self.acquire, self.release, self._exit = lock.acquire, lock.release, lock.__exit__

    def __enter__(self) -> None:
        try:
            self.acquire()
        except BaseException:
            with contextlib.suppress(RuntimeError):  # it was still waiting for the lock
                self.release()
            raise

    @property
    def __exit__(self) -> Callable[..., None]:
        return self._exit


def held_across_fork() -> Lock:
    """Returns a process-wide lock. `fork` waits for it, so no child inherits half-changed state."""
    lock = Lock()
    _process_locks.append(lock)
    return lock


_process_locks: list[Lock] = []
_forking = threading.local()  # `held` lists the locks that this thread has taken for a fork.


def _before_fork() -> None:
    """Waits until no other thread holds a process-wide lock or is importing one of our modules.

    A child would wait for ever for either. The locks are made as modules are imported, so they
    have no fixed order, and this thread never waits for one while it holds another.
    """
    deadline = time.monotonic() + _IMPORT_SECONDS
    held: list[Lock] = []
    _forking.held = held
    while True:
        is_importing = time.monotonic() < deadline and _is_another_thread_importing()
        missing = next((lock for lock in _process_locks if lock not in held), None)
        if is_importing:
            _after_fork()
            time.sleep(0.001)
        elif missing is None:
            return
        else:
            if not missing.acquire(blocking=False):
                _after_fork()
                missing.acquire()
            held.append(missing)


def _after_fork() -> None:
    while _forking.held:
        _forking.held.pop().release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


class cached_property(functools.cached_property[_Value]):  # noqa: TID251
    """Unlike Python 3.11's, this has no lock, which a forked child could inherit held."""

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
    interrupts: list[FrameType | None] = []
    signal.signal(signal.SIGINT, lambda _, frame: interrupts.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if interrupts:
            handler(signal.SIGINT, interrupts[0])


class ConditionVariable:
    """Lets threads wait for a change. Unlike `threading.Condition`, it survives any Ctrl-C."""

    def __init__(self) -> None:
        self._waiters: set[queue.SimpleQueue[None]] = set()

    def notify_all(self) -> None:
        for waiter in [*self._waiters]:
            waiter.put(None)

    def wait_until(self, is_met: Callable[[], object], seconds: float = math.inf) -> None:
        """Returns when `is_met()` is true, or when `seconds` have passed."""
        if is_met():
            return
        deadline = time.monotonic() + seconds
        waiter: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            self._waiters.add(waiter)
            while not is_met() and time.monotonic() < deadline:
                with contextlib.suppress(queue.Empty):
                    waiter.get(timeout=_SIGNAL_SECONDS)
        finally:
            self._waiters.discard(waiter)
