"""Shares slow work that releases the GIL, such as hashing and packing weights, between threads.

A function and its items go in, and the results come out in order.
"""

from __future__ import annotations

import collections
import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from npujit.runtime import memory
from npujit.runtime.base import locks

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_THREADS = 4  # The work is bound by memory, which a few cores keep busy.
# Each thread reserves a stack and a heap. Under a tight `ulimit -v`, the job needs that room more.
_ROOM_FOR_THREADS = 2 * 2**30


def in_parallel(
    function: Callable[[_Item], _Result],
    items: Sequence[_Item],
    *,
    meanwhile: Callable[[], object] | None = None,
    most_threads: int = _MOST_THREADS,
) -> list[_Result]:
    """Returns `function` of each item. It should release the GIL, and must be safe to repeat.

    Other threads only help. The caller does whatever they leave undone, so it raises their errors
    itself, and it finishes even if the system refuses every thread. It first runs `meanwhile`.
    """
    pending = collections.deque(range(len(items)))
    results: dict[int, _Result] = {}

    def work() -> None:
        with contextlib.suppress(Exception):  # `popleft` raises once nothing is pending.
            while True:
                number = pending.popleft()
                results[number] = function(items[number])

    def assist() -> None:
        work()
        if meanwhile:  # Such long jobs are the ones with large temporaries.
            _release_own_heap()

    jobs = len(items) + (meanwhile is not None)
    helpers = []
    try:
        for _ in range(_helper_count(min(jobs, most_threads))):
            helper = threading.Thread(target=assist, name="npujit-helper")
            with contextlib.suppress(RuntimeError), locks.ctrl_c_deferred():
                helper.start()
                helpers.append(helper)
        if meanwhile:
            meanwhile()
        work()
    finally:
        pending.clear()  # After Ctrl-C, each helper finishes only the item that it has.
        for helper in helpers:
            helper.join()
    return [
        results[number] if number in results else function(item)
        for number, item in enumerate(items)
    ]


def run_ahead(fill_cache: Callable[[], object]) -> None:
    """Starts a short job that nobody waits for. Should it fail, whoever needs it does it again."""

    def work() -> None:
        with contextlib.suppress(Exception):
            fill_cache()

    if _helper_count(2):
        with contextlib.suppress(RuntimeError), locks.ctrl_c_deferred():
            threading.Thread(target=work, name="npujit-helper").start()


def _release_own_heap() -> None:
    """glibc keeps up to 64 MiB at the end of a thread's heap, which was a tenth of a model's peak.

    It releases only free memory that has a block in use after it, so one is put there.
    """
    with contextlib.suppress(MemoryError):
        untouched = [np.empty(2**20, np.uint8) for _ in range(60)]
        del untouched[:-1]
        memory.release_free_heap()


def _helper_count(threads_wanted: int) -> int:
    if threads_wanted < 2 or not memory.has_address_space(_ROOM_FOR_THREADS):
        return 0
    return min(threads_wanted, os.cpu_count() or 1) - 1
