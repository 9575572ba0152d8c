"""Makes up a model's inputs, for commands that only trace it: a definition in, arrays out."""

from __future__ import annotations

import numpy as np

from npujit.inference.definition import Definition, SizeRange
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.dtypes import NDArray

_GUESSED_SIZE = 32  # This is the least size that the strides of a usual image model divide.


def small_inputs(definition: Definition) -> list[NDArray]:
    """Guesses the open sizes. They make no difference to the formats that the ops run in."""
    if definition.gear_shapes:
        pairs = zip(definition.gear_shapes[0], definition.inputs, strict=True)
        return [np.ones(shape, input.dtype) for shape, input in pairs]
    batch_size = min(definition.batch_sizes, default=1)
    return [_stand_in(input, batch_size) for input in definition.inputs]


def _stand_in(input: ValueInfo, batch_size: int) -> NDArray:
    shape = []
    for axis, extent in enumerate(input.shape or ()):
        if isinstance(extent, int):
            shape.append(extent)
        elif isinstance(extent, SizeRange):
            shape.append(max(1, extent.smallest))
        else:
            shape.append(_GUESSED_SIZE if axis else batch_size)
    return np.ones(shape, input.dtype)
