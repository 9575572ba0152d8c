"""Converts data to an input's dtype. A float may round, and nothing else may change."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import DTypeError


def converted(array: NDArray, input: ValueInfo, label: Callable[[int], str]) -> NDArray:
    """Returns the data in C order and native byte order. `label` names a position on axis 0."""
    target = input.dtype
    if target.name in dtypes.EXTENSIONS and array.dtype.name == f"void{8 * target.itemsize}":
        # This is all that np.save keeps of such a dtype.
        array = array.view(target)
    if array.dtype.name == target.name:
        return np.asarray(array, target, order="C")
    if array.dtype.name in dtypes.EXTENSIONS:
        array = array.astype(dtypes.computed_in(array.dtype))
    if array.dtype.kind not in "biuf":
        raise DTypeError(
            f"{label(0)} holds {array.dtype.name}, and the input {input.name!r} takes {target}."
        )
    with np.errstate(all="ignore"):
        result = array.astype(target, order="C")
        if array.dtype.kind == dtypes.info(target).kind == "f":
            changed = ~np.isfinite(result) & np.isfinite(array)
        else:  # the first comparison misses lost digits, and the second a lost sign
            changed = (result != array) | (result.astype(array.dtype) != array)
    if changed.any():
        position = np.unravel_index(changed.argmax(), array.shape)
        raise DTypeError(
            f"{label(int(position[0]) if position else 0)} holds {array[position]}, which would "
            f"change as {target}, the dtype of the input {input.name!r}. Correct the value, or "
            "convert the data yourself."
        )
    return result
