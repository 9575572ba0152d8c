"""Starts the process-wide pool of native threads that serves every emulated device.

The address of the native work loop goes in, and the `abi.Pool` that calls share comes out.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import pathlib
import resource
import threading

import numpy as np

from npujit.runtime import memory
from npujit.runtime.base import environment
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.native import abi

MOST_THREADS = 1024
# This takes about 100 microseconds, which bridges the gap between kernels and between calls.
_SPINS = 4000
_USUAL_STACK_BYTES = 8 * 2**20
_QUOTA_FILES = [("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")]  # cgroup 2 and 1


def usable_cores() -> int:
    """Returns how many cores the affinity mask and a container's CPU quota leave to us."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # no such controller, or a quota of "max"
            text = " ".join(pathlib.Path("/sys/fs/cgroup", name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def _affordable(count: int) -> int:
    """Returns how many of `count` new workers fit in a quarter of the free address space.

    The rest is for the job and for LLVM, which ends the process if it runs out of memory.
    """
    stack_limit, _ = resource.getrlimit(resource.RLIMIT_STACK)  # also the size of a thread's stack
    stack_bytes = _USUAL_STACK_BYTES if stack_limit == resource.RLIM_INFINITY else stack_limit
    while count > 0 and not memory.has_address_space(4 * count * (stack_bytes + abi.SCRATCH_BYTES)):
        count = count * 3 // 4
    return count


class Workers:
    """Owns the pool's threads. `threads` counts the calling thread, which works too."""

    def __init__(self, work_function: int) -> None:
        self._work_function = work_function
        self._libc = ctypes.CDLL(None)
        self.pool = abi.Pool()
        self.threads = environment.integer("NPUJIT_NUM_THREADS", usable_cores(), 1, MOST_THREADS)
        self.restart()

    def restart(self) -> None:
        """Starts from no threads, as a forked child must."""
        self._started: list[tuple[abi.Worker, NDArray]] = []
        self.pool.words[:] = 0
        self.pool["main_thread"] = threading.main_thread().ident or 0
        for field, initialise in [("mutex", "pthread_mutex_init"), ("wakeup", "pthread_cond_init")]:
            address = self.pool.address + 8 * abi.Pool.FIELDS.index(field)
            getattr(self._libc, initialise)(ctypes.c_void_p(address), None)
        self.resize(self.threads)

    def resize(self, threads: int) -> None:
        """Surplus workers stay asleep. If the system refuses a thread, the others do its share."""
        self.threads = self.pool["threads"] = threads
        self.pool["spins"] = _SPINS if threads <= usable_cores() else 0
        for _ in range(_affordable(threads - 1 - len(self._started))):
            if not self._start_worker():
                break

    def _start_worker(self) -> bool:
        try:
            worker = abi.Worker()
            scratch = memory.aligned_empty((abi.SCRATCH_BYTES,), np.dtype(np.uint8))
        except MemoryError:
            return False
        worker["pool"], worker["number"] = self.pool.address, len(self._started)
        worker["scratch"] = scratch.ctypes.data
        self._started.append((worker, scratch))
        is_refused = self._libc.pthread_create(
            ctypes.byref(ctypes.c_void_p()),
            None,
            ctypes.c_void_p(self._work_function),
            ctypes.c_void_p(worker.address),
        )
        if is_refused:
            self._started.pop()
        return not is_refused
