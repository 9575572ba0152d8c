"""Traces a model for the report, on any number of samples.

A model and its samples come in, and one traced call goes out. Samples that the model cannot take at
once become a loop over batches, so that each op still has one row in the report.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from npujit import lax
from npujit.analysis.precision.samples import Batches, OneBatch, Samples
from npujit.dispatch.function import trace_alone
from npujit.dispatch.lowered import TracedCall
from npujit.importers.onnx import draws
from npujit.inference import inputs
from npujit.inference.batching import split
from npujit.inference.model import Model
from npujit.inference.offline import sources
from npujit.inference.offline.dataset import Batch, Dataset
from npujit.inference.traced import TracedGraphs
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.base.errors import ShapeError


def traced(
    model: Model, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[TracedCall, list[Samples]]:
    """Returns the call, and where the samples lie in each of its outputs."""
    if (fed := model.feeding(kwargs)) is not model:
        return traced(fed, (), model.by_name(args, kwargs))
    definition = model.definition
    arrays = inputs.as_arrays(definition, args, kwargs)
    is_one_batch = all(map(inputs.fits, definition.inputs, arrays)) and not model.may_pad(arrays)
    if is_one_batch or not all(x.size for x in arrays):
        call = model.trace(*arrays)
        return call, [OneBatch(call.inputs)] * len(call.graph.outputs)

    columns = sources.from_arrays(definition.inputs, arrays)
    dataset = Dataset(model, columns, split.LARGEST_SIZE)
    first = dataset.batch(0)
    call = model.trace(*first.arrays)
    _check_padding(model, dataset, first)
    layout = model.row_analysis.layout(first.arrays, dataset.axes, first.size)
    samples: list[Samples] = [
        Batches(dataset.count, first.size, output.axes[0] if output.axes else None, output.rank)
        for output in layout.outputs
    ]
    if len(dataset) == 1:
        return call, samples

    steps = []
    for number in range(len(dataset)):
        batch = dataset.batch_of(number, dataset.rows(number), first.size)
        steps.append(program_inputs(model, batch.arrays, number))
    return looped(call, steps), samples


def program_inputs(model: Model, arrays: Sequence[NDArray], number: int) -> list[NDArray]:
    """Returns what the traced graph takes for a batch. All runs of that batch share its draw."""
    definition = model.definition
    given = [np.asarray(x, order="C") for x in arrays]
    return [*given, draws.draw(0, number)] if definition.source.is_random else given


def looped(call: TracedCall, steps: Sequence[Sequence[NDArray]]) -> TracedCall:
    """Returns the call on each step's inputs. If there are several, its outputs are stacked."""
    if len(steps) == 1:
        return call._replace(inputs=[x.copy() for x in steps[0]])
    stacks = [np.stack(column) for column in zip(*steps, strict=True)]
    step = TracedGraphs([call.graph])
    graph = trace_alone(
        lambda *xs: lax.map(lambda batch: step(*batch), xs),
        [TensorType(x.shape, x.dtype) for x in stacks],
    )
    return call._replace(graph=graph, inputs=stacks)


def _check_padding(model: Model, dataset: Dataset, first: Batch) -> None:
    """Refuses to pad the last batch to the size of the first, if that would change a real row."""
    count = len(dataset.rows(-1))
    if count == first.size:
        return
    if cause := model.row_analysis.obstacle(first.arrays, dataset.axes, count, {first.size}):
        raise ShapeError(
            f"The last batch has {count} of {first.size} samples, and padding would change the "
            f"results: {cause}. Give a multiple of {first.size} samples."
        )
