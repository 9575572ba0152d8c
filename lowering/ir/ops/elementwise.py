"""Ops on operands of one shape and one dtype. Broadcasts and promotions are nodes of their own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops.requirements import require, require_same
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, FLOAT32, DType, NDArray, TensorType
from npujit.runtime.base.errors import DTypeError

# The dtype kinds that an op takes.
_ANY, _NUMBER, _FLOAT, _INTEGER, _BITS = "biuf", "iuf", "f", "iu", "biu"


def _op(
    name: str,
    op_type: str,
    kinds: str,
    cost: int = 1,
    *,
    result: DType | None = None,
    reference: Callable[..., Any] | None = None,
) -> Op:
    """Unless `reference` says otherwise, the op is NumPy's ufunc of the same name."""
    function = reference or getattr(np, name)

    def infer(*operands: TensorType) -> TensorType:
        require(len(operands) == getattr(function, "nin", 1), name, "other operands", *operands)
        require_same(name, operands)
        shape, dtype = operands[0]
        if dtypes.info(dtype).kind not in kinds:
            raise DTypeError(f"{name} does not take {dtype}. Convert the operands with astype.")
        return TensorType(shape, dtype if result is None else result)

    def compute(*operands: NDArray) -> Any:
        dtype = operands[0].dtype
        if dtypes.is_narrow_float(dtype):
            wide = function(*(operand.astype(FLOAT32) for operand in operands))
            return wide if result is not None else wide.astype(dtype)
        return function(*operands)

    return Op(name, Kind.ELEMENTWISE, op_type, infer, compute, cost)


def _erf(x: NDArray) -> NDArray:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


add = _op("add", "Add", _ANY)
subtract = _op("subtract", "Sub", _NUMBER)
multiply = _op("multiply", "Mul", _ANY)
divide = _op("divide", "RealDiv", _FLOAT, 4)
floor_divide = _op("floor_divide", "FloorDiv", _NUMBER, 30)
remainder = _op("remainder", "FloorMod", _NUMBER, 30)
fmod = _op("fmod", "Mod", _NUMBER, 30)
power = _op("power", "Pow", _NUMBER, 110)
maximum = _op("maximum", "Maximum", _ANY)
minimum = _op("minimum", "Minimum", _ANY)
negative = _op("negative", "Neg", _NUMBER)
absolute = _op("absolute", "Abs", _ANY)
sign = _op("sign", "Sign", _NUMBER, 2)
square = _op("square", "Square", _NUMBER)
sqrt = _op("sqrt", "Sqrt", _FLOAT, 4)
copysign = _op("copysign", "CopySign", _FLOAT)
floor = _op("floor", "Floor", _FLOAT)
ceil = _op("ceil", "Ceil", _FLOAT)
trunc = _op("trunc", "Trunc", _FLOAT)
rint = _op("rint", "Rint", _FLOAT)

equal = _op("equal", "Equal", _ANY, result=BOOL)
not_equal = _op("not_equal", "NotEqual", _ANY, result=BOOL)
less = _op("less", "Less", _ANY, result=BOOL)
less_equal = _op("less_equal", "LessEqual", _ANY, result=BOOL)
greater = _op("greater", "Greater", _ANY, result=BOOL)
greater_equal = _op("greater_equal", "GreaterEqual", _ANY, result=BOOL)

bitwise_and = _op("bitwise_and", "BitwiseAnd", _BITS)
bitwise_or = _op("bitwise_or", "BitwiseOr", _BITS)
bitwise_xor = _op("bitwise_xor", "BitwiseXor", _BITS)
invert = _op("invert", "Invert", _BITS)
left_shift = _op("left_shift", "LeftShift", _INTEGER)
right_shift = _op("right_shift", "RightShift", _INTEGER)

exp = _op("exp", "Exp", _FLOAT, 16)
log = _op("log", "Log", _FLOAT, 24)
tanh = _op("tanh", "Tanh", _FLOAT, 20)
erf = _op("erf", "Erf", _FLOAT, 20, reference=_erf)
expm1 = _op("expm1", "Expm1", _FLOAT, 20)
log1p = _op("log1p", "Log1p", _FLOAT, 28)
log2 = _op("log2", "Log2", _FLOAT, 50)
log10 = _op("log10", "Log10", _FLOAT, 50)
sin = _op("sin", "Sin", _FLOAT, 40)
cos = _op("cos", "Cos", _FLOAT, 40)
tan = _op("tan", "Tan", _FLOAT, 40)
arcsin = _op("arcsin", "Asin", _FLOAT, 30)
arccos = _op("arccos", "Acos", _FLOAT, 30)
arctan = _op("arctan", "Atan", _FLOAT, 30)
arctan2 = _op("arctan2", "Atan2", _FLOAT, 40)
sinh = _op("sinh", "Sinh", _FLOAT, 30)
cosh = _op("cosh", "Cosh", _FLOAT, 30)
arcsinh = _op("arcsinh", "Asinh", _FLOAT, 40)
arccosh = _op("arccosh", "Acosh", _FLOAT, 40)
arctanh = _op("arctanh", "Atanh", _FLOAT, 40)
hypot = _op("hypot", "Hypot", _FLOAT, 16)

stop_gradient = _op("stop_gradient", "StopGradient", _ANY, 0, reference=lambda x: x)
# A pass's way to tell fusion that a value must be stored.
materialise = _op("materialise", "TensorMove", _ANY, 0, reference=lambda x: x)


def _select_type(condition: TensorType, yes: TensorType, no: TensorType) -> TensorType:
    require_same("select", [yes, no])
    require(condition == (yes.shape, BOOL), "select", f"a bool condition for {yes}", condition)
    return yes


def _bitcast_type(x: TensorType, dtype: DType) -> TensorType:
    fits = x.dtype.itemsize == dtype.itemsize and BOOL not in (x.dtype, dtype)
    require(fits, "bitcast", f"a number as wide as {dtype}", x)
    return TensorType(x.shape, dtype)


def _round_mantissa_type(x: TensorType, bits: int) -> TensorType:
    require(x.dtype == FLOAT32 and 0 < bits < 23, "round_mantissa", "float32", x)
    return x


def _round_mantissa(x: NDArray, bits: int) -> NDArray:
    """Keeps `bits` stored mantissa bits, with ties away from zero. NaN passes untouched."""
    unit = np.uint32(1 << (23 - bits))
    rounded = np.asarray(x.view(np.uint32) + (unit >> 1))
    rounded &= ~(unit - 1)  # in place, since `x` may be a model's weight
    np.copyto(rounded.view(FLOAT32), x, where=np.isnan(x))
    return rounded.view(FLOAT32)


def _saturate_type(x: TensorType, limit: float) -> TensorType:
    require(x.dtype == FLOAT32, "saturate", "float32", x)
    return x


def _saturate(x: NDArray, limit: float) -> NDArray:
    """What lies past `limit` becomes `limit` with its sign, and NaN becomes 0."""
    return np.where(np.isnan(x), np.float32(0), np.clip(x, -limit, limit))


select = Op("select", Kind.ELEMENTWISE, "Select", _select_type, np.where)
cast = Op(
    "cast",
    Kind.ELEMENTWISE,
    "Cast",
    lambda x, dtype: TensorType(x.shape, dtype),
    lambda x, dtype: x.astype(dtype),
)
bitcast = Op("bitcast", Kind.ELEMENTWISE, "Bitcast", _bitcast_type, lambda x, dtype: x.view(dtype))
round_mantissa = Op(
    "round_mantissa", Kind.ELEMENTWISE, "Cast", _round_mantissa_type, _round_mantissa, cost=3
)
saturate = Op("saturate", Kind.ELEMENTWISE, "Cast", _saturate_type, _saturate, cost=3)
ROUNDINGS = (cast, round_mantissa, saturate)
