"""Runs a window of samples on this process's devices, or on those of a Dask worker.

The samples come in as they were read. Each one's outputs go out, in the window's order.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from npujit import mstx
from npujit.data.samples import BadSample, Prepared
from npujit.inference.offline.assembly import Assembler, Recipe
from npujit.inference.offline.dataset import Batch, draw_for
from npujit.inference.offline.job import VALUE_ERRORS, submitted
from npujit.inference.offline.local import Streams
from npujit.inference.offline.runner import Finished
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ShapeError

_SAMPLE_ERRORS = (*VALUE_ERRORS, ShapeError)  # A sample's own shape may not fit the model.


@dataclasses.dataclass(frozen=True)
class Window:
    number: int
    start: int  # The position of its first sample in the data.
    contents: Sequence[Any]


@dataclasses.dataclass
class Results:
    """Samples go by their position in the window."""

    outputs: dict[int, list[NDArray]] = dataclasses.field(default_factory=dict)
    rejects: dict[int, BadSample] = dataclasses.field(default_factory=dict)
    texts_cut: int = 0
    batches: list[tuple[int, Finished]] = dataclasses.field(default_factory=list)  # With counts.
    batch_size: int = 0
    warning: str | None = None


class WindowRunner:
    """This `Runner` takes windows. It prepares one while the devices compute the one before."""

    def __init__(self, recipe: Recipe, entropy: int, streams: Streams) -> None:
        self._streams, self.addresses = streams, streams.addresses
        self._assembler = Assembler(streams.model, recipe)
        self._entropy = entropy if streams.model.definition.source.is_random else None
        self.capacity = 2  # The devices share the cores, so more would only take more memory.

    def submit(self, window: Window) -> Callable[[], Results]:
        results, assembler = Results(), self._assembler
        samples: dict[int, Prepared] = {}
        with mstx.annotate(f"prepare from sample {window.start}"):
            for position, each in enumerate(assembler.planned(window.contents)):
                if isinstance(each, BadSample):
                    results.rejects[position] = each
                else:
                    samples[position] = each
        if not samples or (results.rejects and not assembler.recipe.skips_bad):
            return lambda: results
        groups = [{n: samples[n] for n in group} for group in assembler.groups(samples)]
        results.batch_size, results.warning = assembler.batch_size, assembler.plan.warning
        waits = [self._queued(window, *numbered) for numbered in enumerate(groups)]

        def wait() -> Results:
            for number, group in enumerate(groups):
                try:
                    waits[number](results)
                except _SAMPLE_ERRORS:
                    self._run_without_the_bad(window, number, group, results)
            return results

        return wait

    def close(self) -> None:
        self._streams.close()

    def _queued(
        self, window: Window, number: int, group: Mapping[int, Prepared]
    ) -> Callable[[Results], None]:
        """Starts a batch. The function that it returns waits, and adds to the results."""
        samples = [*group.values()]
        arrays, size = self._assembler.assembled(samples)
        rows = range(window.start, window.start + len(window.contents))
        label = f"batch {window.number}.{number} ({len(group)} of samples {rows[0]} to {rows[-1]})"
        draw = draw_for(self._entropy, window.start + min(group), arrays)
        wait = submitted(Batch(window.number, rows, size, arrays, draw, label), self._streams)

        def add_to(results: Results) -> None:
            finished = wait()
            outputs = self._assembler.taken_apart(finished.outputs, samples, size)
            results.outputs.update(zip(group, outputs, strict=True))
            results.texts_cut += sum(sample.was_cut for sample in samples)
            results.batches.append((len(group), finished._replace(outputs=[])))

        return add_to

    def _run_without_the_bad(
        self, window: Window, number: int, group: Mapping[int, Prepared], results: Results
    ) -> None:
        """Tries each sample alone. If they all pass, the batch fails again with its own error."""
        for position, sample in group.items():
            try:
                self._queued(window, number, {position: sample})(Results())
            except _SAMPLE_ERRORS as error:
                results.rejects[position] = BadSample(f"fails in the model. {error.args[0]}")
        if good := {n: sample for n, sample in group.items() if n not in results.rejects}:
            self._queued(window, number, good)(results)
