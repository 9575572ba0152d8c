"""A model on more samples than it takes at once, as one loop, so that each op has one row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from npujit import lax
from npujit.analysis.precision.samples import Batches, OneBatch, Samples
from npujit.dispatch.function import trace_alone
from npujit.dispatch.lowered import TracedCall
from npujit.importers.onnx import draws
from npujit.inference import batching, inputs
from npujit.inference.model import Model
from npujit.inference.offline import sources
from npujit.inference.offline.dataset import Dataset
from npujit.inference.traced import TracedGraphs
from npujit.runtime.base.dtypes import TensorType


def traced(model: Model, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[TracedCall, Samples]:
    if (fed := model.feeding(kwargs)) is not model:
        return traced(fed, (), model.by_name(args, kwargs))
    definition = model.definition
    arrays = inputs.as_arrays(definition, args, kwargs)
    is_one_batch = all(map(inputs.fits, definition.inputs, arrays)) and not model.may_pad(arrays)
    if is_one_batch or not all(x.size for x in arrays):
        call = model.trace(*arrays)
        return call, OneBatch(call.inputs)

    columns = sources.from_arrays(definition.inputs, arrays)
    dataset = Dataset(definition, columns, batching.LARGEST_SIZE)
    # The last batch is filled from the start, so that no sample counts more than twice.
    rows = np.resize(np.arange(dataset.count), (len(dataset), dataset.batch(0).size))
    batched = zip(arrays, dataset.is_batched, strict=True)
    call = model.trace(*(x[rows[0]] if is_batched else x for x, is_batched in batched))
    samples = Batches(dataset.count, *rows.shape)
    if len(rows) == 1:
        return call, samples

    stacks = [
        x[rows] if is_batched else np.broadcast_to(x, (len(rows), *x.shape))
        for input, x, is_batched in zip(
            definition.inputs, map(np.asarray, arrays), dataset.is_batched, strict=True
        )
        if not definition.is_static(input)
    ]
    if definition.source.is_random:  # each batch has its own draw, which all runs share
        stacks.append(np.stack([draws.draw(0, number) for number in range(len(rows))]))
    step = TracedGraphs([call.graph])
    graph = trace_alone(
        lambda *xs: lax.map(lambda batch: step(*batch), xs),
        [TensorType(x.shape, x.dtype) for x in stacks],
    )
    return call._replace(graph=graph, inputs=stacks), samples
