"""Large constant arrays, by key: each is in memory once, and is mapped from disk where it can be.

A model's own file is never mapped, since its user may overwrite it while the model is in use. Its
weights are copied to the store, or else to nameless temporary files, and those are mapped.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import weakref
from collections.abc import Iterable, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import xxhash

from npujit.runtime import memory, threads
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.cache import hashing, store, version

SMALL_BYTES = 4096  # An array up to this size is copied to where it is needed, and never shared.
UNSPILLED_BYTES = 4 * 2**20  # A model this small is loaded without touching the disk.
# Linux caches a file in blocks as large as the writes that made it, and maps a whole block when one
# byte is read. So reading 16 rows of an embedding that was written at once takes 32 MiB.
_BYTES_PER_WRITE = 2**17
_CONTENT = "="  # It starts a key that hashes the values, and not the way they were derived.
_SPARE_DISK_BYTES = 2**30  # The store never takes a disk's last room from the user's own files.

shared: weakref.WeakValueDictionary[str, NDArray] = weakref.WeakValueDictionary()

# Python's mmap objects each hold a file descriptor, and a model may have thousands of weights.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Weight(NamedTuple):
    """An array, and a key that no array with other values has."""

    key: str
    values: NDArray


class _Mapping:
    """A whole file, mapped read-only for as long as an array refers to it."""

    def __init__(self, file: BinaryIO, key: str, type: TensorType) -> None:
        self.key, self.type = key, type
        self.unchecked_entry: str | None = None  # Its name in the store, until its checksum holds.
        self.size = os.fstat(file.fileno()).st_size
        flags = mmap.PROT_READ, mmap.MAP_SHARED
        self.address = _libc.mmap(None, self.size, *flags, file.fileno(), 0)
        if self.address == -1:
            error = OSError(ctypes.get_errno(), "The file cannot be mapped")
            memory.require_address_space(self.size)
            raise error
        # Kernels on other threads may still read it while Python shuts down.
        weakref.finalize(self, _libc.munmap, self.address, self.size).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "shape": (self.size,),
            "typestr": "|u1",
            "data": (self.address, True),
        }

    def array(self) -> NDArray:
        return np.asarray(self)[: self.type.nbytes].view(self.type.dtype).reshape(self.type.shape)

    def hash_segment(self, start: int) -> bytes:
        """Leaves none of the segment in memory, since kernels may read only a few of its rows."""
        digest = hashing.of_segment(np.asarray(self).data[: self.type.nbytes], start)
        size = min(hashing.SEGMENT_BYTES, self.size - start)
        _libc.madvise(self.address + start, size, mmap.MADV_DONTNEED)
        return digest

    def stated_checksum(self) -> bytes:
        checksum = np.asarray(self)[self.type.nbytes :].tobytes()
        _libc.madvise(self.address, self.size, mmap.MADV_DONTNEED)
        return checksum


def _mapping_of(array: NDArray) -> _Mapping | None:
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, _Mapping) else None


def _bytes_of(array: NDArray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def content_key(array: NDArray) -> str:
    type = TensorType(array.shape, array.dtype)
    mapping = _mapping_of(array)
    if mapping and mapping.type == type and array.flags.c_contiguous:  # It is the whole weight.
        return mapping.key
    digest = hashing.of_bytes(_bytes_of(array))
    release_pages(array)
    return _key_of(type, digest)


def _key_of(type: TensorType, digest: bytes) -> str:
    return f"{_CONTENT}{type}{digest.hex()}"


def _entry_name(key: str) -> str:
    """A packed weight's key says how it was derived, and only the code says what that means."""
    code = "any" if key.startswith(_CONTENT) else version.current()
    return f"{xxhash.xxh3_128_hexdigest(f'{code} {key}'.encode())}.weight"


def save(weight: Weight) -> bool:
    """Returns whether the store now has the weight."""
    name = _entry_name(weight.key)
    if store.WEIGHTS.find(name):
        return True
    if not version.current() or not _has_room(weight.values):
        return False
    is_saved = store.WEIGHTS.write(name, _bytes_of(weight.values))
    release_pages(weight.values)
    return is_saved


def _has_room(array: NDArray) -> bool:
    root = store.root().absolute()
    for folder in (root, *root.parents):  # The cache's own does not exist before the first write.
        with contextlib.suppress(OSError):
            disk = os.statvfs(folder)
            return disk.f_bavail * disk.f_frsize >= array.nbytes + _SPARE_DISK_BYTES
    return False


def map_unchecked(key: str, type: TensorType) -> NDArray | None:
    """Maps a stored weight and reads none of it. Call `are_intact` before using its values."""
    mapping = _map_entry(key, type)
    return mapping.array() if mapping else None


def _map_entry(key: str, type: TensorType) -> _Mapping | None:
    name = _entry_name(key)
    if not (path := store.WEIGHTS.find(name)):
        return None
    try:
        with path.open("rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size != type.nbytes + store.CHECKSUM_BYTES:
                store.WEIGHTS.discard(name)
                return None
            mapping = _Mapping(file, key, type)
    except OSError:
        return None
    mapping.unchecked_entry = name
    return mapping


def are_intact(arrays: Iterable[NDArray]) -> bool:
    """Checks mapped weights against their checksums, once. All damaged ones leave the store."""
    mappings = {_mapping_of(array) for array in arrays}
    unchecked = [mapping for mapping in mappings if mapping and mapping.unchecked_entry]
    segments = [
        (mapping, start)
        for mapping in unchecked
        for start in hashing.segment_starts(mapping.type.nbytes)
    ]
    found = threads.in_parallel(lambda segment: _Mapping.hash_segment(*segment), segments)
    digests: dict[_Mapping, list[bytes]] = {mapping: [] for mapping in unchecked}
    for (mapping, _), digest in zip(segments, found, strict=True):
        digests[mapping].append(digest)
    verdicts = [_check(mapping, digests[mapping]) for mapping in unchecked]
    return all(verdicts)


def _check(mapping: _Mapping, digests: Sequence[bytes]) -> bool:
    name = mapping.unchecked_entry
    if name is None:  # Another thread has just checked it.
        return True
    if mapping.stated_checksum() != store.checksum(name, hashing.combined(digests)):
        store.WEIGHTS.discard(name)
        return False
    mapping.unchecked_entry = None
    return True


def find(key: str, type: TensorType) -> NDArray | None:
    """Returns the weight that a living program already has, or else the store's."""
    if (array := shared.get(key)) is not None:
        return array
    array = map_unchecked(key, type)
    if array is None or not are_intact([array]):
        return None
    return shared.setdefault(key, array)


def spilled(weights: Iterable[tuple[str, NDArray]]) -> dict[str, NDArray]:
    """Moves a model's weights out of memory, one at a time. Kernels mostly read packed forms."""
    arrays, total = {}, 0
    for name, array in weights:
        total += array.nbytes
        is_spilled = total > UNSPILLED_BYTES and array.nbytes > SMALL_BYTES
        arrays[name] = spill(array) if is_spilled else array
    return arrays


def spill(array: NDArray) -> NDArray:
    """Returns a mapped copy of the array. One that no disk has room for stays in memory."""
    type = TensorType(array.shape, array.dtype)
    digest = hashing.of_bytes(_bytes_of(array))
    key = _key_of(type, digest)
    if (stored := find(key, type)) is not None:
        return stored
    name, content = _entry_name(key), _bytes_of(array)
    is_written = _has_room(array) and store.WEIGHTS.write(name, content, digest, _BYTES_PER_WRITE)
    if is_written and (mapping := _map_entry(key, type)):
        mapping.unchecked_entry = None  # It has only just been written.
        return shared.setdefault(key, mapping.array())
    return _in_temporary_file(array, key, type)


def _in_temporary_file(array: NDArray, key: str, type: TensorType) -> NDArray:
    import tempfile

    try:
        with tempfile.TemporaryFile() as file:
            file.write(_bytes_of(array))
            file.flush()
            return _Mapping(file, key, type).array()
    except OSError:
        return array


def release_pages(array: NDArray) -> None:
    """Drops a mapped array's pages after a pass over it. Reading it brings them in again."""
    if mapping := _mapping_of(array):
        _libc.madvise(mapping.address, mapping.size, mmap.MADV_DONTNEED)
