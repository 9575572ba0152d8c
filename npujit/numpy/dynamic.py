"""Functions whose result's shape depends on values.

Under `jit`, the program counts the elements, stops for the host to read that size, and goes on.
Where the values are known, as they are outside `jit`, NumPy computes the result.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from npujit.numpy import compaction
from npujit.numpy.creation import asarray, device_of, zeros
from npujit.numpy.cumulative import cumsum
from npujit.numpy.joining import concatenate, stack
from npujit.numpy.shapes import flattened_unless_given, moveaxis
from npujit.numpy.sorting import isin, sort
from npujit.runtime.base.dtypes import BOOL, INT64
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.tracing import size_reads
from npujit.tracing.arguments import choice
from npujit.tracing.bind import named_op
from npujit.tracing.promotion import concrete
from npujit.tracing.tensor import Tensor, implements

__all__ = [
    "argwhere", "extract", "flatnonzero", "intersect1d", "nonzero", "setdiff1d", "setxor1d",
    "trim_zeros", "union1d", "unique", "unique_all", "unique_counts", "unique_inverse",
    "unique_values",
]  # fmt: skip

_WAY_OUT = (
    "Call it in a jitted function, outside vmap, lax and export. Or keep the shape, as "
    "np.where(mask, x, 0), x.sum(where=mask) and np.isin(a, b) do."
)
_UniqueAll = collections.namedtuple("_UniqueAll", "values indices inverse_indices counts")
_UniqueCounts = collections.namedtuple("_UniqueCounts", "values counts")
_UniqueInverse = collections.namedtuple("_UniqueInverse", "values inverse_indices")


def _sized_by_data(traced: Callable[..., Any]) -> Callable[..., Any]:
    """Makes NumPy's function of that name, which is `traced` only where it has to be."""
    name = traced.__name__

    def known(x: Any) -> Any:
        use = f"{name}, whose result's shape depends on the data,"
        return concrete(x, use, _WAY_OUT) if isinstance(x, Tensor) else x

    @implements(name)
    @functools.wraps(traced)
    def apply(*args: Any, **kwargs: Any) -> Any:
        if any(map(size_reads.must_be_read, (*args, *kwargs.values()))):
            return traced(*args, **kwargs)
        result = getattr(np, name)(*map(known, args), **{k: known(x) for k, x in kwargs.items()})
        device = device_of(*args)
        if not isinstance(result, tuple):
            return asarray(result, device=device)
        return getattr(result, "_make", tuple)(asarray(x, device=device) for x in result)

    return apply


def _counted(mask: Any) -> tuple[Tensor, int]:
    """The mask that comes back is the very one that was counted, also under `grad`."""
    marks = size_reads.outermost(mask)
    (count,) = size_reads.read(marks.sum(), guess=marks.size)  # type: ignore[arg-type]
    return marks, count


@_sized_by_data
def nonzero(a: Any) -> tuple[Tensor, ...]:
    if not a.ndim:
        raise ShapeError("nonzero needs an array with an axis. Use np.atleast_1d.")
    mask, count = _counted(a.astype(BOOL))
    return named_op("NonZero", lambda mask: compaction.positions(mask, count), mask)


@_sized_by_data
def flatnonzero(a: Any) -> Tensor:
    return nonzero(a.ravel())[0]  # type: ignore[no-any-return]


@_sized_by_data
def argwhere(a: Any) -> Tensor:
    return stack(nonzero(a), 1) if a.ndim else zeros((flatnonzero(a).size, 0), INT64)


@_sized_by_data
def extract(condition: Any, arr: Any) -> Tensor:
    return asarray(arr).ravel()[flatnonzero(asarray(condition))]


@_sized_by_data
def trim_zeros(filt: Any, trim: str = "fb") -> Tensor:
    choice("trim_zeros", "trim", trim.lower(), ["fb", "bf", "f", "b"])
    if filt.ndim != 1:
        raise ShapeError(f"Under jit, trim_zeros takes a vector, not shape {filt.shape}.")
    marks = (filt != 0).astype(INT64)
    # The result is a slice, so that it is a view as NumPy's is.
    leading = _counted(cumsum(marks) == 0)[1] if "f" in trim.lower() else 0
    trailing = _counted(cumsum(marks[::-1]) == 0)[1] if "b" in trim.lower() else 0
    return filt[leading : filt.size - trailing]  # type: ignore[no-any-return]


@_sized_by_data
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The result is always sorted, which `sorted=False` allows."""
    x, along = flattened_unless_given("unique", ar, axis)
    rows = moveaxis(x, along, 0)
    rows = rows.reshape(rows.shape[0], math.prod(rows.shape[1:]))
    if rows.shape[0]:
        merges_nan = equal_nan and x.ndim == 1
        runs = functools.partial(compaction.sorted_runs, equal_nan=merges_nan)
        order, is_new = named_op("Unique", runs, rows if rows.shape[1] else zeros((len(rows), 1)))
        is_new, count = _counted(is_new)
        firsts, inverse, counts = compaction.distinct(order, is_new, count)
    else:
        firsts = inverse = counts = zeros(0, INT64)
    inverse = inverse.reshape(ar.shape) if axis is None else inverse
    asked = [(firsts, return_index), (inverse, return_inverse), (counts, return_counts)]
    values, others = x.take(firsts, along), [each for each, is_asked in asked if is_asked]
    return (values, *others) if others else values


@_sized_by_data
def unique_all(x: Any) -> Any:
    return _UniqueAll(*unique(x, True, True, True, equal_nan=False))


@_sized_by_data
def unique_counts(x: Any) -> Any:
    return _UniqueCounts(*unique(x, return_counts=True, equal_nan=False))


@_sized_by_data
def unique_inverse(x: Any) -> Any:
    return _UniqueInverse(*unique(x, return_inverse=True, equal_nan=False))


@_sized_by_data
def unique_values(x: Any) -> Any:
    return unique(x, equal_nan=False)


def _as_set(x: Any, assume_unique: bool) -> Any:
    return asarray(x).ravel() if assume_unique else unique(asarray(x))


@_sized_by_data
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(concatenate([ar1, ar2], None))


@_sized_by_data
def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    if return_indices:
        raise ArgumentError("Under jit, intersect1d gives no indices. Use np.isin and np.nonzero.")
    first = _as_set(ar1, assume_unique)
    common = first[isin(first, ar2)]
    return sort(concatenate([common, asarray(ar2).ravel()[:0]]))  # It has the dtype of both.


@_sized_by_data
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    first = _as_set(ar1, assume_unique)
    return first[isin(first, ar2, invert=True)]


@_sized_by_data
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    first, second = _as_set(ar1, assume_unique), _as_set(ar2, assume_unique)
    return sort(concatenate([setdiff1d(first, second, True), setdiff1d(second, first, True)]))
