"""Makes a model's batches of single samples, and takes the outputs apart again.

A window of samples, as they were read, goes in. On a cluster all of this happens on the workers.
"""

from __future__ import annotations

import bisect
import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit.data import grouping, text, values
from npujit.data.conversion import converted
from npujit.data.samples import BadSample, Prepared, Preparer, caught, cell
from npujit.inference.batching import split
from npujit.inference.batching.layout import Axes
from npujit.inference.definition import Definition, SizeRange, shape_text
from npujit.inference.inputs import allows
from npujit.inference.model import Model
from npujit.inference.offline import plan
from npujit.inference.offline.plan import USUAL_BATCH_SIZE, Plan
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.dtypes import NDArray, Shape
from npujit.runtime.base.errors import DTypeError

_PROBED_LENGTH = 8  # Any would do. A constant lets every job find the answer in the disk cache.


class Recipe(NamedTuple):
    """Holds all that decides a job's batches, besides the model and the samples."""

    preparer: Preparer
    shared: Mapping[str, NDArray]  # These inputs go whole to every batch.
    batch_size: int | None  # It is None unless the user gave one.
    skips_bad: bool


class Assembled(NamedTuple):
    arrays: list[NDArray]  # One for each of the model's inputs.
    size: int  # With the rows that pad it.


class Assembler:
    """Without `splits_outputs`, a batch may have outputs that belong to no one sample."""

    def __init__(self, model: Model, recipe: Recipe, splits_outputs: bool = True) -> None:
        self.model, self.recipe, self._splits_outputs = model, recipe, splits_outputs
        axes = input_axes(model, recipe)
        pairs = zip(model.inputs, axes, strict=True)
        self._inputs = {input: axis for input, axis in pairs if axis is not None}
        self._pad_values = recipe.preparer.pad_values
        self._lengths = _lengths(model.definition, axes)
        self.plan = Plan(model.definition, axes, recipe.batch_size or USUAL_BATCH_SIZE)
        self._is_traced = False

    @property
    def batch_size(self) -> int:
        return self.plan.sizes()[-1]

    def prepared(self, contents: Sequence[Any]) -> list[Prepared | BadSample]:
        """Gives each sample an array for each input, of that input's dtype."""
        return [caught(self._fitted, each) for each in self.recipe.preparer.prepare_all(contents)]

    def _fitted(self, sample: Prepared) -> Prepared:
        """A lone value goes to a lone input, whatever its name."""
        length = self._length(sample)
        if self._pad_values and not self.recipe.preparer.may_pad and length not in self._lengths:
            raise BadSample(
                f"has {length} tokens, and the model takes {self._padded_length(length)}. "
                f"npujit pads only on the right and under an {text.MASK!r}. Export the model with "
                "a length that varies, or pad in Python with preprocess."
            )
        given, arrays = sample.values, {}
        for input, axis in self._inputs.items():
            is_lone = len(self._inputs) == len(given) == 1
            value = next(iter(given.values())) if is_lone else cell(given, input.name)
            array = values.as_array(value, input.name)
            arrays[input.name] = _fitted(array, input, axis, self._pad_values)
        return Prepared(arrays, sample.was_cut)

    def planned(self, contents: Sequence[Any]) -> list[Prepared | BadSample]:
        """Prepares a window. The first one's largest sample that fits the model shows the plan."""
        samples = self.prepared(contents)
        if self._is_traced:
            return samples
        length = self._padded_length(min(_PROBED_LENGTH, self._lengths[-1]))
        tokens = [*self._pad_values] if len(self._lengths) > 1 else []
        job = plan.Job(self.recipe.batch_size, self._splits_outputs, tokens=tokens)
        good = {n: each for n, each in enumerate(samples) if isinstance(each, Prepared)}
        for position in sorted(good, key=lambda n: -_element_count(good[n])):
            arrays = self._arrays([good[position]], 1, length)
            if error := plan.misfit(self.model, self.plan, arrays, job):
                samples[position] = BadSample(f"fails in the model. {error.args[0]}")
                continue
            self.plan = plan.traced(self.model, self.plan, arrays, job)
            self._is_traced = True
            break
        return samples

    def groups(self, samples: Mapping[int, Prepared], fills: bool = False) -> Iterator[list[int]]:
        """Yields the positions of each batch's samples. Tokens are padded only under a mask."""
        can_be_cut = all(layout.token_axes is not None for layout in self.plan.layouts)
        pads = self.recipe.preparer.may_pad and can_be_cut
        # Each gear of a converted model has batch sizes of its own.
        by_sizes: dict[tuple[int, bool], dict[int, Any]] = collections.defaultdict(dict)
        for position, sample in samples.items():
            length = self._length(sample)
            rows = self._row_shapes(sample, self._padded_length(length))
            if not pads:
                shape = tuple(self._row_shapes(sample, length)), 0
            elif self.model.definition.gear_shapes or len(self._lengths) == 1:
                shape = tuple(rows), 0
            else:
                shape = tuple(self._row_shapes(sample, 0)), length
            sizes = self.plan.sizes(rows)
            by_sizes[sizes[-1], len(sizes) == sizes[-1]][position] = shape
        for (size, takes_any_size), shapes in by_sizes.items():
            yield from grouping.batches(shapes, size, fills or not takes_any_size)

    def assembled(self, samples: Sequence[Prepared]) -> Assembled:
        count = len(samples)
        length = self._padded_length(max(map(self._length, samples)))
        size = self.plan.size_for(count, self._row_shapes(samples[0], length))
        arrays = self._arrays(samples, size, length)
        if plan.obstacle_to_padding(self.model, arrays, self.plan.axes, count, size):
            return Assembled(self._arrays(samples, count, length), count)
        return Assembled(arrays, size)

    def example(self, sample: Prepared) -> list[NDArray]:
        """Returns a full batch of one sample's copies, for a model that is still to be traced."""
        length = self._padded_length(self._length(sample))
        return self._arrays([sample], self.plan.sizes(self._row_shapes(sample, length))[-1], length)

    def taken_apart(
        self, outputs: Sequence[NDArray], samples: Sequence[Prepared], size: int
    ) -> Iterator[list[NDArray]]:
        """Yields each sample's outputs, without the entries for its padding."""
        counts = [*map(self._length, samples)]
        length = self._padded_length(max(counts))
        for row, tokens in enumerate(counts):
            pairs = zip(self.plan.layouts, outputs, strict=True)
            parts = [layout.sample(x, row, size, tokens, length) for layout, x in pairs]
            yield [part.copy() for part in parts]  # A view would keep the whole batch in memory.

    def _arrays(self, samples: Sequence[Prepared], size: int, length: int) -> list[NDArray]:
        def stacked(input: ValueInfo) -> NDArray:
            rows = [sample.values[input.name] for sample in samples]
            if input.name not in self._pad_values:
                return np.stack(rows)
            tokens = np.full((len(rows), length), self._pad_values[input.name], input.dtype)
            for padded, row in zip(tokens, rows, strict=True):
                padded[: len(row)] = row[:length]
            return tokens

        shared = self.recipe.shared
        return [
            shared[input.name] if axis is None else split.as_input(stacked(input), size, axis)
            for input, axis in zip(self.model.inputs, self.plan.axes, strict=True)
        ]

    def _row_shapes(self, sample: Prepared, length: int) -> list[Shape]:
        """Returns each input's shape in one row of a batch, with so many tokens."""
        arrays = {**sample.values, **self.recipe.shared}
        names = (input.name for input in self.model.definition.inputs)
        return [(length,) if name in self._pad_values else arrays[name].shape for name in names]

    def _length(self, sample: Prepared) -> int:
        return len(sample.values[text.IDS]) if self._pad_values else 0

    def _padded_length(self, length: int) -> int:
        """Returns the fewest tokens that the model takes, of those that hold `length`."""
        return self._lengths[bisect.bisect_left(self._lengths, length)]


def input_axes(model: Model, recipe: Recipe) -> Axes:
    pairs = zip(model.inputs, plan.sample_axes(model).axes, strict=True)
    return tuple(None if input.name in recipe.shared else axis or 0 for input, axis in pairs)


def longest_length(model: Model) -> int | None:
    longest = _lengths(model.definition, plan.sample_axes(model).axes)[-1]
    return None if longest == split.LARGEST_SIZE else longest


def _lengths(definition: Definition, axes: Axes) -> Sequence[int]:
    """Returns the numbers of tokens that a model takes, ascending."""
    for number, input in enumerate(definition.inputs):
        if input.name != text.IDS or len(input.shape or ()) != 2:
            continue
        axis = 0 if axes[number] == 1 else 1
        extent = (input.shape or ())[axis]
        if definition.gear_shapes:
            return sorted({shapes[number][axis] for shapes in definition.gear_shapes})
        if isinstance(extent, SizeRange):
            return range(extent.smallest, extent.largest + 1)
        if isinstance(extent, int):
            return range(extent, extent + 1)
    return range(1, split.LARGEST_SIZE + 1)


def _element_count(sample: Prepared) -> int:
    return sum(array.size for array in sample.values.values())


def _fitted(array: NDArray, input: ValueInfo, axis: int, pad_values: Mapping[str, int]) -> NDArray:
    """Like a file of a folder, a sample may have an axis of 1 for the batch."""
    if array.dtype != input.dtype:
        try:
            array = converted(array, input, lambda _: "")
        except DTypeError as error:
            raise BadSample(str(error).lstrip()) from None
    declared = split.without_axis(input.shape or (), axis)
    if input.shape is None or input.name in pad_values or allows(declared, array.shape):
        return array
    inner = split.without_axis(array.shape, axis)
    if array.shape[axis : axis + 1] == (1,) and allows(declared, inner):
        return array.reshape(inner)
    if not array.shape and allows(declared, (1,)):
        return array.reshape(1)
    raise BadSample(
        f"has shape {shape_text(array.shape)}, which is not one sample: the input "
        f"{input.name!r} is {input.dtype}{shape_text(input.shape)}."
    )
