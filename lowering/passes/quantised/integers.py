"""Computes a product of two quantised operands on their codes.

A matmul or a convolution goes in. What comes out is a product by a dot instruction, followed by
elementwise ops for the zero points and the scales, which fuse into its epilogue:

    (a - p) @ (b - q)  =  a @ b  -  p * (column sums of b - depth * q)  -  q * (row sums of a)

All of that is exact modulo 2**32.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Node, Op
from npujit.lowering.ir.ops import narrow
from npujit.lowering.ir.ops.geometry import Geometry
from npujit.lowering.ir.ops.narrow import Dot
from npujit.lowering.ir.ops.views import broadcast_shape
from npujit.lowering.passes.fold import constant_value
from npujit.lowering.passes.quantised import dots
from npujit.lowering.passes.quantised.operands import (
    Quantised,
    is_constant,
    known_values,
    quantised,
    table,
)
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import INT32, DType, Shape, TensorType

_DEEPEST_EXACT = (2**31 - 1) // 255**2  # No sum of so few terms overflows int32.
_FEWEST_COLUMNS, _SHALLOWEST = 4, 8  # A smaller product would leave most of each word or tile idle.


class _Operand(NamedTuple):
    """Its zero point and its scale are without their repeats, and have the rank of its codes."""

    codes: Node
    zero_point: Node | None
    scale: Node | None


def on_codes(node: Node, choose_dot: Callable[[], Dot], build: Builder) -> Node | None:
    """Returns None unless both operands are quantised alike all along the depth."""
    depth_axes = _depth_axes(node)
    depth = math.prod(node.args[1].shape[axis] for axis in depth_axes[1])
    wraps_anyway = dtypes.is_integer(node.dtype) and node.dtype.itemsize <= INT32.itemsize
    if not _is_large_enough(node, depth):
        return None
    operands = []
    for x, axes in zip(node.args, depth_axes, strict=True):
        found = quantised(x, build)
        if not (operand := found and _without_repeats(found, axes, build)):
            return None
        operands.append(operand)
    if not (wraps_anyway or depth <= _DEEPEST_EXACT):
        return None

    dot = choose_dot()
    a, b = _recoded(operands[0], dot.left, build), _recoded(operands[1], dot.right, build)
    is_grouped = node.attrs.get("groups", 1) > 1
    if is_grouped and (b.zero_point or b.codes.shape[1] % dot.depths):
        return None
    if node.op is ops.conv:
        product = functools.partial(_convolved, node, a, dot, build)
    else:
        product = functools.partial(_multiplied, a, dot, build)

    def apply(op: Op, *args: Node) -> Node:
        shape = broadcast_shape(*(arg.shape for arg in args))
        return build(op, *(build.broadcast(arg, shape) for arg in args))

    def by_column(x: Node) -> Node:
        """Turns what belongs to the right operand so that it broadcasts to the result."""
        return build.reshape(x, (1, x.shape[0], *x.shape[2:])) if node.op is ops.conv else x

    result = product(b.codes)
    if a.zero_point:
        column_sums = _sums(b.codes, depth_axes[1], build)
        if b.zero_point:
            whole_depth = apply(ops.multiply, b.zero_point, build.cast(build.size(depth), INT32))
            column_sums = apply(ops.subtract, column_sums, whole_depth)
        correction = apply(ops.multiply, a.zero_point, by_column(column_sums))
        result = apply(ops.subtract, result, correction)
    if b.zero_point:
        shape = [*b.codes.shape]
        shape[0 if node.op is ops.conv else -1] = 1
        row_sums = product(build.full(TensorType(tuple(shape), dot.right), 1))
        result = apply(ops.subtract, result, apply(ops.multiply, row_sums, by_column(b.zero_point)))

    result = build.cast(result, node.dtype)
    scales = [scale for scale in (a.scale, b.scale and by_column(b.scale)) if scale]
    if not scales:
        return result
    return apply(ops.multiply, result, apply(ops.multiply, *scales) if scales[1:] else scales[0])


def _depth_axes(node: Node) -> tuple[Shape, Shape]:
    """Returns the axes of each operand along which its zero point and scale must not vary."""
    left_rank, right_rank = (len(arg.shape) for arg in node.args)
    if node.op is ops.conv:
        return tuple(range(left_rank)), tuple(range(1, right_rank))
    return (left_rank - 1,), (right_rank - 2,)


def _is_large_enough(node: Node, depth: int) -> bool:
    columns = node.shape[1] // node.attrs["groups"] if node.op is ops.conv else node.shape[-1]
    is_empty = sizes.same(node.type.size, 0) or sizes.same(node.args[0].type.size, 0)
    is_wide = sizes.hint(columns) >= _FEWEST_COLUMNS
    return is_wide and sizes.hint(depth) >= _SHALLOWEST and not is_empty


def _without_repeats(x: Quantised, depth_axes: Shape, build: Builder) -> _Operand | None:
    parts: list[Node | None] = []
    for part in (x.zero_point, x.scale):
        values = part and table(part, build).values
        for axis, count in enumerate(values.shape if values else ()):
            is_one_each = axis not in depth_axes and sizes.same(count, x.codes.shape[axis])
            if not (is_one_each or sizes.same(count, 1)):
                return None
        parts.append(values)
    return _Operand(x.codes, *parts)


def _recoded(x: _Operand, dtype: DType, build: Builder) -> _Operand:
    """Gives the codes the dtype that the instruction takes, and the zero point int32."""
    codes, zero_point = x.codes, x.zero_point and build.cast(x.zero_point, INT32)
    if codes.dtype != dtype and codes.dtype.itemsize == dtype.itemsize:
        # Flipping the top bit moves each code by the distance between the two ranges.
        distance = dtypes.extremes(dtype)[0] - dtypes.extremes(codes.dtype)[0]
        top_bit = build.cast(build.constant(128, INT32), codes.dtype)
        codes = build(ops.bitwise_xor, codes, build.broadcast(top_bit, codes.shape))
        zero_point = zero_point or build.full(TensorType((1,) * len(codes.shape), INT32), 0)
        zero_point = build(ops.add, zero_point, build.full(zero_point.type, distance))
    if zero_point and (values := known_values(zero_point, build)) is not None and not values.any():
        zero_point = None
    return _Operand(build.cast(codes, dtype), zero_point, x.scale)


def _sums(codes: Node, axes: Shape, build: Builder) -> Node:
    """Sums in int32, and keeps the axes. A weight is summed without being widened first."""
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(codes.shape))
    if not is_constant(codes):
        return build.reshape(build(ops.reduce_sum, build.cast(codes, INT32), axes=axes), shape)
    sums = Constant.derived(
        f"sums along {axes}",
        [constant_value(codes)],
        TensorType(shape, INT32),
        lambda values: values.sum(axes, INT32, keepdims=True),
    )
    return build(ops.constant, value=sums)


def _multiplied(a: _Operand, dot: Dot, build: Builder, right: Node) -> Node:
    return dots.times(dots.words(a.codes, dot, build), right, dot, build)


def _convolved(node: Node, x: _Operand, dot: Dot, build: Builder, filters: Node) -> Node:
    """The padding holds the zero point. Filters of zeros fill the channels up to whole words."""
    geometry: Geometry = node.attrs["geometry"]
    channels = (0, -filters.shape[1] % dot.depths)
    borders = [(sizes.maximum(a.before, 0), sizes.maximum(a.after, 0)) for a in geometry]
    fill = build.reshape(x.zero_point, ()) if x.zero_point else build.constant(0, INT32)
    pixels = build(
        ops.pad, x.codes, build.cast(fill, dot.left), widths=((0, 0), channels, *borders)
    )
    if channels[1]:
        widths = ((0, 0), channels, *[(0, 0)] * len(geometry))
        filters = build(ops.pad, filters, build.constant(0, dot.right), widths=widths)
    unpadded = Geometry(
        axis._replace(size=a + axis.size + b, before=axis.before - a, after=axis.after - b)
        for axis, (a, b) in zip(geometry, borders, strict=True)
    )
    groups = node.attrs["groups"]
    return build(narrow.dot_conv, pixels, filters, geometry=unpadded, groups=groups, dot=dot)
