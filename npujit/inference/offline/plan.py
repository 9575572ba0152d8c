"""Plans a job's batches: how many samples each has, and how its outputs come apart again.

A model and one batch's arrays come in. A `Plan` goes out, or a refusal if samples cannot be paired.
"""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from npujit.inference import inputs
from npujit.inference.batching import split
from npujit.inference.batching.layout import Axes, BatchLayout, OutputRows
from npujit.inference.batching.sample_axes import SampleAxes
from npujit.inference.batching.split import Part
from npujit.inference.definition import Definition, Dimension, SizeRange, describe
from npujit.inference.model import Model
from npujit.runtime.base.dtypes import NDArray, Shape, TensorType
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, ModelError, ShapeError

USUAL_BATCH_SIZE = 32


class Layout(NamedTuple):
    """It says where one output holds the samples."""

    name: str
    type: TensorType | None  # It is for all the samples, or None if theirs may differ.
    axis: int | None  # It is None if the output does not depend on the samples.
    is_stacked: bool = False  # The output has no axis for its one sample, so one is added.
    rank: int = 0
    token_axes: tuple[int, ...] | None = ()  # They count as in a batch's output.

    def trimmed(self, array: NDArray, part: Part) -> NDArray:
        """Returns one batch's result without the padding."""
        if self.axis is None:
            return array
        array = array[np.newaxis] if self.is_stacked else self._unsqueezed(array, part.size)
        rows: NDArray = split.trimmed(array, self.axis, part)
        return rows

    def sample(self, array: NDArray, row: int, size: int, tokens: int, length: int) -> NDArray:
        """Returns one sample's part of a batch's result, with no axis for the batch.

        The batch has `size` rows of `length` tokens, and this sample has `tokens` of its own.
        """
        array = self._unsqueezed(array, size, length)
        for axis in self.token_axes or ():
            array = array[*[slice(None)] * axis, :tokens]
        if self.axis is None or self.is_stacked:
            return array
        entries = array.shape[self.axis] // size
        part = row if entries == 1 else slice(row * entries, (row + 1) * entries)
        return array[*[slice(None)] * self.axis, part, ...]

    def _unsqueezed(self, array: NDArray, size: int, length: int = 0) -> NDArray:
        """Puts back the axes that squeeze() drops where a batch has one row or one token."""
        if array.ndim >= self.rank or self.axis is None:
            return array
        lone = [self.axis] if size == 1 else []
        if length == 1:
            lone = sorted([*lone, *(self.token_axes or ())])
        missing = self.rank - array.ndim
        # Among neighbours, it does not matter which ones were dropped.
        if missing == len(lone) or (missing < len(lone) and lone[-1] - lone[0] < len(lone)):
            return np.expand_dims(array, lone[:missing])
        if not self.token_axes and (size == 1 or self.axis == 0):
            # The samples differ in shape, and each keeps the one that the model gives it.
            return np.expand_dims(array, min(self.axis, array.ndim)) if size == 1 else array
        raise ShapeError(
            f"The output {self.name!r} has shape {array.shape} here, and {self.rank} axes for "
            "other samples. Have the model squeeze only axes whose lengths do not vary."
        )


@dataclasses.dataclass(frozen=True)
class Plan:
    """Before the model is traced, a plan knows only the sizes that the model declares."""

    definition: Definition
    axes: Axes
    wanted: int
    is_alone: bool = False  # Each sample runs in a batch of 1.
    has_one_size: bool = False  # The model's ops fix a batch size that its inputs leave open.
    layouts: Sequence[Layout] = ()
    warning: str | None = None
    pads_lone_rows: bool = False  # The model's ops fail on one row, though its inputs allow it.

    def sizes(self, rows: Sequence[Shape] = ()) -> Sequence[int]:
        """Returns the batch sizes in use, ascending. `rows` has each input's shape in one row."""
        if self.is_alone:
            return [1]
        smallest = 2 if self.pads_lone_rows else 1
        sizes = usable_sizes(self.definition, self.axes, max(smallest, self.wanted), rows)
        sizes = sizes[bisect.bisect_left(sizes, smallest) :]
        return sizes[-1:] if self.has_one_size else sizes

    def size_for(self, count: int, rows: Sequence[Shape]) -> int:
        """Returns the size that so many samples are padded to."""
        sizes = self.sizes(rows)
        return sizes[bisect.bisect_left(sizes, count)]


def check_batch_size(batch_size: int | None) -> None:
    if isinstance(batch_size, bool) or not isinstance(batch_size, int | np.integer | None):
        raise ArgumentTypeError(f"batch_size must be an integer, not {batch_size!r:.60}.")
    if batch_size is not None and batch_size < 1:
        raise ArgumentError(f"batch_size must be at least 1, not {batch_size}.")


def sample_axes(model: Model, numbers: Collection[str] = ()) -> SampleAxes:
    found = model.row_analysis.sample_axes(numbers)
    if found.leader is None:
        raise ShapeError(
            f"The model takes ({describe(model.inputs)}), so it has no axis for samples. "
            "Call it directly."
        )
    return found


def row_shapes(shapes: Sequence[Shape], axes: Axes) -> list[Shape]:
    pairs = zip(shapes, axes, strict=True)
    return [shape if axis is None else split.without_axis(shape, axis) for shape, axis in pairs]


def _declared_extents(definition: Definition, axes: Axes) -> list[Dimension]:
    pairs = zip(definition.inputs, axes, strict=True)
    return [input.shape[axis] for input, axis in pairs if input.shape and axis is not None]


def usable_sizes(
    definition: Definition, axes: Axes, wanted: int, rows: Sequence[Shape] = ()
) -> Sequence[int]:
    """Returns the sizes up to `wanted` that the model takes, ascending, or else its smallest."""
    position, axis = next((n, axis) for n, axis in enumerate(axes) if axis is not None)
    gears = definition.gear_shapes
    gears = [shapes for shapes in gears if row_shapes(shapes, axes) == [*rows]] or gears
    if declared := definition.batch_sizes or sorted({gear[position][axis] for gear in gears}):
        return [size for size in declared if size <= wanted] or declared[:1]
    for extent in _declared_extents(definition, axes):
        if isinstance(extent, int):
            return [extent]
        if isinstance(extent, SizeRange):
            smallest = max(1, extent.smallest)
            return range(smallest, max(smallest, min(wanted, extent.largest)) + 1)
    return range(1, wanted + 1)


def _takes(definition: Definition, axes: Axes, count: int, rows: Sequence[Shape]) -> bool:
    """An imported graph can be traced for sizes beside its declared batch sizes."""
    if definition.is_fixed_export or definition.gear_shapes:
        return count in usable_sizes(definition, axes, count, rows)
    return all(inputs.allows((n,), (count,)) for n in _declared_extents(definition, axes))


def obstacle_to_padding(
    model: Model, arrays: Sequence[NDArray], axes: Axes, count: int, size: int
) -> str | None:
    """Says why `count` samples have to run at their true size, and refuses them if they cannot."""
    if count in (0, size):
        return None
    cause = model.row_analysis.obstacle(arrays, axes, count, {size})
    rows = row_shapes([x.shape for x in arrays], axes)
    if cause and not _takes(model.definition, axes, count, rows):
        raise ShapeError(
            f"The last batch has {count} of {size} samples. The model does not take that size, "
            f"and padding would change the results: {cause}. Give a multiple of {size} samples, or "
            f"export the model for a batch of {count} too."
        )
    return cause


@dataclasses.dataclass(frozen=True)
class Job:
    """This is what a plan needs to know besides the model and the arrays."""

    batch_size: int | None  # It is the user's, if they gave one.
    splits_outputs: bool = True  # A report judges a batch's outputs as they are.
    count: int | None = None  # A stream does not know its number of samples.
    has_several_shapes: bool = False
    tokens: Collection[str] = ()  # These inputs may be padded.


def misfit(model: Model, declared: Plan, arrays: Sequence[NDArray], job: Job) -> ShapeError | None:
    """Returns the model's error if it takes no batch of samples of these shapes."""
    try:
        _at_a_size_that_runs(model, _for_lone_rows(model, declared, arrays, job), arrays, job)
    except ShapeError as error:
        return error
    return None


def traced(model: Model, declared: Plan, arrays: Sequence[NDArray], job: Job) -> Plan:
    """Completes a plan from the model's trace. `arrays` are a batch of any size."""
    axes, analysis = declared.axes, model.row_analysis
    rows = row_shapes([x.shape for x in arrays], axes)
    declared = _for_lone_rows(model, declared, arrays, job)
    takes_one = _takes(model.definition, axes, 1, rows) and not declared.pads_lone_rows
    if job.splits_outputs:
        _refuse_unpaired_inputs(model, arrays, axes)
    layout, size = _at_a_size_that_runs(model, declared, arrays, job)
    if job.splits_outputs and job.batch_size != 1 and job.count != 1:
        _refuse_pairs_of_rows(layout)

    mixing = _dependence(model, arrays, axes, layout, size, rows)
    unsplittable = _unsplittable(layout, job) if size > 1 else None
    is_whole_data = size == job.count and not takes_one
    avoids_mixing = bool(mixing) and job.batch_size == 1 and not is_whole_data
    if not takes_one and (unsplittable or avoids_mixing):
        raise _needs_batch_of_one(size, unsplittable, mixing)
    is_alone = takes_one and bool(size == 1 or unsplittable or avoids_mixing)

    warning = None
    if mixing and is_alone and not layout.has_sizes_from_data:
        warning = _warning_of_lone_samples(mixing, layout, job)
    elif mixing and not is_alone and size != job.count:
        warning = (
            f"The rows of a batch are not independent: {mixing}, so a sample's result depends on "
            "the others in its batch. A batch size of 1 keeps them apart."
        )
    if is_alone and size > 1:
        layout, size = analysis.layout(arrays, axes, 1, job.tokens), 1
    has_one_size = not (layout.takes_any_size or model.definition.gears)
    layouts = [_layout(output, size, job) for output in layout.outputs]
    return Plan(
        model.definition,
        axes,
        declared.wanted,
        is_alone,
        has_one_size,
        layouts,
        warning,
        declared.pads_lone_rows,
    )


def _for_lone_rows(model: Model, declared: Plan, arrays: Sequence[NDArray], job: Job) -> Plan:
    """Asking costs a trace, which a job with no batch of one sample is spared."""
    rows = row_shapes([x.shape for x in arrays], declared.axes)
    sizes = declared.sizes(rows)
    has_lone_row = job.count is None or sizes[-1] == 1 or job.count % sizes[-1] == 1
    if has_lone_row and sizes[0] == 1 and _takes(model.definition, declared.axes, 2, rows):
        pads = not model.gears and model.row_analysis.needs_second_row(arrays, declared.axes)
        return dataclasses.replace(declared, pads_lone_rows=pads)
    return declared


def _at_a_size_that_runs(
    model: Model, declared: Plan, arrays: Sequence[NDArray], job: Job
) -> tuple[BatchLayout, int]:
    """Exporters often leave the batch open in a graph that only works on one sample."""
    axes, tokens = declared.axes, job.tokens
    rows = row_shapes([x.shape for x in arrays], axes)
    size = declared.sizes(rows)[-1]
    try:
        return model.row_analysis.layout(arrays, axes, size, tokens), size
    except (ShapeError, ModelError) as error:
        if size == 1 or not _takes(model.definition, axes, 1, rows):
            raise
        try:
            return model.row_analysis.layout(arrays, axes, 1, tokens), 1
        except (ShapeError, ModelError):
            raise error from None


def _dependence(
    model: Model,
    arrays: Sequence[NDArray],
    axes: Axes,
    layout: BatchLayout,
    size: int,
    rows: Sequence[Shape],
) -> str | None:
    """Says why a sample's result depends on its batch: on the other rows, or on their number."""
    if size == 1:
        return None
    definition = model.definition
    has_one_size = len(usable_sizes(definition, axes, split.LARGEST_SIZE, rows)) == 1
    has_one_size = has_one_size and not _takes(definition, axes, 1, rows)
    if layout.mixing or has_one_size or definition.source.is_random:
        return layout.mixing
    return model.row_analysis.obstacle(arrays, axes, 3 if size == 2 else 2, {size})


def _is_stacked(output: OutputRows, job: Job) -> bool:
    """An output that ignores the samples' values may still follow their shapes."""
    return len(output.axes) != 1 and (output.depends_on_batch or job.has_several_shapes)


def _unsplittable(layout: BatchLayout, job: Job) -> str | None:
    """Returns a clause that says why a batch's outputs cannot be told apart by sample."""
    if layout.has_sizes_from_data:
        return layout.mixing
    for output in layout.outputs if job.splits_outputs else ():
        if _is_stacked(output, job):
            return f"the output {output.name!r} does not have one entry for each sample"
    return None


def _layout(output: OutputRows, size: int, job: Job) -> Layout:
    """`output` is of a batch of `size`."""
    is_stacked = _is_stacked(output, job)
    axis = 0 if is_stacked else output.axes[0] if len(output.axes) == 1 else None
    type = None
    if output.type and job.count is not None and not job.has_several_shapes:
        shape = [1] * is_stacked + [*output.type.shape]
        if axis is not None:
            shape[axis] = shape[axis] * job.count // size
        type = TensorType(tuple(shape), output.type.dtype)
    rank = 0 if is_stacked else output.rank
    return Layout(output.name, type, axis, is_stacked, rank, output.token_axes)


def _warning_of_lone_samples(mixing: str, layout: BatchLayout, job: Job) -> str | None:
    """A total for each sample needs no warning, since its shape shows what it is."""
    if job.batch_size == 1 or not any(output.axes for output in layout.outputs):
        return None
    return f"The rows of a batch are not independent: {mixing}. So each sample runs alone."


def _needs_batch_of_one(size: int, unsplittable: str | None, mixing: str | None) -> ShapeError:
    if unsplittable:
        return ShapeError(
            f"The samples would have to run one at a time, since {unsplittable}, but the model "
            f"takes batches of {size}. Export it for a batch of 1, or call it directly."
        )
    return ShapeError(
        f"A batch size of 1 was given, but the model takes batches of {size}, whose rows are not "
        f"independent: {mixing}. Export the model for a batch of 1, or leave the batch size out."
    )


def _refuse_unpaired_inputs(model: Model, arrays: Sequence[NDArray], axes: Axes) -> None:
    """A CLIP head scores each image against each text. Batches would score only those that meet."""
    _, leader, doubtful, _ = model.row_analysis.sample_axes()
    if leader is None or axes[leader] is None or all(axes[number] is None for number in doubtful):
        return
    for number, output in model.row_analysis.untied(arrays, axes, leader).items():
        if output is not None:
            first, second = (model.inputs[n].name for n in (leader, number))
            raise ShapeError(
                f"The output {output!r} is made from each pair of rows of {first!r} and "
                f"{second!r}, so they cannot be cut into batches together. Call the model "
                f"directly or, if all samples share {second!r}, fix its size with input_shapes."
            )


def _refuse_pairs_of_rows(layout: BatchLayout) -> None:
    for output in layout.outputs:
        if len(output.axes) > 1:
            raise ShapeError(
                f"The output {output.name!r} has an entry for each pair of samples, so its batches "
                "cannot be joined. Call the model directly, or give a batch size of 1."
            )
