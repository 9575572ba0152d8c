"""The data for one input: the rows of an array, or the files of a folder."""

from __future__ import annotations

import math
import os
import pathlib
import re
from typing import TypeAlias

import numpy as np

from npujit.inference.definition import shape_text
from npujit.inference.inputs import allows, fits
from npujit.inference.offline import npy
from npujit.inference.offline.conversion import converted
from npujit.onnx.value_info import ValueInfo
from npujit.runtime.dtypes import NDArray, Shape
from npujit.runtime.errors import FileError, ShapeError

SAMPLE_SUFFIXES = (".npy", ".bin")


def is_raw(name: str) -> bool:
    return name.lower().endswith(".bin")


def _fits_as_sample(input: ValueInfo, shape: Shape) -> bool:
    return input.shape is None or allows(input.shape[1:], shape)


def _wanted(input: ValueInfo) -> str:
    return f"the input {input.name!r} is {input.dtype}{shape_text(input.shape)}"


class Rows:
    def __init__(self, input: ValueInfo, data: NDArray | npy.NpyFile, origin: str) -> None:
        self.input, self.origin, self._data = input, origin, data
        self.path = data.path if isinstance(data, npy.NpyFile) else None
        self.count = data.shape[0] if data.shape else None

    def label(self, row: int) -> str:
        return f"Row {row} of {self.origin}" if self.count else self.origin

    def whole(self) -> NDArray:
        return converted(np.asarray(self._data), self.input, self.label)

    def read(self, rows: range) -> NDArray:
        if not _fits_as_sample(self.input, self._data.shape[1:]):
            raise ShapeError(
                f"The shape of {self.origin} is {shape_text(self._data.shape)}, and "
                f"{_wanted(self.input)}. Give one sample in each row."
            )
        part = self._data[rows.start : rows.stop]
        return converted(part, self.input, lambda row: self.label(rows.start + row))


class Files:
    """One sample in each, with or without a leading axis of 1."""

    def __init__(self, input: ValueInfo, folder: pathlib.Path, names: list[str]) -> None:
        self.input, self.path, self.names = input, folder, names
        self.origin, self.count = str(folder), len(names)

    @classmethod
    def in_folder(cls, input: ValueInfo, folder: pathlib.Path) -> Files:
        with npy.reading(folder), os.scandir(folder) as entries:
            names = [
                entry.name
                for entry in entries
                if entry.name.lower().endswith(SAMPLE_SUFFIXES)
                and not entry.name.startswith(".")  # macOS leaves a ._a.npy beside a.npy
                and not entry.is_dir()
            ]
        if not names:
            raise FileError(f"{folder} has no .npy or .bin files. Name the folder that holds them.")
        return cls(input, folder, sorted(names, key=_counting_order))

    def label(self, row: int) -> str:
        return str(self.path / self.names[row])

    def whole(self) -> NDArray:
        if self.count == 1 and not is_raw(self.names[0]):
            array = self._load(0)
            if fits(self.input, array):
                return array
        rows = self.read(range(self.count))
        return rows.reshape(()) if self.input.shape == () and self.count == 1 else rows

    def has_batch_axis(self) -> bool:
        return self._load(0).ndim == len(self.input.shape or ()) > 0

    def read(self, rows: range) -> NDArray:
        parts = [*map(self._as_row, rows)]
        for row, part in zip(rows, parts, strict=True):
            if part.shape != parts[0].shape:
                raise ShapeError(
                    f"{self.label(row)} has a sample of shape {shape_text(part.shape[1:])}, and "
                    f"{self.label(rows.start)} one of {shape_text(parts[0].shape[1:])}. Pad them "
                    "alike, or use a batch size of 1, which compiles for each shape."
                )
        return np.concatenate(parts)

    def _as_row(self, row: int) -> NDArray:
        array = self._load(row)
        if _fits_as_sample(self.input, array.shape):
            return array[np.newaxis]
        if array.shape[:1] == (1,) and _fits_as_sample(self.input, array.shape[1:]):
            return array
        raise ShapeError(
            f"{self.label(row)} has shape {shape_text(array.shape)}, which is not one sample: "
            f"{_wanted(self.input)}."
        )

    def _load(self, row: int) -> NDArray:
        path = self.path / self.names[row]
        if not os.path.isfile(path):  # opening a pipe would wait for ever
            raise FileError(f"{path} is not a regular file. Is it a broken link?")
        if is_raw(path.name):
            return _read_raw(path, self.input)
        return converted(np.asarray(npy.NpyFile(path)), self.input, lambda _: str(path))


Column: TypeAlias = Rows | Files


def _read_raw(path: pathlib.Path, input: ValueInfo) -> NDArray:
    """The file has no header, so its size decides the one dimension that may be open."""
    shape = [n if isinstance(n, int) else -1 for n in (input.shape or ())[1:]]
    if input.shape is None or shape.count(-1) > 1:
        raise ShapeError(
            f"{path} is raw data with no shape, and {_wanted(input)}. "
            "Give the sizes with --input_shape."
        )
    unit = abs(math.prod(shape)) * input.dtype.itemsize
    with npy.reading(path):
        size = path.stat().st_size
        if not (size and unit and size % unit == 0 if -1 in shape else size == unit):
            raise ShapeError(
                f"{path} has {size:,} bytes, and a sample has "
                f"{'a multiple of ' if -1 in shape else ''}{unit:,}: {_wanted(input)}. "
                "A .bin file must already have that dtype."
            )
        return np.fromfile(path, input.dtype).reshape(shape)


def _counting_order(name: str) -> tuple[str, str]:
    """Puts 2.npy before 10.npy."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name
