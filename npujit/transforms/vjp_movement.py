"""Holds the vjp rules of ops that move elements.

A rule takes the cotangent `g` of the result `y` and the operands, and returns the operands'
cotangents.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from npujit.lowering.ir import ops
from npujit.runtime.base.dtypes import INT64, Shape, TensorType
from npujit.runtime.base.sizes import counted, hint, same, span
from npujit.tracing.bind import bind, named_op
from npujit.tracing.tensor import Tensor
from npujit.transforms.primitives import (
    cast,
    flip,
    move_axis,
    pad,
    reshape,
    scalar,
    take,
    total,
    transpose,
    where,
    zeros,
)
from npujit.transforms.rules import VJP, Patch


def _has_grown(old: int, new: int) -> bool:
    """A symbolic length that may be 1 counts as grown, since a sum of one element does no harm."""
    return not same(new, 1) if same(old, 1) else old != new


def _broadcast(g: Tensor, y: Tensor, x: Tensor, shape: Shape) -> list[Tensor]:
    aligned = (1,) * (len(shape) - x.ndim) + x.shape
    grown = [axis for axis, length in enumerate(shape) if _has_grown(aligned[axis], length)]
    return [reshape(total(g, grown), x.shape)]


def _add_block(g: Tensor, starts: Sequence[Tensor], sums: Tensor) -> Tensor:
    block = bind(ops.dynamic_slice, sums, *starts, sizes=g.shape)
    return bind(ops.dynamic_update_slice, sums, block + g, *starts)


def _spaced(x: Tensor, axis: int, step: int) -> Tensor:
    """Puts `step - 1` zeros between neighbours."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    padded = pad(reshape(x, (*before, length, 1, *after)), {axis + 1: (0, step - 1)})
    joined = reshape(padded, (*before, length * step, *after))
    return take(joined, {axis: counted(0, (length - 1) * step + 1)})


def _strided_slice(
    g: Tensor, y: Tensor, x: Tensor, ranges: tuple[range, ...]
) -> list[Patch | None]:
    if 0 in g.shape:
        return [None]
    g = flip(g, *(axis for axis, taken in enumerate(ranges) if taken.step < 0))
    for axis, taken in enumerate(ranges):
        if abs(taken.step) > 1 and not same(g.shape[axis], 1):
            g = _spaced(g, axis, abs(taken.step))
    starts = [taken[0 if taken.step > 0 else -1] for taken in ranges]
    widths = {axis: (s, x.shape[axis] - s - g.shape[axis]) for axis, s in enumerate(starts)}
    add_to = functools.partial(_add_block, g, [scalar(start, INT64) for start in starts])
    return [Patch(add_to, alone=lambda: pad(g, widths))]


def _windows(g: Tensor, y: Tensor, x: Tensor, axis: int, size: int) -> list[Tensor]:
    """Sums g[i, j] into place i + j.

    Padding each row by one more than it is then read with shifts row i by i places.
    """
    g, length = move_axis(g, axis, -2 if hint(y.shape[axis]) < hint(size) else -1), x.shape[axis]
    *others, rows, columns = g.shape
    padded = pad(g, {g.ndim - 1: (0, length + 1 - columns)})
    flat = take(
        reshape(padded, (*others, rows * (length + 1))), {g.ndim - 2: counted(0, rows * length)}
    )
    return [move_axis(total(reshape(flat, (*others, rows, length)), [g.ndim - 2]), -1, axis)]


def _concatenate(g: Tensor, y: Tensor, *parts: Tensor, axis: int) -> list[Tensor]:
    edges = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return [take(g, {axis: span(*pair)}) for pair in itertools.pairwise(edges)]


def _pad(
    g: Tensor, y: Tensor, x: Tensor, fill: Tensor, widths: tuple[tuple[int, int], ...]
) -> tuple[Tensor, Tensor]:
    inside = {axis: counted(low, x.shape[axis]) for axis, (low, _) in enumerate(widths)}
    border = pad(zeros(x.type), dict(enumerate(widths)), fill=1)
    return take(g, inside), total(where(border == 1, g, 0), range(g.ndim))


def _gather(g: Tensor, y: Tensor, x: Tensor, *indices: Tensor) -> list[Patch]:
    return [Patch(lambda sums: bind(ops.scatter, sums, g, *indices, combine="add"))]


def _scatter(
    g: Tensor, y: Tensor, x: Tensor, updates: Tensor, *indices: Tensor, combine: str
) -> tuple[Tensor, Tensor]:
    def write(into: Tensor, values: Tensor, combine: str) -> Tensor:
        return bind(ops.scatter, into, values, *indices, combine=combine)

    def read(array: Tensor) -> Tensor:
        return bind(ops.gather, array, *indices)

    if combine == "add":
        return g, read(g)
    if combine == "set":
        rest, places = write(g, zeros(updates.type), "set"), indices[0]
        if same(places.size, 1):
            return rest, read(g)
        # Of several updates to one place, only the last is seen.
        order = reshape(bind(ops.iota, length=places.size), places.shape)
        last = read(write(zeros(TensorType(x.shape[: len(indices)], INT64)), order, "set"))
        is_seen = reshape(last == order, places.shape + (1,) * (x.ndim - len(indices)))
        return rest, where(is_seen, read(g), 0)
    if combine == "multiply":
        # An update's derivative is the product of the others, some of which may be zero.
        is_zero, nonzero = cast(updates == 0, INT64), where(updates == 0, 1, updates)
        other_zeros = read(write(zeros(TensorType(x.shape, INT64)), is_zero, "add")) - is_zero
        others = read(write(g * x, nonzero, "multiply")) / nonzero
        return write(g, updates, "multiply"), where(other_zeros == 0, others, 0)
    return named_op("ScatterGrad", functools.partial(_extremes, combine), x, updates, g, *indices)


def _extremes(
    combine: str, x: Tensor, updates: Tensor, g: Tensor, *indices: Tensor
) -> tuple[Tensor, Tensor]:
    """Ties share the cotangent evenly. As one op, it compares values that were rounded alike."""
    y = bind(ops.scatter, x, updates, *indices, combine=combine)
    stays, wins = x == y, updates == bind(ops.gather, y, *indices)
    ties = bind(ops.scatter, cast(stays, INT64), cast(wins, INT64), *indices, combine="add")
    share = g / cast(ties, g.dtype)
    return where(stays, share, 0), where(wins, bind(ops.gather, share, *indices), 0)


def _dynamic_slice(g: Tensor, y: Tensor, x: Tensor, *starts: Tensor, sizes: Shape) -> list[Patch]:
    return [Patch(functools.partial(_add_block, g, starts))]


def _dynamic_update_slice(
    g: Tensor, y: Tensor, x: Tensor, update: Tensor, *starts: Tensor
) -> tuple[Tensor, Tensor]:
    block = bind(ops.dynamic_slice, g, *starts, sizes=update.shape)
    return bind(ops.dynamic_update_slice, g, zeros(update.type), *starts), block


def _transpose(g: Tensor, y: Tensor, x: Tensor, axes: Shape) -> list[Tensor]:
    inverse = [axes.index(axis) for axis in range(x.ndim)]
    return [transpose(g, inverse)]


VJP |= {
    ops.reshape: lambda g, y, x, shape: [reshape(g, x.shape)],
    ops.transpose: _transpose,
    ops.broadcast: _broadcast,
    ops.strided_slice: _strided_slice,
    ops.windows: _windows,
    ops.concatenate: _concatenate,
    ops.pad: _pad,
    ops.check: lambda g, y, x, is_valid, failure: [bind(ops.check, g, is_valid, failure=failure)],
    ops.gather: _gather,
    ops.scatter: _scatter,
    ops.dynamic_slice: _dynamic_slice,
    ops.dynamic_update_slice: _dynamic_update_slice,
}
