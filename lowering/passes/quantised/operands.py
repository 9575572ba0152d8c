"""Recognises quantised operands. A node goes in, and its codes, zero point and scale come out."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.folding import has_symbols
from npujit.lowering.ir.graph import Kind, Node
from npujit.lowering.passes.fold import Folded, constant_value
from npujit.lowering.passes.inline import inlined
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import FLOAT32, INT32, INT64, DType, NDArray, Shape

DEEPEST = 16  # A search gives up this many ops below its start.
_WIDE_DTYPES = (dtypes.integer(16), INT32, INT64, FLOAT32)  # They hold any difference of codes.
# Between these, no product of two scales and an int32 leaves float32's normal range.
_SMALLEST_SCALE, _LARGEST_SCALE = 2.0**-60, 2.0**40


class Quantised(NamedTuple):
    """The value `(codes - zero_point) * scale`. The zero point lies in the range of the codes."""

    codes: Node
    zero_point: Node | None = None
    scale: Node | None = None  # It is constant and positive.


class Table(NamedTuple):
    """An array without its repeats. Along each axis, a run of neighbours shares one value."""

    values: Node
    runs: Shape


def is_code(dtype: DType) -> bool:
    return dtype.itemsize == 1 and dtypes.is_integer(dtype)


def is_constant(x: Node, depth: int = DEEPEST) -> bool:
    """Says whether `constant_value` can compute it."""
    if x.op is ops.constant:
        return True
    is_plain = x.op.kind in (Kind.ELEMENTWISE, Kind.VIEW) or x.op in (ops.pad, ops.iota)
    if not (is_plain and depth) or has_symbols(x):
        return False
    return all(is_constant(arg, depth - 1) for arg in x.args)


def known_values(x: Node, build: Builder) -> NDArray | None:
    """Returns the values of a constant without their repeats, or None if it is no constant."""
    values = table(x, build).values
    return constant_value(values).value() if is_constant(values) else None


def unfolded(x: Node, build: Builder) -> Node:
    """Undoes the last step of folding, if a constant was computed from codes."""
    if x.op is not ops.constant or not isinstance(value := x.attrs["value"], Folded):
        return x
    if not value.is_of_codes or x.dtype.itemsize == 1:
        return x

    def copied(node: Node) -> Node:
        return build.like(node, [copied(arg) for arg in node.args])

    node = copied(value.node)
    return unfolded(inlined(node, build)[0], build) if node.op is ops.named else node


def quantised(x: Node, build: Builder, depth: int = DEEPEST) -> Quantised | None:
    if is_code(x.dtype):
        return Quantised(build.cast(x, dtypes.computed_in(x.dtype)))
    x = unfolded(x, build)
    if x.dtype not in _WIDE_DTYPES or not depth:
        return None
    if x.op is ops.constant:
        return _as_codes(x, build)
    if x.op is ops.multiply:
        a, b = x.args
        return _scaled(a, b, build, depth) or _scaled(b, a, build, depth)
    if x.op.kind is not Kind.VIEW and x.op not in (ops.cast, ops.subtract):
        return None

    inner = quantised(x.args[0], build, depth - 1)
    if inner is None:
        return None
    if x.op.kind is Kind.VIEW:
        codes, *others = inner
        viewed = (part and build.like(x, [part]) for part in others)
        return Quantised(build.like(x, [codes]), *viewed)
    if inner.scale:
        return None
    if x.op is ops.cast:
        return inner
    is_centred = not inner.zero_point and _lies_within(x.args[1], inner.codes.dtype, build)
    return inner._replace(zero_point=x.args[1]) if is_centred else None


def _as_codes(constant: Node, build: Builder) -> Quantised | None:
    """NumPy has widened a weight before the trace sees it."""
    if dtypes.is_integer(constant.dtype):
        for dtype in (dtypes.integer(8), dtypes.integer(8, signed=False)):
            if _lies_within(constant, dtype, build):
                return Quantised(build.cast(constant, dtype))
    return None


def _scaled(x: Node, scale: Node, build: Builder, depth: int) -> Quantised | None:
    if x.dtype != FLOAT32 or not is_constant(table(scale, build).values):
        return None
    inner = quantised(x, build, depth - 1)
    if inner is None or inner.scale:
        return None
    values = known_values(scale, build)
    assert values is not None
    return inner._replace(scale=scale) if is_moderate(values) else None


def is_moderate(scales: NDArray) -> bool:
    return bool(np.all((scales >= _SMALLEST_SCALE) & (scales <= _LARGEST_SCALE)))


def _lies_within(x: Node, dtype: DType, build: Builder) -> bool:
    """Says whether `dtype` is known to hold each element."""
    if (values := known_values(x, build)) is not None:
        with np.errstate(invalid="ignore"):
            return bool(np.array_equal(values.astype(dtype), values))
    while x.op.kind is Kind.VIEW or (x.op is ops.cast and x.dtype in _WIDE_DTYPES):
        (x,) = x.args
    return dtypes.computed_in(x.dtype) == dtype


def table(x: Node, build: Builder) -> Table:
    """Takes out the repeats that broadcasts gave `x`. The values keep its rank."""
    whole = Table(x, (1,) * len(x.shape))
    if x.op.kind is not Kind.VIEW:
        return whole
    source = x.args[0]
    values, runs = table(source, build)
    if sizes.same(values.type.size, 1):
        return Table(build.reshape(values, (1,) * len(x.shape)), x.shape)

    if x.op is ops.transpose:
        return Table(build.like(x, [values]), tuple(runs[axis] for axis in x.attrs["axes"]))
    if x.op is ops.broadcast:
        new_axes = (1,) * (len(x.shape) - len(source.shape))
        axes = zip((*new_axes, *source.shape), x.shape, (*new_axes, *runs), strict=True)
        runs = tuple(new if sizes.same(old, 1) else run for old, new, run in axes)
        return Table(build.reshape(values, (*new_axes, *values.shape)), runs)
    if values is source:
        return whole
    if x.op is ops.reshape:
        return _with_joined_axes(Table(values, runs), source.shape, x.shape, build) or whole
    if x.op is ops.strided_slice and sizes.same(x.attrs["ranges"], tuple(map(sizes.span, x.shape))):
        kept = tuple(sizes.span(count) for count in map(sizes.ceil_divide, x.shape, runs))
        return Table(build.like(x, [values], ranges=kept), runs)
    return whole


def _with_joined_axes(source: Table, old: Shape, new: Shape, build: Builder) -> Table | None:
    """Follows a reshape that joins axes, in which no repeats lie outside other values."""
    axes = list(zip(old, source.values.shape, source.runs, strict=True))
    counts, runs = [], []
    for extent in new:
        joined, count, run = 1, 1, 1
        while axes and not sizes.same(joined, extent):
            axis_extent, axis_count, axis_run = axes.pop(0)
            are_runs_whole = sizes.same(axis_count * axis_run, axis_extent)
            if not are_runs_whole or not (sizes.same(run, 1) or sizes.same(axis_count, 1)):
                return None
            joined, count, run = joined * axis_extent, count * axis_count, run * axis_run
        if not sizes.same(joined, extent):
            return None
        counts.append(count)
        runs.append(run)
    assert sizes.same(math.prod(counts), source.values.type.size)
    return Table(build.reshape(source.values, counts), tuple(runs))
