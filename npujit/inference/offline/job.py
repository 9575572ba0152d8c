"""Runs a job. It reads each batch of a data set, hands it to a runner, and stores the results."""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from npujit import mstx
from npujit.inference.model import Model
from npujit.inference.offline.dataset import Batch, Dataset
from npujit.inference.offline.local import Around, Streams
from npujit.inference.offline.plan import Layout
from npujit.inference.offline.runner import Choice, Finished, Runner
from npujit.inference.offline.summary import Tally
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import (
    ArgumentError,
    ClusterError,
    IndexingError,
    IntegerOverflowError,
    NpujitError,
    ShapeError,
)

VALUE_ERRORS = (ArgumentError, IndexingError, IntegerOverflowError)  # that a sample can cause


class Store(Protocol):
    layouts: Sequence[Layout]

    def has(self, batch: Batch) -> bool:
        """Says whether an earlier run left this batch's results."""

    def put(self, batch: Batch, outputs: Sequence[NDArray]) -> None: ...


def open_runner(
    model: Model, devices: Choice, scheduler: Any, around: Around | None = None
) -> contextlib.closing[Runner[Any, Any]]:
    """The runner takes batches. With `around`, it takes what the result of that takes."""
    if scheduler is None:
        streams = Streams(model, devices)
        return contextlib.closing(around(streams) if around else streams)
    if importlib.util.find_spec("distributed") is None:
        raise ClusterError("A scheduler needs Dask. Install it with: pip install 'npujit[dask]'")
    from npujit.inference.offline.cluster import Cluster

    return contextlib.closing(Cluster(model, devices, scheduler, around))


def run(
    dataset: Dataset,
    runner: Runner[Batch, Finished],
    store: Store,
    advance: Callable[[int], object] = lambda samples: None,
) -> Tally:
    tally = Tally(runner.addresses)
    in_flight: collections.deque[tuple[Batch, Callable[[], Finished]]] = collections.deque()
    shared: dict[str, bytes] = {}

    def finish_all_but(count: int) -> None:
        while len(in_flight) > count:
            batch, wait = in_flight.popleft()
            try:
                finished = wait()
            except VALUE_ERRORS as error:
                raise _blamed(error, batch, dataset, runner) from None
            except ShapeError as error:  # of a later file than the one that was traced first
                label = dataset.label(batch.rows.start)
                raise ShapeError(f"{label} does not fit the model. {error}") from None
            _check_shared(store.layouts, finished.outputs, shared)
            pairs = zip(store.layouts, finished.outputs, strict=True)
            outputs = [_trimmed(layout, output, batch, dataset.count) for layout, output in pairs]
            with mstx.annotate(f"write from sample {batch.rows.start}"):
                store.put(batch, outputs)
            tally.add(len(batch.rows), finished)
            advance(len(batch.rows))

    for number in range(len(dataset)):
        try:
            with mstx.annotate(f"read from sample {dataset.rows(number).start}"):
                batch = dataset.batch(number)
        except NpujitError:
            finish_all_but(0)  # the batches before a bad sample are kept
            raise
        if store.has(batch):
            tally.resumed += len(batch.rows)
            advance(len(batch.rows))
        else:
            finish_all_but(runner.capacity - 1)
            in_flight.append((batch, submitted(batch, runner)))
    finish_all_but(0)
    return tally


def _trimmed(layout: Layout, output: NDArray, batch: Batch, count: int) -> NDArray:
    """A shorter batch's output may differ from the others' only in its number of samples."""
    rows = layout.trimmed(output, batch.part)
    if layout.type and layout.axis is not None and count:
        expected = [*layout.type.shape]
        expected[layout.axis] = expected[layout.axis] * len(batch.rows) // count
        if [*rows.shape] != expected:
            raise ShapeError(
                f"The output {layout.name!r} has shape {output.shape} in the last batch, which "
                "cannot be joined to the others. Use a batch size that divides the number of "
                "samples, or call the model directly."
            )
    return rows


def _check_shared(
    layouts: Sequence[Layout], outputs: Sequence[NDArray], earlier: dict[str, bytes]
) -> None:
    """An output that is stored once must be the same in every batch."""
    for layout, output in zip(layouts, outputs, strict=True):
        if layout.axis is None:
            content = output.tobytes()
            if earlier.setdefault(layout.name, content) != content:
                raise ShapeError(
                    f"The output {layout.name!r} has no entry for each sample, and differs between "
                    "batches. Give the data in one batch, or call the model directly."
                )


def submitted(batch: Batch, runner: Runner[Batch, Finished]) -> Callable[[], Finished]:
    """A batch that fails at once still waits for its turn, so that the earlier ones are kept."""

    def fail(error: NpujitError) -> Finished:
        raise error

    try:
        return runner.submit(batch)
    except NpujitError as error:
        return functools.partial(fail, error)


def _blamed(
    error: NpujitError, batch: Batch, dataset: Dataset, runner: Runner[Batch, Finished]
) -> NpujitError:
    """Finds the first sample that fails by halving. Each half is padded, so nothing compiles."""

    def failure(rows: range) -> NpujitError | None:
        try:
            runner.submit(dataset.batch_of(batch.number, rows, batch.size))()
        except VALUE_ERRORS as found:
            return found
        return None

    rows = batch.rows
    while len(rows) > 1:
        half = len(rows) // 2
        rows = rows[:half] if failure(rows[:half]) else rows[half:]
    if not rows or (found := failure(rows)) is None or found.queued_at is None:
        return error  # no one sample's fault
    blamed = type(found)(f"{dataset.label(rows[0])} fails in the model. {found.args[0]}")
    blamed.source = found.source
    return blamed
