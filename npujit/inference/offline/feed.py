"""Joins a model to its data, in any form. `infer`, `bench` and the precision report start here.

A model or a function, its inputs and the `DataOptions` go in. A `Feed` comes out, which has the
model as it is to run and gives the batches. Arrays of samples are a `Dataset`, which
is cut by position. All else is a stream of `Samples`, which are prepared and grouped.
"""

from __future__ import annotations

import dataclasses
import os
import pathlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from npujit.data import grouping, model_folder, opening, text, values
from npujit.data.options import DataOptions
from npujit.data.samples import BadSample, Prepared, Sample, Samples, no_samples
from npujit.inference import loading
from npujit.inference.batching.layout import Axes
from npujit.inference.model import Model
from npujit.inference.offline import (
    assembly,
    composing,
    forms,
    functions,
    heads,
    plan,
    sources,
)
from npujit.inference.offline.assembly import Assembler, Recipe
from npujit.inference.offline.columns import Files
from npujit.inference.offline.dataset import Dataset
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentError

_NO_OPTIONS = DataOptions()


class NamedBatch(NamedTuple):
    arrays: list[NDArray]  # One for each input of the feed's model, in its order.
    names: list[str]  # One for each sample, as in "Line 7 of reviews.csv".
    rows: Sequence[int]  # Each sample's position in the data.
    size: int  # If it is more than the samples, copies of the last one fill the batch.


@dataclasses.dataclass
class Feed:
    model: Model  # With the inputs that the data gives, and all that the options put after it.
    samples: Samples
    recipe: Recipe
    dataset: Dataset | None = None
    labels: Sequence[str] | None = None  # The name of each class, under `top_k`.

    @property
    def padding_from(self) -> str | None:
        """Returns the input whose zeros mark padding, where the feed tokenises."""
        return text.MASK if text.MASK in self.recipe.preparer.pad_values else None

    @property
    def axes(self) -> Axes:
        """Returns the axis that holds the samples in each input, or None if they all share it."""
        return self.dataset.axes if self.dataset else assembly.input_axes(self.model, self.recipe)

    @property
    def batch_size(self) -> int:
        """Returns the most samples that a batch has."""
        return (self.dataset or Assembler(self.model, self.recipe)).batch_size

    def windows(self) -> Iterator[list[Sample]]:
        size = Assembler(self.model, self.recipe).batch_size
        largest = size * self.recipe.preparer.batches_a_window
        return grouping.windows(self.samples.read(), size, largest)

    def batches(self) -> Iterator[NamedBatch]:
        """Streams the batches. Texts of like length go together, so the rows are not in order."""
        if self.dataset:
            self.dataset.plan_for(self.model, splits_outputs=False)
            for batch in map(self.dataset.batch, range(len(self.dataset))):
                names = [*map(self.dataset.label, batch.rows)]
                yield NamedBatch(batch.arrays, names, batch.rows, batch.size)
            return
        assembler = Assembler(self.model, self.recipe, splits_outputs=False)
        start = 0
        for window in self.windows():
            prepared = self._prepared(assembler, window)
            for group in assembler.groups(prepared):
                arrays, size = assembler.assembled([prepared[n] for n in group])
                names = [window[n].name for n in group]
                yield NamedBatch(arrays, names, [start + n for n in group], size)
            start += len(window)

    def first_batch(self) -> list[NDArray]:
        """Returns the first samples as one batch, however much padding that takes."""
        if self.dataset:
            return self.dataset.batch(0).arrays
        assembler = Assembler(self.model, self.recipe, splits_outputs=False)
        prepared = self._prepared(assembler, next(self.windows(), []))
        if not prepared:
            raise no_samples()
        group = next(assembler.groups(prepared, fills=True))
        return assembler.assembled([prepared[n] for n in group]).arrays

    def _prepared(self, assembler: Assembler, window: Sequence[Sample]) -> dict[int, Prepared]:
        good = {}
        for position, each in enumerate(assembler.planned([x.content for x in window])):
            if not isinstance(each, BadSample):
                good[position] = each
            elif not self.recipe.skips_bad:
                raise each.error(window[position].name)
        return good


def from_python(
    model: Any,
    inputs: Any,
    options: DataOptions = _NO_OPTIONS,
    batch_size: int | None = None,
    entropy: int = 0,
) -> Feed:
    """`model` and `inputs` are as `npujit.infer` takes them. `entropy` seeds the random ops."""
    plan.check_batch_size(batch_size)
    if isinstance(inputs, os.PathLike | str):
        inputs = pathlib.Path(inputs)
    if callable(model) and not isinstance(model, Model):
        return _finished(_of_function(model, inputs, options, batch_size), options)
    if not isinstance(model, Model):
        model = loading.load(model)
    if isinstance(inputs, pathlib.Path):
        return from_flags(model, [str(inputs)], options, batch_size, entropy=entropy)
    if isinstance(inputs, Mapping):
        model = model.feeding(inputs)
    ranks = {x.name: None if x.shape is None else len(x.shape) for x in model.inputs}
    stream = forms.as_stream(inputs, ranks, options)
    if stream is None:
        columns = sources.from_arrays(model.inputs, inputs)
        data = Dataset(model, columns, batch_size, entropy)
        return _finished(_of_dataset(model, data, options), options)
    whole = [x for x in _unbatched(model) if isinstance(stream, Mapping) and x.name in stream]
    columns = sources.from_arrays(whole, {input.name: stream[input.name] for input in whole})
    shared = {column.input.name: column.whole() for column in columns}
    return _finished(_of_samples(model, stream, shared, options, batch_size, ()), options)


def from_flags(
    model: Model,
    texts: Sequence[str],
    options: DataOptions = _NO_OPTIONS,
    batch_size: int | None = None,
    outputs: Collection[pathlib.Path] = (),
    entropy: int = 0,
) -> Feed:
    """`texts` are the `--input` flags, and `outputs` the folders that the job writes to."""
    places = sources.places(model.inputs, texts)
    streams = [place for place in places if opening.reads(place.path, options, outputs)]
    if not streams:
        is_for_streams = options.id or options.is_for_text or options.preprocessor
        if (is_for_streams or options.preprocess) and all(place.path.exists() for place in places):
            raise ArgumentError(
                "The options for ids, texts and images do not apply to "
                f"{', '.join(str(place.path) for place in places)}. A table is one .csv, .tsv, "
                ".jsonl or .parquet file, not compressed. Save the data as one of those."
            )
        model = model.feeding(sources.names_in(model.inputs, texts))
        columns = sources.from_paths(model.inputs, texts, outputs)
        data = Dataset(model, columns, batch_size, entropy)
        return _finished(_of_dataset(model, data, options), options)
    if len(streams) > 1:
        raise ArgumentError("A job reads one table or one folder of images. Join them first.")
    others = [f"{x.name}={x.path}" if x.name else str(x.path) for x in places if x not in streams]
    model = model.feeding(sources.names_in(model.inputs, others))
    beside = _unbatched(model, sources.names_in(model.inputs, others))
    shared = sources.read_inputs(beside, others) if others else {}
    feed = _of_samples(model, streams[0].path, shared, options, batch_size, outputs)
    if streams[0].name not in (None, *(input.name for input in model.inputs)):
        raise ArgumentError(f"The model has no input named {streams[0].name!r}.")
    paths = [place.path for place in places]
    feed.samples = dataclasses.replace(feed.samples, paths=paths)
    return _finished(feed, options)


def _unbatched(model: Model, given_whole: Collection[str] = ()) -> list[ValueInfo]:
    """An input that does not have the batch symbol may be given whole, even if its size is open."""
    axes, _, doubtful, _ = plan.sample_axes(model)
    return [
        input
        for number, input in enumerate(model.inputs)
        if axes[number] is None or (number in doubtful and input.name in given_whole)
    ]


def _of_samples(
    model: Model,
    data: Any,
    shared: Mapping[str, NDArray],
    options: DataOptions,
    batch_size: int | None,
    outputs: Collection[pathlib.Path],
) -> Feed:
    if missing := [input.name for input in _unbatched(model) if input.name not in shared]:
        raise ArgumentError(
            f"The input {missing[0]!r} has no axis for samples, so one array goes to every batch. "
            f"Give it as --input {missing[0]}=FILE.npy, or in a dict beside the samples."
        )
    needs = opening.Needs(
        inputs=[input.name for input in model.inputs if input.name not in shared],
        optional=sorted(model.definition.source.defaults.difference(x.name for x in model.inputs)),
        folder=model.definition.folder,
        room=assembly.longest_length(model),
    )
    samples, preparer, names = opening.opened(data, needs, options, outputs)
    fed = model.feeding([*names, *shared]) if names != needs.inputs else model
    return Feed(fed, samples, Recipe(preparer, shared, batch_size, options.skip_bad))


def _of_dataset(model: Model, data: Dataset, options: DataOptions) -> Feed:
    """The rows are also offered as single samples, for a job that writes a table."""
    names = [column.input.name for column in data.batched]

    def read() -> Iterator[Sample]:
        for row in range(data.count):
            id = data.files.names[row] if data.files else None
            yield Sample(data.label(row), data.sample(row), id)

    folders = [column for column in data.columns if isinstance(column, Files)]
    samples = Samples(
        read,
        data.count,
        id_name="file" if data.files else None,
        paths=[column.path for column in data.columns if column.path],
        left_out=[each.path / name for each in folders for name in each.listing.left_out],
    )
    shared = {column.input.name: array for column, array in data.shared.items()}
    recipe = Recipe(values.Values(names), shared, data.requested_size, options.skip_bad)
    return Feed(model, samples, recipe, data)


def _of_function(
    function: Callable[..., Any], inputs: Any, options: DataOptions, batch_size: int | None
) -> Feed:
    names = functions.parameters(function)
    stream = forms.as_stream(inputs, dict.fromkeys(names), options)
    if stream is None:
        definition, arrays = functions.for_arrays(function, inputs)
        columns = sources.from_arrays(definition.inputs, arrays)
        model = Model(definition)
        feed = _of_dataset(model, Dataset(model, columns, batch_size), options)
    else:
        samples, preparer, _ = opening.opened(stream, opening.Needs(names), options)
        definition = functions.for_samples(function, samples, preparer)
        feed = Feed(Model(definition), samples, Recipe(preparer, {}, batch_size, options.skip_bad))
    feed.model = Model(composing.with_traced_outputs(definition, _example(feed)))
    return feed


def _example(feed: Feed) -> list[NDArray]:
    """Returns a batch to trace with. It reads one sample, which an iterator can give again."""
    if feed.dataset:
        return feed.dataset.batch(0).arrays
    assembler = Assembler(feed.model, feed.recipe)
    for sample in feed.samples.read():
        (first,) = assembler.prepared([sample.content])
        if not isinstance(first, BadSample):
            return assembler.example(first)
        if not feed.recipe.skips_bad:
            raise first.error(sample.name)
    raise no_samples()


def _numbered(samples: Samples) -> Samples:
    """Where bad rows are left out and there are no ids, each row's position tells which it is."""

    def read() -> Iterator[Sample]:
        return (sample._replace(id=row) for row, sample in enumerate(samples.read()))

    return dataclasses.replace(samples, read=read, id_name="row", id_type=lambda: int)


def _finished(feed: Feed, options: DataOptions) -> Feed:
    """Puts `postprocess` after the model, and then the pooling or the top labels."""
    if options.skip_bad and not feed.samples.id_name:
        feed.samples = _numbered(feed.samples)
    definition = feed.model.definition
    if options.postprocess:
        definition = composing.followed_by(definition, options.postprocess)
        definition = composing.with_traced_outputs(definition, _example(feed))
    config = _config(definition.folder, options) if options.top_k else {}
    feed.labels = model_folder.labels(config)
    definition = heads.with_head(definition, options, config, feed.labels)
    if definition is not feed.model.definition:
        feed.model = Model(definition, feed.model.device)
    return feed


def _config(folder: pathlib.Path | None, options: DataOptions) -> dict[str, Any]:
    """Reads the `config.json` beside the model, or else beside the tokenizer or preprocessor."""
    given = map(pathlib.Path, filter(None, (options.tokenizer, options.preprocessor)))
    places = filter(None, [folder, *(path if path.is_dir() else path.parent for path in given)])
    return next(filter(None, (model_folder.settings(x / "config.json") for x in places)), {})
