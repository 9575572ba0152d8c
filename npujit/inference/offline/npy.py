"""NumPy's files: `.npy` read some rows at a time, and `.npz`."""

from __future__ import annotations

import contextlib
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

from npujit.runtime.dtypes import DType, NDArray, Shape
from npujit.runtime.errors import FileError, NpujitError

_WINDOW_BYTES = 8 * 2**20  # of a Fortran-ordered file, where each read visits every column
_DAMAGE = (ValueError, EOFError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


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


class _Header(NamedTuple):
    shape: Shape
    is_fortran: bool
    dtype: DType


def _read_header(file: IO[bytes], size: int, origin: object) -> _Header:
    formats = np.lib.format
    is_short = formats.read_magic(file) == (1, 0)
    header = _Header(
        *(formats.read_array_header_1_0 if is_short else formats.read_array_header_2_0)(file)
    )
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
    return header


def header_of(shape: Shape, dtype: DType) -> bytes:
    """What `np.save` puts before such an array."""
    content, description = io.BytesIO(), np.lib.format.dtype_to_descr(dtype)
    fields = {"descr": description, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(content, fields)
    return content.getvalue()


class NpyFile:
    """Slices like an array. It is not mapped, since mapped pages count as the process's memory."""

    def __init__(self, path: pathlib.Path) -> None:
        self.path = path
        with reading(path), path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            self.shape, self._is_fortran, self.dtype = _read_header(file, size, path)
            self._start = file.tell()
        self._window_rows, self._window = range(0), np.empty(0)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray:
        with reading(self.path):
            return np.asarray(np.load(self.path), dtype)

    def __getitem__(self, wanted: slice) -> NDArray:
        rows, width = range(self.shape[0])[wanted], math.prod(self.shape[1:])
        if not self._is_fortran or not rows:
            flat = self._read([rows.start * width], len(rows) * width)
            return flat.reshape(len(rows), *self.shape[1:])
        if rows[0] not in self._window_rows or rows[-1] not in self._window_rows:
            count = max(len(rows), _WINDOW_BYTES // max(1, width * self.dtype.itemsize))
            held = range(self.shape[0])[rows.start : rows.start + count]
            columns = self._read([held.start + n * self.shape[0] for n in range(width)], len(held))
            self._window_rows, self._window = held, columns.reshape(*self.shape[:0:-1], len(held)).T
        return self._window[rows.start - self._window_rows.start :][: len(rows)]

    def _read(self, starts: list[int], length: int) -> NDArray:
        """A run of `length` elements from each start."""
        with reading(self.path), self.path.open("rb") as file:
            runs = np.empty((len(starts), length * self.dtype.itemsize), np.uint8)
            for start, run in zip(starts, runs, strict=True):
                file.seek(self._start + start * self.dtype.itemsize)
                if file.readinto(run.data) != len(run):
                    raise EOFError("it became shorter while it was being read")
        return runs.view(self.dtype)


def npz_members(path: pathlib.Path) -> dict[str, Callable[[], NDArray]]:
    """What loads each array, by name, so that the unused ones cost nothing."""

    def loader(member: zipfile.ZipInfo) -> Callable[[], NDArray]:
        def load() -> NDArray:
            origin = f"{member.filename!r} in {path}"
            with reading(origin), zipfile.ZipFile(path) as archive, archive.open(member) as file:
                _read_header(file, member.file_size, origin)
                file.seek(0)
                return np.lib.format.read_array(file)

        return load

    with reading(path), zipfile.ZipFile(path) as archive:
        members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
    return {member.filename.removesuffix(".npy"): loader(member) for member in members}
