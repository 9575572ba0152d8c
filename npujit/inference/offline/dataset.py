"""Cuts a data set into batches that depend on neither the devices nor on earlier runs.

The column of each input comes in, and batches go out by their number.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from npujit.importers.onnx import draws
from npujit.inference.batching import split
from npujit.inference.batching.split import Part, Split
from npujit.inference.definition import Definition, SizeRange, describe
from npujit.inference.offline.columns import Column, Files
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, ShapeError

USUAL_BATCH_SIZE = 32


class Batch(NamedTuple):
    number: int
    rows: range
    size: int  # with the padding
    arrays: list[NDArray]
    draw: NDArray | None = None  # for a model with random ops


class Dataset:
    def __init__(
        self, definition: Definition, columns: Sequence[Column], batch_size: int, entropy: int = 0
    ) -> None:
        """`entropy` decides, with the data, what random ops that have no seed draw."""
        if isinstance(batch_size, bool) or not isinstance(batch_size, int | np.integer):
            raise ArgumentTypeError(f"batch_size must be an integer, not {batch_size!r:.60}.")
        if batch_size < 1:
            raise ArgumentError(f"batch_size must be at least 1, not {batch_size}.")
        self.columns = columns
        self.requested_size = batch_size
        self._entropy = entropy if definition.source.is_random else None
        self.is_padded = True  # `layouts` turns this off where padding would change the results
        self.is_batched = _holding_samples(definition, columns)
        self._batched = [c for c, batched in zip(columns, self.is_batched, strict=True) if batched]
        self.count = _common_count(self._batched)
        self._folders = [column for column in self._batched if isinstance(column, Files)]
        self.files = next(iter(self._folders), None)  # the ones that outputs are named after
        sizes = definition.batch_sizes
        if not sizes:
            wanted = min(int(batch_size), self.count or 1)
            sizes = (_nearest_allowed_size(self._batched[0], wanted),)
        usable_sizes = [size for size in sizes if size <= batch_size] or [sizes[0]]
        self.batch_size = usable_sizes[-1]
        self._split = Split(self.count, usable_sizes)
        self._shared = {c: c.whole() for c in columns if c not in self._batched}

    def __len__(self) -> int:
        return len(self._split)

    def batch(self, number: int) -> Batch:
        return self.batch_of(number, *self.part(number))

    def part(self, number: int) -> Part:
        """Returns the rows of a batch, and the size that it runs at."""
        part = self._split[number]
        return part if self.is_padded else Part(part.rows, len(part.rows))

    def batch_of(self, number: int, rows: range, size: int) -> Batch:
        def array(column: Column) -> Any:
            if column in self._shared:
                return self._shared[column]
            return split.padded(column.read(rows), size)

        arrays = [*map(array, self.columns)]
        return Batch(number, rows, size, arrays, self._draw(number, arrays))

    def _draw(self, number: int, arrays: Sequence[NDArray]) -> NDArray | None:
        """It follows from the batch, so any device and any later run of the job get the same."""
        if self._entropy is None:
            return None
        digest = xxhash.xxh3_64(seed=number)
        for array in arrays:
            digest.update(array.tobytes())
        return draws.draw(self._entropy, digest.intdigest() >> 1)

    def has_several_shapes(self) -> bool:
        return any(folder.has_several_shapes() for folder in self._folders)

    def label(self, row: int) -> str:
        if len(self._batched) > 1 and not self.files:
            return f"Row {row}"
        return (self.files or self._batched[0]).label(row)


def _holding_samples(definition: Definition, columns: Sequence[Column]) -> list[bool]:
    """Marks the inputs whose axis 0 varies or, in a model of fixed shapes, is that of the first."""

    def leading(column: Column) -> int | str | None:
        shape = column.input.shape
        is_scalar = shape == () or (shape is None and column.count is None)
        if is_scalar or definition.is_static(column.input):
            return None
        return shape[0] if shape and isinstance(shape[0], int) else "varies"

    extents = [*map(leading, columns)]
    batch = "varies" if "varies" in extents else next(filter(None, extents), None)
    if batch is None:
        raise ShapeError(
            f"The model takes ({describe(definition.inputs)}), so it has no axis for samples. "
            "Call it directly."
        )
    return [extent == batch for extent in extents]


def _nearest_allowed_size(column: Column, wanted: int) -> int:
    """Returns the batch size for a model that declares none."""
    extent = column.input.shape[0] if column.input.shape else None
    if isinstance(extent, SizeRange):
        return max(1, extent.smallest, min(wanted, extent.largest))
    return extent if isinstance(extent, int) else wanted


def _common_count(columns: Sequence[Column]) -> int:
    for column in columns:
        if column.count is None:
            raise ShapeError(f"There is one number in {column.origin}. Give a row for each sample.")
        if column.count != columns[0].count:
            raise ShapeError(
                f"Every input needs the same number of samples, but {columns[0].origin} has "
                f"{columns[0].count:,} and {column.origin} has {column.count:,}."
            )
    return columns[0].count or 0
