"""Judges a policy on a data set of any size, in memory that does not grow with it.

A feed of batches comes in. For each policy a tally goes out, and on request the trials on its worst
samples, which are read again for that.
"""

from __future__ import annotations

import dataclasses
import math
import pickle
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from npujit.analysis.precision import batches, calls
from npujit.analysis.precision.calls import Call, Case
from npujit.analysis.precision.comparison import Label
from npujit.analysis.precision.criteria import Criteria
from npujit.analysis.precision.expectation import CannotJudgeError, Expectation
from npujit.analysis.precision.runners import Runner
from npujit.analysis.precision.runs import BAD_VALUES, RunFailedError
from npujit.analysis.precision.samples import Batches, OneBatch
from npujit.analysis.precision.stepping import Stepper
from npujit.analysis.precision.tally import Tally
from npujit.inference.batching import split
from npujit.inference.model import Model
from npujit.inference.offline import plan
from npujit.inference.offline.feed import Feed, NamedBatch
from npujit.lowering.ir.graph import Graph
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base import progress
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentError

_MOST_SHAPES = 64  # These show which of an input's axes vary.


class Outcome(NamedTuple):
    """It has a tally, unless a run failed."""

    tally: Tally | None
    failure: str = ""
    failed_rows: Sequence[int] = ()

    @property
    def error(self) -> float:
        return self.tally.error if self.tally else math.inf


class _Batch(NamedTuple):
    number: int
    arrays: list[NDArray]
    labels: list[Label]
    size: int


class DataSet:
    def __init__(
        self,
        feed: Feed,
        criteria: Criteria,
        reference: Callable[[Sequence[NDArray]], Model] | None = None,
        *,
        can_be_read_again: bool = True,
        output_keys: Callable[[Sequence[NDArray]], Mapping[str, Sequence[int]]] | None = None,
    ) -> None:
        """`reference` makes the other model from a batch, and `output_keys` a function's keys."""
        self.model = model = feed.model
        padding_from = criteria.padding_from or feed.padding_from
        self.criteria = criteria = dataclasses.replace(criteria, padding_from=padding_from)
        self._read = feed.batches if can_be_read_again else spooled(feed.batches())
        self._count, self._digest = feed.samples.count, ""
        # An empty sample, such as a clip of no length, shows nothing of the model.
        with_data = (each for each in self._batches() if any(x.size for x in each.arrays))
        first = next(with_data, None) or next(self._batches(), None)
        if first is None or not first.labels:
            raise ArgumentError("The data has no samples.")
        self._input_axes = feed.axes
        self.shapes = [{x.shape} for x in first.arrays]  # It has those that each input has had.
        self._subject = self._reference = Runner(model, first.arrays)
        if reference:
            other = reference(first.arrays)
            self._reference = Runner(other, self._for_reference(other, first.arrays))

        layout = model.row_analysis.layout(first.arrays, self._input_axes, first.size)
        self._axes = [output.axes[0] if output.axes else None for output in layout.outputs]
        self._ranks = [output.rank for output in layout.outputs]
        self._rows_mix = layout.mixing is not None or (first.size > 1 and None in self._axes)
        self._outputs = calls.judged_outputs(
            Call(self._subject.function, first.arrays, {}),
            self._subject.first,
            criteria,
            self._named(first.arrays, first.size),
            calls.output_names(self._subject.function, self._subject.first),
            calls.output_names(self._reference.function, self._reference.first),
            lambda: output_keys(first.arrays) if output_keys else {},
        )
        sides = [runner.first for runner in (self._subject, self._reference)]
        calls.check_shapes(
            self._outputs, *((x, [OneBatch([])] * len(x.graph.outputs)) for x in sides)
        )
        self.first = self._first_case(first)

    def _first_case(self, first: _Batch) -> Case:
        """Passes over batches that have no results, as when a detector finds nothing."""
        expectation = self._expectation([first], first.size)
        for batch in self._batches() if expectation.is_empty else ():
            if not self._expectation([batch], batch.size).is_empty:
                return self._case([batch], batch.size)
        given = batches.program_inputs(self.model, first.arrays, first.number)
        return Case(self._subject.first._replace(inputs=[x.copy() for x in given]), expectation)

    def judge(self, policy: Policy, stepper: Stepper, *, is_a_fix: bool = False) -> Outcome:
        run = self._subject.under(policy, stepper, checks_entries=not is_a_fix)
        tally, digest, is_all_padding = Tally(self.criteria), xxhash.xxh3_128(), True
        label = "Checking the fix" if is_a_fix else "Judging the samples"
        with progress.bar(label, self._count) as advance:
            for batch in self._batches():
                expectation = self._expectation([batch], batch.size)
                if obstacle := expectation.failure or expectation.not_finite():
                    raise CannotJudgeError(obstacle)
                try:
                    tally.add(expectation, run(batch.arrays, batch.number))
                except RunFailedError as failure:
                    rows = [each.number for each in batch.labels]
                    return Outcome(None, f"{failure}{expectation.where}", rows)
                is_all_padding = is_all_padding and expectation.is_all_padding
                for array, shapes in zip(batch.arrays, self.shapes, strict=True):
                    digest.update(array.tobytes())
                    if len(shapes) < _MOST_SHAPES:
                        shapes.add(array.shape)
                advance(len(batch.labels))
        if self._digest not in ("", digest.hexdigest()):
            raise _changed()
        if is_all_padding:
            raise CannotJudgeError(self.first.expectation.all_padding())
        self._digest = digest.hexdigest()
        return Outcome(tally.finish())

    def worst_case(self, outcome: Outcome, count: int) -> Case:
        """Returns one call on the worst sample, and on the next worst that have its shapes.

        Where a sample has no result or no error of its own, that is the whole batch that it ran in.
        """
        tally = outcome.tally
        rows = [x.number for x in tally.spread.worst] if tally else [*outcome.failed_rows]
        if tally is None or self._rows_mix or callable(self.criteria.metric):
            whole = next((x for x in self._batches() if rows[0] in dict(x.labels)), None)
            if whole is None:
                raise _changed()
            return self._case([whole], whole.size)

        samples = self._single_samples(rows)
        worst = samples[rows[0]]
        alike = [samples[row] for row in rows if _shapes(samples[row]) == _shapes(worst)][:count]
        shapes = plan.row_shapes(_shapes(worst), self._input_axes)
        wanted = min(len(alike), worst.size)
        size = plan.usable_sizes(self.model.definition, self._input_axes, wanted, shapes)[-1]
        parts = [alike[start : start + size] for start in range(0, len(alike), size)]
        return self._case([self._joined(part, size) for part in parts], size)

    def _batches(self) -> Iterator[_Batch]:
        for number, batch in enumerate(self._read()):
            yield _Batch(number, batch.arrays, [*map(Label, batch.rows, batch.names)], batch.size)

    def _single_samples(self, rows: Collection[int]) -> dict[int, _Batch]:
        """Each keeps the number and the size of the batch that it came in."""
        found = {}
        for batch in self._batches():
            for index, label in enumerate(batch.labels):
                if label.number in rows:
                    pairs = zip(batch.arrays, self._input_axes, strict=True)
                    arrays = [x if axis is None else x.take([index], axis) for x, axis in pairs]
                    found[label.number] = batch._replace(arrays=arrays, labels=[label])
            if len(found) == len(rows):
                return found
        raise _changed()

    def _joined(self, samples: Sequence[_Batch], size: int) -> _Batch:
        columns = zip(*(sample.arrays for sample in samples), strict=True)
        arrays = [
            column[0]
            if axis is None
            else split.as_input(np.moveaxis(np.concatenate(column, axis), axis, 0), size, axis)
            for column, axis in zip(columns, self._input_axes, strict=True)
        ]
        return _Batch(samples[0].number, arrays, [x.labels[0] for x in samples], size)

    def _case(self, parts: Sequence[_Batch], size: int) -> Case:
        steps = [batches.program_inputs(self.model, x.arrays, x.number) for x in parts]
        traced = batches.looped(self._subject.trace(parts[0].arrays), steps)
        return Case(traced, self._expectation(parts, size))

    def _expectation(self, parts: Sequence[_Batch], size: int) -> Expectation:
        """Several batches run as a loop, whose outputs are stacked."""
        labels = [label for part in parts for label in part.labels]
        pairs = zip(self._axes, self._ranks, strict=True)
        layouts = [Batches(len(labels), size, axis, rank) for axis, rank in pairs]
        try:
            results, failure = [*map(self._exact, parts)], None
        except CannotJudgeError as cause:
            given = self._for_reference(self._reference.model, parts[0].arrays)
            results = [calls.blank_results(self._reference.trace(given))] * len(parts)
            failure = str(cause)
        reference = []
        for output in self._outputs:
            steps = [result[output.reference_position] for result in results]
            stack = np.stack(steps) if len(steps) > 1 else steps[0]
            reference.append(layouts[output.position].arranged(stack))
        arrays = self._joined_inputs(parts)

        def reference_graph() -> Graph:
            given = self._for_reference(self._reference.model, parts[0].arrays)
            return self._reference.trace(given).graph

        other = None if self._reference is self._subject else reference_graph
        named = self._named(arrays, len(labels))
        return Expectation(
            self.criteria, self._outputs, layouts, reference, named, labels, other, failure
        )

    def _joined_inputs(self, parts: Sequence[_Batch]) -> list[NDArray]:
        if len(parts) == 1:
            return parts[0].arrays
        return self._joined(parts, len(parts) * parts[0].size).arrays

    def _exact(self, batch: _Batch) -> list[NDArray]:
        arrays = self._for_reference(self._reference.model, batch.arrays)
        try:
            return self._reference.exact(arrays, batch.number)
        except BAD_VALUES as error:
            where = f"The batch that starts with {batch.labels[0].name}"
            raise type(error)(f"{where} fails at full precision. {error.args[0]}") from None

    def _for_reference(self, reference: Model, arrays: Sequence[NDArray]) -> list[NDArray]:
        return calls.in_order_of(reference, self._named(arrays, None))

    def _named(self, arrays: Sequence[NDArray], count: int | None) -> dict[str, NDArray]:
        triples = zip(self.model.inputs, arrays, self._input_axes, strict=True)
        return {
            input.name: x if axis is None else x[*[slice(None)] * axis, :count]
            for input, x, axis in triples
        }


def _shapes(batch: _Batch) -> list[tuple[int, ...]]:
    return [array.shape for array in batch.arrays]


def _changed() -> ArgumentError:
    return ArgumentError(
        "The data has changed since it was first judged. Leave it as it is until the report and "
        "its fix are done, and let preprocess give the same arrays each time."
    )


def spooled(once: Iterator[NamedBatch]) -> Callable[[], Iterator[NamedBatch]]:
    """Keeps the batches of an iterator in a temporary file, since a fix needs them again."""
    file = tempfile.TemporaryFile()  # noqa: SIM115, as it lives as long as `read`
    count = 0

    def read() -> Iterator[NamedBatch]:
        position = 0
        for _ in range(count):
            file.seek(position)
            batch = pickle.load(file)
            position = file.tell()
            yield batch

    weakref.finalize(read, file.close)
    for batch in once:
        pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)
        count += 1
    return read
