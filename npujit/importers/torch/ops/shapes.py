"""The rules for ops that make tensors, or that view, cut, join and pad them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from npujit import numpy as xp
from npujit.importers.torch.ops.elementwise import pulled_back
from npujit.importers.torch.ops.registry import axis_of, converted, exact_op, op
from npujit.numpy.creation import counting
from npujit.numpy.taking import open_grid
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import DType, Shape
from npujit.tracing.tensor import Tensor

_NO_END = 2**62  # torch writes the largest int64 for a slice that has no end.


@exact_op("full")
def full(shape: Shape, value: Any, *, dtype: DType) -> Tensor:
    return xp.broadcast_to(converted(value, dtype), shape)


@exact_op("full_like fill.Scalar fill.Tensor")
def full_like(x: Tensor, value: Any, *, dtype: DType) -> Tensor:
    return full(x.shape, value, dtype=dtype)


@exact_op("empty.memory_format empty_strided empty_permuted")
def empty(shape: Shape, *layout: Any, dtype: DType) -> Tensor:
    return full(shape, 0, dtype=dtype)


@exact_op("scalar_tensor")
def scalar_tensor(value: Any, *, dtype: DType) -> Tensor:
    return full((), value, dtype=dtype)


@exact_op("arange.start_step arange.start")
def arange(start: Any, end: Any, step: Any = 1, *, dtype: DType) -> Tensor:
    """PyTorch computes each element from its position, in float64 for floats."""
    if all(type(x) is int or sizes.is_symbolic(x) for x in (start, end, step)):
        return xp.arange(start, end, step)
    count = max(math.ceil((end - start) / step), 0)
    if dtypes.is_float(dtype):
        return xp.add(xp.arange(count, dtype=dtypes.FLOAT64) * step, start)
    return xp.arange(count) * int(step) + int(start)


@exact_op("arange")
def arange_from_zero(end: Any, *, dtype: DType) -> Tensor:
    return arange(0, end, dtype=dtype)


@exact_op("prims.iota")
def iota(length: int, start: int, step: int, requires_grad: bool) -> Tensor:
    return counting(sizes.counted(start, length, step))


exact_op("view _unsafe_view")(xp.reshape)
exact_op("unsqueeze")(xp.expand_dims)
exact_op("diagonal")(xp.diagonal)
exact_op("repeat")(xp.tile)
exact_op("tril")(xp.tril)
exact_op("triu")(xp.triu)


@exact_op("permute")
def permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    return xp.transpose(x, dims)


@exact_op("flip")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    return xp.flip(x, dims) if x.ndim else x


@exact_op("squeeze.dims squeeze.dim")
def squeeze(x: Tensor, dims: int | Sequence[int]) -> Tensor:
    """An axis whose length is not 1 stays."""
    listed = {axis_of(x, dim) for dim in ([dims] if isinstance(dims, int) else dims)}
    return x.reshape([n for axis, n in enumerate(x.shape) if axis not in listed or n != 1])


@exact_op("expand")
def expand(x: Tensor, shape: Shape, implicit: bool) -> Tensor:
    own = (1,) * (len(shape) - x.ndim) + x.shape
    pairs = zip(shape, own, strict=True)
    return xp.broadcast_to(x, [old if sizes.same(new, -1) else new for new, old in pairs])


@exact_op("prims.broadcast_in_dim")
def broadcast_in_dim(x: Tensor, shape: Shape, kept: Sequence[int]) -> Tensor:
    new_axes = [axis for axis in range(len(shape)) if axis not in kept]
    return xp.broadcast_to(xp.expand_dims(x, new_axes), shape)


def _along(x: Tensor, dim: int, index: Any) -> tuple[Any, ...]:
    return *[slice(None)] * axis_of(x, dim), index


def _span(start: Any, end: Any, step: int) -> slice:
    return slice(start, None if type(end) is int and end >= _NO_END else end, step)


@exact_op("select.int")
def select(x: Tensor, dim: int, index: Any) -> Tensor:
    return x[_along(x, dim, index)]


@exact_op("slice.Tensor")
def sliced(x: Tensor, dim: int, start: Any, end: Any, step: int = 1) -> Tensor:
    return select(x, dim, _span(start, end, step))


@exact_op("select_scatter")
def select_scatter(x: Tensor, source: Tensor, dim: int, index: Any) -> Tensor:
    updated: Tensor = x.at[_along(x, dim, index)].set(source)
    return updated


@exact_op("slice_scatter")
def slice_scatter(x: Tensor, source: Tensor, dim: int, start: Any, end: Any, step: int) -> Tensor:
    return select_scatter(x, source, dim, _span(start, end, step))


@exact_op("diagonal_scatter")
def diagonal_scatter(x: Tensor, source: Tensor, offset: int, first: int, second: int) -> Tensor:
    places = xp.arange(source.shape[-1])
    matrices = xp.moveaxis(x, (first, second), (-2, -1))
    updated = matrices.at[..., places + max(-offset, 0), places + max(offset, 0)].set(source)
    return xp.moveaxis(updated, (-2, -1), (first, second))


@exact_op("split_with_sizes")
def split(x: Tensor, lengths: Sequence[int], dim: int) -> list[Tensor]:
    bounds = itertools.accumulate(lengths, initial=0)
    return [sliced(x, dim, start, end) for start, end in itertools.pairwise(bounds)]


@exact_op("unfold")
def unfold(x: Tensor, dim: int, length: int, step: int) -> Tensor:
    if not x.ndim:
        return x.reshape(1)[:length]
    axis = axis_of(x, dim)
    return sliced(xp.sliding_window_view(x, length, axis), axis, None, None, step)


@exact_op("cat")
def concatenate(parts: Sequence[Tensor], dim: int, *, dtype: DType) -> Tensor:
    """An empty vector may stand among tensors of any rank."""
    kept = [x for x in parts if not sizes.same(x.shape, (0,))]
    return xp.concatenate([converted(x, dtype) for x in kept], dim) if kept else parts[0]


@exact_op("resize")
def resize(x: Tensor, shape: Shape) -> Tensor:
    flat = x.ravel()[: math.prod(shape)]
    return xp.pad(flat, (0, math.prod(shape) - flat.size)).reshape(shape)


def _positions(shape: Shape, strides: Shape, offset: int) -> Tensor:
    terms = (index * stride for index, stride in zip(open_grid(shape), strides, strict=True))
    return xp.broadcast_to(sum(terms, start=xp.asarray(offset)), shape)


@exact_op("as_strided")
def as_strided(
    x: Tensor, shape: Shape, strides: Shape, offset: int, order: Shape, is_absolute: bool = False
) -> Tensor:
    """The reader passes the tensor that owns the memory, and the `order` of its axes there.

    `is_absolute` tells `layouts` that the user gave the offset, from the start of the storage.
    """
    return xp.transpose(x, order).ravel()[_positions(shape, strides, offset)]


@exact_op("as_strided_scatter")
def as_strided_scatter(
    x: Tensor,
    source: Tensor,
    shape: Shape,
    strides: Shape,
    offset: int,
    order: Shape,
    is_absolute: bool = False,
) -> Tensor:
    stored = xp.transpose(x, order)
    updated = stored.ravel().at[_positions(shape, strides, offset)].set(source)
    return xp.transpose(updated.reshape(stored.shape), [*map(order.index, range(x.ndim))])


def _padded(x: Tensor, amounts: Sequence[int], mode: str, **options: Any) -> Tensor:
    """`amounts` has a pair for each axis, from the last one backwards. A negative one crops."""
    pairs = [*zip(amounts[::2], amounts[1::2], strict=True)][::-1]
    pairs = [(0, 0)] * (x.ndim - len(pairs)) + pairs
    widths = [(sizes.maximum(before, 0), sizes.maximum(after, 0)) for before, after in pairs]
    y = xp.pad(x, widths, mode, **options) if x.ndim else x
    kept = (
        slice(sizes.maximum(-before, 0), length - sizes.maximum(-after, 0))
        for (before, after), length in zip(pairs, y.shape, strict=True)
    )
    return y[*kept]


@exact_op("constant_pad_nd")
def constant_pad(x: Tensor, amounts: Sequence[int], value: Any) -> Tensor:
    return _padded(x, amounts, "constant", constant_values=converted(value, x.dtype))


@exact_op("reflection_pad1d reflection_pad2d reflection_pad3d")
def reflection_pad(x: Tensor, amounts: Sequence[int]) -> Tensor:
    return _padded(x, amounts, "reflect")


@exact_op("replication_pad1d replication_pad2d replication_pad3d")
def replication_pad(x: Tensor, amounts: Sequence[int]) -> Tensor:
    return _padded(x, amounts, "edge")


@op("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def replication_pad_backward(gradient: Tensor, x: Tensor, amounts: Sequence[int]) -> Tensor:
    return pulled_back(lambda x: replication_pad(x, amounts), [x], gradient)[0]
