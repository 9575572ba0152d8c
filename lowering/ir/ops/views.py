"""Defines the views. An array comes in, and its elements go out under other indices.

Fusion turns a view into index arithmetic, so it costs no copy.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops.requirements import require
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import NDArray, Shape, TensorType


def _reshape_type(x: TensorType, shape: Shape) -> TensorType:
    fits = math.prod(shape) == x.size and all(extent >= 0 for extent in shape)
    require(fits, "reshape", f"{math.prod(shape)} elements for shape {shape}", x)
    return TensorType(shape, x.dtype)


def _transpose_type(x: TensorType, axes: Shape) -> TensorType:
    require(sorted(axes) == [*range(len(x.shape))], "transpose", f"each axis of {x} once", axes)
    return TensorType(tuple(x.shape[axis] for axis in axes), x.dtype)


def _broadcast_type(x: TensorType, shape: Shape) -> TensorType:
    """As in NumPy, shapes align at their last axes."""
    aligned = zip(reversed(x.shape), reversed(shape), strict=False)
    fits = len(x.shape) <= len(shape) and all(
        sizes.same(old, 1) or old in (new, 1) for old, new in aligned
    )
    fits = fits and all(extent >= 0 for extent in shape)
    require(fits, "broadcast_to", f"a shape that grows to {shape}", x)
    return TensorType(shape, x.dtype)


def broadcast_shape(*shapes: Shape) -> Shape:
    """Returns the smallest shape that they all grow to. They must be known to have one."""
    axes = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(next((n for n in axis if not sizes.same(n, 1)), 1) for axis in axes)[::-1]


def _slice_type(x: TensorType, ranges: tuple[range, ...]) -> TensorType:
    """`ranges` lists the positions taken along each axis."""
    fits = len(ranges) == len(x.shape) and all(
        not taken or (0 <= taken[0] < extent and 0 <= taken[-1] < extent)
        for taken, extent in zip(ranges, x.shape, strict=True)
    )
    require(fits, "slice", f"positions inside {x}", ranges)
    return TensorType(tuple(map(sizes.length, ranges)), x.dtype)


def _slice(x: NDArray, ranges: tuple[range, ...]) -> NDArray:
    def as_slice(taken: range) -> slice:
        return slice(taken.start, taken.stop if taken.stop >= 0 else None, taken.step)

    return x[(*(as_slice(taken) if taken else slice(0) for taken in ranges), ...)]


def _windows_type(x: TensorType, axis: int, size: int) -> TensorType:
    """The op lays every run of `size` neighbours along `axis` out along a new last axis."""
    require(
        0 <= axis < len(x.shape) and 0 < size <= x.shape[axis], "windows", f"{size} elements", x
    )
    starts = x.shape[axis] - size + 1
    return TensorType((*x.shape[:axis], starts, *x.shape[axis + 1 :], size), x.dtype)


reshape = Op("reshape", Kind.VIEW, "Reshape", _reshape_type, lambda x, shape: x.reshape(shape))
transpose = Op("transpose", Kind.VIEW, "Transpose", _transpose_type, np.transpose)
broadcast = Op("broadcast", Kind.VIEW, "BroadcastTo", _broadcast_type, np.broadcast_to)
strided_slice = Op("strided_slice", Kind.VIEW, "StridedSlice", _slice_type, _slice)
windows = Op(
    "windows",
    Kind.VIEW,
    "AsStrided",
    _windows_type,
    lambda x, axis, size: np.lib.stride_tricks.sliding_window_view(x, size, axis),
)
