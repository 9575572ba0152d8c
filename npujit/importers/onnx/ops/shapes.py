"""The rules for ops that read a shape, make a tensor from one, or rearrange elements."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.importers import limits
from npujit.importers.onnx import element_types
from npujit.importers.onnx.ops import windows
from npujit.importers.onnx.ops.registry import AsOp, exact_op, ints, number, op
from npujit.importers.values import Leaf, Value, at_import, known, static, type_of
from npujit.numpy.shapes import sliced
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import FLOAT32, FLOAT64, INT64, NDArray
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.arguments import choice, normalise_axes, normalise_axis
from npujit.tracing.promotion import broadcast_shapes
from npujit.tracing.tensor import Tensor


@op("Identity", is_direct=True)
def identity(x: Value) -> Value:
    return x


@op("Shape", is_direct=True)
def shape(x: Leaf, *, start: int = 0, end: int | None = None) -> Leaf:
    return known(type_of(x).shape[start:end])


@op("Size", is_direct=True)
def size(x: Leaf) -> Leaf:
    return known(type_of(x).size)


@exact_op("ConstantOfShape", sized=["shape"])
def constant_of_shape(shape: NDArray, *, value: NDArray | None = None) -> Tensor:
    return xp.broadcast_to(
        np.zeros((), FLOAT32) if value is None else value.reshape(()), ints(shape)
    )


@op("Range", static=["start", "limit", "delta"], is_direct=True)
def arange(start: Leaf, limit: Leaf, delta: Leaf, *, stash_type: int = 1, as_op: AsOp) -> Leaf:
    """Of bounds that are only known at run time, just the count becomes a size."""
    dtype = type_of(start).dtype
    bounds = [at_import(x) for x in (start, limit, delta)]
    if not dtypes.is_float(dtype) and all(x is not None for x in bounds):
        first, last, step = map(number, bounds)
        return as_op(lambda: [xp.arange(first, last, step, dtype=dtype)])[0]
    count = number(static(as_op(_range_count, start, limit, delta)[0]))
    if count < 0:
        raise ShapeError("Range needs finite bounds, and a delta that is not 0.")
    wide = element_types.dtype(stash_type) if dtypes.is_narrow_float(dtype) else dtype

    def values(first: Tensor, step: Tensor) -> list[Tensor]:
        steps = xp.arange(count, dtype=wide) * step.reshape(()).astype(wide)
        return [(steps + first.reshape(()).astype(wide)).astype(dtype)]

    return as_op(values, start, delta)[0]


def _range_count(start: Tensor, limit: Tensor, delta: Tensor) -> list[Tensor]:
    """Returns -1 for a range that has no end."""
    wide = FLOAT64 if dtypes.is_float(start.dtype) else INT64
    first, last, step = (x.reshape(()).astype(wide) for x in (start, limit, delta))
    count = xp.ceil((last - first) / step) if wide == FLOAT64 else -((first - last) // step)
    has_end = (step != 0) & (count < 2**62)
    return [xp.where(has_end, xp.maximum(count, 0), -1).astype(INT64)]


@exact_op("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    rows, columns = x.shape
    return xp.eye(rows, columns, k, element_types.dtype(dtype) if dtype else x.dtype)


@exact_op("Reshape", sized=["shape"])
def reshape(x: Tensor, shape: NDArray, *, allowzero: int = 0) -> Tensor:
    lengths = enumerate(ints(shape))
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in lengths])


@exact_op("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@exact_op("Squeeze", static=["axes"])
def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    return xp.squeeze(x, tuple(ints(axes)) or None)


@exact_op("Unsqueeze", static=["axes"])
def unsqueeze(x: Tensor, axes: Any) -> Tensor:
    return xp.expand_dims(x, tuple(ints(axes)))


@exact_op("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return xp.transpose(x, perm)


@exact_op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    """The mode says whether a block's position ("DCR") or the channel varies more slowly."""
    choice("DepthToSpace", "mode", mode, ["DCR", "CRD"])
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    block = (blocksize, blocksize)
    if mode == "DCR":
        blocks = xp.moveaxis(x.reshape(batch, *block, channels, height, width), 3, 1)
    else:
        blocks = x.reshape(batch, channels, *block, height, width)
    interleaved = xp.transpose(blocks, (0, 1, 4, 2, 5, 3))
    return interleaved.reshape(batch, channels, height * blocksize, width * blocksize)


@exact_op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    choice("SpaceToDepth", "mode", mode, ["DCR", "CRD"])
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    interleaved = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return xp.transpose(interleaved, order).reshape(batch, channels * blocksize**2, rows, columns)


@exact_op("Expand", sized=["shape"])
def expand(x: Tensor, shape: NDArray) -> Tensor:
    return xp.broadcast_to(x, broadcast_shapes("Expand", x.shape, tuple(ints(shape))))


@exact_op("Tile", sized=["repeats"])
def tile(x: Tensor, repeats: NDArray) -> Tensor:
    return xp.tile(x, ints(repeats))


@exact_op("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    """An empty part adds nothing, and exporters do not always give it a shape that fits."""
    return xp.concatenate([part for part in parts if part.size] or parts, axis)


def cut(x: Tensor, axis: int, lengths: list[int]) -> list[Tensor]:
    if sum(lengths) != x.shape[axis] or any(length < 0 for length in lengths):
        raise ShapeError(f"Axis {axis} of shape {x.shape} cannot be split into lengths {lengths}.")
    ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [sliced(x, axis, start, stop) for start, stop in ends]


def chunk_lengths(total: int, length: int, count: int) -> list[int]:
    limits.PIECES.check(count)
    ends = [min(length * chunk, total) for chunk in range(count)]
    return [end - start for start, end in itertools.pairwise([*ends, total])]


@exact_op("Split", sized=["split"])
def split(
    x: Tensor, split: Any = None, *, axis: int, num_outputs: int = 0, output_count: int
) -> tuple[Tensor, ...]:
    axis = normalise_axis("Split", axis, x.ndim)
    count = num_outputs or output_count
    total = x.shape[axis]
    return tuple(
        cut(x, axis, ints(split) or chunk_lengths(total, sizes.ceil_divide(total, count), count))
    )


@exact_op("Slice", sized=["starts", "ends"], static=["axes", "steps"])
def strided_slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts = ints(starts)
    axes = normalise_axes("Slice", ints(axes) or range(len(starts)), x.ndim)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        axes, starts, ints(ends), ints(steps) or [1] * len(starts), strict=True
    ):
        # Unlike Python, ONNX starts a backward slice at 0 if it starts before that.
        index[axis] = slice(max(start, -x.shape[axis]) if step < 0 else start, end, step)
    return x[*index]


@exact_op("Pad", sized=["pads"], static=["axes"])
def pad(x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str) -> Tensor:
    """Negative pads crop. The modes that copy elements see only what is left."""
    choice("Pad", "mode", mode, ["constant", "reflect", "edge", "wrap"])
    numbers = normalise_axes("Pad", None if axes is None else ints(axes), x.ndim)
    given = dict(zip(numbers, windows.pairs(ints(pads), len(numbers)), strict=True))
    widths = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    added = [[width if width >= 0 else 0 for width in pair] for pair in widths]
    cuts = [[0 if width >= 0 else -width for width in pair] for pair in widths]

    def cropped(x: Tensor) -> Tensor:
        return x[*(slice(before, -after or None) for before, after in cuts)]

    if mode == "constant":
        return cropped(xp.pad(x, added, constant_values=value))
    for width in itertools.chain(*added):
        limits.STATIC_ELEMENTS.check(sizes.hint(width))
    return xp.pad(cropped(x), added, mode)


@exact_op("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    offsets = xp.arange(x.shape[-1]) - xp.arange(x.shape[-2])[:, None]
    diagonal = 0 if k is None else k.reshape(())
    return xp.where(offsets >= diagonal if upper else offsets <= diagonal, x, np.zeros((), x.dtype))
