"""Hashes large contents on several cores. Bytes or a file go in, and a 128-bit digest comes out.

Hashing is most of what a warm start does with a model. A content is cut into segments, which
threads hash at once, and its digest is that of the segments' digests.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np
import xxhash

from npujit.runtime.threads import in_parallel

SEGMENT_BYTES = 4 * 2**20
_CHUNK_BYTES = 2**18  # It stays in the CPU's cache between being read and being hashed.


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
            chunk = np.empty(_CHUNK_BYTES, np.uint8).data
            position, end = start, start + SEGMENT_BYTES
            while count := os.preadv(file.fileno(), [chunk[: end - position]], position):
                digest.update(chunk[:count])
                position += count
            return digest.digest()

        size = os.fstat(file.fileno()).st_size
        return combined(in_parallel(of_segment_at, segment_starts(size)))
