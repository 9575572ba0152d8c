"""The vjp rules of ops that compute: elementwise ops, reductions, products and a few layers.

A rule takes the cotangent `g` of the result `y` and the operands, and returns the operands'
cotangents. An elementwise op declares its own derivative, in `lowering/ir/ops/elementwise.py`.
"""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Sequence
from typing import Any

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Op
from npujit.numpy.normal_tail import mills_ratio
from npujit.runtime.base.dtypes import FLOAT64, INT64, Shape
from npujit.runtime.base.sizes import is_symbolic
from npujit.tracing.bind import bind, named_op
from npujit.tracing.tensor import Tensor
from npujit.transforms.nesting import bind_scan, row_type
from npujit.transforms.primitives import (
    cast,
    flip,
    full,
    matrix_transpose,
    move_axis,
    positions,
    reshape,
    shift,
    spread_over,
    total,
    transpose,
    where,
)
from npujit.transforms.rules import NAMED_VJP, VJP

_GELU_TAIL = 3  # below minus this, 1 + erf has lost more than two digits


# The functions that an elementwise op's derivative is written with.
_XP = types.SimpleNamespace(
    **{op.name: functools.partial(bind, op) for op in ops.ELEMENTWISE},
    where=where,
    ones_like=lambda x: full(x.type, 1),
    astype=cast,
)


def _elementwise(derivative: ops.Derivative, *values: Tensor, **attrs: Any) -> Sequence[Tensor]:
    cotangents: Tensor | Sequence[Tensor] = derivative(_XP, *values, **attrs)
    return [cotangents] if isinstance(cotangents, Tensor) else cotangents


VJP |= {
    op: functools.partial(_elementwise, op.derivative) for op in ops.ELEMENTWISE if op.derivative
}


def _reduce_extreme(op: Op, g: Tensor, y: Tensor, x: Tensor, axes: Shape) -> list[Tensor]:
    """Ties share the cotangent evenly. As one op, it compares values that were rounded alike."""

    def gradient(x: Tensor, g: Tensor) -> Tensor:
        is_extreme = x == spread_over(bind(op, x, axes=axes), x, axes)
        ties = cast(total(cast(is_extreme, INT64), axes), g.dtype)
        return where(is_extreme, spread_over(g / ties, x, axes), 0)

    return [named_op(f"{op.op_type}Grad", gradient, x, g)]


def _products_before(x: Tensor, axis: int) -> Tensor:
    return bind(ops.cumulative, shift(x, axis, 1, fill=1), axis=axis, combine="multiply")


def _reduce_prod(g: Tensor, y: Tensor, x: Tensor, axes: Shape) -> list[Tensor]:
    """Multiplies the other factors out, since dividing `y` by `x` fails at zeros."""
    order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
    moved = transpose(x, order)
    factors = reshape(moved, (math.prod(moved.shape[: len(axes)]), *y.shape))
    others = _products_before(factors, 0) * flip(_products_before(flip(factors, 0), 0), 0)
    original_order = [order.index(axis) for axis in range(x.ndim)]
    return [transpose(reshape(others * g, moved.shape), original_order)]


def _discounted_sums(g: Tensor, factors: Tensor, axis: int) -> Tensor:
    """Solves s[i] = g[i] + factors[i + 1] * s[i + 1], doubling the reach at each round."""
    factors, reach = shift(factors, axis, -1, fill=0), 1
    if is_symbolic(g.shape[axis]):  # The number of rounds would depend on it, so this is a loop.
        rows = [move_axis(x, axis, 0) for x in (g, factors)]
        start = [full(row_type(rows[0]), 0)]
        _, sums = bind_scan(lambda s, g, f: [g + f * s] * 2, start, rows, g.shape[axis], True)
        return move_axis(sums, 0, axis)
    while reach < g.shape[axis]:
        g = g + factors * shift(g, axis, -reach, fill=0)
        factors, reach = factors * shift(factors, axis, -reach, fill=0), 2 * reach
    return g


def _cumulative(g: Tensor, y: Tensor, x: Tensor, axis: int, combine: str) -> list[Tensor]:
    if combine == "add":
        return [flip(bind(ops.cumulative, flip(g, axis), axis=axis, combine="add"), axis)]
    if combine == "multiply":
        return [shift(y, axis, 1, fill=1) * _discounted_sums(g, x, axis)]
    is_record = (y != shift(y, axis, 1, fill=0)) | (positions(x.shape, axis) == 0)
    return [where(is_record, _discounted_sums(g, cast(~is_record, g.dtype), axis), 0)]


def _matmul(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    left = bind(ops.matmul, g, matrix_transpose(b))
    if b.ndim == 2:  # shared by every row, so one tall product sums over them all
        rows = math.prod(a.shape[:-1])
        a, g = (reshape(x, (rows, x.shape[-1])) for x in (a, g))
    return left, bind(ops.matmul, matrix_transpose(a), g)


VJP |= {
    ops.reduce_sum: lambda g, y, x, axes: [spread_over(g, x, axes)],
    ops.reduce_prod: _reduce_prod,
    ops.reduce_max: functools.partial(_reduce_extreme, ops.reduce_max),
    ops.reduce_min: functools.partial(_reduce_extreme, ops.reduce_min),
    ops.cumulative: _cumulative,
    ops.matmul: _matmul,
}


def _relu_gradient(g: Tensor, y: Tensor) -> Tensor:
    return where(y > 0, g, 0)


def _sigmoid_gradient(g: Tensor, x: Tensor) -> Tensor:
    slope: Tensor = ops.sigmoid_slope(_XP, x)
    return g * slope


def _gelu_gradient(g: Tensor, x: Tensor) -> Tensor:
    """The slope is the normal distribution function plus x times the density."""
    density = bind(ops.exp, -0.5 * (x * x)) * (1 / math.sqrt(2 * math.pi))
    is_in_tail = x < -_GELU_TAIL
    distance = where(is_in_tail, -x, _GELU_TAIL)
    in_tail = density * mills_ratio(distance, terms=44 if x.dtype == FLOAT64 else 8)
    elsewhere = 0.5 * (1 + bind(ops.erf, x * math.sqrt(0.5)))
    return g * (where(is_in_tail, in_tail, elsewhere) + x * density)


# Through their bodies, Relu would get 0.5 at zero, Sigmoid 0 * inf where exp(-x) overflows, and
# the exact form of Gelu the rounding error of 1 + erf.
NAMED_VJP |= {
    "Relu": lambda g, y, x: [named_op("ReluGrad", _relu_gradient, g, y)],
    "Sigmoid": lambda g, y, x: [named_op("SigmoidGrad", _sigmoid_gradient, g, x)],
    "ExactGelu": lambda g, y, x: [named_op("ExactGeluGrad", _gelu_gradient, g, x)],
}
