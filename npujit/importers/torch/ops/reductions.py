"""The rules for reductions, running totals, sorting and distances."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from npujit import nn
from npujit import numpy as xp
from npujit.importers.torch.ops.registry import axis_of, exact_op, op, promoting_op
from npujit.numpy.shapes import along, sliced
from npujit.runtime.base import dtypes, sizes
from npujit.tracing.tensor import Tensor

_Dims: TypeAlias = int | Sequence[int] | None


def _axes(x: Tensor, dims: _Dims) -> tuple[int, ...]:
    """An empty list stands for all axes, as None does."""
    listed = [dims] if isinstance(dims, int) else dims
    return tuple(axis_of(x, dim) for dim in listed) if listed and x.ndim else tuple(range(x.ndim))


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dims=None, keepdim=False: function(x, _axes(x, dims), keepdims=keepdim)


def _test(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For `any` and `all`, an empty list stands for no axis."""
    reduce = _reduction(function)
    return lambda x, dims=None, keepdim=False: x != 0 if dims == () else reduce(x, dims, keepdim)


def _position(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dim, keepdim: function(x, dim if x.ndim else None, keepdims=keepdim)


def _with_position(value: Callable[..., Tensor], position: Callable[..., Tensor]) -> Any:
    return lambda *args: (_reduction(value)(*args), _position(position)(*args))


def _running(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dim: function(x, dim) if x.ndim else x


promoting_op("sum sum.dim_IntList prims.sum")(_reduction(xp.sum))
promoting_op("mean mean.dim")(_reduction(xp.mean))
promoting_op("prod prod.dim_int")(_reduction(xp.prod))
promoting_op("logsumexp")(_reduction(nn.logsumexp))
exact_op("amax max")(_reduction(xp.max))
exact_op("amin min")(_reduction(xp.min))
exact_op("any any.dim any.dims _is_any_true")(_test(xp.any))
exact_op("all all.dim all.dims _is_all_true")(_test(xp.all))
exact_op("argmax")(_position(xp.argmax))
exact_op("argmin")(_position(xp.argmin))
exact_op("max.dim")(_with_position(xp.max, xp.argmax))
exact_op("min.dim")(_with_position(xp.min, xp.argmin))
promoting_op("cumsum")(_running(xp.cumsum))
promoting_op("cumprod")(_running(xp.cumprod))
promoting_op("logcumsumexp _logcumsumexp")(_running(xp.logaddexp.accumulate))


def _running_extreme(extreme: Any, x: Tensor, dim: int) -> Sequence[Tensor]:
    """Each value comes with the last position that has it."""
    if not x.ndim:
        return x, xp.asarray(0)
    values = extreme.accumulate(x, dim)
    positions = along(xp.arange(x.shape[dim]), axis_of(x, dim), x.ndim)
    latest = xp.where((x == values) | xp.isnan(x), positions, 0)
    return values, xp.maximum.accumulate(latest, dim)


exact_op("cummax")(functools.partial(_running_extreme, xp.maximum))
exact_op("cummin")(functools.partial(_running_extreme, xp.minimum))


@op("histc")
def histogram(x: Tensor, bins: int, low: Any, high: Any) -> Tensor:
    """Equal bounds stand for the data's own. What lies outside them is not counted."""
    x = x.ravel() if dtypes.is_float(x.dtype) else x.ravel().astype(dtypes.FLOAT64)
    if sizes.same(x.size, 0):
        return xp.zeros(bins)
    if low == high:
        margin = (xp.min(x) == xp.max(x)).astype(x.dtype)
        low, high = xp.min(x) - margin, xp.max(x) + margin
    is_inside = (x >= low) & (x <= high)
    places = xp.where(is_inside, (x - low) * bins / (high - low), 0).astype(dtypes.INT64)
    counts: Tensor = xp.zeros(bins, dtypes.INT64).at[xp.minimum(places, bins - 1)].add(is_inside)
    return counts


@op("var.correction var.dim prims.var")
def variance(x: Tensor, dims: _Dims, correction: Any, keepdim: bool = False) -> Tensor:
    axes = _axes(x, dims)
    deviations = x - xp.mean(x, axes, keepdims=True)
    freedom = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    divisor = xp.maximum(freedom, 0).astype(x.dtype)
    return xp.sum(deviations * deviations, axes, keepdims=keepdim) / divisor


@op("var_mean.correction")
def variance_and_mean(x: Tensor, dims: _Dims, correction: Any, keepdim: bool) -> Sequence[Tensor]:
    return variance(x, dims, correction, keepdim), xp.mean(x, _axes(x, dims), keepdims=keepdim)


@promoting_op("linalg_vector_norm")
def norm(x: Tensor, p: float, dims: _Dims, keepdim: bool = False) -> Tensor:
    over: dict[str, Any] = {"axis": _axes(x, dims), "keepdims": keepdim}
    if math.isinf(p):
        return xp.max(abs(x), initial=0, **over) if p > 0 else xp.min(abs(x), **over)
    if p in (0, 1):
        return xp.sum(abs(x) if p else (x != 0).astype(x.dtype), **over)
    return xp.sqrt(xp.sum(x * x, **over)) if p == 2 else xp.sum(abs(x) ** p, **over) ** (1 / p)


@op("_cdist_forward")
def distances(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return norm(a[..., :, None, :] - b[..., None, :, :], p, -1)


@op("_cdist_backward")
def distances_backward(gradient: Tensor, a: Tensor, b: Tensor, p: float, found: Tensor) -> Tensor:
    """A coordinate in which two points agree gets no gradient."""
    offsets, found = a[..., :, None, :] - b[..., None, :, :], found[..., None]
    slopes = abs(offsets) == found if math.isinf(p) else (abs(offsets) / found) ** (p - 1)
    terms = xp.where((offsets == 0) | (p == 0), 0, xp.sign(offsets) * slopes)
    return xp.sum(gradient[..., None] * terms, -2)


@op("_pdist_forward")
def pairwise_distances(x: Tensor, p: float) -> Tensor:
    first, second = np.triu_indices(len(x), 1)
    return norm(x[first] - x[second], p, -1)


@exact_op("sort")
def sort(x: Tensor, dim: int, descending: bool) -> Sequence[Tensor]:
    return top_k(x, x.shape[dim] if x.ndim else 1, dim, descending)


@exact_op("sort.stable")
def stable_sort(x: Tensor, stable: bool | None, dim: int, descending: bool) -> Sequence[Tensor]:
    return sort(x, dim, descending)


@exact_op("topk")
def top_k(x: Tensor, k: int, dim: int, largest: bool, is_sorted: bool = True) -> Sequence[Tensor]:
    """The result is always sorted. Ties keep their order, and NaN is largest."""
    if not x.ndim:
        return x, xp.asarray(0)
    axis = axis_of(x, dim)
    indices = xp.argsort(x, axis, descending=largest)
    if not sizes.same(k, x.shape[axis]):
        indices = sliced(indices, axis, 0, k)
    return xp.take_along_axis(x, indices, axis), indices


def _ranked(x: Tensor, rank: Any, dim: int, keepdim: bool) -> Sequence[Tensor]:
    """Returns the element that has this place in sorted order, and its index."""
    if not x.ndim:
        return x, xp.asarray(0)
    axis = axis_of(x, dim)
    ranks = xp.broadcast_to(rank, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    indices = xp.take_along_axis(xp.argsort(x, axis), ranks, axis)
    found = xp.take_along_axis(x, indices, axis), indices
    return found if keepdim else [xp.squeeze(each, axis) for each in found]


@exact_op("kthvalue")
def kth_value(x: Tensor, k: int, dim: int, keepdim: bool) -> Sequence[Tensor]:
    return _ranked(x, k - 1, dim, keepdim)


def _median(
    x: Tensor, dim: int | None = None, keepdim: bool = False, *, skips_nan: bool
) -> Sequence[Tensor]:
    """Of two middle elements it is the lower. NaNs sort last, so their first follows the others."""
    if dim is None or not x.ndim:
        x, dim, keepdim = x.ravel(), 0, False
    numbers = xp.sum(~xp.isnan(x), dim, keepdims=True)
    middle = xp.maximum(numbers - 1, 0) // 2
    rank = middle if skips_nan else xp.where(numbers < x.shape[dim], numbers, middle)
    return _ranked(x, rank, dim, keepdim)


exact_op("median median.dim")(functools.partial(_median, skips_nan=False))
exact_op("nanmedian nanmedian.dim")(functools.partial(_median, skips_nan=True))
