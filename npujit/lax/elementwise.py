"""Elementwise functions under the names of `jax.lax`. Most are NumPy's ufuncs.

JAX wants their operands to have one dtype. Here they promote.
"""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit import tree
from npujit.lowering.ir import ops
from npujit.nn import activations
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import INT32
from npujit.tracing import promotion
from npujit.tracing.arguments import (
    integer,
)
from npujit.tracing.bind import bind
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor
from npujit.transforms.functions import signature_of, with_weakness

__all__ = [
    "RoundingMethod", "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh",
    "bitcast_convert_type", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "cbrt",
    "ceil", "clamp", "clz", "complex", "conj", "convert_element_type", "cos", "cosh", "div",
    "dtype", "eq", "erf", "exp", "exp2", "expm1", "floor", "ge", "gt", "imag", "integer_pow",
    "is_finite", "le", "log", "log1p", "logistic", "lt", "max", "min", "mul", "ne", "neg",
    "nextafter", "optimization_barrier", "population_count", "pow", "real", "reciprocal", "rem",
    "round", "rsqrt", "select", "select_n", "shift_left", "shift_right_arithmetic",
    "shift_right_logical", "sign", "sin", "sinh", "sqrt", "square", "stop_gradient", "sub", "tan",
    "tanh",
]  # fmt: skip


abs, neg, sign, square, reciprocal = xp.absolute, xp.negative, xp.sign, xp.square, xp.reciprocal
add, sub, mul, pow = xp.add, xp.subtract, xp.multiply, xp.power
max, min, floor, ceil, nextafter = xp.maximum, xp.minimum, xp.floor, xp.ceil, xp.nextafter
exp, exp2, expm1, log, log1p = xp.exp, xp.exp2, xp.expm1, xp.log, xp.log1p
sqrt, cbrt, erf, logistic = xp.sqrt, xp.cbrt, activations.erf, activations.sigmoid
sin, cos, tan, sinh, cosh, tanh = xp.sin, xp.cos, xp.tan, xp.sinh, xp.cosh, xp.tanh
asin, acos, atan, atan2 = xp.asin, xp.acos, xp.atan, xp.atan2
asinh, acosh, atanh, is_finite = xp.asinh, xp.acosh, xp.atanh, xp.isfinite
eq, ne, lt, le = xp.equal, xp.not_equal, xp.less, xp.less_equal
gt, ge, real, imag = xp.greater, xp.greater_equal, xp.real, xp.imag
bitwise_and, bitwise_or, bitwise_xor = xp.bitwise_and, xp.bitwise_or, xp.bitwise_xor
bitwise_not, shift_left = xp.invert, xp.left_shift


class RoundingMethod(enum.IntEnum):
    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


def stop_gradient(x: Any) -> Any:
    """Returns the same pytree, which derivatives treat as a constant."""

    def stopped(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return xp.asarray(leaf)
        if not isinstance(leaf, Tensor):
            return leaf
        return with_weakness([bind(ops.stop_gradient, leaf)], [signature_of(leaf, "x")])[0]

    return tree.map(stopped, x)


def optimization_barrier(operand: Any, /) -> Any:
    """Returns the same pytree. No pass here reorders arithmetic, so none has to be stopped."""
    return tree.map(xp.asarray, operand)


def select(pred: Any, on_true: Any, on_false: Any) -> Tensor:
    return _weak_like(xp.where(pred, on_true, on_false), on_true, on_false)


def clamp(min: Any, x: Any, max: Any) -> Tensor:
    return xp.clip(x, min, max)


def rsqrt(x: Any) -> Tensor:
    return _weak_like(xp.reciprocal(xp.sqrt(x)), x)


def _weak_like(result: Tensor, *operands: Any) -> Tensor:
    is_weak = in_force().is_jax and all(promotion.is_weak(x) for x in operands)
    return promotion.weakened(result) if is_weak else result


def select_n(which: Any, *cases: Any) -> Tensor:
    """Picks `cases[which]`, element by element."""
    index = promotion.cast(which, INT32)
    result = xp.asarray(cases[0])
    for number, case in enumerate(cases[1:], 1):
        result = xp.where(index >= number, case, result)
    return result


def div(x: Any, y: Any) -> Tensor:
    """Integers are divided towards zero, as in C. One over zero has all bits set, as in XLA."""
    if not dtypes.is_integer(promotion.result_dtype(x, y)):
        return _weak_like(xp.divide(x, y), x, y)
    quotient = xp.subtract(x, xp.fmod(x, y)) // y
    return _weak_like(xp.where(xp.equal(y, 0), ~xp.zeros_like(quotient), quotient), x, y)


def rem(x: Any, y: Any) -> Tensor:
    """The result has the sign of `x`. Over zero, an integer remains whole."""
    remainder = xp.fmod(x, y)
    if dtypes.is_integer(remainder.dtype):
        remainder = xp.where(xp.equal(y, 0), promotion.cast(x, remainder.dtype), remainder)
    return _weak_like(remainder, x, y)


def conj(x: Any) -> Tensor:
    """The result is complex, even for a real `x`."""
    return _weak_like(xp.conj(xp.asarray(x, promotion.result_dtype(x, 1j))), x)


def integer_pow(x: Any, y: int) -> Tensor:
    return _weak_like(xp.power(x, integer("integer_pow", "y", y)), x)


def round(x: Any, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Tensor:
    if RoundingMethod(rounding_method) is RoundingMethod.TO_NEAREST_EVEN:
        return xp.rint(x)
    whole = xp.trunc(x)
    return xp.where(abs(x - whole) >= 0.5, whole + sign(x), whole)


def _shifted_right(x: Any, count: Any, *, signed: bool) -> Tensor:
    x, count = promotion.promoted(x, count)
    dtype = dtypes.integer(8 * x.dtype.itemsize, signed=signed)
    return xp.right_shift(x.astype(dtype), count.astype(dtype)).astype(x.dtype)


def shift_right_arithmetic(x: Any, y: Any) -> Tensor:
    return _shifted_right(x, y, signed=True)


def shift_right_logical(x: Any, y: Any) -> Tensor:
    return _shifted_right(x, y, signed=False)


def _unsigned(x: Tensor) -> Tensor:
    return x.astype(dtypes.integer(8 * x.itemsize, signed=False))


def population_count(x: Any) -> Tensor:
    x = xp.asarray(x)
    ones: Tensor = xp.bitwise_count(_unsigned(x)).astype(x.dtype)
    return ones


def clz(x: Any) -> Tensor:
    """Counts the zeros before the highest bit that is set."""
    x = xp.asarray(x)
    width, smeared = 8 * x.itemsize, _unsigned(x)
    for doubling in range(width.bit_length() - 1):
        smeared = smeared | smeared >> 2**doubling
    return xp.subtract(width, population_count(smeared).astype(x.dtype))


def complex(x: Any, y: Any) -> Tensor:
    parts = map(promotion.as_float, promotion.promoted(x, y))
    return bind(ops.make_complex, *promotion.broadcast_together("complex", *parts))


def convert_element_type(operand: Any, new_dtype: Any) -> Tensor:
    return xp.asarray(operand, new_dtype)


def bitcast_convert_type(operand: Any, new_dtype: Any) -> Tensor:
    """A narrower dtype adds a last axis, and a wider one takes it away."""
    x, dtype = xp.asarray(operand), dtypes.canonical(new_dtype)
    if dtype.itemsize > x.itemsize:
        return xp.squeeze(x.view(dtype), -1)
    return (x if dtype.itemsize == x.itemsize else xp.expand_dims(x, -1)).view(dtype)


def dtype(x: Any) -> dtypes.DType:
    return xp.result_type(x)
