"""Reads NumPy's files: some rows of a `.npy` at a time, or an array of a `.npz` whole.

A path goes in, and arrays come out. NumPy parses and writes every header. Only the rows are read
here, since NumPy can read a part of a file only by mapping it. Mapped pages count as the process's
memory, and a mapped file that someone saves again ends the process with SIGBUS.
"""

from __future__ import annotations

import contextlib
import functools
import io
import math
import os
import pathlib
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from npujit.runtime.base.dtypes import DType, NDArray, Shape
from npujit.runtime.base.errors import FileError, NpujitError

_WINDOW_BYTES = 8 * 2**20  # This much of a Fortran-ordered file is in memory at a time.
_DAMAGE = (EOFError, zipfile.BadZipFile, zlib.error)
_UNREADABLE = (ValueError, RuntimeError, tokenize.TokenError)  # such as an encrypted archive
_ZIP_MAGIC = b"PK"


@contextlib.contextmanager
def reading(origin: object) -> Iterator[None]:
    """Names the file in whatever goes wrong."""
    try:
        yield
    except NpujitError:
        raise
    except OSError as error:
        raise FileError(f"{origin} cannot be read: {error.strerror or error}.") from None
    except MemoryError:
        raise FileError(f"{origin} does not fit in memory. Only .npy files stream.") from None
    except _DAMAGE as error:
        raise FileError(
            f"{origin} is damaged, or was not written by np.save or np.savez ({error!s:.200})."
        ) from None
    except _UNREADABLE as error:
        raise FileError(f"{origin} cannot be read ({error!s:.200}).") from None


def stamp(path: pathlib.Path) -> int:
    """Returns a number that changes when the file is written, replaced or removed."""
    try:
        status = path.stat()
    except OSError:
        return 0
    return hash((status.st_ino, status.st_size, status.st_mtime_ns))


def check_unchanged(path: pathlib.Path, earlier_stamp: int) -> None:
    if stamp(path) != earlier_stamp:
        raise FileError(
            f"{path} changed while the job was running, so the results could mix two data sets. "
            "Run the job again when the data is complete."
        )


def _check_kind(file: IO[bytes], magic: bytes, writer: str, origin: object) -> None:
    """A file that starts otherwise is of another kind, and may well be intact."""
    start = file.read(len(magic))
    file.seek(0)
    if not magic.startswith(start):
        raise FileError(
            f"{origin} was not written by {writer}. npujit reads each file by its suffix: .npy, "
            ".npz, raw .bin samples, images, and .csv, .tsv, .jsonl or .parquet tables. Save the "
            "data as one of those."
        )
    if start != magic:
        raise EOFError(f"it has only {len(start)} bytes")


class _Header(NamedTuple):
    shape: Shape
    is_fortran: bool
    dtype: DType


def _read_header(file: IO[bytes], size: int, origin: object) -> _Header:
    """Reads up to the data, and checks that the rest of the file is exactly one array.

    `np.load` would allocate whatever a damaged header asks for, and would ignore a second array.
    """
    formats = np.lib.format
    _check_kind(file, formats.MAGIC_PREFIX, "np.save", origin)
    try:
        if formats.read_magic(file) == (1, 0):
            header = _Header(*formats.read_array_header_1_0(file))
        else:
            header = _Header(*formats.read_array_header_2_0(file))
    except ValueError:
        if file.tell() == size:
            raise FileError(f"{origin} is cut short: it ends inside its header.") from None
        raise
    if header.dtype.hasobject:
        raise FileError(
            f"{origin} holds pickled Python objects, which can run code when they are loaded. "
            "Save an array of numbers."
        )
    if min(header.shape, default=0) < 0:
        raise ValueError(f"its shape is {header.shape}")
    needed = file.tell() + math.prod(header.shape) * header.dtype.itemsize
    if size < needed:
        raise FileError(f"{origin} is cut short: it has {size:,} of {needed:,} bytes.")
    if size > needed:
        raise FileError(
            f"{origin} has {size - needed:,} more bytes after its array, as when np.save is called "
            "several times on one open file. Join the arrays with np.concatenate, and save once."
        )
    return header


def _read_whole(file: IO[bytes], size: int, origin: object) -> NDArray:
    _read_header(file, size, origin)
    file.seek(0)
    return np.lib.format.read_array(file)


def load(path: pathlib.Path) -> NDArray:
    with reading(path), path.open("rb") as file:
        return _read_whole(file, os.fstat(file.fileno()).st_size, path)


def header_of(shape: Shape, dtype: DType) -> bytes:
    """Returns what `np.save` puts before such an array, for a file that is filled bit by bit."""
    if dtype.name == "float8_e5m2":  # NumPy could not read back the name that it gives this one.
        dtype = np.dtype("V1")
    content, description = io.BytesIO(), np.lib.format.dtype_to_descr(dtype)
    fields = {"descr": description, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(content, fields)
    return content.getvalue()


class NpyFile:
    """It reads parts of an array, for as long as the file stays as it was when this was made."""

    def __init__(self, path: pathlib.Path) -> None:
        self.path, self._stamp = path, stamp(path)
        with reading(path), path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            self.shape, self._is_fortran, self.dtype = _read_header(file, size, path)
            self._start = file.tell()
        self._row_size = math.prod(self.shape[1:])
        self._window_rows = range(0)
        self._window = np.empty(0)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray:
        return np.asarray(load(self.path), dtype)

    def along(self, axis: int, rows: range) -> NDArray:
        """Returns these positions of an axis, which comes first in the result."""
        if axis == 0:
            return self._rows(rows)
        shape = self.shape[::-1] if self._is_fortran else self.shape
        stored = len(shape) - 1 - axis if self._is_fortran else axis
        outer, inner = shape[:stored], shape[stored + 1 :]
        starts = (n * shape[stored] + rows.start for n in range(math.prod(outer)))
        flat = self._read([n * math.prod(inner) for n in starts], len(rows) * math.prod(inner))
        part = flat.reshape(*outer, len(rows), *inner)
        return np.moveaxis(part.T if self._is_fortran else part, axis, 0)

    def _rows(self, rows: range) -> NDArray:
        if self._is_fortran and rows:
            return self._rows_from_window(rows)
        flat = self._read([rows.start * self._row_size], len(rows) * self._row_size)
        return flat.reshape(len(rows), *self.shape[1:])

    def _rows_from_window(self, rows: range) -> NDArray:
        """In Fortran order a read has to visit every column, so it takes many rows at once."""
        if rows[0] not in self._window_rows or rows[-1] not in self._window_rows:
            total, *row_shape = self.shape
            row_bytes = max(1, self._row_size * self.dtype.itemsize)
            count = max(len(rows), _WINDOW_BYTES // row_bytes)
            window_rows = range(rows.start, min(rows.start + count, total))
            starts = [column * total + rows.start for column in range(self._row_size)]
            columns = self._read(starts, len(window_rows))
            self._window = columns.reshape(*reversed(row_shape), len(window_rows)).T
            self._window_rows = window_rows
        first = rows.start - self._window_rows.start
        return self._window[first : first + len(rows)]

    def _read(self, starts: list[int], length: int) -> NDArray:
        """Returns a run of `length` elements from each start."""
        runs = np.empty((len(starts), length * self.dtype.itemsize), np.uint8)
        with reading(self.path), self.path.open("rb") as file:
            for start, run in zip(starts, runs, strict=True):
                file.seek(self._start + start * self.dtype.itemsize)
                file.readinto(run.data)
        check_unchanged(self.path, self._stamp)  # afterwards, to see a change during the read too
        return runs.view(self.dtype)


def npz_members(path: pathlib.Path) -> dict[str, Callable[[], NDArray]]:
    """Returns a loader for each array, by name, so that the unused ones cost nothing."""

    def load_member(name: str) -> NDArray:
        origin = f"{name!r} in {path}"
        with reading(origin), zipfile.ZipFile(path) as archive:
            check_unchanged(path, listed_stamp)
            with archive.open(name) as file:
                return _read_whole(file, archive.getinfo(name).file_size, origin)

    listed_stamp = stamp(path)
    with reading(path), path.open("rb") as file:
        _check_kind(file, _ZIP_MAGIC, "np.savez", path)
        with zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
    if len(set(names)) < len(names):
        raise FileError(f"{path} holds two arrays under one name. Join them, and save once.")
    return {name.removesuffix(".npy"): functools.partial(load_member, name) for name in names}
