"""Finds where each output holds the samples. A model and a data set come in, and layouts go out."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from npujit.inference import inputs
from npujit.inference.batching import split
from npujit.inference.batching.layout import BatchLayout
from npujit.inference.batching.split import Part
from npujit.inference.model import Model
from npujit.inference.offline.dataset import Batch, Dataset
from npujit.runtime.base.dtypes import NDArray, TensorType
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


def layouts(model: Model, dataset: Dataset) -> list[Layout]:
    """Returns each output's layout. It also decides whether the last batch is padded."""
    if len(dataset) > 1:
        _refuse_pairs_of_samples(model, dataset)
    batch = dataset.batch(0)
    obstacle = _obstacle_to_padding(model, dataset, batch)
    if obstacle:
        dataset.is_padded = False
        batch = dataset.batch(0)
    outputs, mixing = _batch_layout(model, dataset, batch)
    if mixing and dataset.requested_size == 1 < batch.size:
        raise ShapeError(
            f"A batch size of 1 was given, but the model takes batches of {batch.size}, whose rows "
            f"are not independent: {mixing}. Export the model for a batch of 1, or give a batch "
            f"size of {batch.size}."
        )
    if mixing and 1 < batch.size != dataset.count:
        warn(
            f"The rows of a batch are not independent: {mixing}, so a sample's result depends on "
            "the others in its batch. A batch size of 1 keeps them apart."
        )
    # An output that ignores the samples' values may still follow their shapes.
    is_any_shared = any(not output.depends_on_batch and len(output.axes) != 1 for output in outputs)
    has_several_sizes = bool(obstacle) and len(dataset) > 1
    follows_shapes = is_any_shared and (has_several_sizes or dataset.has_several_shapes())
    found = []
    for name, (shape, dtype), axes, depends in outputs:
        axis = axes[0] if len(axes) == 1 else None
        if is_stacked := (depends or follows_shapes) and axis is None:
            if batch.size > 1:
                raise ShapeError(
                    f"The output {name!r} does not have one entry for each sample, so its "
                    "batches cannot be joined. Use a batch size of 1, or call the model directly."
                )
            shape, axis = (1, *shape), 0
        whole = (n * dataset.count // batch.size if a == axis else n for a, n in enumerate(shape))
        found.append(Layout(name, TensorType(tuple(whole), dtype), axis, is_stacked))
    if has_several_sizes:
        _check_last_batch(model, dataset, batch, found)
    return found


def _refuse_pairs_of_samples(model: Model, dataset: Dataset) -> None:
    """A CLIP head scores each image against each text. Batches would score only those that meet."""
    inputs_by_axis = {
        input.shape[0]: input.name
        for input, is_batched in zip(model.inputs, dataset.is_batched, strict=True)
        if is_batched and input.shape and isinstance(input.shape[0], str)
    }
    for output in model.outputs:
        paired = [name for axis, name in inputs_by_axis.items() if axis in (output.shape or ())]
        if len(paired) > 1:
            raise ShapeError(
                f"The output {output.name!r} has an entry for each pair of rows of {paired[0]!r} "
                f"and {paired[1]!r}, so they cannot be cut into batches together. Call the model "
                "directly."
            )


def _obstacle_to_padding(model: Model, dataset: Dataset, first: Batch) -> str | None:
    """Says why the last batch has to run at its true size, and refuses the job if it cannot."""
    rows, size = dataset.part(-1)
    if len(rows) in (0, size):
        return None
    _batch_layout(model, dataset, first)  # a model that cannot run at all says so here
    cause = model.row_analysis.obstacle(first.arrays, dataset.is_batched, len(rows), {size})
    if cause and not _takes(model, dataset, len(rows)):
        raise ShapeError(
            f"The last batch has {len(rows)} of {size} samples. The model does not take that size, "
            f"and padding would change the results: {cause}. Give a multiple of {size} samples, or "
            f"export the model for a batch of {len(rows)} too."
        )
    return cause


def _takes(model: Model, dataset: Dataset, count: int) -> bool:
    if model.definition.source.kind == "traced":
        return False  # it has graphs only for the sizes that it was exported with
    batched = itertools.compress(model.inputs, dataset.is_batched)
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


def _batch_layout(model: Model, dataset: Dataset, batch: Batch) -> BatchLayout:
    arrays = inputs.checked(model.definition, batch.arrays, {})
    try:
        return model.row_analysis.layout(arrays, dataset.is_batched, batch.size)
    except (ShapeError, ModelError) as error:
        with contextlib.suppress(NpujitError):
            model.row_analysis.layout(arrays, dataset.is_batched, 1)
            error.args = (
                f"The model works on one sample, and not on {batch.size}: its export may have "
                f"fixed that size. Use a batch size of 1. {error.args[0]}",
            )
        raise
