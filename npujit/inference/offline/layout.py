"""Finds where each output holds the samples. A model and a batch come in, and layouts go out."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npujit.inference import inputs
from npujit.inference.batching import split
from npujit.inference.batching.layout import BatchLayout, OutputRows
from npujit.inference.batching.split import Part
from npujit.inference.model import Model
from npujit.inference.offline.dataset import Batch, Dataset
from npujit.runtime.base.dtypes import NDArray, Shape, TensorType
from npujit.runtime.base.errors import ModelError, NpujitError, ShapeError, warn


class Layout(NamedTuple):
    name: str
    type: TensorType  # for the whole data set
    axis: int | None  # None: it does not depend on the samples
    is_stacked: bool = False  # the model takes one sample and drops its axis, so one is added

    def trimmed(self, array: NDArray, batch: Batch) -> NDArray:
        """Returns one batch's result without the padding."""
        if self.axis is None:
            return array
        array = array[None] if self.is_stacked else array
        rows: NDArray = split.trimmed(array, self.axis, Part(batch.rows, batch.size))
        return rows

    def sample(self, array: NDArray, row: int, size: int) -> NDArray:
        """Returns one sample's part of a batch's result, with no axis for the batch."""
        if self.axis is None or self.is_stacked:
            return array
        entries = array.shape[self.axis] // size
        part = row if entries == 1 else slice(row * entries, (row + 1) * entries)
        return array[*[slice(None)] * self.axis, part, ...]

    def sample_shape(self, count: int) -> Shape:
        whole = np.broadcast_to(0, self.type.shape[self.is_stacked :])
        return tuple(self.sample(whole, 0, count).shape)


def layouts(model: Model, dataset: Dataset) -> list[Layout]:
    """Returns each output's layout. It also decides whether the last batch is padded."""
    if len(dataset) > 1:
        _refuse_pairs_of_samples(model, dataset.is_batched)
    has_several_sizes = not decide_padding(model, dataset) and len(dataset) > 1
    batch = dataset.batch(0)
    outputs, mixing = _batch_layout(model, batch.arrays, dataset.is_batched, batch.size)
    _refuse_unwanted_mixing(mixing, dataset.requested_size, batch.size)
    if 1 < batch.size != dataset.count:
        warn_of_mixing(mixing)
    # An output that ignores the samples' values may still follow their shapes.
    is_any_shared = any(not output.depends_on_batch and len(output.axes) != 1 for output in outputs)
    follows_shapes = is_any_shared and (has_several_sizes or dataset.has_several_shapes())
    found = _layouts(outputs, batch.size, dataset.count, follows_shapes)
    if has_several_sizes:
        _check_last_batch(model, dataset, batch, found)
    return found


def of_one_batch(
    model: Model, arrays: Sequence[NDArray], is_batched: Sequence[bool], requested_size: int
) -> tuple[list[Layout], str | None]:
    """Returns each output's layout for a stream of samples, and why its rows mix if they do."""
    _refuse_pairs_of_samples(model, is_batched)
    size = len(arrays[is_batched.index(True)])
    outputs, mixing = _batch_layout(model, arrays, is_batched, size)
    _refuse_unwanted_mixing(mixing, requested_size, size)
    return _layouts(outputs, size, size, follows_shapes=False), mixing if size > 1 else None


def warn_of_mixing(mixing: str | None) -> None:
    if mixing:
        warn(
            f"The rows of a batch are not independent: {mixing}, so a sample's result depends on "
            "the others in its batch. A batch size of 1 keeps them apart."
        )


def _refuse_unwanted_mixing(mixing: str | None, requested_size: int, size: int) -> None:
    if mixing and requested_size == 1 < size:
        raise ShapeError(
            f"A batch size of 1 was given, but the model takes batches of {size}, whose rows "
            f"are not independent: {mixing}. Export the model for a batch of 1, or give a batch "
            f"size of {size}."
        )


def _layouts(
    outputs: Sequence[OutputRows], size: int, count: int, follows_shapes: bool
) -> list[Layout]:
    """The outputs are those for a batch of `size`, and the layouts are for `count` samples."""
    found = []
    for name, (shape, dtype), axes, depends in outputs:
        axis = axes[0] if len(axes) == 1 else None
        if is_stacked := (depends or follows_shapes) and axis is None:
            if size > 1:
                raise ShapeError(
                    f"The output {name!r} does not have one entry for each sample, so its "
                    "batches cannot be joined. Use a batch size of 1, or call the model directly."
                )
            shape, axis = (1, *shape), 0
        whole = (n * count // size if a == axis else n for a, n in enumerate(shape))
        found.append(Layout(name, TensorType(tuple(whole), dtype), axis, is_stacked))
    return found


def _refuse_pairs_of_samples(model: Model, is_batched: Sequence[bool]) -> None:
    """A CLIP head scores each image against each text. Batches would score only those that meet."""
    inputs_by_axis = {
        input.shape[0]: input.name
        for input in itertools.compress(model.inputs, is_batched)
        if input.shape and isinstance(input.shape[0], str)
    }
    for output in model.outputs:
        paired = [name for axis, name in inputs_by_axis.items() if axis in (output.shape or ())]
        if len(paired) > 1:
            raise ShapeError(
                f"The output {output.name!r} has an entry for each pair of rows of {paired[0]!r} "
                f"and {paired[1]!r}, so they cannot be cut into batches together. Call the model "
                "directly."
            )


def decide_padding(model: Model, dataset: Dataset) -> bool:
    """Turns off the padding of the last batch if it would change results. Says if it stays on."""
    rows, size = dataset.part(-1)
    if len(rows) not in (0, size):
        arrays = dataset.batch(0).arrays
        dataset.is_padded = not obstacle_to_padding(
            model, arrays, dataset.is_batched, len(rows), size
        )
    return dataset.is_padded


def obstacle_to_padding(
    model: Model, arrays: Sequence[NDArray], is_batched: Sequence[bool], count: int, size: int
) -> str | None:
    """Says why `count` samples have to run at their true size, and refuses them if they cannot."""
    if count == size:
        return None
    _batch_layout(model, arrays, is_batched, len(arrays[is_batched.index(True)]))  # It may refuse.
    cause = model.row_analysis.obstacle(arrays, is_batched, count, {size})
    if cause and not _takes(model, is_batched, count):
        raise ShapeError(
            f"The last batch has {count} of {size} samples. The model does not take that size, "
            f"and padding would change the results: {cause}. Give a multiple of {size} samples, or "
            f"export the model for a batch of {count} too."
        )
    return cause


def _takes(model: Model, is_batched: Sequence[bool], count: int) -> bool:
    if model.definition.is_fixed_export:
        return False  # it has graphs only for the sizes that it was exported with
    batched = itertools.compress(model.inputs, is_batched)
    return all(inputs.allows(input.shape[:1], (count,)) for input in batched if input.shape)


def _check_last_batch(
    model: Model, dataset: Dataset, first: Batch, found: Sequence[Layout]
) -> None:
    """Checks that the outputs of a shorter batch differ only in their number of samples."""
    size = dataset.part(-1).size
    outputs = model.row_analysis.layout(first.arrays, dataset.is_batched, size).outputs
    for layout, output in zip(found, outputs, strict=True):
        extents = enumerate(layout.type.shape)
        expected = tuple(n * size // dataset.count if a == layout.axis else n for a, n in extents)
        if output.type.shape != expected:
            raise ShapeError(
                f"The output {layout.name!r} has shape {output.type.shape} in the last batch, "
                "which cannot be joined to the others. Use a batch size that divides the number of "
                "samples, or call the model directly."
            )


def _batch_layout(
    model: Model, arrays: Sequence[NDArray], is_batched: Sequence[bool], size: int
) -> BatchLayout:
    checked = inputs.checked(model.definition, arrays, {})
    try:
        return model.row_analysis.layout(checked, is_batched, size)
    except (ShapeError, ModelError) as error:
        with contextlib.suppress(NpujitError):
            model.row_analysis.layout(checked, is_batched, 1)
            error.args = (
                f"The model works on one sample, and not on {size}: its export may have "
                f"fixed that size. Use a batch size of 1. {error.args[0]}",
            )
        raise
