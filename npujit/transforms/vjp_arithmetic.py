"""The vjp rules of ops that compute. `g` is the cotangent of the result `y`.

No rule subtracts `y` from a limit that it saturates at, as the textbook's 1 - y * y does for tanh:
the rounding of `y` has by then taken the digits that the slope consists of.
"""

from __future__ import annotations

import functools
import math

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Op
from npujit.numpy.normal_tail import mills_ratio
from npujit.runtime.base.dtypes import FLOAT64, INT64, Shape
from npujit.tracing.bind import bind, named_op
from npujit.tracing.tensor import Tensor
from npujit.transforms.primitives import (
    cast,
    flip,
    full,
    matrix_transpose,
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


def _power(g: Tensor, y: Tensor, x: Tensor, exponent: Tensor) -> tuple[Tensor, Tensor]:
    """x**0 and 0**y are constant, where the formulas alone would give 0 * inf."""
    lowered = where(exponent == 0, 0, exponent - 1)
    return g * (exponent * x**lowered), g * (y * bind(ops.log, where(x == 0, 1, x)))


def _to_larger(g: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """A tie shares it evenly. Comparing with `y` would fail where a policy has rounded that."""
    share = where(a == b, g * 0.5, g)
    return where(a >= b, share, 0), where(b >= a, share, 0)


def _arctan2(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Divides by the length twice, since its square may overflow or underflow."""
    length = bind(ops.hypot, a, b)
    return g * (b / length / length), -g * (a / length / length)


def _hypot(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    length = where(y == 0, 1, y)
    return g * (a / length), g * (b / length)


def _copysign(g: Tensor, y: Tensor, x: Tensor, sign: Tensor) -> tuple[Tensor, None]:
    return where((x >= 0) == (bind(ops.copysign, full(x.type, 1), sign) > 0), g, -g), None


def _root(x: Tensor) -> Tensor:
    return bind(ops.sqrt, x)


def _sigmoid_slope(x: Tensor) -> Tensor:
    """The slope is even, so it is taken on the side where exp cannot overflow."""
    decay = bind(ops.exp, -abs(x))
    return decay / bind(ops.square, 1 + decay)


VJP |= {
    ops.add: lambda g, y, a, b: (g, g),
    ops.subtract: lambda g, y, a, b: (g, -g),
    ops.multiply: lambda g, y, a, b: (g * b, g * a),
    ops.divide: lambda g, y, a, b: (g / b, -(g / b) * y),
    ops.remainder: lambda g, y, a, b: (g, -g * (a // b)),
    ops.fmod: lambda g, y, a, b: (g, -g * bind(ops.rint, (a - y) / b)),
    ops.power: _power,
    ops.maximum: lambda g, y, a, b: _to_larger(g, a, b),
    ops.minimum: lambda g, y, a, b: _to_larger(g, b, a),
    ops.copysign: _copysign,
    ops.arctan2: _arctan2,
    ops.hypot: _hypot,
    ops.select: lambda g, y, condition, a, b: (
        None,
        where(condition, g, 0),
        where(condition, 0, g),
    ),
    ops.negative: lambda g, y, x: [-g],
    ops.absolute: lambda g, y, x: [where(x >= 0, g, -g)],
    ops.square: lambda g, y, x: [g * (2 * x)],
    ops.sqrt: lambda g, y, x: [g * (0.5 / y)],
    ops.exp: lambda g, y, x: [g * y],
    ops.expm1: lambda g, y, x: [g * bind(ops.exp, x)],
    ops.log: lambda g, y, x: [g / x],
    ops.log1p: lambda g, y, x: [g / (x + 1)],
    ops.log2: lambda g, y, x: [g / (x * math.log(2))],
    ops.log10: lambda g, y, x: [g / (x * math.log(10))],
    ops.erf: lambda g, y, x: [g * (2 / math.sqrt(math.pi) * bind(ops.exp, -(x * x)))],
    ops.sin: lambda g, y, x: [g * bind(ops.cos, x)],
    ops.cos: lambda g, y, x: [-g * bind(ops.sin, x)],
    ops.tan: lambda g, y, x: [g * (1 + y * y)],
    ops.arcsin: lambda g, y, x: [g / _root((1 - x) * (1 + x))],
    ops.arccos: lambda g, y, x: [-g / _root((1 - x) * (1 + x))],
    ops.arctan: lambda g, y, x: [g / (1 + x * x)],
    ops.sinh: lambda g, y, x: [g * bind(ops.cosh, x)],
    ops.cosh: lambda g, y, x: [g * bind(ops.sinh, x)],
    ops.tanh: lambda g, y, x: [g * (4 * _sigmoid_slope(2 * x))],
    ops.arcsinh: lambda g, y, x: [g / bind(ops.hypot, x, full(x.type, 1))],
    ops.arccosh: lambda g, y, x: [g / (_root(x - 1) * _root(x + 1))],
    ops.arctanh: lambda g, y, x: [g / ((1 - x) * (1 + x))],
    ops.cast: lambda g, y, x, dtype: [cast(g, x.dtype)],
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
    return [transpose(reshape(others * g, moved.shape), [*map(order.index, range(x.ndim))])]


def _discounted_sums(g: Tensor, factors: Tensor, axis: int) -> Tensor:
    """Solves s[i] = g[i] + factors[i + 1] * s[i + 1], doubling the reach at each round."""
    factors, reach = shift(factors, axis, -1, fill=0), 1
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
    return g * _sigmoid_slope(x)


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
