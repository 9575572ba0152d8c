"""The ufuncs' `reduce` and `accumulate`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from npujit.numpy import reductions, selection
from npujit.numpy.creation import counting, full
from npujit.numpy.cumulative import running
from npujit.numpy.joining import concatenate
from npujit.numpy.reductions import (
    accumulating,
    prod,
    reduced_axes,
    require_elements,
    with_kept_axes,
)
from npujit.numpy.shapes import along, moveaxis, sliced
from npujit.numpy.sorting import halvings
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import UnsupportedError
from npujit.runtime.base.sizes import is_symbolic, span
from npujit.tracing.arguments import normalise_axis
from npujit.tracing.bind import tensor
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.promotion import kind_of, operand, ufunc_dtypes
from npujit.tracing.tensor import Tensor, implements

_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": reductions.sum,
    "multiply": prod,
    "maximum": reductions.max,
    "minimum": reductions.min,
}
_ON_BOOLEANS = {"logical_or": "add", "logical_and": "multiply"}
# No primitive folds with these. They are associative, so an axis takes a step for each of its bits.
_BY_DOUBLING = (
    *("bitwise_and", "bitwise_or", "bitwise_xor", "logical_xor"),
    *("logaddexp", "logaddexp2", "hypot", "fmax", "fmin"),
)


def _working(name: str, method: str, array: Any, dtype: Any) -> Tensor:
    if name not in (*_REDUCTIONS, *_ON_BOOLEANS, *_BY_DOUBLING):
        raise UnsupportedError(
            f"{name}.{method} cannot be compiled, as {name} is not an associative function of two "
            "operands. Write the loop with npujit.lax.scan."
        )
    if dtype is not None or name in ("add", "multiply"):
        return tensor(accumulating(array, dtype))
    x = tensor(operand(array))
    return x.astype(ufunc_dtypes(getattr(np, name), [x, x])[-1])


@implements("ufunc.reduce")
def _reduce(
    name: str,
    array: Any,
    axis: Any,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    x = _working(name, "reduce", array, dtype)
    if reduction := _REDUCTIONS.get(_ON_BOOLEANS.get(name, name)):
        return reduction(x, axis, keepdims=keepdims, initial=initial, where=where).astype(x.dtype)
    function: Any = FUNCTIONS[name]
    axes = reduced_axes(name, axis, x.ndim)
    if initial is None and function.identity is None:
        require_elements(f"{name}.reduce", x, axes, " Pass initial= to give it one.")
    # What has no identity in NumPy is fmax or fmin, which leave NaN out.
    fallback = math.nan if kind_of(x) in "fc" else dtypes.extremes(x.dtype)[name == "fmin"]
    neutral = np.array(fallback if function.identity is None else function.identity).astype(x.dtype)
    x = moveaxis(selection.where(where, x, neutral), axes, range(len(axes)))
    kept = x.shape[len(axes) :]
    first = full((1, *kept), neutral if initial is None else initial, x.dtype)
    x = concatenate([first, x.reshape(math.prod(x.shape[: len(axes)]), *kept)])
    if is_symbolic(x.shape[0]):
        x = _accumulate(name, x, 0, x.dtype)[-1:]
    while (half := len(x) // 2) > 0:
        x = concatenate([function(x[:half], x[half : 2 * half]), x[2 * half :]])
    return with_kept_axes(x[0], axes, keepdims)


@implements("ufunc.accumulate")
def _accumulate(name: str, array: Any, axis: int, dtype: Any = None, out: None = None) -> Tensor:
    x = _working(name, "accumulate", array, dtype)
    axis = normalise_axis(f"{name}.accumulate", axis, x.ndim)
    if name not in _BY_DOUBLING:
        return running(_ON_BOOLEANS.get(name, name), x, axis)
    if is_symbolic(length := x.shape[axis]):
        place = counting(span(length))
        for power in range(halvings(length)):
            combined = FUNCTIONS[name](x.take(place - 2**power, axis, mode="clip"), x)
            x = selection.where(along(place >= 2**power, axis, x.ndim), combined, x)
        return x
    for power in range(max(length - 1, 0).bit_length()):
        combined = FUNCTIONS[name](sliced(x, axis, 0, -(2**power)), sliced(x, axis, 2**power))
        x = concatenate([sliced(x, axis, 0, 2**power), combined], axis)
    return x
