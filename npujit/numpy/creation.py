"""Making arrays: from values, filled with one, or counting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.numpy.datatypes import to_device
from npujit.numpy.floats import floor
from npujit.numpy.selection import where
from npujit.numpy.shapes import along, broadcast_arrays, broadcast_to, contiguous, moveaxis
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, FLOAT64
from npujit.runtime.base.errors import ArgumentError
from npujit.runtime.base.sizes import is_symbolic, length, maximum, same, span
from npujit.runtime.devices import Device
from npujit.tracing.arguments import choice, integer, normalise_shape
from npujit.tracing.array import Array
from npujit.tracing.bind import bind
from npujit.tracing.promotion import cast, concrete, holds_tracer, kind_of, operand, result_dtype
from npujit.tracing.tensor import Tensor, implements
from npujit.tracing.trace import Tracer
from npujit.tracing.trace_context import active_trace, types_ranks

__all__ = [
    "arange", "array", "asanyarray", "asarray", "ascontiguousarray", "copy", "empty", "empty_like",
    "from_dlpack", "full", "full_like", "geomspace", "ix_", "linspace", "logspace", "meshgrid",
    "ones", "ones_like", "zeros", "zeros_like",
]  # fmt: skip


@implements("asarray", "asanyarray")
def asarray(a: Any, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Tensor:
    dtype = None if dtype is None else dtypes.canonical(dtype)
    if copy is False and not (isinstance(a, Tensor) and (dtype is None or dtype == a.dtype)):
        raise ArgumentError(
            "asarray has to copy here, since npujit arrays are immutable and own their values. "
            "Leave out copy=False."
        )
    if dtype is not None and isinstance(a, list | tuple):
        a = [asarray(x, dtype) for x in a] if holds_tracer(a) else np.asarray(a, dtype)
    return to_device(a if dtype is None else cast(a, dtype), device)


asanyarray = asarray


@implements()
def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0, device: Any = None
) -> Tensor:
    result = asarray(object, dtype, device=device, copy=copy)
    return result.reshape((1,) * (ndmin - result.ndim) + result.shape)


@implements()
def ascontiguousarray(a: Any, dtype: Any = None) -> Tensor:
    return contiguous(array(a, dtype, copy=None, ndmin=1))


def _laid_out(x: Tensor, like: Any) -> Tensor:
    """Notes the order that NumPy would give a new array: that of `like`, or else C's."""
    x = x.__copy__()
    if isinstance(x, Tracer):
        x.shared_view().like = like.node if isinstance(like, Tracer) else None
    return x


@implements()
def copy(a: Any, order: str = "K") -> Tensor:
    choice("copy", "order", order, "CK")
    return _laid_out(asarray(a), a if order == "K" else None)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Copies what is not an `Array`, since its owner could go on writing to it."""
    return asarray(x if isinstance(x, Tensor) else np.from_dlpack(x), device=device, copy=copy)


@implements()
def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    filled = broadcast_to(asarray(fill_value, dtype, device=device), normalise_shape("full", shape))
    if isinstance(filled, Array):  # or else each jitted call would have to expand it
        return Array(filled.device.memory.copy_of(filled.buffer), filled.device)
    return filled


@implements()
def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    return full(shape, 0.0, dtype, device=device)


@implements()
def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    return full(shape, 1.0, dtype, device=device)


def device_of(*values: Any) -> Device | None:
    """Where a result that is computed from `values` belongs. Under a trace, nowhere yet."""
    arrays = [x for x in values if isinstance(x, Array) and active_trace.get() is None]
    return arrays[0].device if arrays else None


@implements()
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Tensor:
    a = operand(a)
    dtype, device = a.dtype if dtype is None else dtype, device_of(a) if device is None else device
    filled = full(a.shape if shape is None else shape, fill_value, dtype, device=device)
    if types_ranks.get() and isinstance(a, Tracer):
        # As in JAX, it is each rank's own if `a` is. Reading none of `a`'s elements says so.
        filled = where(a.ravel()[:0].any(), filled, filled)
    return _laid_out(filled, a)


@implements("zeros_like", "empty_like")
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tensor:
    return full_like(a, 0, dtype, shape=shape, device=device)


@implements()
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Tensor:
    return full_like(a, 1, dtype, shape=shape, device=device)


empty, empty_like = zeros, zeros_like  # A program's results never depend on stale memory.


def counting(taken: range) -> Tensor:
    """As int64 that kernels compute on the spot, not read."""
    numbers = bind(ops.iota, length=length(taken))
    numbers = numbers if taken.step == 1 else numbers * taken.step
    return numbers if same(taken.start, 0) else numbers + taken.start


@implements()
def arange(
    start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> Tensor:
    way_out = "Write start + step * arange(n) with a fixed n, or list it in static_argnums."
    limits = (0, start) if stop is None else (start, stop)
    given: Any = [
        x if is_symbolic(x) or type(x) is float else concrete(x, "arange", way_out)[()]
        for x in (*limits, 1 if step is None else step)
    ]
    if given[2] == 0:
        raise ArgumentError("arange: step must not be zero.")
    dtype = None if dtype is None else dtypes.canonical(dtype)
    if all(kind_of(x) == "i" for x in given):
        return asarray(
            counting(span(*(integer("arange", "each bound", x) for x in given))),
            dtype,
            device=device,
        )
    if is_symbolic(*given) and all(is_symbolic(x) or x % 1 == 0 for x in given):
        whole = (x if is_symbolic(x) else int(x) for x in given)
        return asarray(counting(span(*whole)), FLOAT64 if dtype is None else dtype, device=device)
    return asarray(np.arange(*given, dtype=dtype), device=device)


@implements()
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    (num,) = normalise_shape("linspace", num)
    working = result_dtype(start, stop, 1.0)
    start, stop = broadcast_arrays(cast(start, working), cast(stop, working))
    intervals = num - 1 if endpoint else num
    step = (stop - start) / maximum(intervals, 1)
    count = along(counting(span(num)), 0, start.ndim + 1)
    points = count.astype(working) * step + start
    if endpoint and num > 1:
        points = where(count == num - 1, stop, points)
    if dtype is not None and dtypes.is_integer(dtypes.canonical(dtype)):
        points = floor(points)
    points = asarray(moveaxis(points, 0, axis), dtype, device=device)
    return (points, step if intervals > 0 else step * math.nan) if retstep else points


@implements()
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    return asarray(moveaxis(base ** linspace(start, stop, num, endpoint), 0, axis), dtype)


@implements()
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Tensor:
    working = result_dtype(start, stop, FLOAT64)
    start, stop = broadcast_arrays(cast(start, working), cast(stop, working))
    points = start * (stop / start) ** linspace(zeros_like(start), 1, num, endpoint)
    if endpoint and num > 1:
        points = points.at[-1].set(stop)
    return asarray(moveaxis(points, 0, axis), dtype)


@implements()
def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    choice("meshgrid", "indexing", indexing, ["xy", "ij"])
    swapped = {0: 1, 1: 0} if indexing == "xy" and len(xi) > 1 else {}
    grids = tuple(along(operand(x), swapped.get(n, n), len(xi)) for n, x in enumerate(xi))
    return grids if sparse else broadcast_arrays(*grids)


@implements()
def ix_(*args: Any) -> tuple[Tensor, ...]:
    vectors = (x.nonzero()[0] if x.dtype == BOOL else x for x in map(asarray, args))
    axes = range(len(args))
    return tuple(
        x.reshape([x.size if axis == own else 1 for axis in axes]) for own, x in enumerate(vectors)
    )
