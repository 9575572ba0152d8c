"""Device memory: a pool of blocks, so that a call does not pay the page faults of fresh ones."""

from __future__ import annotations

import collections
import math
import threading
import weakref

import numpy as np

from npujit.runtime.dtypes import DType, NDArray, Shape
from npujit.runtime.errors import ACL_OUT_OF_MEMORY, OutOfMemoryError

ALIGNMENT = 64
SMALLEST_POOLED_BYTES = 2048  # below this NumPy's own free lists are quicker than ours
_IDLE_LIMIT_BYTES = 2**30


class _Lease(weakref.ref[NDArray]):
    """Dies with the last array, or view of one, that can reach the block."""

    __slots__ = ("block", "owner")
    block: memoryview
    owner: Memory


class Memory:
    """One device's account. The blocks behind it are shared by all devices."""

    def __init__(self, name: str, limit_bytes: int) -> None:
        self._name = name
        self._limit = limit_bytes
        self._in_use = 0
        self._peak = 0

    def allocate(self, shape: Shape, dtype: DType) -> NDArray:
        count = math.prod(shape)
        size = count * dtype.itemsize
        if size < SMALLEST_POOLED_BYTES:
            return np.empty(shape, dtype)
        with _pool.lock:
            _pool.reclaim()
            size = _size_class(size)
            if self._in_use + size > self._limit:
                raise self._out_of_memory(size, f"{self._in_use:,} of {self._limit:,} are in use")
            try:
                root = _pool.lease(size, dtype, count, self)
            except MemoryError:
                raise self._out_of_memory(size, "the host that emulates it is full") from None
            self._in_use += size
            self._peak = max(self._peak, self._in_use)
        return root.reshape(shape)

    def copy_of(self, array: NDArray) -> NDArray:
        copy = self.allocate(array.shape, array.dtype)
        copy[...] = array
        return copy

    def stats(self) -> dict[str, int]:
        with _pool.lock:
            _pool.reclaim()
            return {
                "bytes_in_use": self._in_use,
                "peak_bytes_in_use": self._peak,
                "bytes_limit": self._limit,
            }

    def _out_of_memory(self, size: int, why: str) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"{self._name} cannot allocate {size:,} bytes: {why}. "
            "Drop results that you no longer need, or use a smaller batch.",
            ACL_OUT_OF_MEMORY,
        )


def _size_class(size: int) -> int:
    """Rounds up by at most a sixteenth, so that similar shapes share blocks."""
    step = 1 << (size.bit_length() - 5)
    return -(-size // step) * step


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._idle: dict[int, list[memoryview]] = {}  # the least recently returned size first
        self._idle_bytes = 0
        self._leases: dict[int, _Lease] = {}
        # The weak references' callback is a built-in method, so no Python runs in a finaliser.
        self._returned: collections.deque[_Lease] = collections.deque()

    def lease(self, size: int, dtype: DType, count: int, owner: Memory) -> NDArray:
        block = self._take_idle(size) if size in self._idle else _aligned_block(size)
        root = np.frombuffer(block, dtype, count)
        lease = _Lease(root, self._returned.append)
        lease.block, lease.owner = block, owner
        self._leases[id(lease)] = lease
        return root

    def reclaim(self) -> None:
        while self._returned:
            lease = self._returned.popleft()
            del self._leases[id(lease)]
            size = len(lease.block)
            lease.owner._in_use -= size
            self._idle[size] = blocks = self._idle.pop(size, [])
            blocks.append(lease.block)
            self._idle_bytes += size
            self.trim(_IDLE_LIMIT_BYTES)

    def trim(self, idle_bytes: int) -> None:
        while self._idle_bytes > idle_bytes:
            self._take_idle(next(iter(self._idle)))

    def _take_idle(self, size: int) -> memoryview:
        block = self._idle[size].pop()
        if not self._idle[size]:
            del self._idle[size]
        self._idle_bytes -= size
        return block


def aligned_empty(shape: Shape, dtype: DType) -> NDArray:
    """Unpooled memory that starts on a cache line."""
    count = math.prod(shape)
    return np.frombuffer(_aligned_block(count * dtype.itemsize), dtype, count).reshape(shape)


def _aligned_block(size: int) -> memoryview:
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw.data[start : start + size]


def release_idle() -> None:
    with _pool.lock:
        _pool.reclaim()
        _pool.trim(0)


_pool = _Pool()
