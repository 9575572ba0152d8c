"""A column is the data for one input: the rows of an array, or the files of a folder.

A range of samples comes in, and an array of the input's dtype goes out, with a sample in each row.
A column's `axis` is where the input, and so an array that is given for it, holds the samples.
"""

from __future__ import annotations

import array
import contextlib
import math
import os
import pathlib
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from npujit.data import folders, npy
from npujit.data.conversion import converted
from npujit.inference.batching.split import without_axis
from npujit.inference.definition import shape_text
from npujit.inference.inputs import allows, fits
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.dtypes import NDArray, Shape
from npujit.runtime.base.errors import FileError, NpujitError, ShapeError


def is_raw(name: str) -> bool:
    return name.lower().endswith(".bin")


def _fits_as_sample(column: Column, shape: Shape) -> bool:
    declared = column.input.shape
    return declared is None or allows(without_axis(declared, column.axis), shape)


def _wanted(input: ValueInfo) -> str:
    return f"the input {input.name!r} is {input.dtype}{shape_text(input.shape)}"


class Rows:
    axis = 0

    def __init__(self, input: ValueInfo, data: NDArray | npy.NpyFile, origin: str) -> None:
        self.input, self.origin, self._data = input, origin, data
        self.path = data.path if isinstance(data, npy.NpyFile) else None

    @property
    def count(self) -> int | None:
        shape = self._data.shape
        return shape[min(self.axis, len(shape) - 1)] if shape else None

    def label(self, row: int) -> str:
        return f"Row {row} of {self.origin}" if self.count else self.origin

    def whole(self) -> NDArray:
        return converted(np.asarray(self._data), self.input, self.label)

    def read(self, rows: range) -> NDArray:
        data, axis = self._data, self.axis
        if len(data.shape) <= axis or not _fits_as_sample(self, without_axis(data.shape, axis)):
            advice = f"the samples along axis {axis}" if axis else "one sample in each row"
            raise ShapeError(
                f"The shape of {self.origin} is {shape_text(data.shape)}, and "
                f"{_wanted(self.input)}. Give {advice}."
            )
        if isinstance(data, npy.NpyFile):
            part = data.along(axis, rows)
        else:
            part = np.moveaxis(data, axis, 0)[rows.start : rows.stop]
        return converted(part, self.input, lambda row: self.label(rows.start + row))


class Files:
    """Each file holds one sample, with or without an axis of 1 for the batch."""

    axis = 0

    def __init__(self, input: ValueInfo, listing: folders.Listing) -> None:
        self.input, self.listing = input, listing
        self.path, self.names = listing.folder, listing.names
        self.origin, self.count = str(self.path), len(self.names)
        self._stamps = array.array("q", (npy.stamp(self.path / name) for name in self.names))

    def pair_with(self, first: Files) -> None:
        """Puts the samples in the order of their partners in `first`."""
        order = folders.partners(first.listing, self.listing)
        self.names = [self.names[position] for position in order]
        self._stamps = array.array("q", (self._stamps[position] for position in order))

    def label(self, row: int) -> str:
        return str(self.path / self.names[row])

    def whole(self) -> NDArray:
        if self.count == 1 and not is_raw(self.names[0]):
            only = self._load(0)
            if fits(self.input, only):
                return only
        rows = self.read(range(self.count))
        return rows.reshape(()) if self.input.shape == () and self.count == 1 else rows

    def has_batch_axis(self) -> bool:
        return self._load(0).ndim == len(self.input.shape or ()) > 0

    def has_several_shapes(self) -> bool:
        """It reads every sample's header, unless the input allows only one shape."""
        declared = self.input.shape
        if declared is not None and all(type(n) is int for n in without_axis(declared, self.axis)):
            return False
        shapes = set()
        for path in (self.path / name for name in self.names):
            # A bad sample stops the job in its own turn.
            with contextlib.suppress(NpujitError, OSError):
                if path.is_file():
                    is_npy = not is_raw(path.name)
                    shape = npy.NpyFile(path).shape if is_npy else _raw_shape(path, self)
                    shapes.add(self._sample_shape(shape, path))
            if len(shapes) > 1:
                return True
        return False

    def read(self, rows: range) -> NDArray:
        parts = [*map(self._as_row, rows)]
        for row, part in zip(rows, parts, strict=True):
            if part.shape != parts[0].shape:
                raise ShapeError(
                    f"{self.label(row)} has a sample of shape {shape_text(part.shape[1:])}, and "
                    f"{self.label(rows.start)} one of {shape_text(parts[0].shape[1:])}, so they "
                    "are not one array."
                )
        return np.concatenate(parts)

    def _as_row(self, row: int) -> NDArray:
        sample = self._load(row)
        return sample.reshape(1, *self._sample_shape(sample.shape, self.label(row)))

    def _sample_shape(self, shape: Shape, origin: object) -> Shape:
        if _fits_as_sample(self, shape):
            return shape
        inner = without_axis(shape, self.axis)
        if shape[self.axis : self.axis + 1] == (1,) and _fits_as_sample(self, inner):
            return inner
        raise ShapeError(
            f"{origin} has shape {shape_text(shape)}, which is not one sample: "
            f"{_wanted(self.input)}."
        )

    def _load(self, row: int) -> NDArray:
        path = self.path / self.names[row]
        try:
            if not os.path.isfile(path):  # opening a pipe would wait for ever
                raise FileError(f"{path} is not a regular file. Is it a broken link?")
            if is_raw(path.name):
                shape = _raw_shape(path, self)
                with npy.reading(path):
                    return np.fromfile(path, self.input.dtype).reshape(shape)
            return converted(npy.load(path), self.input, lambda _: str(path))
        finally:  # a change also explains whatever else went wrong
            npy.check_unchanged(path, self._stamps[row])


Column: TypeAlias = Rows | Files


def pair_folders(columns: Sequence[Column]) -> None:
    """Orders the samples of every folder like those of the first."""
    several = [column for column in columns if isinstance(column, Files) and column.count > 1]
    for other in several[1:]:
        first = several[0]
        # A folder of another length and with other names may go whole to every batch.
        if other.count == first.count or folders.share_a_stem(first.listing, other.listing):
            other.pair_with(first)


def _raw_shape(path: pathlib.Path, column: Files) -> Shape:
    """The file has no header, so its size decides the one dimension that may be open."""
    input = column.input
    shape = [n if isinstance(n, int) else -1 for n in without_axis(input.shape or (), column.axis)]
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
    return tuple(size // unit if n == -1 else n for n in shape)
