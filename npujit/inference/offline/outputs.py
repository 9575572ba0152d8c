"""Writes one output's rows to disk: to a `.npy` file, or a folder with a file for each sample."""

from __future__ import annotations

import collections
import math
import os
import pathlib
import re
import shutil
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from npujit.data import folders, npy
from npujit.inference.offline.columns import Files, is_raw
from npujit.runtime.base import files
from npujit.runtime.base.dtypes import NDArray, TensorType

_LONGEST_NAME_BYTES = 200  # file systems allow 255


def file_names(names: Sequence[str]) -> list[str]:
    """Returns names of visible entries directly in a folder. No two differ only in case."""
    plain = [
        re.sub(r"^[ .-]|[^\w .:-]", "_", name)
        .encode()[:_LONGEST_NAME_BYTES]
        .decode(errors="ignore")
        or "_"
        for name in names
    ]
    taken: set[str] = set()
    copies: collections.Counter[str] = collections.Counter()
    for number in sorted(range(len(names)), key=lambda n: plain[n] != names[n]):  # unchanged first
        stem = plain[number]
        while {plain[number].casefold(), f"{plain[number]}.npy".casefold()} & taken:
            copies[stem] += 1
            plain[number] = f"{stem}_{copies[stem]}"
        taken |= {plain[number].casefold(), f"{plain[number]}.npy".casefold()}
    return plain


class ArrayFile:
    """The file has its whole size from the start, and each batch fills its own part.

    It seeks and writes, since the pages of an `open_memmap` would count as this process's memory,
    and a full disk would end the process with SIGBUS.
    """

    def __init__(self, type: TensorType, axis: int | None, count: int, path: pathlib.Path) -> None:
        self.path, self._type, self._axis, self._count = path, type, axis, count
        self._header = npy.header_of(*type)

    def prepare(self) -> None:
        self.path.touch()
        with self.path.open("r+b") as file:
            file.write(self._header)
            file.truncate(len(self._header) + self._type.nbytes)

    def write(self, rows: range, array: NDArray) -> Iterator[NDArray]:
        """Yields what `read` will."""
        offsets, length = self._runs(rows)
        runs = array.ravel().view(np.uint8).reshape(len(offsets), length)
        with self.path.open("r+b") as file:
            for offset, run in zip(offsets, runs, strict=True):
                file.seek(offset)
                file.write(run.data)
                yield run

    def read(self, rows: range) -> Iterator[bytes]:
        offsets, length = self._runs(rows)
        with self.path.open("rb") as file:
            for offset in offsets:
                file.seek(offset)
                yield file.read(length)

    def sync(self) -> None:
        with self.path.open("r+b") as file:
            os.fsync(file.fileno())

    def publish(self, target: pathlib.Path) -> None:
        files.move(self.path, target)

    def recover(self, target: pathlib.Path) -> None:
        """Copies back what an interrupted `publish` had moved."""
        _copy_if_missing(target, self.path)

    def _runs(self, rows: range) -> tuple[Sequence[int], int]:
        """Returns the rows' offset for each position on the earlier axes, and their length."""
        start, axis, type = len(self._header), self._axis, self._type
        if axis is None or not type.nbytes:
            return [start], type.nbytes
        stride = type.nbytes // math.prod(type.shape[:axis])
        row = stride // self._count
        return range(start + rows.start * row, start + type.nbytes, stride), len(rows) * row


class SampleFolder:
    """Each file has the name and the format of its sample's. The rows of arrays have numbers."""

    def __init__(self, axis: int, samples: Files | None, count: int, path: pathlib.Path) -> None:
        self.path, self._axis = path, axis
        self.names = samples.names if samples else [f"{row}.npy" for row in range(count)]
        self._keeps_axis = samples is not None and samples.has_batch_axis()
        innermost = {name.rpartition("/")[0] for name in self.names}
        # They include ".", and each comes after its parent.
        self.subfolders = sorted(
            {each for name in innermost for each in pathlib.Path(name, "file").parents}
        )

    def prepare(self) -> None:
        """Makes the samples' tree, and clears out what an unfinished job on others has left."""
        for name in {*folders.files_under(self.path)}.difference(self.names):
            os.remove(self.path / name)
        for parent, _, _ in os.walk(self.path, topdown=False):
            if not os.listdir(parent):
                os.rmdir(parent)
        self.path.mkdir(exist_ok=True)
        self._make_tree(self.path)

    def write(self, rows: range, array: NDArray) -> Iterator[bytes]:
        """Yields what `read` will."""
        for row, sample in zip(rows, np.split(array, len(rows) or 1, self._axis), strict=False):
            if sample.shape[self._axis] == 1 and not self._keeps_axis:
                sample = sample.squeeze(self._axis)
            name = self.names[row]
            header = b"" if is_raw(name) else npy.header_of(sample.shape, sample.dtype)
            content = header + sample.tobytes()
            (self.path / name).write_bytes(content)
            yield content

    def read(self, rows: range) -> Iterator[bytes]:
        return ((self.path / self.names[row]).read_bytes() for row in rows)

    def sync(self) -> None:
        """It does nothing, since a sync of each small file would take longer than the job."""

    def publish(self, target: pathlib.Path) -> None:
        """A folder that is already there may hold other files, so it is added to."""
        if not target.is_dir():
            self.path.replace(target)
            return
        self._make_tree(target)
        for name in self.names:
            files.move(self.path / name, target / name)

    def recover(self, target: pathlib.Path) -> None:
        """Copies back what an interrupted `publish` had moved."""
        self.prepare()
        for name in self.names:
            _copy_if_missing(target / name, self.path / name)

    def _make_tree(self, root: pathlib.Path) -> None:
        for subfolder in self.subfolders:
            (root / subfolder).mkdir(exist_ok=True)


def _copy_if_missing(source: pathlib.Path, copy: pathlib.Path) -> None:
    if source.is_file() and not copy.exists():
        shutil.copyfile(source, copy)


Output: TypeAlias = ArrayFile | SampleFolder
