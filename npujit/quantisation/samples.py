"""Joins a model to its calibration data, which is one call or any data set that `infer` takes.

The data comes in. Its batches go out, and so does a study of a quantised model on the same data.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from npujit.analysis.precision import api, data_sets
from npujit.analysis.precision.calls import Call
from npujit.analysis.precision.criteria import Criteria
from npujit.analysis.precision.study import Study
from npujit.data import opening
from npujit.data.options import DataOptions
from npujit.inference import inputs
from npujit.inference.model import Model
from npujit.inference.offline import composing, feed
from npujit.inference.offline.feed import Feed, NamedBatch
from npujit.runtime.base.dtypes import NDArray

# A batch holds the input of every layer at once, which is 40 MB an image in ResNet-50.
BATCH_SIZE = 8
_MOST_BYTES_IN_ONE_CALL = 2**30  # Arrays whose ops give more than this in all are streamed.


class Batch(NamedTuple):
    arrays: Sequence[NDArray]
    samples: int
    where: str = ""  # It ends a clause, and names the batch.


class Samples(Protocol):
    model: Model  # It has the inputs that the data gives, and nothing after it.
    count: int | None

    def first(self) -> Batch | None:
        """Returns the first batch, which `batches` will still give."""

    def batches(self) -> Iterator[Batch]: ...

    def study(self, quantised: Model, criteria: Criteria) -> Study:
        """Returns the study of that model, with `model` as its reference."""


class OneCall:
    def __init__(self, model: Model, arrays: Sequence[NDArray]) -> None:
        self.model, self._arrays = model, arrays
        self.count: int | None = 1

    def first(self) -> Batch:
        return Batch(self._arrays, 1)

    def batches(self) -> Iterator[Batch]:
        yield self.first()

    def study(self, quantised: Model, criteria: Criteria) -> Study:
        return api.of_call(Call(quantised, self._arrays, {}), criteria, self.model)


@dataclasses.dataclass
class _Replayed(Feed):
    """Its batches come from another feed, whose model it may not have."""

    read: Callable[[], Iterator[NamedBatch]] = lambda: iter(())

    def batches(self) -> Iterator[NamedBatch]:
        return self.read()


class Stream:
    def __init__(self, fed: Feed, options: DataOptions, *, spools: bool = False) -> None:
        """With `spools`, the data can be read only once, and is needed more often."""
        self._fed, self._options = fed, options
        self._read = data_sets.spooled(fed.batches()) if spools else fed.batches
        bare, self._followed = composing.taken_apart(fed.model.definition)
        assert bare is not None
        self.model = Model(bare, fed.model.device)
        self.count = fed.samples.count
        self._begun: Iterator[Batch] | None = None  # The data may allow only one reading.

    def first(self) -> Batch | None:
        stream = self.batches()
        batch = next(stream, None)
        self._begun = itertools.chain([batch] if batch else [], stream)
        return batch

    def batches(self) -> Iterator[Batch]:
        begun, self._begun = self._begun, None
        return begun or self._from_the_start()

    def _from_the_start(self) -> Iterator[Batch]:
        for batch in self._read():
            if not batch.names:  # Data with no samples still gives one batch.
                continue
            where = f" in the batch that starts with {batch.names[0]}"
            yield Batch(self._without_filling(batch), len(batch.names), where)

    def _without_filling(self, batch: NamedBatch) -> Sequence[NDArray]:
        """The copies of its last sample that fill a batch would count in the histograms."""
        axes, count = self._fed.axes, len(batch.names)
        if count == batch.size:
            return batch.arrays
        if count == 1 and self.model.row_analysis.needs_second_row(batch.arrays, axes):
            return batch.arrays
        pairs = zip(batch.arrays, axes, strict=True)
        arrays = [x if axis is None else x.take(range(count), axis) for x, axis in pairs]
        return arrays if _takes(self.model, arrays) else batch.arrays

    def study(self, quantised: Model, criteria: Criteria) -> Study:
        definition = dataclasses.replace(self._followed(quantised.definition), digest=None)
        fields = {**vars(self._fed), "model": Model(definition, quantised.device)}
        return api.of_feed(
            _Replayed(**fields, read=self._read), self._options, criteria, self.model
        )


def is_data_set(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Says whether there is one argument, which is no array and no dict."""
    if len(args) != 1 or kwargs:
        return False
    (value,) = args
    is_plain = hasattr(value, "__array__") or isinstance(value, Mapping | int | float)
    return not is_plain or opening.is_table(value)


def of_model(
    model: Model,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    options: DataOptions,
    batch_size: int | None,
    *,
    is_read_again: bool,
) -> Samples:
    """Arrays that make one batch run as one, which also suits a model with no axis for samples."""
    is_lone = len(args) == 1 and not kwargs
    is_arrays = not is_data_set(args, kwargs) and not (is_lone and isinstance(args[0], Mapping))
    if is_arrays and batch_size is None and options == DataOptions():
        fed = model.feeding(kwargs)
        given = inputs.as_arrays(fed.definition, (), model.by_name(args, kwargs))
        if _is_one_batch(fed, arrays := [*map(np.asarray, given)]):
            return OneCall(fed, arrays)
    data = args[0] if is_lone else model.by_name(args, kwargs)
    stream = feed.from_python(
        model, data, options, BATCH_SIZE if batch_size is None else batch_size
    )
    return Stream(stream, options, spools=is_read_again and isinstance(data, Iterator))


def _takes(model: Model, arrays: Sequence[NDArray]) -> bool:
    return not model.batch_sizes and all(map(inputs.fits, model.inputs, arrays))


def _is_one_batch(model: Model, arrays: Sequence[NDArray]) -> bool:
    if not _takes(model, arrays):
        return False
    computed = (node for node in model.trace(*arrays).graph.nodes if node.args)
    return sum(node.type.nbytes for node in computed if node.types) <= _MOST_BYTES_IN_ONE_CALL
