"""Joining, splitting and repeating."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.numpy.creation import array, counting, zeros
from npujit.numpy.datatypes import astype
from npujit.numpy.shapes import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    broadcast_to,
    expand_dims,
    flattened_unless_given,
    moveaxis,
    ndim,
    ravel,
    reshape,
    sliced,
    with_axes,
)
from npujit.runtime.base.dtypes import INT64
from npujit.runtime.base.errors import ArgumentError, DTypeError, ShapeError
from npujit.runtime.base.sizes import is_symbolic, minimum, span
from npujit.tracing import size_reads
from npujit.tracing.arguments import integer, integers, normalise_axis, normalise_shape
from npujit.tracing.bind import bind, tensor
from npujit.tracing.promotion import broadcast_shapes, concrete, kind_of, operand, promoted
from npujit.tracing.tensor import Operand, Tensor, implements
from npujit.tracing.trace import Tracer

__all__ = [
    "append", "array_split", "block", "c_", "column_stack", "concat", "concatenate", "dsplit",
    "dstack", "hsplit", "hstack", "r_", "repeat", "resize", "roll", "split", "stack", "tile",
    "unstack", "vsplit", "vstack",
]  # fmt: skip


def _parts(op: str, arrays: Iterable[Any]) -> list[Operand]:
    if not (parts := [operand(x) for x in arrays]):
        raise ArgumentError(f"{op} needs at least one array.")
    return parts


@implements()
def concatenate(
    arrays: Iterable[Any],
    /,
    axis: int | None = 0,
    out: None = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Tensor:
    parts = _parts("concatenate", arrays)
    if axis is None:
        parts, axis = [*map(ravel, parts)], 0
    axis = normalise_axis("concatenate", axis, parts[0].ndim)
    across = [(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts]
    if any(each != across[0] for each in across):
        raise ShapeError(
            f"concatenate: shapes {_distinct_shapes(parts)} must agree except on axis {axis}."
        )
    parts = (
        promoted(*parts) if dtype is None else [astype(x, dtype, casting=casting) for x in parts]
    )
    return tensor(parts[0]) if len(parts) == 1 else bind(ops.concatenate, *parts, axis=axis)


concat = concatenate


def _distinct_shapes(parts: Sequence[Operand]) -> str:
    return " and ".join(dict.fromkeys(str(x.shape) for x in parts))


@implements()
def stack(arrays: Iterable[Any], axis: int = 0, out: None = None, **conversion: Any) -> Tensor:
    parts = _parts("stack", arrays)
    if any(x.shape != parts[0].shape for x in parts):
        raise ShapeError(f"stack: shapes {_distinct_shapes(parts)} must all be the same.")
    axis = normalise_axis("stack", axis, parts[0].ndim + 1)
    return concatenate([expand_dims(x, axis) for x in parts], axis, **conversion)


@implements()
def hstack(tup: Iterable[Any], **conversion: Any) -> Tensor:
    parts = [*map(atleast_1d, _parts("hstack", tup))]
    return concatenate(parts, min(parts[0].ndim - 1, 1), **conversion)


@implements()
def vstack(tup: Iterable[Any], **conversion: Any) -> Tensor:
    return concatenate(map(atleast_2d, tup), 0, **conversion)


@implements()
def dstack(tup: Iterable[Any]) -> Tensor:
    return concatenate(map(atleast_3d, tup), 2)


def _as_columns(x: Any) -> Any:
    return x if ndim(x) > 1 else reshape(x, (-1, 1))


@implements()
def column_stack(tup: Iterable[Any]) -> Tensor:
    return concatenate(map(_as_columns, tup), 1)


class _Joiner:
    """`r_[a, 0, 1:4]` joins arrays, numbers and ranges. NumPy's string directives are refused."""

    def __init__(self, join: Callable[[list[Operand]], Tensor]) -> None:
        self._join = join

    def __getitem__(self, index: Any) -> Tensor:
        parts = index if isinstance(index, tuple) else [index]
        return self._join(promoted(*(np.r_[x] if isinstance(x, slice) else x for x in parts)))


r_ = _Joiner(lambda parts: concatenate(map(atleast_1d, parts)))
c_ = _Joiner(lambda parts: concatenate(map(_as_columns, parts), -1))


@implements()
def block(arrays: Any) -> Tensor:
    def depth(x: Any) -> int:
        return 1 + max(map(depth, x), default=0) if isinstance(x, list) else 0

    def most_axes(x: Any) -> int:
        return max(map(most_axes, x), default=0) if isinstance(x, list) else ndim(x)

    def join(x: Any, levels: int) -> Tensor:
        if isinstance(x, list) != (levels > 0):
            raise ArgumentError("block: all arrays must be nested equally deep in lists.")
        if levels == 0:
            return array(x, ndmin=rank)
        return concatenate([join(part, levels - 1) for part in x], -levels)

    rank = max(depth(arrays), most_axes(arrays))
    return join(arrays, depth(arrays))


@implements()
def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    return concatenate([arr, values], axis)


@implements()
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(moveaxis(x, normalise_axis("unstack", axis, ndim(x)), 0))


@implements()
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    ary = operand(ary)
    axis = normalise_axis("split", axis, ary.ndim)
    cuts = integers("split", "indices_or_sections", indices_or_sections)
    if not np.iterable(indices_or_sections):
        if (sections := cuts[0]) < 1:
            raise ArgumentError(f"split: the number of sections must be positive, not {sections}.")
        each, longer = divmod(ary.shape[axis], sections)
        cuts = tuple(n * each + minimum(n, longer) for n in range(1, sections))
    return [sliced(ary, axis, *ends) for ends in itertools.pairwise([None, *cuts, None])]


@implements()
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    ary = operand(ary)
    cuts, length = indices_or_sections, ary.shape[normalise_axis("split", axis, ary.ndim)]
    if np.iterable(cuts) or (sections := integer("split", "indices_or_sections", cuts)) < 1:
        return array_split(ary, cuts, axis)
    if length % sections:
        raise ShapeError(
            f"split: axis {axis} of shape {ary.shape} does not divide into {sections} "
            "equal sections. Use array_split for unequal ones."
        )
    each, axis = length // sections, axis % ary.ndim
    return [sliced(ary, axis, n * each, (n + 1) * each) for n in range(sections)]


@implements()
def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, 1 if ndim(ary) > 1 else 0)


@implements()
def vsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(with_axes("vsplit", ary, 2), indices_or_sections, 0)


@implements()
def dsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, 2)


@implements()
def tile(A: Any, reps: Any) -> Tensor:
    counts = normalise_shape("tile", reps)
    a = array(A, ndmin=len(counts))
    pairs = [*zip((1,) * (a.ndim - len(counts)) + counts, a.shape, strict=True)]
    copies = broadcast_to(expand_dims(a, range(0, 2 * a.ndim, 2)), [*itertools.chain(*pairs)])
    return copies.reshape([count * length for count, length in pairs])


@implements()
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    x, axis = flattened_unless_given("repeat", a, axis)
    if size_reads.must_be_read(repeats):
        return _repeated_by_data(x, repeats.ravel(), axis)
    way_out = "The counts decide the shape: pass a NumPy array, or list them in static_argnums."
    counts = (
        np.array([repeats], object)
        if is_symbolic(repeats)
        else concrete(repeats, "repeat", way_out).ravel()
    )
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if counts.size not in (1, length) or (counts < 0).any():
        raise ShapeError(f"repeat needs one count, or {length}, and none negative; got {counts}.")
    if counts.size != 1:
        return x.take(np.repeat(np.arange(length), counts.astype(INT64)), axis)
    count = repeats if is_symbolic(repeats) else int(counts[0])
    copies = broadcast_to(expand_dims(x, axis + 1), (*before, length, count, *after))
    return copies.reshape(*before, length * count, *after)


def _repeated_by_data(x: Tensor, counts: Any, axis: int) -> Tensor:
    length = x.shape[axis]
    if counts.size != length and counts.size != 1:
        raise ShapeError(f"repeat needs one count, or {length}, and got {counts.size}.")
    if kind_of(counts) == "f":
        raise DTypeError(f"repeat needs integer counts, not {counts.dtype}. Use astype(int).")
    counts = size_reads.outermost(counts.astype(INT64))
    # A sum that wraps round becomes a size that no memory holds.
    capped = np.where((counts.cumsum() < 0).any(), 2**62, counts.sum())
    (total,) = size_reads.read(np.where((counts < 0).any(), -1, capped))  # type: ignore[arg-type]
    if total < 0:
        raise ShapeError("repeat needs counts that are not negative.")
    if counts.size == 1:
        return repeat(x, total, axis)
    return x.take(np.searchsorted(counts.cumsum(), counting(span(total)), "right"), axis)


@implements()
def resize(a: Any, new_shape: Any) -> Tensor:
    flat, shape = ravel(a), normalise_shape("resize", new_shape)
    if flat.size == 0:
        return zeros(shape, flat.dtype)
    if is_symbolic(flat.size, *shape):
        return flat[counting(span(math.prod(shape))) % flat.size].reshape(shape)
    return tile(flat, -(-math.prod(shape) // flat.size))[: math.prod(shape)].reshape(shape)


@implements()
def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    """A shift may be traced."""
    rolled = tensor(operand(a))
    if axis is None:
        return roll(ravel(rolled), shift, 0).reshape(rolled.shape)
    shifts, axes = [*shift] if np.iterable(shift) else [shift], integers("roll", "axis", axis)
    (count,) = broadcast_shapes("roll", (len(shifts),), (len(axes),))
    for number in range(count):
        along_axis = normalise_axis("roll", axes[number % len(axes)], rolled.ndim)
        rolled = _roll_one_axis(rolled, shifts[number % len(shifts)], along_axis)
    return rolled


def _roll_one_axis(a: Tensor, shift: Any, axis: int) -> Tensor:
    if (length := a.shape[axis]) == 0:
        return a
    if isinstance(shift, Tracer):
        return a.take(counting(span(length)) - shift.astype(INT64) % length, axis)
    if is_symbolic(length, shift := integer("roll", "shift", shift)):
        return a.take(counting(span(length)) - shift % length, axis)
    cut = -shift % length
    return concatenate([sliced(a, axis, cut), sliced(a, axis, 0, cut)], axis) if cut else a
