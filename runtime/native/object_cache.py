"""Object code by content: recent entries in memory, more of them on disk.

A damaged entry is a miss, and a disk that cannot be written is no error.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pathlib

import cachetools
import platformdirs

from npujit.runtime import environment, files
from npujit.runtime.errors import warn

_CHECKSUM_BYTES = 32
_DISK_BYTES = 512 * 2**20
_FOLDERS = 256  # each keeps to its share of the limit, so a write looks at few entries
_recent: cachetools.LRUCache[str, bytes] = cachetools.LRUCache(32 * 2**20, getsizeof=len)


def key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def directory() -> pathlib.Path:
    try:
        root = os.environ.get("NPUJIT_CACHE_DIR") or platformdirs.user_cache_dir("npujit")
        return pathlib.Path(root).expanduser() / "objects"
    except RuntimeError:  # a user with no home gets a folder that cannot exist, so no disk cache
        return pathlib.Path(os.devnull, "objects")


def _is_private() -> bool:
    """Whoever can write to the folder decides which machine code this process runs."""
    status = directory().stat()
    is_private = status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022
    if not is_private:
        _warn_once(directory())
    return is_private


@functools.lru_cache(maxsize=1)
def _warn_once(folder: pathlib.Path) -> None:
    warn(
        f"Compiled code is not cached in {folder}, because other users can write to it. "
        "Make it yours alone (chmod 700), or set NPUJIT_CACHE_DIR to another folder."
    )


def _path(name: str) -> pathlib.Path:
    return directory() / name[:2] / name


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def read(name: str) -> bytes | None:
    if name in _recent:
        return _recent[name]
    try:
        entry = _path(name).read_bytes() if _is_private() else b""
    except OSError:
        return None
    checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if checksum != _checksum(name, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(_path(name))  # the least recently used entries are the first to go
    _remember(name, code)
    return code


def _remember(name: str, code: bytes) -> None:
    if len(code) <= _recent.maxsize:
        _recent[name] = code


def write(name: str, code: bytes) -> None:
    _remember(name, code)
    folder = _path(name).parent
    limit = environment.integer("NPUJIT_CACHE_BYTES", _DISK_BYTES, 0, 2**60)
    with contextlib.suppress(OSError):
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private():
            return
        folder.mkdir(mode=0o700, exist_ok=True)
        with files.replacing(folder / name, is_durable=False) as file:
            file.write(_checksum(name, code) + code)
        _prune(folder, limit // _FOLDERS)


def _prune(folder: pathlib.Path, room: int) -> None:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: -entry.stat().st_mtime_ns)
    for entry in entries:
        if (size := entry.stat().st_size) <= room:
            room -= size
        else:
            os.unlink(entry)


def forget_recent() -> None:
    _recent.clear()
