"""Cuts a data set into batches that depend on neither the devices nor on earlier runs.

The column of each input comes in, and batches go out by their number.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from npujit.data.samples import BadSample
from npujit.importers.onnx import draws
from npujit.inference.batching import split
from npujit.inference.batching.split import Part, Split
from npujit.inference.definition import Definition, SizeRange, describe
from npujit.inference.offline.columns import Column, Files
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, NpujitError, ShapeError

USUAL_BATCH_SIZE = 32


class Batch(NamedTuple):
    number: int
    rows: range
    size: int  # with the padding
    arrays: list[NDArray]
    draw: NDArray | None = None  # for a model with random ops
    label: str | None = None  # for its mstx range, if its rows do not say what it holds


class Dataset:
    def __init__(
        self, definition: Definition, columns: Sequence[Column], batch_size: int, entropy: int = 0
    ) -> None:
        """`entropy` decides, with the data, what random ops that have no seed draw."""
        check_batch_size(batch_size)
        self.columns = columns
        self.requested_size = batch_size
        self._entropy = entropy if definition.source.is_random else None
        self.is_padded = True  # `layouts` turns this off where padding would change the results
        numbers = [column.input.name for column in columns if column.count is None]
        self.is_batched = holding_samples(definition, numbers)
        self.batched = [c for c, batched in zip(columns, self.is_batched, strict=True) if batched]
        self.count = _common_count(self.batched)
        self._folders = [column for column in self.batched if isinstance(column, Files)]
        self.files = next(iter(self._folders), None)  # the ones that outputs are named after
        wanted = batch_size if definition.batch_sizes else min(batch_size, self.count or 1)
        sizes = usable_sizes(definition, self.batched[0].input, wanted)
        self.batch_size = sizes[-1]
        self._split = Split(self.count, sizes if definition.batch_sizes else sizes[-1:])
        self.shared = {c: c.whole() for c in columns if c not in self.batched}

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
            if column in self.shared:
                return self.shared[column]
            return split.padded(column.read(rows), size)

        arrays = [*map(array, self.columns)]
        return Batch(number, rows, size, arrays, draw_for(self._entropy, number, arrays))

    def sample(self, row: int) -> dict[str, NDArray] | BadSample:
        try:
            return {c.input.name: c.read(range(row, row + 1))[0] for c in self.batched}
        except NpujitError as error:
            return BadSample(f"cannot be used. {error}")

    def has_several_shapes(self) -> bool:
        return any(folder.has_several_shapes() for folder in self._folders)

    def label(self, row: int) -> str:
        if len(self.batched) > 1 and not self.files:
            return f"Row {row}"
        return (self.files or self.batched[0]).label(row)


def check_batch_size(batch_size: int) -> None:
    if isinstance(batch_size, bool) or not isinstance(batch_size, int | np.integer):
        raise ArgumentTypeError(f"batch_size must be an integer, not {batch_size!r:.60}.")
    if batch_size < 1:
        raise ArgumentError(f"batch_size must be at least 1, not {batch_size}.")


def draw_for(entropy: int | None, number: int, arrays: Sequence[NDArray]) -> NDArray | None:
    """The draw follows from the batch, so any device and any later run of the job get the same."""
    if entropy is None:
        return None
    digest = xxhash.xxh3_64(seed=number)
    for array in arrays:
        digest.update(array.tobytes())
    return draws.draw(entropy, digest.intdigest() >> 1)


def holding_samples(definition: Definition, numbers: Collection[str] = ()) -> list[bool]:
    """Marks the inputs whose axis 0 varies or, in a model of fixed shapes, is that of the first.

    `numbers` names the inputs for which the data is one number.
    """

    def leading(input: ValueInfo) -> int | str | None:
        shape = input.shape
        is_scalar = shape == () or (shape is None and input.name in numbers)
        if is_scalar or definition.is_static(input):
            return None
        return shape[0] if shape and isinstance(shape[0], int) else "varies"

    extents = [*map(leading, definition.inputs)]
    batch = "varies" if "varies" in extents else next(filter(None, extents), None)
    if batch is None:
        raise ShapeError(
            f"The model takes ({describe(definition.inputs)}), so it has no axis for samples. "
            "Call it directly."
        )
    return [extent == batch for extent in extents]


def usable_sizes(definition: Definition, input: ValueInfo, wanted: int) -> Sequence[int]:
    """Returns the sizes up to `wanted` that the model takes, ascending, or else its smallest.

    `input` is one that holds samples.
    """
    position = [each.name for each in definition.inputs].index(input.name)
    of_gears = {size for shapes in definition.gear_shapes for size in shapes[position][:1]}
    if declared := definition.batch_sizes or sorted(of_gears):
        return [size for size in declared if size <= wanted] or declared[:1]
    extent = input.shape[0] if input.shape else None
    if isinstance(extent, SizeRange):
        smallest = max(1, extent.smallest)
        return range(smallest, max(smallest, min(wanted, extent.largest)) + 1)
    return [extent] if isinstance(extent, int) else range(1, wanted + 1)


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
