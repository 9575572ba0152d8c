"""Finds the batch symbol among a model's inputs. A definition goes in, and their axes come out.

The symbol is the dimension that is named for the batch, or else the leading one. An input holds
samples on the axis that has it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from npujit.inference.batching.layout import Argument, Arguments, Axes, BatchLayout
from npujit.inference.batching.split import without_axis
from npujit.inference.definition import Definition, Dimension, SizeRange
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import NpujitError

_PROBED_EXTENT, _PROBED_BATCH = 8, 3


class SampleAxes(NamedTuple):
    axes: Axes
    leader: int | None = None  # This input has the batch symbol, if any holds samples.
    # These inputs lead with another open dimension. Only a trace shows if that is the batch too.
    doubtful: tuple[int, ...] = ()
    named_for_batch: tuple[int, ...] = ()  # These inputs' axes have "batch" in their names.


def find(
    definition: Definition,
    numbers: Collection[str],
    layout: Callable[[Arguments, int], BatchLayout],
) -> SampleAxes:
    """`numbers` names the inputs for which the data is one number."""
    shapes = {
        number: (None,) if input.shape is None else input.shape
        for number, input in enumerate(definition.inputs)
        if _may_hold_samples(definition, input, numbers)
    }
    places = [(number, axis) for number in shapes for axis in range(len(shapes[number]))]
    places = [place for place in places if not (definition.batch_sizes and place[1])]
    named = [(number, axis) for number, axis in places if _says_batch(shapes[number][axis])]
    count = len(definition.inputs)
    if named:
        return _following(shapes, *min(named, key=lambda place: place[1] > 0), count)
    if not shapes:
        return SampleAxes((None,) * count)

    # In x[n, width] * scale[width] the batch is n, whichever input comes first.
    inner = {_name(dimension) for shape in shapes.values() for dimension in shape[1:]} - {None}
    leader = min(shapes, key=lambda n: (isinstance(shapes[n][0], int), shapes[n][0] in inner))
    usual = _following(shapes, leader, 0, count)
    sequence = next((n for n, shape in shapes.items() if _may_be_time_first(shape)), None)
    if sequence is None or definition.batch_sizes or definition.source.static_inputs:
        return usual
    time_first = _following(shapes, sequence, 1, count)
    with contextlib.suppress(NpujitError):  # The model does not run at the probed sizes.
        mixing = _mixing(definition, usual.axes, layout)
        if mixing and not _mixing(definition, time_first.axes, layout):
            return time_first
    return usual


def _may_hold_samples(definition: Definition, input: ValueInfo, numbers: Collection[str]) -> bool:
    if definition.is_static(input):
        return not definition.batch_sizes and any(map(_says_batch, input.shape or ()))
    return input.name not in numbers if input.shape is None else bool(input.shape)


def _name(dimension: Dimension) -> str | None:
    is_named = isinstance(dimension, str) and not isinstance(dimension, SizeRange)
    return str(dimension) if is_named and dimension else None


def _says_batch(dimension: Dimension) -> bool:
    return "batch" in (_name(dimension) or "").lower()


def _following(
    shapes: dict[int, tuple[Dimension, ...]], leader: int, axis: int, count: int
) -> SampleAxes:
    """Returns the axes of all the inputs, if this axis of the leader is the batch."""
    batch = shapes[leader][axis]
    others = {_name(dimension) for dimension in without_axis(shapes[leader], axis)} - {None}
    axes: list[int | None] = [None] * count
    doubtful = []
    for number, shape in shapes.items():
        if number == leader:
            axes[number] = axis
        elif isinstance(batch, int):
            axes[number] = 0 if shape[0] == batch else None
        elif _name(batch) and batch in shape:
            axes[number] = shape.index(batch)
        elif not isinstance(shape[0], int) and shape[0] not in others:
            axes[number] = 0
            doubtful.append(number)
    named = (n for n, at in enumerate(axes) if at is not None and _says_batch(shapes[n][at]))
    return SampleAxes(tuple(axes), leader, tuple(doubtful), tuple(named))


def _may_be_time_first(shape: Sequence[Dimension]) -> bool:
    """Recurrent layers and PyTorch's attention take [time, batch, features]."""
    return len(shape) == 3 and shape[0] != 1 and not isinstance(shape[1], int)


def _mixing(
    definition: Definition, axes: Axes, layout: Callable[[Arguments, int], BatchLayout]
) -> str | None:
    """Says why the rows along these axes are not independent, at sizes that need no data."""
    arguments, size = [], _PROBED_BATCH
    for input, axis in zip(definition.inputs, axes, strict=True):
        declared = input.shape or ()
        shape = tuple(n if isinstance(n, int) else _PROBED_EXTENT for n in declared)
        if axis is not None and declared:
            size = shape[axis] if isinstance(declared[axis], int) else size
            shape = without_axis(shape, axis)
        arguments.append(Argument(TensorType(shape, input.dtype), axis))
    return layout(tuple(arguments), size).mixing
