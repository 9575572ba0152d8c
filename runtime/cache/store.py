"""Folders of entries. A name and bytes go in, and the same bytes or nothing come out.

An entry is one file: the content, then a checksum of the name and the content. It appears by an
atomic rename and never changes, so any number of processes share a folder without a lock.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pathlib
from collections.abc import Callable
from typing import NamedTuple

import xxhash

from npujit.runtime.base import environment, files, locks
from npujit.runtime.base.errors import warn
from npujit.runtime.cache import hashing

CHECKSUM_BYTES = 16
_BLOCK_BYTES = 4096  # A file takes whole blocks of the disk.
_DEFAULT_CODE_BYTES = 512 * 2**20
_WEIGHTS_PER_CODE = 16
# Eviction goes on to this share of the limit, so that the next writes need no scan of the folder.
_SHARE_AFTER_EVICTION = 0.9
# This file grows by one byte for each block that is written. Appending is atomic, so its size is
# a running total that every process can keep.
_TALLY = ".tally"
# A scan can miss an entry that is being renamed, and two at once can lose a count. So a process's
# threads take turns at those steps. Between processes, the next eviction corrects such an error.
_counting = locks.held_across_fork()


class Entry(NamedTuple):
    path: pathlib.Path
    blocks: int
    last_used_ns: int

    @property
    def nbytes(self) -> int:
        return self.blocks * _BLOCK_BYTES


def root() -> pathlib.Path:
    return _subfolder("")


def _subfolder(name: str) -> pathlib.Path:
    try:
        folder = os.environ.get("NPUJIT_CACHE_DIR") or _users_cache_folder()
        return _path(folder, name).expanduser()
    except RuntimeError:  # A user with no home gets a folder that cannot exist, so no disk cache.
        return _path(os.devnull, name)


@functools.lru_cache
def _path(folder: str, name: str) -> pathlib.Path:
    """Each of a model's weights asks for its folder, and parsing a path is slow."""
    return pathlib.Path(folder, name)


def _users_cache_folder() -> str:
    import platformdirs  # It takes 3 ms, which a job that names its folder need not pay.

    return platformdirs.user_cache_dir("npujit")


def checksum(name: str, digest: bytes) -> bytes:
    """Returns what ends the entry of this name, given the digest of its content."""
    return xxhash.xxh3_128_digest(name.encode() + digest)


class Store:
    """One folder, which keeps to its limit by dropping the least recently used entries."""

    def __init__(self, folder_name: str, limit: Callable[[], int]) -> None:
        self._folder_name = folder_name
        self.limit = limit

    @property
    def folder(self) -> pathlib.Path:
        return _subfolder(self._folder_name)

    def find(self, name: str) -> pathlib.Path | None:
        """Returns the entry's file, unchecked, and counts that as a use of it."""
        folder = self.folder
        path = folder / name
        try:
            if not (path.is_file() and is_private(folder)):
                return None
        except OSError:
            return None
        with contextlib.suppress(OSError):  # A read-only disk still gives hits.
            os.utime(path)
        return path

    def read(self, name: str) -> bytes | None:
        path = self.find(name)
        try:
            entry = path.read_bytes() if path else b""
        except OSError:
            return None
        content, stated = entry[:-CHECKSUM_BYTES], entry[-CHECKSUM_BYTES:]
        return content if stated == checksum(name, hashing.of_bytes(content)) else None

    def write(
        self,
        name: str,
        content: bytes | memoryview,
        digest: bytes | None = None,
        bytes_per_write: int = 2**30,
    ) -> bool:
        """Returns whether the entry was written. A caller that has the digest spares a pass."""
        folder, limit = self.folder, self.limit()
        blocks = _blocks(len(content) + CHECKSUM_BYTES)
        if blocks * _BLOCK_BYTES > limit * _SHARE_AFTER_EVICTION:
            return False
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not is_private(folder):
                return False
            with contextlib.ExitStack() as publishing:
                file = publishing.enter_context(files.replacing(folder / name, is_durable=False))
                # It has its full size from the start, so that other writers' scans count it.
                file.truncate(len(content) + CHECKSUM_BYTES)
                self._make_room(blocks, limit // _BLOCK_BYTES)
                for start in range(0, len(content), bytes_per_write):
                    file.write(content[start : start + bytes_per_write])
                file.write(checksum(name, digest or hashing.of_bytes(content)))
                with _counting:
                    publishing.close()
        except OSError:
            return False
        return True

    def discard(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self.folder / name).unlink()

    def entries(self) -> list[Entry]:
        """Lists every file that takes room, also what a killed process left half written."""
        found = []
        for path in self.folder.rglob("*"):
            with contextlib.suppress(OSError):  # Another process has just removed it.
                if path.is_file() and path.name != _TALLY:
                    status = path.stat()
                    found.append(Entry(path, _blocks(status.st_size), status.st_mtime_ns))
        return found

    def clear(self) -> None:
        """Removes every entry. A process that has one mapped keeps its content."""
        for entry in self.entries():
            entry.path.unlink(missing_ok=True)
        (self.folder / _TALLY).unlink(missing_ok=True)

    def _make_room(self, blocks: int, most_blocks: int) -> None:
        with _counting, (self.folder / _TALLY).open("ab", buffering=0) as tally:
            is_new = tally.tell() == 0  # The folder may then hold entries that nobody counted.
            tally.write(bytes(blocks))
            counted = tally.tell()
            if is_new or counted > most_blocks:
                kept = self._evict(int(most_blocks * _SHARE_AFTER_EVICTION))
                added_meanwhile = max(0, tally.seek(0, os.SEEK_END) - counted)
                tally.truncate(kept + added_meanwhile)

    def _evict(self, most_blocks: int) -> int:
        """Returns the number of blocks that stay."""
        entries = sorted(self.entries(), key=lambda entry: entry.last_used_ns)
        total = sum(entry.blocks for entry in entries)
        for entry in entries:
            if total <= most_blocks:
                break
            entry.path.unlink(missing_ok=True)
            total -= entry.blocks
        return total


def _blocks(size: int) -> int:
    return -(-size // _BLOCK_BYTES)


def is_private(folder: pathlib.Path) -> bool:
    """Whoever can write to the folder decides which machine code this process runs."""
    status = folder.stat()
    is_ours_alone = status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022
    if not is_ours_alone:
        _warn_once(folder)
    return is_ours_alone


@functools.cache
def _warn_once(folder: pathlib.Path) -> None:
    warn(
        f"Nothing is cached in {folder}, because other users can write to it. "
        "Make it yours alone (chmod 700), or set NPUJIT_CACHE_DIR to another folder."
    )


def _code_limit() -> int:
    return environment.integer("NPUJIT_CACHE_BYTES", _DEFAULT_CODE_BYTES, 0, 2**60)


def _weight_limit() -> int:
    default = _WEIGHTS_PER_CODE * _code_limit()
    return environment.integer("NPUJIT_WEIGHT_CACHE_BYTES", default, 0, 2**60)


CODE = Store("objects", _code_limit)
WEIGHTS = Store("weights", _weight_limit)
