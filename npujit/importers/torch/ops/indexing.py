"""The rules for ops that pick or place elements by index or by mask."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from npujit import numpy as xp
from npujit.importers.torch.ops.elementwise import scaled
from npujit.importers.torch.ops.numbers import item
from npujit.importers.torch.ops.registry import axis_of, checked, converted, exact_op, op
from npujit.numpy.shapes import along
from npujit.numpy.taking import open_grid, unwrapped
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import BOOL, INT64, Shape
from npujit.tracing.tensor import Tensor

_Indices = Sequence[Tensor | None]
# By the name of a reduction, the method of `x.at[...]` that applies it.
_UPDATES = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "max", "amin": "min"}
_OLDER_NAMES = {"add": "sum", "multiply": "prod"}
_BAG_MEAN, _BAG_MAX = 1, 2


@exact_op("embedding")
def embedding(weight: Tensor, indices: Tensor, *for_training: Any) -> Tensor:
    return weight[unwrapped(indices, weight.shape[0])]


@exact_op("one_hot")
def one_hot(classes: Tensor, count: int) -> Tensor:
    classes = checked(classes, (classes >= 0) & (classes < count), "CheckClass")
    return xp.equal(classes[..., None], xp.arange(count))


@exact_op("take")
def take(x: Tensor, indices: Tensor) -> Tensor:
    return x.ravel()[indices]


@op("put")
def put(x: Tensor, indices: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    return index_put(x.ravel(), [indices.ravel()], source.ravel(), accumulate).reshape(x.shape)


@exact_op("index_select")
def index_select(x: Tensor, dim: int, indices: Tensor) -> Tensor:
    return xp.take(x, unwrapped(indices.reshape(-1), x.shape[dim]), dim) if x.ndim else x


def _as_index(indices: _Indices) -> tuple[Any, ...]:
    """A uint8 tensor is a mask too."""
    return tuple(
        slice(None) if x is None else x.astype(BOOL) if x.dtype.name == "uint8" else x
        for x in indices
    )


@exact_op("index.Tensor _unsafe_index.Tensor")
def index(x: Tensor, indices: _Indices) -> Tensor:
    return x[_as_index(indices)]


@exact_op("nonzero")
def nonzero(x: Tensor) -> Tensor:
    found: Tensor = xp.argwhere(x)
    return found


@exact_op("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = xp.broadcast_arrays(x, mask)
    return x.ravel()[mask.ravel()]


@exact_op("repeat_interleave.Tensor")
def repeated_positions(counts: Tensor, total: int | None) -> Tensor:
    if total is None:
        return xp.repeat(xp.arange(counts.size), counts)
    ends = checked(xp.cumsum(counts), (counts >= 0) & (xp.sum(counts) == total))
    return xp.searchsorted(ends, xp.arange(total), side="right")


@op("index_put _unsafe_index_put")
def index_put(x: Tensor, indices: _Indices, values: Tensor, accumulate: bool) -> Tensor:
    *leading, last = index = _as_index(indices)
    values = converted(values, x.dtype)
    if all(isinstance(each, slice) for each in leading) and last.dtype == BOOL:
        spread = _spread(x, last, values, len(leading))
        mask = last.reshape(last.shape + (1,) * (x.ndim - len(leading) - last.ndim))
        return xp.where(mask, x + spread if accumulate else spread, x)
    updated: Tensor = x.at[index].add(values) if accumulate else x.at[index].set(values)
    return updated


@op("index_add")
def index_add(x: Tensor, dim: int, indices: Tensor, source: Tensor, alpha: Any) -> Tensor:
    return index_copy(x, dim, indices, scaled(source, alpha), accumulate=True)


@exact_op("index_copy")
def index_copy(
    x: Tensor, dim: int, indices: Tensor, source: Tensor, accumulate: bool = False
) -> Tensor:
    """torch's decompositions of these two would let a negative index count from the end."""
    target, axis = xp.atleast_1d(x), axis_of(x, dim)
    places = unwrapped(indices.reshape(-1), target.shape[axis])
    return index_put(target, [*[None] * axis, places], source, accumulate).reshape(x.shape)


def _spread(x: Tensor, mask: Tensor, values: Tensor, first_axis: int) -> Tensor:
    """Moves each value to where the mask puts it, so that no size depends on the mask."""
    rank = x.ndim - mask.ndim + 1
    values = values.reshape(((1,) * rank + values.shape)[-rank:])
    if sizes.same(values.shape[first_axis], 1):
        return xp.expand_dims(xp.squeeze(values, first_axis), _axes(first_axis, mask.ndim))
    mask = checked(mask, xp.sum(mask) == values.shape[first_axis])
    return _in_turn(values, mask, first_axis)


def _axes(first: int, count: int) -> tuple[int, ...]:
    return tuple(range(first, first + count))


def _in_turn(values: Tensor, mask: Tensor, axis: int) -> Tensor:
    """Gives each true element of the mask the next of the values along `axis`."""
    turns = xp.cumsum(mask.ravel()).reshape(mask.shape)
    spare = [(int(number == axis), 0) for number in range(values.ndim)]  # The false ones read it.
    return xp.take(xp.pad(values, spare), turns, axis)


@exact_op("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = xp.broadcast_arrays(x, mask)
    return xp.where(mask, _in_turn(source.ravel(), mask, 0), x)


@exact_op("masked_scatter_backward")
def masked_scatter_backward(gradient: Tensor, mask: Tensor, shape: Shape) -> Tensor:
    marks, count = xp.broadcast_to(mask, gradient.shape).ravel(), math.prod(shape)
    places = xp.where(marks, xp.cumsum(marks) - 1, count)  # The false ones go to a spare place.
    placed: Tensor = xp.zeros(count + 1, gradient.dtype).at[places].set(gradient.ravel())
    return placed[:count].reshape(shape)


def _along_axis(x: Tensor, indices: Tensor, dim: int) -> tuple[Tensor, ...]:
    """Unlike in `x[indices]`, a negative index is out of bounds."""
    indices = unwrapped(xp.atleast_1d(indices), xp.atleast_1d(x).shape[dim])
    grid = open_grid(indices.shape)
    grid[axis_of(indices, dim)] = indices
    return tuple(grid)


@exact_op("gather")
def gather(x: Tensor, dim: int, indices: Tensor, sparse_grad: bool) -> Tensor:
    if sizes.same(indices.size, 0):  # Empty indices may have any rank.
        return xp.zeros(indices.shape, x.dtype)
    return xp.reshape(xp.atleast_1d(x)[_along_axis(x, indices, dim)], indices.shape)


@op("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def scatter(
    x: Tensor,
    dim: int,
    indices: Tensor,
    source: Any,
    reduction: str | None = None,
    include_self: bool = True,
) -> Tensor:
    if sizes.same(indices.size, 0):  # Empty indices may have any rank.
        return x
    index = _along_axis(x, indices, dim)
    target, updates = xp.atleast_1d(x), converted(source, x.dtype)
    if updates.ndim:  # Only the part that the indices cover is used.
        updates = updates[*map(slice, xp.atleast_1d(indices).shape)]
    if reduction is None:
        result: Tensor = target.at[index].set(updates)
        return result.reshape(x.shape)

    reduction = _OLDER_NAMES.get(reduction, reduction)
    if not include_self:
        lowest, highest = dtypes.extremes(x.dtype)
        neutral = {"prod": 1, "amax": lowest, "amin": highest}.get(reduction, 0)
        target = target.at[index].set(converted(neutral, x.dtype))
    result = getattr(target.at[index], _UPDATES[reduction])(updates)
    if reduction == "mean":
        counts = xp.full(target.shape, int(include_self), INT64).at[index].add(1)
        counts = xp.maximum(counts, 1).astype(x.dtype)
        result = result / counts if dtypes.is_float(x.dtype) else result // counts
    return xp.reshape(result, x.shape)


@op("scatter_add")
def scatter_add(x: Tensor, dim: int, indices: Tensor, source: Tensor) -> Tensor:
    return scatter(x, dim, indices, source, "sum")


@op("index_reduce")
def index_reduce(x: Tensor, dim: int, indices: Tensor, source: Tensor, *options: Any) -> Tensor:
    source = xp.atleast_1d(source)
    spread = xp.broadcast_to(along(indices.ravel(), axis_of(x, dim), source.ndim), source.shape)
    return scatter(x, dim, spread, source, *options)


@op("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_index: int,
) -> Tensor:
    """Its other results only serve PyTorch's own backward kernel."""
    count = offsets.shape[0] - include_last_offset
    bags = xp.searchsorted(offsets, xp.arange(indices.shape[0]), side="right") - 1
    bags = xp.where(indices == padding_index, count, bags)  # One more bag takes what is left out.
    rows = embedding(weight, indices)
    rows = rows if sample_weights is None else rows * sample_weights[:, None]
    lengths = xp.zeros((count + 1, 1), weight.dtype).at[bags].add(1)
    shape = count + 1, weight.shape[1]
    if mode == _BAG_MAX:
        largest = xp.full(shape, -math.inf, weight.dtype).at[bags].max(rows)
        return xp.where(lengths == 0, 0, largest)[:count]
    totals: Tensor = xp.zeros(shape, weight.dtype).at[bags].add(rows)
    return (totals / xp.maximum(lengths, 1) if mode == _BAG_MEAN else totals)[:count]


@exact_op("searchsorted.Tensor searchsorted.Scalar")
def search_sorted(
    table: Tensor, x: Any, out_int32: bool, right: bool, side: str | None, sorter: Tensor | None
) -> Any:
    """A table of several axes has a sorted row for each row of `x`."""
    from npujit.transforms import vmap  # It is slow to load, and most models never need it.

    search: Any = functools.partial(xp.searchsorted, side="right" if right else side or "left")
    for _ in range(table.ndim - 1):
        search = vmap(search)
    return search(table if sorter is None else xp.take_along_axis(table, sorter, -1), x)


@exact_op("bucketize.Tensor bucketize.Scalar")
def bucketize(x: Any, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    return xp.searchsorted(boundaries, x, side="right" if right else "left")


@exact_op("isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor")
def is_in(x: Any, table: Any, assume_unique: bool, invert: bool) -> Tensor:
    return xp.isin(x, table, invert=invert)


@exact_op("_unique2")
def unique(x: Tensor, is_sorted: bool, with_inverse: bool, with_counts: bool) -> Any:
    return unique_along(x, None, is_sorted, with_inverse, with_counts)


@exact_op("unique_dim")
def unique_along(x: Tensor, dim: int | None, *options: bool) -> Any:
    return xp.unique(x, return_inverse=True, return_counts=True, axis=dim, equal_nan=False)


@exact_op("unique_consecutive")
def runs(x: Tensor, with_inverse: bool, with_counts: bool, dim: int | None) -> Sequence[Tensor]:
    """Returns the first item of each run of equal ones, the run of each item, and their lengths."""
    items = x.ravel() if dim is None else xp.moveaxis(x, dim, 0)
    differs = xp.any(items != xp.roll(items, 1, 0), tuple(range(1, items.ndim)))
    is_first = differs | (xp.arange(items.shape[0]) == 0)
    (starts,) = xp.nonzero(is_first)
    numbers, lengths = xp.cumsum(is_first) - 1, xp.diff(starts, append=items.shape[0])
    if dim is None:
        return items[starts], numbers.reshape(x.shape), lengths
    return xp.take(x, starts, dim), numbers, lengths


@op("bincount")
def bincount(x: Tensor, weights: Tensor | None, least_length: int) -> Tensor:
    length = item(xp.maximum(xp.max(x.astype(INT64), initial=-1) + 1, least_length))
    return xp.bincount(x, weights, length=length)
