"""Functions that give a view of an array, and so cost no copy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.runtime.base.dtypes import Shape
from npujit.runtime.base.errors import AxisError, ShapeError
from npujit.runtime.base.sizes import same
from npujit.tracing import promotion
from npujit.tracing.arguments import (
    choice,
    integers,
    normalise_axes,
    normalise_axis,
    normalise_shape,
)
from npujit.tracing.bind import bind, tensor
from npujit.tracing.promotion import broadcast, broadcast_together, is_weak, operand
from npujit.tracing.tensor import Operand, Tensor, implements
from npujit.tracing.trace import as_view
from npujit.tracing.views import SAME

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes",
    "broadcast_to", "expand_dims", "flip", "fliplr", "flipud", "matrix_transpose", "moveaxis",
    "ndim", "permute_dims", "ravel", "reshape", "rollaxis", "rot90", "shape", "size",
    "sliding_window_view", "squeeze", "swapaxes", "transpose",
]  # fmt: skip


@implements()
def shape(a: Any) -> Shape:
    return () if is_weak(a) and not isinstance(a, Tensor) else operand(a).shape


@implements()
def ndim(a: Any) -> int:
    return operand(a).ndim


@implements()
def size(a: Any, axis: Any = None) -> int:
    a = operand(a)
    return math.prod(a.shape[n] for n in normalise_axes("size", axis, a.ndim))


@implements()
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    a, wanted = operand(a), integers("reshape", "each length", shape)
    choice("reshape", "order", order, "CF")
    known = math.prod(n for n in wanted if n >= 0)
    lengths = tuple(a.size // (known or 1) if n < 0 else n for n in wanted)
    unknowns = sum(n < 0 for n in wanted)
    if math.prod(lengths) != a.size or unknowns > 1 or (unknowns and not known):
        raise ShapeError(
            f"reshape: an array of shape {a.shape} has {a.size} elements, which do not make shape "
            f"{wanted}. The lengths must multiply to {a.size}, and at most one may be -1."
        )
    if order == "F":
        return reshape(transpose(a), lengths[::-1]).T
    return tensor(a) if same(lengths, a.shape) else bind(ops.reshape, a, shape=lengths)


@implements()
def ravel(a: Any, order: str = "C") -> Tensor:
    choice("ravel", "order", order, "CF")
    return reshape(contiguous(transpose(a) if order == "F" else a), -1)


def contiguous(a: Any) -> Tensor:
    """NumPy returns the array itself if it is contiguous, and else a copy."""
    x = tensor(operand(a))
    return as_view(x, x, SAME._replace(on_memory=np.ascontiguousarray, may_copy=True))


def flattened_unless_given(op: str, a: Any, axis: Any) -> tuple[Tensor, int]:
    """The array and axis of a function for which `axis=None` means the flattened array."""
    a = ravel(a) if axis is None else atleast_1d(a)
    return a, normalise_axis(op, 0 if axis is None else axis, a.ndim)


@implements()
def transpose(a: Any, axes: Any = None) -> Tensor:
    a = operand(a)
    order = normalise_axes("transpose", axes, a.ndim)[:: -1 if axes is None else 1]
    if len(order) != a.ndim:
        raise AxisError(f"transpose: axes {axes} must name each axis of shape {a.shape} once.")
    return tensor(a) if [*order] == sorted(order) else bind(ops.transpose, a, axes=order)


permute_dims = transpose


@implements()
def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    a = operand(a)
    first, second = (normalise_axis("swapaxes", axis, a.ndim) for axis in (axis1, axis2))
    return transpose(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@implements("matrix_transpose", "linalg.matrix_transpose")
def matrix_transpose(x: Any, /) -> Tensor:
    return swapaxes(with_axes("matrix_transpose", x, 2), -1, -2)


def with_axes(op: str, x: Any, least: int) -> Tensor:
    array = tensor(operand(x))
    if array.ndim < least:
        raise ShapeError(f"{op} needs an array of {least} or more axes, not shape {array.shape}.")
    return array


@implements()
def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    a = operand(a)
    sources, places = (normalise_axes("moveaxis", axes, a.ndim) for axes in (source, destination))
    if len(sources) != len(places):
        raise AxisError(
            f"moveaxis: source {source} and destination {destination} differ in length."
        )
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(a.ndim) if axis not in sources)
    return transpose(a, [moved[n] if n in moved else next(others) for n in range(a.ndim)])


@implements()
def rollaxis(a: Any, axis: int, start: int = 0) -> Tensor:
    a = operand(a)
    axis, start = normalise_axis("rollaxis", axis, a.ndim), start + a.ndim * (start < 0)
    return moveaxis(a, axis, start - (axis < start))


@implements()
def expand_dims(a: Any, axis: Any = 0) -> Tensor:
    a = operand(a)
    rank = a.ndim + len(integers("expand_dims", "axis", axis))
    added, lengths = normalise_axes("expand_dims", axis, rank), iter(a.shape)
    return reshape(a, [1 if n in added else next(lengths) for n in range(rank)])


def along(vector: Any, axis: int, ndim: int) -> Tensor:
    """`vector`, shaped to broadcast along `axis` of an array of `ndim` axes."""
    return reshape(vector, [vector.size if n == axis else 1 for n in range(ndim)])


@implements()
def squeeze(a: Any, axis: Any = None) -> Tensor:
    a = operand(a)
    axes = normalise_axes("squeeze", axis, a.ndim)
    if axis is not None and any(a.shape[n] != 1 for n in axes):
        raise ShapeError(f"squeeze: axis {axis} of shape {a.shape} does not have length 1.")
    return reshape(a, [length for n, length in enumerate(a.shape) if n not in axes or length != 1])


def _at_least(arrays: Sequence[Any], added_axes: dict[int, Shape]) -> Any:
    """`added_axes` is by the number of axes that an array has."""
    results = tuple(expand_dims(a, added_axes.get(ndim(a), ())) for a in arrays)
    return results[0] if len(results) == 1 else results


@implements()
def atleast_1d(*arys: Any) -> Any:
    return _at_least(arys, {0: (0,)})


@implements()
def atleast_2d(*arys: Any) -> Any:
    return _at_least(arys, {0: (0, 1), 1: (0,)})


@implements()
def atleast_3d(*arys: Any) -> Any:
    return _at_least(arys, {0: (0, 1, 2), 1: (0, 2), 2: (2,)})


def broadcast_shapes(*args: Any) -> Shape:
    shapes = (normalise_shape("broadcast_shapes", shape) for shape in args)
    return promotion.broadcast_shapes("broadcast_shapes", *shapes)


@implements()
def broadcast_to(array: Any, shape: Any) -> Tensor:
    array, shape = operand(array), normalise_shape("broadcast_to", shape)
    if promotion.broadcast_shapes("broadcast_to", array.shape, shape) != shape:
        raise ShapeError(f"broadcast_to: shape {array.shape} cannot shrink to {shape}.")
    return tensor(broadcast(array, shape))


@implements()
def broadcast_arrays(*args: Any) -> tuple[Tensor, ...]:
    return tuple(map(tensor, broadcast_together("broadcast_arrays", *map(operand, args))))


def sliced(a: Operand, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Tensor:
    """`a[start:stop:step]` along one axis."""
    return tensor(a)[(*[slice(None)] * axis, slice(start, stop, step))]


@implements()
def flip(m: Any, axis: Any = None) -> Tensor:
    x = tensor(operand(m))
    axes = normalise_axes("flip", axis, x.ndim)
    return x[tuple(slice(None, None, -1 if n in axes else 1) for n in range(x.ndim))]


@implements()
def flipud(m: Any) -> Tensor:
    return flip(m, 0)


@implements()
def fliplr(m: Any) -> Tensor:
    return flip(m, 1)


@implements()
def rot90(m: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    first, second = normalise_axes("rot90", axes, ndim(m))
    flipped = flip(m, [(), second, (first, second), first][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


@implements("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Tensor:
    op, windows = "sliding_window_view", tensor(operand(x))
    sizes = normalise_shape(op, window_shape)
    listed = range(windows.ndim) if axis is None else integers(op, "axis", axis)
    axes = [normalise_axis(op, n, windows.ndim) for n in listed]
    if len(sizes) != len(axes):
        raise ShapeError(f"{op}: window shape {sizes} needs one length for each of axes {axes}.")
    for n, length in zip(axes, sizes, strict=True):
        windows = bind(ops.windows, windows, axis=n, size=length)
    return windows
