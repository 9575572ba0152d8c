"""Allocates device memory: a shape and a dtype go in, and an array comes out.

Freed blocks are kept in a pool, so that a call does not pay the page faults of fresh ones.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import gc
import math
import mmap
import weakref
from collections.abc import Callable, Iterable

import numpy as np

from npujit.runtime.base import locks
from npujit.runtime.base.dtypes import DType, NDArray, Shape, TensorType
from npujit.runtime.base.errors import ACL_OUT_OF_MEMORY, OutOfMemoryError

ALIGNMENT = 64
SMALLEST_POOLED_BYTES = 2048  # Below this, NumPy's own free lists are quicker than ours.
# With the caches cold after a kernel, the pool takes 13 microseconds: a tenth of a large GEMV.
_SMALLEST_POOLED_RESULT_BYTES = 2**15
_IDLE_LIMIT_BYTES = 2**30


class _Lease(weakref.ref[NDArray]):
    """A lease is a weak reference that dies with the last array or view that can reach a block."""

    __slots__ = ("block", "key", "owner", "size")
    block: memoryview | None  # It is None if the memory is not the pool's.
    key: int
    owner: Memory
    size: int


class Memory:
    """Counts one device's bytes against its limit. All devices share the pool of blocks."""

    def __init__(self, name: str, limit_bytes: int) -> None:
        self._name = name
        self.limit = limit_bytes
        self._in_use = 0
        self._peak = 0
        self._leases: dict[int, _Lease] = {}  # by the id of the array

    def allocate(self, shape: Shape, dtype: DType) -> NDArray:
        count = math.prod(shape)
        size = count * dtype.itemsize
        if size < SMALLEST_POOLED_BYTES:
            return np.empty(shape, dtype)
        with _pool.lock:
            self._require_room(size)
            try:
                block = _pool.take(_size_class(size))
            except MemoryError:
                raise self._out_of_memory(size, "the host that emulates it is full") from None
            root = np.frombuffer(block, dtype, count)
            self._charge(root, block)
        return root.reshape(shape)

    def allocator(self, type: TensorType) -> Callable[[], NDArray]:
        """Returns a function that allocates results of one type.

        For small ones it runs no Python.
        """
        is_small = type.nbytes < _SMALLEST_POOLED_RESULT_BYTES
        return functools.partial(np.empty if is_small else self.allocate, *type)

    def hold(self, constants: Iterable[NDArray]) -> None:
        """Counts a program's weights for as long as they live, once however many share them."""
        with _pool.lock:
            _pool.reclaim()
            new = {
                id(constant): constant
                for constant in constants
                if constant.nbytes >= SMALLEST_POOLED_BYTES and id(constant) not in self._leases
            }
            self._require_room(sum(constant.nbytes for constant in new.values()))
            for constant in new.values():
                self._charge(constant, None)

    def _require_room(self, size: int) -> None:
        _pool.reclaim()
        if self._in_use + size > self.limit:
            gc.collect()  # results that only a reference cycle keeps
            _pool.reclaim()
        if self._in_use + size > self.limit:
            raise self._out_of_memory(size, f"{self._in_use:,} of {self.limit:,} are in use")

    def _charge(self, array: NDArray, block: memoryview | None) -> None:
        lease = _Lease(array, _pool.returned.append)
        lease.block = block
        lease.key = id(array)
        lease.owner = self
        lease.size = array.nbytes
        self._leases[lease.key] = lease
        self._in_use += lease.size
        self._peak = max(self._peak, self._in_use)

    def refund(self, lease: _Lease) -> None:
        # This is one statement, so that Ctrl-C cannot make a lease count twice.
        self._in_use, lease.size = self._in_use - lease.size, 0
        if self._leases.get(lease.key) is lease:  # a newer array may have the same id by now
            del self._leases[lease.key]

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
                "bytes_limit": self.limit,
            }

    def _out_of_memory(self, size: int, why: str) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"{self._name} cannot allocate {size:,} bytes: {why}. "
            "Drop results that you no longer need, or use a smaller batch. A model can be split "
            "over devices, with npujit.load(source, device=[0, 1]) or --split 0,1.",
            ACL_OUT_OF_MEMORY,
        )


def _size_class(size: int) -> int:
    """Rounds up by at most a sixteenth, so that similar shapes share blocks."""
    step = 1 << (size.bit_length() - 5)
    return -(-size // step) * step


class _Pool:
    """Keeps the idle blocks.

    Ctrl-C can strike after any call, so each step leaves the counts right.
    """

    def __init__(self) -> None:
        self.lock = locks.held_across_fork()
        self._idle: dict[int, list[memoryview]] = {}  # the least recently returned size first
        self._idle_bytes = 0
        # The weak references' callback is a built-in method, so no Python runs in a finaliser.
        self.returned: collections.deque[_Lease] = collections.deque()

    def take(self, size: int) -> memoryview:
        """Returns a block of up to twice the size, so that varying shapes need few blocks."""
        if size in self._idle:
            return self._take_idle(size)
        near = [other for other in self._idle if size // 2 <= other <= 2 * size]
        if larger := [other for other in near if other > size]:
            return self._take_idle(min(larger))
        if near:
            self._take_idle(max(near))  # It is outgrown, as by a cache that gets longer.
        return _aligned_block(size)

    def reclaim(self) -> None:
        while self.returned:
            lease = self.returned[0]
            lease.owner.refund(lease)
            self.returned.popleft()
            if lease.block is not None:
                size = len(lease.block)
                blocks = self._idle.pop(size, [])
                blocks.append(lease.block)
                self._idle[size] = blocks
                self._idle_bytes += size
                self.trim(_IDLE_LIMIT_BYTES)

    def trim(self, idle_bytes: int) -> None:
        while self._idle and self._idle_bytes > idle_bytes:
            self._take_idle(next(iter(self._idle)))

    def _take_idle(self, size: int) -> memoryview:
        blocks = self._idle[size]
        if len(blocks) == 1:
            del self._idle[size]
        self._idle_bytes -= size
        return blocks.pop()


def aligned_empty(shape: Shape, dtype: DType) -> NDArray:
    """Returns memory that starts on a cache line, and that is neither pooled nor counted."""
    count = math.prod(shape)
    return np.frombuffer(_aligned_block(count * dtype.itemsize), dtype, count).reshape(shape)


def _aligned_block(size: int) -> memoryview:
    try:
        raw = np.empty(size + ALIGNMENT, np.uint8)
    except MemoryError:
        raise _host_is_full(size) from None
    start = -raw.ctypes.data % ALIGNMENT
    return raw.data[start : start + size]


def has_address_space(size: int) -> bool:
    """Returns whether `ulimit -v` leaves room for that many more bytes. Asking uses no memory."""
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=0).close()
    except OSError:
        return False
    return True


def release_free_heap() -> None:
    """Gives the system the pages that `malloc` holds free, where the C library can."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(ctypes.c_size_t(0))


def require_address_space(size: int) -> None:
    if not has_address_space(size):
        raise _host_is_full(size)


def _host_is_full(size: int) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"The host has no room for {size:,} more bytes. "
        "Free some memory, or raise the process's limit (ulimit -v).",
        ACL_OUT_OF_MEMORY,
    )


def release_idle() -> None:
    with _pool.lock:
        _pool.reclaim()
        _pool.trim(0)


_pool = _Pool()
