"""Object code by content: recent entries in memory, all of them on disk.

A damaged entry is a miss, and a disk that cannot be written is no error.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import pathlib
import tempfile

import cachetools
import platformdirs

_CHECKSUM_BYTES = 32
_recent: cachetools.LRUCache[str, bytes] = cachetools.LRUCache(32 * 2**20, getsizeof=len)


def key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def directory() -> pathlib.Path:
    root = os.environ.get("NPUJIT_CACHE_DIR") or platformdirs.user_cache_dir("npujit")
    return pathlib.Path(root).expanduser() / "objects"


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def read(name: str) -> bytes | None:
    if name in _recent:
        return _recent[name]
    try:
        entry = (directory() / name).read_bytes()
    except OSError:
        return None
    checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if checksum != _checksum(name, code):
        return None
    _recent[name] = code
    return code


def write(name: str, code: bytes) -> None:
    _recent[name] = code
    folder = directory()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, unfinished = tempfile.mkstemp(dir=folder, suffix=".part")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_checksum(name, code) + code)
            os.replace(unfinished, folder / name)
        finally:
            pathlib.Path(unfinished).unlink(missing_ok=True)


def forget_recent() -> None:
    _recent.clear()
