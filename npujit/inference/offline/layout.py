"""Where each output of a model holds the samples."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from npujit.inference import inputs
from npujit.inference.flows import Flow
from npujit.inference.model import Model
from npujit.inference.offline.dataset import Batch, Dataset
from npujit.runtime.dtypes import NDArray, TensorType
from npujit.runtime.errors import ModelError, NpujitError, ShapeError, warn


class Layout(NamedTuple):
    name: str
    type: TensorType  # for the whole data set
    axis: int | None  # None: it does not depend on the samples
    is_stacked: bool = False  # the model takes one sample and drops its axis, so one is added

    def trimmed(self, array: NDArray, batch: Batch) -> NDArray:
        """One batch's result, without the padding."""
        if self.axis is None:
            return array
        array = array[None] if self.is_stacked else array
        stop = array.shape[self.axis] * len(batch.rows) // batch.size
        return array[(*[slice(None)] * self.axis, slice(stop))]


def layouts(model: Model, dataset: Dataset) -> list[Layout]:
    batch = dataset.batch(0)
    outputs, mixers = _flow(model, dataset, batch)
    if mixers and 1 < batch.size != dataset.count:
        warn(
            f"The rows of a batch are not independent: {mixers[0].name} "
            f"({mixers[0].op_type}) reduces or moves data over the batch axis, so a sample's "
            "result depends on the others in its batch. A batch size of 1 keeps them apart."
        )
    # An output that ignores the samples' values may still follow their shapes.
    is_any_shared = any(not output.depends and len(output.axes) != 1 for output in outputs)
    follows_shapes = is_any_shared and dataset.has_several_shapes()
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
    return found


def _flow(model: Model, dataset: Dataset, batch: Batch) -> Flow:
    arrays = inputs.checked(model.definition, batch.arrays, {})
    try:
        return model.flows.of(arrays, dataset.is_batched, batch.size)
    except (ShapeError, ModelError) as error:
        with contextlib.suppress(NpujitError):
            model.flows.of(arrays, dataset.is_batched, 1)
            error.args = (
                f"The model works on one sample, and not on {batch.size}: its export may have "
                f"fixed that size. Use a batch size of 1. {error.args[0]}",
            )
        raise
