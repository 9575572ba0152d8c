"""Defines `npujit.infer`. A model and arrays of samples come in, and arrays of results go out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npujit.importers.onnx import draws
from npujit.inference.loading import ModelSource, load
from npujit.inference.model import Model
from npujit.inference.offline import job, sources
from npujit.inference.offline.dataset import USUAL_BATCH_SIZE, Batch, Dataset
from npujit.inference.offline.layout import Layout, layouts
from npujit.inference.offline.runner import Choice
from npujit.runtime.base.dtypes import NDArray


class _InMemory:
    def __init__(self, layouts: Sequence[Layout]) -> None:
        self.layouts = layouts
        self.arrays = tuple(np.empty(*layout.type) for layout in layouts)

    def has(self, batch: Batch) -> bool:
        return False

    def put(self, batch: Batch, outputs: Sequence[NDArray]) -> None:
        for layout, whole, part in zip(self.layouts, self.arrays, outputs, strict=True):
            if layout.axis is None:
                whole[...] = part
            elif batch.rows:
                length = part.shape[layout.axis]
                start = length * batch.rows.start // len(batch.rows)
                leading_axes = (slice(None),) * layout.axis
                whole[*leading_axes, start : start + length] = part


def infer(
    model: Model | ModelSource,
    inputs: Any,
    *,
    devices: Choice = None,
    batch_size: int = USUAL_BATCH_SIZE,
    scheduler: Any = None,
) -> tuple[NDArray, ...]:
    """Runs a model over a data set, a batch at a time, on all visible devices or those given.

    `inputs` is an array, a list of one for each input, or a dict by name, with a sample in each
    row. The results are in input order, and are the same for any number of devices. `scheduler`
    is the address of a Dask scheduler, or a `distributed.Client`.
    """
    if not isinstance(model, Model):
        model = load(model)
    if isinstance(inputs, Mapping):
        model = model.feeding(inputs)
    columns = sources.from_arrays(model.inputs, inputs)
    dataset = Dataset(model.definition, columns, batch_size, draws.fresh_entropy())
    store = _InMemory(layouts(model, dataset))
    with job.open_runner(model, devices, scheduler) as runner:
        job.run(dataset, runner, store)
    return store.arrays
