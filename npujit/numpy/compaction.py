"""The steps of functions whose result's size depends on data, for NumPy's and for ONNX's.

Each such function first marks what it keeps, and counts the marks. Once the count has been read,
marks and count go in here, and positions come out. They are defined for any count, as JAX's `size=`
is, so a report can run them at a count that a policy has changed.
"""

from __future__ import annotations

import math

from npujit.numpy.creation import counting, zeros
from npujit.numpy.cumulative import cumsum
from npujit.numpy.padding import pad
from npujit.numpy.reductions import any
from npujit.numpy.selection import where
from npujit.numpy.sorting import argsort, lexsort
from npujit.runtime.base.dtypes import INT64
from npujit.runtime.base.sizes import span
from npujit.tracing.tensor import Tensor


def flat_positions(mask: Tensor, count: int) -> Tensor:
    """Returns where the first `count` true elements are. If there are fewer, zeros follow."""
    if not count:
        return zeros(0, INT64)
    marks = mask.ravel()
    ranks = cumsum(marks.astype(INT64)) - 1
    places = where(marks & (ranks < count), ranks, count)  # All others go to one spare place.
    positions: Tensor = zeros(count + 1, INT64).at[places].set(counting(span(marks.size)))
    return positions[:count]


def positions(mask: Tensor, count: int) -> tuple[Tensor, ...]:
    """Works like `flat_positions`, and gives an array for each axis."""
    flat, shape = flat_positions(mask, count), mask.shape
    if not count:
        return (flat,) * len(shape)
    quotients = [flat // math.prod(shape[axis + 1 :]) for axis in range(len(shape) - 1)] + [flat]
    return quotients[0], *(each % n for each, n in zip(quotients[1:], shape[1:], strict=True))


def sorted_runs(rows: Tensor, *, equal_nan: bool) -> tuple[Tensor, Tensor]:
    """Returns the order of a matrix's rows, and which rows in that order differ from the last."""
    order = lexsort(rows.T[::-1])
    later, earlier = rows[order[1:]], rows[order[:-1]]
    differs = later != earlier
    if equal_nan:
        differs &= (later == later) | (earlier == earlier)
    return order, pad(any(differs, 1), (1, 0), constant_values=True)


def distinct(order: Tensor, is_new: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the distinct rows' first positions, each row's number among them, and the counts."""
    starts = flat_positions(is_new, count)
    ends = pad(starts[1:], (0, 1), constant_values=order.size)
    numbers = cumsum(is_new.astype(INT64)) - 1
    inverse = where(numbers < count, numbers, count - 1)[argsort(order)]
    return order[starts], inverse, ends - starts
