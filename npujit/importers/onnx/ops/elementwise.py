"""The rules for arithmetic and comparisons."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from npujit import nn
from npujit import numpy as xp
from npujit.importers import arithmetic
from npujit.importers.onnx.ops.registry import exact_op, op
from npujit.runtime.base import dtypes
from npujit.tracing.arguments import choice
from npujit.tracing.tensor import Tensor

_LIKE_NUMPY: dict[str, Callable[..., Tensor]] = {
    "Abs": xp.absolute,
    "Acos": xp.arccos,
    "Acosh": xp.arccosh,
    "Add": xp.add,
    "And": xp.logical_and,
    "Asin": xp.arcsin,
    "Asinh": xp.arcsinh,
    "Atan": xp.arctan,
    "Atanh": xp.arctanh,
    "BitwiseAnd": xp.bitwise_and,
    "BitwiseNot": xp.invert,
    "BitwiseOr": xp.bitwise_or,
    "BitwiseXor": xp.bitwise_xor,
    "Ceil": xp.ceil,
    "Cos": xp.cos,
    "Cosh": xp.cosh,
    "Equal": xp.equal,
    "Erf": nn.erf,
    "Exp": xp.exp,
    "Expm1": xp.expm1,
    "Floor": xp.floor,
    "Greater": xp.greater,
    "GreaterOrEqual": xp.greater_equal,
    "IsNaN": xp.isnan,
    "Less": xp.less,
    "LessOrEqual": xp.less_equal,
    "Log": xp.log,
    "Log1p": xp.log1p,
    "Mul": xp.multiply,
    "Neg": xp.negative,
    "Not": xp.logical_not,
    "Or": xp.logical_or,
    "Reciprocal": xp.reciprocal,
    "Round": xp.rint,
    "Sign": xp.sign,
    "Sin": xp.sin,
    "Sinh": xp.sinh,
    "Sqrt": xp.sqrt,
    "Sub": xp.subtract,
    "Tan": xp.tan,
    "Tanh": xp.tanh,
    "Where": xp.where,
    "Xor": xp.logical_xor,
}
_FOLDS: dict[str, Callable[..., Tensor]] = {"Max": xp.maximum, "Min": xp.minimum, "Sum": xp.add}


def _fold(combine: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    return functools.reduce(combine, operands)


for _op_type, _function in _LIKE_NUMPY.items():
    exact_op(_op_type)(_function)  # each is one primitive or one named op, and so rounds once
for _op_type, _function in _FOLDS.items():
    op(_op_type)(functools.partial(_fold, _function))


@op("Mean")
def mean(*operands: Tensor) -> Tensor:
    return _fold(xp.add, *operands) / len(operands)


@exact_op("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    """Integers round towards zero."""
    return a / b if dtypes.is_float(a.dtype) else arithmetic.truncated_quotient(a, b)


@exact_op("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    return xp.fmod(a, b) if fmod else a % b


@op("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    """The exponent may have any dtype, and the result has the base's."""
    if dtypes.is_float(y.dtype):
        return x ** (y.astype(x.dtype) if dtypes.is_float(x.dtype) else y)
    if not dtypes.is_float(x.dtype):
        return arithmetic.integer_power(x, y)
    # A large odd exponent becomes even as a float, and a negative base would lose its sign.
    exponent = y.astype(x.dtype)
    has_lost_sign = (y % 2 == 1) & (exponent % 2 == 0) & xp.signbit(x)
    powers = x**exponent
    return xp.where(has_lost_sign, -powers, powers)


@op("BitShift")
def shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    choice("BitShift", "direction", direction, ["LEFT", "RIGHT"])
    return x << y if direction == "LEFT" else x >> y


@op("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return (xp.isneginf(x) & bool(detect_negative)) | (xp.isposinf(x) & bool(detect_positive))


@op("Clip")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else xp.maximum(x, min)
    return x if max is None else xp.minimum(x, max)
