"""Gives rules their shorthands.

Each records the fewest primitives that it can, and checks nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.runtime.base.dtypes import DType, Shape, TensorType
from npujit.runtime.base.sizes import is_symbolic, minimum, same, span
from npujit.tracing import promotion
from npujit.tracing.bind import bind, tensor
from npujit.tracing.tensor import Tensor


def scalar(value: float, dtype: DType) -> Tensor:
    return tensor(promotion.cast(value, dtype) if is_symbolic(value) else np.asarray(value, dtype))


def full(type: TensorType, value: float) -> Tensor:
    return broadcast(scalar(value, type.dtype), type.shape)


def zeros(type: TensorType) -> Tensor:
    return full(type, 0)


def positions(shape: Shape, axis: int) -> Tensor:
    """Returns each element's index along `axis`."""
    line = bind(ops.iota, length=shape[axis])
    return broadcast(reshape(line, (shape[axis], *[1] * (len(shape) - axis - 1))), shape)


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else bind(ops.cast, x, dtype=dtype)


def where(condition: Any, yes: Tensor | float, no: Tensor | float) -> Tensor:
    """One of the choices may be a number."""
    type = next(x.type for x in (yes, no) if isinstance(x, Tensor))
    choices = (x if isinstance(x, Tensor) else full(type, x) for x in (yes, no))
    return bind(ops.select, broadcast(condition, type.shape), *choices)


def clamp(index: Tensor, last: int) -> Tensor:
    return where(index < 0, 0, where(index > last, last, index))


def total(x: Tensor, axes: Iterable[int]) -> Tensor:
    axes = tuple(axes)
    return bind(ops.reduce_sum, x, axes=axes) if axes else x


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    return x if same(x.shape, shape) else bind(ops.broadcast, x, shape=shape)


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if same(x.shape, tuple(shape)) else bind(ops.reshape, x, shape=tuple(shape))


def spread_over(reduced: Tensor, x: Tensor, axes: Shape) -> Tensor:
    """Repeats a reduction's result along the axes that `x` lost."""
    kept = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    return broadcast(reshape(reduced, kept), x.shape)


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x if [*axes] == sorted(axes) else bind(ops.transpose, x, axes=tuple(axes))


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    axes = [*range(x.ndim)]
    axes.insert(destination % x.ndim, axes.pop(source))
    return transpose(x, axes)


def matrix_transpose(x: Tensor) -> Tensor:
    return move_axis(x, -1, -2)


def take(x: Tensor, taken: Mapping[int, range]) -> Tensor:
    """Returns a slice, whose positions are given by axis."""
    whole = tuple(map(span, x.shape))
    ranges = tuple(taken.get(axis, every) for axis, every in enumerate(whole))
    return x if same(ranges, whole) else bind(ops.strided_slice, x, ranges=ranges)


def flip(x: Tensor, *axes: int) -> Tensor:
    return take(x, {axis: span(x.shape[axis])[::-1] for axis in axes})


def pad(x: Tensor, widths: Mapping[int, tuple[int, int]], fill: float = 0) -> Tensor:
    """Pads `x` by `widths`, which maps an axis to the counts before and after it."""
    pairs = tuple(widths.get(axis, (0, 0)) for axis in range(x.ndim))
    is_unchanged = same(pairs, ((0, 0),) * x.ndim)
    return x if is_unchanged else bind(ops.pad, x, scalar(fill, x.dtype), widths=pairs)


def shift(x: Tensor, axis: int, steps: int, fill: float) -> Tensor:
    """Moves elements `steps` places up the axis, or down if that is negative."""
    length = x.shape[axis]
    before, after = minimum(max(steps, 0), length), minimum(max(-steps, 0), length)
    return pad(take(x, {axis: span(after, length - before)}), {axis: (before, after)}, fill)
