"""Defines `npujit.infer`. A model and its samples come in, and arrays of results go out."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit.data.options import DataOptions
from npujit.data.samples import BadSample, Sample
from npujit.data.writers import Row
from npujit.importers.onnx import draws
from npujit.inference.loading import ModelSource
from npujit.inference.model import Model
from npujit.inference.offline import feed, job, streaming
from npujit.inference.offline.dataset import Batch
from npujit.inference.offline.plan import Layout
from npujit.inference.offline.runner import Choice
from npujit.inference.offline.windows import Results, Window
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import warn


class _InMemory:
    def __init__(self, layouts: Sequence[Layout]) -> None:
        self.layouts = layouts
        self.arrays = tuple(np.empty(*layout.type) for layout in layouts if layout.type)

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


class _Rows:
    """This `Sink` keeps each sample's outputs in memory."""

    def __init__(self) -> None:
        self.outputs: list[Sequence[NDArray]] = []

    def kept(self, window: Window) -> None:
        return None

    def keep(self, window: Window, results: Results) -> None:
        """A call from Python does not resume."""

    def write(self, rows: Sequence[Row]) -> None:
        self.outputs += [row.outputs for row in rows]

    def reject(self, position: int, sample: Sample, reason: BadSample) -> None:
        raise reason.error(sample.name)


def infer(
    model: Model | ModelSource | Callable[..., Any],
    inputs: Any,
    preprocess: Callable[[Any], Any] | None = None,
    postprocess: Callable[[Any, Any], Any] | None = None,
    *,
    devices: Choice = None,
    batch_size: int | None = None,
    scheduler: Any = None,
    text: str | Sequence[str] | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
    max_length: int | None = None,
    preprocessor: str | os.PathLike[str] | None = None,
    pooling: str | None = None,
    normalize: bool = False,
    top_k: int | None = None,
) -> tuple[Any, ...]:
    """Runs a model or a function over data, in batches, on all visible devices or those given.

    A batch has `batch_size` samples, by default 32. Samples run one at a time where a result has no
    axis for them, and by default also where it would depend on the others in its batch.

    `inputs` is an array of samples, or a list or a dict of one for each input. It
    may also be a path, a DataFrame, an Arrow table, or an iterable of samples, texts or images.
    `preprocess` turns one sample into a dict of arrays. `postprocess(outputs, inputs)` is compiled
    with the model. `scheduler` is the address of a Dask scheduler, or a `distributed.Client`. The
    keywords from `text` on are the flags of `npujit infer`.

    Each output is an array in input order, or a list of arrays if the samples' differ in shape. The
    results are the same for any number of devices.
    """
    options = DataOptions(
        text=text,
        tokenizer=tokenizer,
        max_length=max_length,
        preprocessor=preprocessor,
        preprocess=preprocess,
        postprocess=postprocess,
        pooling=pooling,
        normalize=normalize,
        top_k=top_k,
    )
    entropy = draws.fresh_entropy()
    opened = feed.from_python(model, inputs, options, batch_size, entropy)
    dataset = opened.dataset
    plan = dataset.plan_for(opened.model) if dataset and not dataset.has_several_shapes else None
    if dataset and plan and all(layout.type for layout in plan.layouts):
        if plan.warning:
            warn(plan.warning)
        store = _InMemory(plan.layouts)
        with job.open_runner(opened.model, devices, scheduler) as runner:
            job.run(dataset, runner, store)
        return tuple(streaming.labelling(opened)(store.arrays))

    rows = _Rows()
    with streaming.open_runner(opened, devices, scheduler, entropy) as runner:
        tally = streaming.run(opened, runner, rows)
    if tally.texts_cut and max_length is None:
        length = opened.recipe.preparer.max_length
        warn(f"{tally.texts_cut:,} of {len(rows.outputs):,} texts were cut to {length:,} tokens.")
    if count := opened.samples.empty_rows():
        warn(f"The table has {count:,} empty rows, for which there are no results.")
    if not rows.outputs:
        return tuple(streaming.without_samples(opened))
    return tuple(map(_joined, zip(*rows.outputs, strict=True)))


def _joined(samples: Sequence[NDArray]) -> NDArray | list[NDArray]:
    is_ragged = len({sample.shape for sample in samples}) > 1
    return [*samples] if is_ragged else np.stack(samples)
