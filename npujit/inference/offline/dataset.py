"""Cuts a data set into batches that depend on neither the devices nor on earlier runs.

The column of each input comes in, and batches go out by their number.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import xxhash

from npujit.data.samples import BadSample
from npujit.importers.onnx import draws
from npujit.inference.batching import split
from npujit.inference.batching.layout import Axes
from npujit.inference.batching.sample_axes import SampleAxes
from npujit.inference.batching.split import Part, Split
from npujit.inference.model import Model
from npujit.inference.offline import plan
from npujit.inference.offline.columns import Column, Files
from npujit.inference.offline.plan import USUAL_BATCH_SIZE, Plan
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import NpujitError, ShapeError


class Batch(NamedTuple):
    number: int
    rows: range
    size: int  # with the padding
    arrays: list[NDArray]
    draw: NDArray | None = None  # for a model with random ops
    label: str | None = None  # for its mstx range, if its rows do not say what it holds

    @property
    def part(self) -> Part:
        return Part(self.rows, self.size)


class Dataset:
    def __init__(
        self, model: Model, columns: Sequence[Column], batch_size: int | None, entropy: int = 0
    ) -> None:
        """`entropy` decides, with the data, what random ops that have no seed draw."""
        plan.check_batch_size(batch_size)
        self.columns, self.requested_size = columns, batch_size
        self._entropy = entropy if model.definition.source.is_random else None
        found = plan.sample_axes(model, [x.input.name for x in columns if x.count is None])
        self.axes = axes = _with_shared_inputs(model, columns, found)
        self.batched = [x for x, axis in zip(columns, axes, strict=True) if axis is not None]
        self.shared = {x: x.whole() for x in columns if x not in self.batched}
        self.count = _common_count(self.batched)
        folders = [column for column in self.batched if isinstance(column, Files)]
        self.files = next(iter(folders), None)  # Outputs are named after these.
        self.has_several_shapes = any(folder.has_several_shapes() for folder in folders)
        wanted = 1 if self.has_several_shapes else batch_size or USUAL_BATCH_SIZE
        if not model.gears:
            wanted = min(wanted, self.count or 1)
        self._follow(Plan(model.definition, axes, wanted))

    def plan_for(self, model: Model, splits_outputs: bool = True) -> Plan:
        """Traces the model as it is to run, and cuts the batches as that shows they must be."""
        arrays = self._first_samples()
        job = plan.Job(self.requested_size, splits_outputs, self.count, self.has_several_shapes)
        self._follow(plan.traced(model, self.plan, arrays, job))
        count = len(self.rows(-1))
        size = self.plan.size_for(count, plan.row_shapes([x.shape for x in arrays], self.axes))
        self._is_padded = not plan.obstacle_to_padding(model, arrays, self.axes, count, size)
        return self.plan

    def _follow(self, chosen: Plan) -> None:
        self.plan, self._is_padded = chosen, True
        first = self._first_samples() if chosen.definition.gear_shapes else []
        rows = plan.row_shapes([x.shape for x in first], self.axes) if first else []
        self.batch_size = 1 if self.has_several_shapes else chosen.sizes(rows)[-1]
        self._split = Split(self.count, [self.batch_size])

    def _first_samples(self) -> list[NDArray]:
        return [self.shared[x] if x in self.shared else _first_sample(x) for x in self.columns]

    def __len__(self) -> int:
        return len(self._split)

    def rows(self, number: int) -> range:
        return self._split[number].rows

    def batch(self, number: int) -> Batch:
        return self.batch_of(number, self.rows(number))

    def batch_of(self, number: int, rows: range, size: int | None = None) -> Batch:
        """Without a `size`, the rows are padded only if the model does not take so few."""
        read = {column: column.read(rows) for column in self.batched}
        if size is None:
            shapes = [
                read[x].shape[1:] if x in read else self.shared[x].shape for x in self.columns
            ]
            size = self.plan.size_for(len(rows), shapes) if self._is_padded else len(rows)
        arrays = [
            self.shared[column] if axis is None else split.as_input(read[column], size, axis)
            for column, axis in zip(self.columns, self.axes, strict=True)
        ]
        return Batch(number, rows, size, arrays, draw_for(self._entropy, number, arrays))

    def sample(self, row: int) -> dict[str, NDArray] | BadSample:
        try:
            return {c.input.name: c.read(range(row, row + 1))[0] for c in self.batched}
        except NpujitError as error:
            return BadSample(f"cannot be used. {error}")

    def label(self, row: int) -> str:
        if len(self.batched) > 1 and not self.files:
            return f"Row {row}"
        return (self.files or self.batched[0]).label(row)


def draw_for(entropy: int | None, number: int, arrays: Sequence[NDArray]) -> NDArray | None:
    """The draw follows from the batch, so any device and any later run of the job get the same."""
    if entropy is None:
        return None
    digest = xxhash.xxh3_64(seed=number)
    for array in arrays:
        digest.update(array.tobytes())
    return draws.draw(entropy, digest.intdigest() >> 1)


def _with_shared_inputs(model: Model, columns: Sequence[Column], found: SampleAxes) -> Axes:
    """Tells each column its axis, and finds the inputs of open size that all samples share.

    Such an input has a symbol of its own. It also has another number of rows, or is a table that
    each sample meets as a whole, while only the samples' axis is named for the batch.
    """
    axes, leader, doubtful, named_for_batch = found
    for column, axis in zip(columns, axes, strict=True):
        column.axis = axis or 0
    if leader is None or not doubtful or model.gears or not all(columns[n].count for n in doubtful):
        return axes

    def arrays(axes: Axes) -> list[NDArray]:
        pairs = zip(columns, axes, strict=True)
        return [x.whole() if axis is None else _first_sample(x) for x, axis in pairs]

    analysis, shared = model.row_analysis, set()
    for number, meeting in analysis.untied(arrays(axes), axes, leader).items():
        is_table = meeting and leader in named_for_batch and number not in named_for_batch
        if is_table or columns[number].count != columns[leader].count:
            shared.add(number)
    sharing = tuple(None if number in shared else axis for number, axis in enumerate(axes))
    return sharing if shared and not analysis.layout(arrays(sharing), sharing, 2).mixing else axes


def _first_sample(column: Column) -> NDArray:
    """Returns it as a batch of 1, which is zeros if there are no samples."""
    batch: NDArray = split.as_input(column.read(range(min(1, column.count or 0))), 1, column.axis)
    return batch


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
