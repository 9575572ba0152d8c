"""Holds the primitives' batching rules.

A rule takes `Mapped` operands, and returns the result with the batch on axis 0.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Op
from npujit.lowering.ir.ops.reductions import COMBINER
from npujit.runtime.base.dtypes import BOOL, INT64, Shape, TensorType
from npujit.runtime.base.sizes import hint, same, span
from npujit.tracing.bind import bind
from npujit.tracing.tensor import Tensor
from npujit.transforms.primitives import (
    broadcast,
    clamp,
    full,
    matrix_transpose,
    pad,
    positions,
    reshape,
    scalar,
    where,
)
from npujit.transforms.rules import BATCHING, Mapped


def _shifted(axes: Shape) -> Shape:
    return tuple(axis + 1 for axis in axes)


def _broadcast(x: Mapped, shape: Shape) -> Tensor:
    if x.is_batched:
        aligned = (x.size, *[1] * (len(shape) - len(x.shape)), *x.shape)
        return broadcast(reshape(x.value, aligned), (x.size, *shape))
    return broadcast(x.value, (x.size, *shape))


def _reduction(op: Op, x: Mapped, axes: Shape) -> Tensor:
    return bind(op, x.value, axes=_shifted(axes))


def _along_axis(op: Op, *operands: Mapped, axis: int, **attrs: object) -> Tensor:
    return bind(op, *(x.spread() for x in operands), axis=axis + 1, **attrs)


def _pad(x: Mapped, fill: Mapped, widths: tuple[tuple[int, int], ...]) -> Tensor:
    if not fill.is_batched:
        return bind(ops.pad, x.value, fill.value, widths=((0, 0), *widths))
    inside = pad(full(TensorType(x.shape, BOOL), True), dict(enumerate(widths)))
    padded = pad(x.spread(), dict(enumerate(widths, start=1)))
    return where(inside, padded, _broadcast(fill, inside.shape))


def _with_examples(indices: Sequence[Tensor]) -> list[Tensor]:
    """Indices for an array that has a batch axis in front."""
    return [positions(indices[0].shape, 0), *indices]


def _gather(x: Mapped, *indices: Mapped) -> Tensor:
    spread = [index.spread() for index in indices]
    return bind(ops.gather, x.value, *(_with_examples(spread) if x.is_batched else spread))


def _scatter(x: Mapped, updates: Mapped, *indices: Mapped, combine: str) -> Tensor:
    places = _with_examples([index.spread() for index in indices])
    return bind(ops.scatter, x.spread(), updates.spread(), *places, combine=combine)


def _block_indices(x: Mapped, starts: Sequence[Mapped], sizes: Shape) -> list[Mapped]:
    """Returns index arrays for the blocks. Trailing axes that are taken whole need none."""
    partial = (axis for axis, size in enumerate(sizes) if not same(size, x.shape[axis]))
    count = max(partial, default=0) + 1
    shape, indices = (x.size, *sizes[:count]), []
    for axis, start in enumerate(starts[:count]):
        clamped = clamp(start.value, x.shape[axis] - sizes[axis])
        first = _broadcast(start._replace(value=clamped), sizes[:count])
        indices.append(Mapped(first + positions(shape, axis + 1), True, x.size))
    return indices


def _shared_starts(starts: Sequence[Mapped]) -> list[Tensor]:
    return [scalar(0, INT64), *(start.value for start in starts)]


def _dynamic_slice(x: Mapped, *starts: Mapped, sizes: Shape) -> Tensor:
    if any(start.is_batched for start in starts):
        return _gather(x, *_block_indices(x, starts, sizes))
    return bind(ops.dynamic_slice, x.value, *_shared_starts(starts), sizes=(x.size, *sizes))


def _dynamic_update_slice(x: Mapped, update: Mapped, *starts: Mapped) -> Tensor:
    if any(start.is_batched for start in starts):
        return _scatter(x, update, *_block_indices(x, starts, update.shape), combine="set")
    return bind(ops.dynamic_update_slice, x.spread(), update.spread(), *_shared_starts(starts))


def _matmul(a: Mapped, b: Mapped) -> Tensor:
    """Where one matrix serves every example, the batch makes a single tall product."""
    if len(b.shape) > 2:
        return bind(ops.matmul, a.spread(), b.spread())
    if not b.is_batched:
        return bind(ops.matmul, a.value, b.value)
    rows, (depth, columns) = math.prod(a.shape[:-1]), b.shape
    if a.is_batched or hint(columns) >= hint(rows):  # wide enough to be worth a product each
        product = bind(ops.matmul, reshape(a.spread(), (a.size, rows, depth)), b.value)
    else:
        shared = matrix_transpose(reshape(a.value, (rows, depth)))
        product = matrix_transpose(bind(ops.matmul, matrix_transpose(b.value), shared))
    return reshape(product, (a.size, *a.shape[:-1], columns))


BATCHING |= {op: functools.partial(_reduction, op) for op in COMBINER if op not in ops.SEARCHES}
BATCHING |= {
    op: functools.partial(_along_axis, op) for op in (ops.windows, ops.concatenate, ops.cumulative)
}
BATCHING |= {
    ops.reshape: lambda x, shape: reshape(x.value, (x.size, *shape)),
    ops.transpose: lambda x, axes: bind(ops.transpose, x.value, axes=(0, *_shifted(axes))),
    ops.broadcast: _broadcast,
    ops.strided_slice: lambda x, ranges: bind(
        ops.strided_slice, x.value, ranges=(span(x.size), *ranges)
    ),
    ops.pad: _pad,
    ops.gather: _gather,
    ops.scatter: _scatter,
    ops.dynamic_slice: _dynamic_slice,
    ops.dynamic_update_slice: _dynamic_update_slice,
    ops.argsort: lambda x: bind(ops.argsort, x.value),
    ops.matmul: _matmul,
}
