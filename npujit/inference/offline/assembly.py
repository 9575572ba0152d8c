"""Makes a model's batches of single samples, and takes the outputs apart again.

A window of samples, as they were read, goes in. On a cluster all of this happens on the workers.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit.data import grouping, text, values
from npujit.data.conversion import converted
from npujit.data.samples import BadSample, Prepared, Preparer, caught, cell
from npujit.inference.batching import split
from npujit.inference.definition import Dimension, SizeRange, shape_text
from npujit.inference.inputs import allows
from npujit.inference.model import Model
from npujit.inference.offline import dataset, layout
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import DTypeError

_PROBED_LENGTH = 8  # Any would do. A constant lets every job find the answer in the disk cache.


class Recipe(NamedTuple):
    """Holds all that decides a job's batches, besides the model and the samples."""

    preparer: Preparer
    shared: Mapping[str, NDArray]  # These inputs go whole to every batch.
    batch_size: int
    skips_bad: bool


class Assembled(NamedTuple):
    arrays: list[NDArray]  # One for each of the model's inputs.
    size: int  # With the rows that pad it.


class _Outputs(NamedTuple):
    layouts: list[layout.Layout]
    token_axes: list[list[int]] | None  # In a sample's outputs. None if padding would stay in them.
    mixing: str | None


class Assembler:
    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.model, self.recipe = model, recipe
        self._is_batched = [input.name not in recipe.shared for input in model.inputs]
        self._inputs = [input for input in model.inputs if input.name not in recipe.shared]
        self._pad_values = recipe.preparer.pad_values
        self._lengths = _length_range(self._inputs)
        self._sizes = dataset.usable_sizes(model.definition, self._inputs[0], recipe.batch_size)
        self.batch_size = self._sizes[-1]
        self._outputs: _Outputs | None = None

    def prepared(self, contents: Sequence[Any]) -> list[Prepared | BadSample]:
        """Gives each sample an array for each input, of that input's dtype."""
        return [caught(self._fitted, each) for each in self.recipe.preparer.prepare_all(contents)]

    def _fitted(self, sample: Prepared) -> Prepared:
        """A lone value goes to a lone input, whatever its name."""
        is_short = self._pad_values and self._length(sample) < self._lengths.start
        if is_short and not self.recipe.preparer.may_pad:
            raise BadSample(
                f"has {self._length(sample)} tokens, and the model takes {self._lengths.start}. "
                f"npujit pads only on the right and under an {text.MASK!r}. Export the model with "
                "a length that varies, or pad in Python with preprocess."
            )
        given, arrays = sample.values, {}
        for input in self._inputs:
            is_lone = len(self._inputs) == len(given) == 1
            value = next(iter(given.values())) if is_lone else cell(given, input.name)
            array = values.as_array(value, input.name)
            arrays[input.name] = _fitted(array, input, self._pad_values)
        return Prepared(arrays, sample.was_cut)

    def groups(self, samples: Mapping[int, Prepared], fills: bool = False) -> Iterator[list[int]]:
        """Yields the positions of each batch's samples. Tokens are padded only under a mask."""
        if not samples:
            return
        first = next(iter(samples.values()))
        pads = self.recipe.preparer.may_pad and self.outputs(first).token_axes is not None
        padded = self._pad_values if pads else ()
        shapes = {
            position: (
                tuple(x.shape for name, x in sample.values.items() if name not in padded),
                self._length(sample) if pads and len(self._lengths) > 1 else 0,
            )
            for position, sample in samples.items()
        }
        takes_any_size = len(self._sizes) == self.batch_size
        yield from grouping.batches(shapes, self.batch_size, fills or not takes_any_size)

    def assembled(self, samples: Sequence[Prepared]) -> Assembled:
        count = len(samples)
        size = self._sizes[bisect.bisect_left(self._sizes, count)]
        length = max(self._lengths.start, *map(self._length, samples))
        arrays = self._arrays(samples, size, length)
        if layout.obstacle_to_padding(self.model, arrays, self._is_batched, count, size):
            return Assembled(self._arrays(samples, count, length), count)
        return Assembled(arrays, size)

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
            shared[input.name] if input.name in shared else split.padded(stacked(input), size)
            for input in self.model.inputs
        ]

    def _length(self, sample: Prepared) -> int:
        return len(sample.values[text.IDS]) if self._pad_values else 0

    def outputs(self, sample: Prepared) -> _Outputs:
        """Finds where the outputs hold the samples and their tokens. Any sample shows that."""
        if self._outputs:
            return self._outputs

        def at(length: int) -> tuple[list[layout.Layout], str | None]:
            arrays = self._arrays([sample], self.batch_size, length)
            requested = self.recipe.batch_size
            return layout.of_one_batch(self.model, arrays, self._is_batched, requested)

        lengths = self._lengths
        length = max(lengths.start, min(_PROBED_LENGTH, lengths.stop - 2))
        layouts, mixing = at(length)
        token_axes: list[list[int]] | None = [[] for _ in layouts]
        if self._pad_values and len(lengths) > 1 and any(map(_may_vary, self.model.outputs)):
            token_axes = _token_axes(layouts, at(length + 1)[0], length, self.batch_size)
        self._outputs = _Outputs(layouts, token_axes, mixing)
        return self._outputs

    def taken_apart(
        self, outputs: Sequence[NDArray], samples: Sequence[Prepared], size: int
    ) -> Iterator[list[NDArray]]:
        """Yields each sample's outputs, without the entries for its padding."""
        layouts, token_axes, _ = self.outputs(samples[0])
        for row, sample in enumerate(samples):
            parts = [each.sample(x, row, size) for each, x in zip(layouts, outputs, strict=True)]
            for number, axes in enumerate(token_axes or ()):
                for axis in axes:
                    parts[number] = parts[number][*[slice(None)] * axis, : self._length(sample)]
            yield [part.copy() for part in parts]  # A view would keep the whole batch in memory.


def longest_length(inputs: Sequence[ValueInfo]) -> int | None:
    stop = _length_range(inputs).stop
    return None if stop == split.LARGEST_SIZE else stop - 1


def _length_range(inputs: Sequence[ValueInfo]) -> range:
    """Returns the numbers of tokens that a model takes."""
    shape = next((input.shape for input in inputs if input.name == text.IDS), None)
    extent: Dimension = shape[1] if shape and len(shape) == 2 else None
    if isinstance(extent, SizeRange):
        return range(extent.smallest, extent.largest + 1)
    return range(extent, extent + 1) if isinstance(extent, int) else range(1, split.LARGEST_SIZE)


def _fitted(array: NDArray, input: ValueInfo, pad_values: Mapping[str, int]) -> NDArray:
    """Like a file of a folder, a sample may have a leading axis of 1."""
    if array.dtype != input.dtype:
        try:
            array = converted(array, input, lambda _: "")
        except DTypeError as error:
            raise BadSample(str(error).lstrip()) from None
    if input.shape is None or input.name in pad_values or allows(input.shape[1:], array.shape):
        return array
    if array.shape[:1] == (1,) and allows(input.shape[1:], array.shape[1:]):
        return array.reshape(array.shape[1:])
    if not array.shape and allows(input.shape[1:], (1,)):
        return array.reshape(1)
    raise BadSample(
        f"has shape {shape_text(array.shape)}, which is not one sample: the input "
        f"{input.name!r} is {input.dtype}{shape_text(input.shape)}."
    )


def _may_vary(output: ValueInfo) -> bool:
    """An output that is declared as [batch, 384] has no axis for tokens."""
    if not output.shape:
        return output.shape is None
    return not all(isinstance(extent, int) for extent in output.shape[1:])


def _token_axes(
    shorter: Sequence[layout.Layout], longer: Sequence[layout.Layout], length: int, size: int
) -> list[list[int]] | None:
    """Compares the outputs for `length` tokens with those for one more."""
    found = []
    for before, after in zip(shorter, longer, strict=True):
        extents = [*zip(before.sample_shape(size), after.sample_shape(size), strict=False)]
        axes = [axis for axis, (one, other) in enumerate(extents) if one != other]
        if any(extents[axis] != (length, length + 1) for axis in axes):
            return None
        found.append(axes)
    return found
