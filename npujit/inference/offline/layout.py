"""Where each output of a model holds the samples."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import NamedTuple

from npujit.inference import inputs, rows
from npujit.inference.model import Model
from npujit.inference.offline.dataset import Batch, Dataset
from npujit.inference.traced import trace_alone
from npujit.runtime.dtypes import NDArray, TensorType
from npujit.runtime.errors import ShapeError, warn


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


class _Traced(NamedTuple):
    flow: rows.RowFlow
    types: tuple[TensorType, ...]


_traces: weakref.WeakKeyDictionary[Model, dict[Hashable, _Traced]] = weakref.WeakKeyDictionary()


def layouts(model: Model, dataset: Dataset) -> list[Layout]:
    batch = dataset.batch(0)
    flow, types = _trace(model, dataset, batch)
    if flow.mixers and 1 < batch.size != dataset.count:
        warn(
            f"The rows of a batch are not independent: {flow.mixers[0].name} "
            f"({flow.mixers[0].op_type}) reduces or moves data over the batch axis, so a sample's "
            "result depends on the others in its batch. A batch size of 1 keeps them apart."
        )
    batched = zip(model.inputs, dataset.is_batched, strict=True)
    names = {
        i.shape[0] for i, holds in batched if holds and i.shape and isinstance(i.shape[0], str)
    }

    found = []
    for output, (shape, dtype), axis, depends in zip(
        model.outputs, types, flow.axes, flow.depends, strict=True
    ):
        declared = [
            n
            for n, (name, extent) in enumerate(zip(output.shape or (), shape, strict=False))
            if name in names and extent == batch.size
        ]
        if len(declared) == 1:
            axis = declared[0]
        if is_stacked := depends and axis is None:
            if batch.size > 1:
                raise ShapeError(
                    f"The output {output.name!r} does not have one entry for each sample, so its "
                    "batches cannot be joined. Use a batch size of 1, or call the model directly."
                )
            shape, axis = (1, *shape), 0
        whole = (n * dataset.count // batch.size if a == axis else n for a, n in enumerate(shape))
        found.append(Layout(output.name, TensorType(tuple(whole), dtype), axis, is_stacked))
    return found


def _trace(model: Model, dataset: Dataset, batch: Batch) -> _Traced:
    """Kept, since tracing a large model costs as much as running a batch."""
    definition = model.definition
    inputs.checked(definition, batch.arrays, {})
    types = [TensorType(array.shape, array.dtype) for array in batch.arrays]
    statics = {
        number: array
        for number, array in enumerate(batch.arrays)
        if definition.is_static(definition.inputs[number])
    }
    key, known = (*types, *(x.tobytes() for x in statics.values())), _traces.setdefault(model, {})
    if key not in known:
        graph = trace_alone(
            lambda *xs: model(*(statics.get(n, x) for n, x in enumerate(xs))), types
        )
        flow = rows.follow(graph, dataset.is_batched, batch.size)
        known[key] = _Traced(flow, tuple(graph.output_types))
    return known[key]
