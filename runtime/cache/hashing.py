"""Hashes large contents on several cores. Bytes or a file go in, and a 128-bit digest comes out.

Hashing is most of what a warm start does with a model. A content is cut into segments, which
threads hash at once, and its digest is that of the segments' digests.
"""

from __future__ import annotations

import collections
import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import xxhash

from npujit.runtime import memory
from npujit.runtime.base import locks

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

SEGMENT_BYTES = 4 * 2**20
_CHUNK_BYTES = 2**18  # It stays in the CPU's cache between being read and being hashed.
_MOST_THREADS = 4  # Hashing is bound by memory, which a few cores keep busy.
# Each thread reserves a stack and a heap. Under a tight `ulimit -v`, the job needs that room more.
_ROOM_FOR_THREADS = 2 * 2**30


def segment_starts(size: int) -> range:
    return range(0, max(size, 1), SEGMENT_BYTES)


def of_segment(content: bytes | memoryview, start: int) -> bytes:
    return xxhash.xxh3_128_digest(content[start : start + SEGMENT_BYTES])


def combined(digests: Sequence[bytes]) -> bytes:
    """Returns a content's digest, given those of its segments."""
    if len(digests) == 1:
        return digests[0]
    # The seed keeps it apart from a short content that consists of these digests.
    return xxhash.xxh3_128_digest(b"".join(digests), seed=1)


def of_bytes(content: bytes | memoryview) -> bytes:
    if len(content) <= SEGMENT_BYTES:
        return xxhash.xxh3_128_digest(content)
    view = memoryview(content)
    starts = segment_starts(len(view))
    return combined(in_parallel(lambda start: of_segment(view, start), starts))


def of_file(path: os.PathLike[str]) -> bytes:
    """Reads the file, since mapping it would crash the process if its owner then truncated it."""
    with open(path, "rb", buffering=0) as file:

        def of_segment_at(start: int) -> bytes:
            digest = xxhash.xxh3_128()
            chunk = memoryview(bytearray(_CHUNK_BYTES))
            position, end = start, start + SEGMENT_BYTES
            while count := os.preadv(file.fileno(), [chunk[: end - position]], position):
                digest.update(chunk[:count])
                position += count
            return digest.digest()

        size = os.fstat(file.fileno()).st_size
        return combined(in_parallel(of_segment_at, segment_starts(size)))


def in_parallel(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Returns `function` of each item. It should release the GIL, and must be safe to repeat.

    Other threads only help. The caller does whatever they leave undone, so it raises their errors
    itself, and it finishes even if the system refuses every thread.
    """
    pending = collections.deque(range(len(items)))
    results: dict[int, _Result] = {}

    def work() -> None:
        with contextlib.suppress(Exception):  # `popleft` raises once nothing is pending.
            while True:
                number = pending.popleft()
                results[number] = function(items[number])

    helpers = []
    try:
        for _ in range(_helper_count(len(items))):
            helper = threading.Thread(target=work, name="npujit-cache")
            with contextlib.suppress(RuntimeError), locks.ctrl_c_deferred():
                helper.start()
                helpers.append(helper)
        work()
    finally:
        pending.clear()  # After Ctrl-C, each helper finishes only the item that it has.
        for helper in helpers:
            helper.join()
    return [
        results[number] if number in results else function(item)
        for number, item in enumerate(items)
    ]


def _helper_count(item_count: int) -> int:
    if item_count < 2 or not memory.has_address_space(_ROOM_FOR_THREADS):
        return 0
    return min(item_count, os.cpu_count() or 1, _MOST_THREADS) - 1
