"""Defines the ops that move elements to places that a view cannot describe.

Arrays come in, some of them indices that are known only at run time, and one array goes out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops.requirements import require, require_same
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import INT64, NDArray, Shape, TensorType
from npujit.runtime.base.errors import IndexingError

COMBINERS = ("add", "multiply", "maximum", "minimum")


def _concatenate_type(*parts: TensorType, axis: int) -> TensorType:
    def across(part: TensorType) -> object:
        return part.shape[:axis], part.shape[axis + 1 :], len(part.shape), part.dtype

    shape, dtype = parts[0]
    fits = 0 <= axis < len(shape) and all(across(part) == across(parts[0]) for part in parts)
    require(fits, "concatenate", f"shapes that agree except on axis {axis}", *dict.fromkeys(parts))
    length = sum(part.shape[axis] for part in parts)
    return TensorType((*shape[:axis], length, *shape[axis + 1 :]), dtype)


def _pad_type(x: TensorType, fill: TensorType, widths: tuple[tuple[int, int], ...]) -> TensorType:
    fits = fill == ((), x.dtype) and len(widths) == len(x.shape)
    fits = fits and all(len(pair) == 2 and pair[0] >= 0 and pair[1] >= 0 for pair in widths)
    require(fits, "pad", f"widths for {x}", widths)
    shape = tuple(extent + sum(pair) for extent, pair in zip(x.shape, widths, strict=True))
    return TensorType(shape, x.dtype)


def _pad(x: NDArray, fill: NDArray, widths: tuple[tuple[int, int], ...]) -> NDArray:
    return np.pad(x, widths, constant_values=fill) if widths else x


def _gather_type(x: TensorType, *indices: TensorType) -> TensorType:
    """The op is NumPy's `x[i, j, ...]`, for int64 indices of one shape.

    Negative indices count from the end.
    """
    require_same("gather", indices)
    fits = 0 < len(indices) <= len(x.shape) and indices[0].dtype == INT64
    require(fits, "gather", f"int64 indices for the leading axes of {x}", *indices)
    if indices[0].size and 0 in x.shape[: len(indices)]:
        raise IndexingError(f"Every index is out of bounds for the empty axis of {x}.")
    return TensorType(indices[0].shape + x.shape[len(indices) :], x.dtype)


def _check_bounds(x: NDArray, indices: Sequence[NDArray]) -> None:
    for index, extent in zip(indices, x.shape, strict=False):
        bad = index[(index < -extent) | (index >= extent)]
        if bad.size:
            raise IndexingError(f"index {bad[0]} is out of bounds for an axis of size {extent}.")


def _gather(x: NDArray, *indices: NDArray) -> Any:
    _check_bounds(x, indices)
    return x[indices]


def _scatter_type(
    x: TensorType, updates: TensorType, *indices: TensorType, combine: str
) -> TensorType:
    """The op returns `x` with `x[i, j, ...]` set to `updates`, or combined with them, in order."""
    require_same("scatter", [updates, _gather_type(x, *indices)])
    require(combine in ("set", *COMBINERS), "scatter", "a way to combine", combine)
    return x


def _scatter(x: NDArray, updates: NDArray, *indices: NDArray, combine: str) -> NDArray:
    _check_bounds(x, indices)
    result = x.astype(dtypes.computed_in(x.dtype))
    if combine == "set":
        result[indices] = updates
    else:
        getattr(np, combine).at(result, indices, updates.astype(result.dtype))
    return result.astype(x.dtype, copy=False)


def _dynamic_slice_type(x: TensorType, *starts: TensorType, sizes: Shape) -> TensorType:
    """The op takes a block at run-time positions, which are clamped so that it lies inside `x`."""
    fits = len(starts) == len(sizes) == len(x.shape) and all(s == ((), INT64) for s in starts)
    require(fits, "dynamic_slice", f"one scalar start and one size for each axis of {x}", sizes)
    fits = all(0 <= size <= extent for size, extent in zip(sizes, x.shape, strict=True))
    require(fits, "dynamic_slice", f"a block that fits in {x}", sizes)
    return TensorType(sizes, x.dtype)


def _block(x: NDArray, starts: Sequence[NDArray], sizes: Shape) -> NDArray:
    block: Any = []
    for start, extent, size in zip(starts, x.shape, sizes, strict=True):
        first = min(max(int(start), 0), extent - size)
        block.append(slice(first, first + size))
    return x[*block, ...]


def _dynamic_update_slice_type(
    x: TensorType, update: TensorType, *starts: TensorType
) -> TensorType:
    require_same(
        "dynamic_update_slice", [update, _dynamic_slice_type(x, *starts, sizes=update.shape)]
    )
    return x


def _dynamic_update_slice(x: NDArray, update: NDArray, *starts: NDArray) -> NDArray:
    result = x.copy()
    _block(result, starts, update.shape)[...] = update
    return result


def _cumulative_type(x: TensorType, axis: int, combine: str) -> TensorType:
    require(
        0 <= axis < len(x.shape) and combine in COMBINERS, "cumulative", f"an axis of {x}", axis
    )
    return x


def _cumulative(x: NDArray, axis: int, combine: str) -> Any:
    wide = dtypes.computed_in(x.dtype)
    return getattr(np, combine).accumulate(x.astype(wide), axis, wide).astype(x.dtype)


def _argsort_type(x: TensorType) -> TensorType:
    """The sort is stable and ascending, along the last axis. NaN comes last."""
    require(len(x.shape) > 0, "argsort", "an axis to sort", x)
    return TensorType(x.shape, INT64)


def _argsort(x: NDArray) -> NDArray:
    keys = x.astype(dtypes.computed_in(x.dtype), copy=False)
    return np.argsort(keys, axis=-1, kind="stable").astype(INT64)


concatenate = Op(
    "concatenate",
    Kind.INDEXED,
    "ConcatD",
    _concatenate_type,
    lambda *parts, axis: np.concatenate(parts, axis),
)
pad = Op("pad", Kind.INDEXED, "PadV3", _pad_type, _pad)
gather = Op("gather", Kind.INDEXED, "GatherV2", _gather_type, _gather, cost=4)
scatter = Op("scatter", Kind.INDEXED, "Scatter", _scatter_type, _scatter)
dynamic_slice = Op(
    "dynamic_slice",
    Kind.INDEXED,
    "Slice",
    _dynamic_slice_type,
    lambda x, *starts, sizes: _block(x, starts, sizes),
)
dynamic_update_slice = Op(
    "dynamic_update_slice",
    Kind.INDEXED,
    "StridedSliceAssign",
    _dynamic_update_slice_type,
    _dynamic_update_slice,
)
cumulative = Op("cumulative", Kind.INDEXED, "Cumsum", _cumulative_type, _cumulative)
argsort = Op("argsort", Kind.INDEXED, "Sort", _argsort_type, _argsort)
# Only a pass makes it, from `argsort` and `gather`.
sort = Op(
    "sort", Kind.INDEXED, "Sort", lambda x: x, lambda x: np.take_along_axis(x, _argsort(x), -1)
)
SORTS = (argsort, sort)

# These give their first operand with some elements changed, by the values in their second.
UPDATES = (scatter, dynamic_update_slice)
