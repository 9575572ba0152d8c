"""The elementwise primitives, each with its type rule, its NumPy reference and its derivative.

Operands have one shape and one dtype, since broadcasts and promotions are nodes of their own.

To add a primitive:

1. Add a row here. Eager mode, `grad`, `jvp`, `vmap` and saved models follow from it.
2. Add its machine code, under its name, to `FUNCTIONS` in `lowering/llvm/arithmetic.py`.
3. If NumPy has it, add `name = primitive(ops.name)` to `npujit/numpy/elementwise.py`.
   Otherwise write a function that calls `bind`, as `erf` in `npujit/nn/activations.py` does.

`pytest tests/test_primitives.py` then says what is still missing, and where it goes.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops.requirements import require, require_same
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, FLOAT32, DType, NDArray, TensorType
from npujit.runtime.base.errors import DTypeError

# A derivative is called as `rule(xp, g, y, *operands)`, where `g` is the cotangent of the result
# `y`. It returns the cotangent of the one operand, or a tuple with one for each operand.
#
# The values are traced arrays, and take Python's operators. `xp` has every primitive of this file
# under its name, and also `where(condition, yes, no)`, `ones_like(x)` and `astype(x, dtype)`.
#
# No rule subtracts `y` from a limit that it saturates at, as the textbook's 1 - y * y does for
# tanh: the rounding of `y` has by then taken the digits that the slope consists of.
Derivative: TypeAlias = Callable[..., Any]

# The dtype kinds that an op takes.
# A complex one needs a row in `passes/complex/functions.py`, and a derivative that is analytic.
_ANY, _NUMBER, _INEXACT = "biufc", "iufc", "fc"
_REAL, _REAL_NUMBER, _FLOAT, _INTEGER, _BITS = "biuf", "iuf", "f", "iu", "biu"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Elementwise(Op):
    """An elementwise primitive that a user's function can trace."""

    arity: int
    derivative: Derivative | None  # None if the result is no float, or is constant between steps


def _op(
    name: str,
    op_type: str,
    kinds: str,
    derivative: Derivative | None,
    *,
    cost: int = 1,
    result: DType | None = None,
    reference: Callable[..., Any] | None = None,
) -> Elementwise:
    """Makes a primitive. Unless `reference` says otherwise, it is NumPy's ufunc of that name.

    `op_type` is the vendor's name for it, and `cost` is roughly its count of vector instructions.
    `result` is the result's dtype, where that is not the operands'.
    """
    function = reference or getattr(np, name)
    if isinstance(function, np.ufunc):
        arity = function.nin
    else:
        arity = len(inspect.signature(function).parameters)

    def infer(*operands: TensorType) -> TensorType:
        require(len(operands) == arity, name, "other operands", *operands)
        require_same(name, operands)
        shape, dtype = operands[0]
        if dtypes.info(dtype).kind not in kinds:
            raise DTypeError(f"{name} does not take {dtype}. Convert the operands with astype.")
        return TensorType(shape, dtype if result is None else result)

    def compute(*operands: NDArray) -> Any:
        dtype = operands[0].dtype
        if (wide_dtype := dtypes.computed_in(dtype)) != dtype:
            wide = function(*(operand.astype(wide_dtype) for operand in operands))
            return wide if result is not None else wide.astype(dtype)
        return function(*operands)

    return Elementwise(
        name, Kind.ELEMENTWISE, op_type, infer, compute, cost, arity=arity, derivative=derivative
    )


# Arithmetic


def _d_divide(xp: Any, g: Any, y: Any, a: Any, b: Any) -> Any:
    return g / b, -(g / b) * y


def _d_remainder(xp: Any, g: Any, y: Any, a: Any, b: Any) -> Any:
    return g, -g * (a // b)


def _d_fmod(xp: Any, g: Any, y: Any, a: Any, b: Any) -> Any:
    return g, -g * xp.rint((a - y) / b)


def _d_power(xp: Any, g: Any, y: Any, x: Any, exponent: Any) -> Any:
    """x**0 and 0**y are constant, where the formulas alone would give 0 * inf."""
    lowered = xp.where(exponent == 0, 0, exponent - 1)
    return g * (exponent * x**lowered), g * (y * xp.log(xp.where(x == 0, 1, x)))


def _to_larger(xp: Any, g: Any, a: Any, b: Any) -> Any:
    """A tie shares `g` evenly. Comparing with `y` would fail where a policy has rounded that."""
    share = xp.where(a == b, g * 0.5, g)
    return xp.where(a >= b, share, 0), xp.where(b >= a, share, 0)


def _d_copysign(xp: Any, g: Any, y: Any, x: Any, sign: Any) -> Any:
    keeps_sign = (x >= 0) == (xp.copysign(xp.ones_like(x), sign) > 0)
    return xp.where(keeps_sign, g, -g), None


add = _op("add", "Add", _ANY, lambda xp, g, y, a, b: (g, g))
subtract = _op("subtract", "Sub", _NUMBER, lambda xp, g, y, a, b: (g, -g))
multiply = _op("multiply", "Mul", _ANY, lambda xp, g, y, a, b: (g * b, g * a))
divide = _op("divide", "RealDiv", _INEXACT, _d_divide, cost=4)
floor_divide = _op("floor_divide", "FloorDiv", _REAL_NUMBER, None, cost=30)
remainder = _op("remainder", "FloorMod", _REAL_NUMBER, _d_remainder, cost=30)
fmod = _op("fmod", "Mod", _REAL_NUMBER, _d_fmod, cost=30)
power = _op("power", "Pow", _NUMBER, _d_power, cost=110)
maximum = _op("maximum", "Maximum", _ANY, lambda xp, g, y, a, b: _to_larger(xp, g, a, b))
minimum = _op("minimum", "Minimum", _ANY, lambda xp, g, y, a, b: _to_larger(xp, g, b, a))
negative = _op("negative", "Neg", _NUMBER, lambda xp, g, y, x: -g)
absolute = _op("absolute", "Abs", _REAL, lambda xp, g, y, x: xp.where(x >= 0, g, -g))
sign = _op("sign", "Sign", _REAL_NUMBER, None, cost=2)
square = _op("square", "Square", _NUMBER, lambda xp, g, y, x: g * (2 * x))
sqrt = _op("sqrt", "Sqrt", _INEXACT, lambda xp, g, y, x: g * (0.5 / y), cost=4)
copysign = _op("copysign", "CopySign", _FLOAT, _d_copysign)
floor = _op("floor", "Floor", _FLOAT, None)
ceil = _op("ceil", "Ceil", _FLOAT, None)
trunc = _op("trunc", "Trunc", _FLOAT, None)
rint = _op("rint", "Rint", _FLOAT, None)

# Comparisons and bits

equal = _op("equal", "Equal", _ANY, None, result=BOOL)
not_equal = _op("not_equal", "NotEqual", _ANY, None, result=BOOL)
less = _op("less", "Less", _ANY, None, result=BOOL)
less_equal = _op("less_equal", "LessEqual", _ANY, None, result=BOOL)
greater = _op("greater", "Greater", _ANY, None, result=BOOL)
greater_equal = _op("greater_equal", "GreaterEqual", _ANY, None, result=BOOL)

bitwise_and = _op("bitwise_and", "BitwiseAnd", _BITS, None)
bitwise_or = _op("bitwise_or", "BitwiseOr", _BITS, None)
bitwise_xor = _op("bitwise_xor", "BitwiseXor", _BITS, None)
invert = _op("invert", "Invert", _BITS, None)
left_shift = _op("left_shift", "LeftShift", _INTEGER, None)
right_shift = _op("right_shift", "RightShift", _INTEGER, None)


# Elementary functions


def _erf(x: NDArray) -> NDArray:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def _d_erf(xp: Any, g: Any, y: Any, x: Any) -> Any:
    return g * (2 / math.sqrt(math.pi) * xp.exp(-(x * x)))


def sigmoid_slope(xp: Any, x: Any) -> Any:
    """The slope is even, so it is taken on the side where exp cannot overflow."""
    decay = xp.exp(-abs(x))
    return decay / xp.square(1 + decay)


def _d_tanh(xp: Any, g: Any, y: Any, x: Any) -> Any:
    if dtypes.is_complex(x.dtype):
        return g * (1 - y) * (1 + y)
    return g * (4 * sigmoid_slope(xp, 2 * x))


def _d_arcsin(xp: Any, g: Any, y: Any, x: Any) -> Any:
    return g / xp.sqrt((1 - x) * (1 + x))


def _d_arctan2(xp: Any, g: Any, y: Any, a: Any, b: Any) -> Any:
    """The rule divides by the length twice, since its square may overflow or underflow."""
    length = xp.hypot(a, b)
    return g * (b / length / length), -g * (a / length / length)


def _d_arcsinh(xp: Any, g: Any, y: Any, x: Any) -> Any:
    if dtypes.is_complex(x.dtype):
        return g / xp.sqrt(1 + x * x)
    return g / xp.hypot(x, xp.ones_like(x))


def _d_arccosh(xp: Any, g: Any, y: Any, x: Any) -> Any:
    return g / (xp.sqrt(x - 1) * xp.sqrt(x + 1))


def _d_hypot(xp: Any, g: Any, y: Any, a: Any, b: Any) -> Any:
    length = xp.where(y == 0, 1, y)
    return g * (a / length), g * (b / length)


exp = _op("exp", "Exp", _INEXACT, lambda xp, g, y, x: g * y, cost=16)
expm1 = _op("expm1", "Expm1", _INEXACT, lambda xp, g, y, x: g * xp.exp(x), cost=20)
log = _op("log", "Log", _INEXACT, lambda xp, g, y, x: g / x, cost=24)
log1p = _op("log1p", "Log1p", _INEXACT, lambda xp, g, y, x: g / (x + 1), cost=28)
log2 = _op("log2", "Log2", _INEXACT, lambda xp, g, y, x: g / (x * math.log(2)), cost=50)
log10 = _op("log10", "Log10", _INEXACT, lambda xp, g, y, x: g / (x * math.log(10)), cost=50)
erf = _op("erf", "Erf", _FLOAT, _d_erf, cost=20, reference=_erf)
sin = _op("sin", "Sin", _INEXACT, lambda xp, g, y, x: g * xp.cos(x), cost=40)
cos = _op("cos", "Cos", _INEXACT, lambda xp, g, y, x: -g * xp.sin(x), cost=40)
tan = _op("tan", "Tan", _INEXACT, lambda xp, g, y, x: g * (1 + y * y), cost=40)
arcsin = _op("arcsin", "Asin", _INEXACT, _d_arcsin, cost=30)
arccos = _op("arccos", "Acos", _INEXACT, lambda xp, g, y, x: _d_arcsin(xp, -g, y, x), cost=30)
arctan = _op("arctan", "Atan", _INEXACT, lambda xp, g, y, x: g / (1 + x * x), cost=30)
arctan2 = _op("arctan2", "Atan2", _FLOAT, _d_arctan2, cost=40)
sinh = _op("sinh", "Sinh", _INEXACT, lambda xp, g, y, x: g * xp.cosh(x), cost=30)
cosh = _op("cosh", "Cosh", _INEXACT, lambda xp, g, y, x: g * xp.sinh(x), cost=30)
tanh = _op("tanh", "Tanh", _INEXACT, _d_tanh, cost=20)
arcsinh = _op("arcsinh", "Asinh", _INEXACT, _d_arcsinh, cost=40)
arccosh = _op("arccosh", "Acosh", _INEXACT, _d_arccosh, cost=40)
arctanh = _op("arctanh", "Atanh", _INEXACT, lambda xp, g, y, x: g / ((1 - x) * (1 + x)), cost=40)
hypot = _op("hypot", "Hypot", _FLOAT, _d_hypot, cost=16)

stop_gradient = _op("stop_gradient", "StopGradient", _ANY, None, cost=0, reference=lambda x: x)


# Ops whose types follow rules of their own


def _select_type(condition: TensorType, yes: TensorType, no: TensorType) -> TensorType:
    require_same("select", [yes, no])
    require(condition == (yes.shape, BOOL), "select", f"a bool condition for {yes}", condition)
    return yes


def _d_select(xp: Any, g: Any, y: Any, condition: Any, yes: Any, no: Any) -> Any:
    return None, xp.where(condition, g, 0), xp.where(condition, 0, g)


def _cast(x: NDArray, dtype: DType) -> NDArray:
    """ml_dtypes lacks some casts between its own types."""
    if dtypes.is_complex(x.dtype) and dtypes.info(dtype).kind not in "bc":
        x = x.real
    if dtypes.is_small(x.dtype) or dtypes.is_small(dtype):
        x = x.astype(FLOAT32 if dtypes.is_float(dtype) else dtypes.computed_in(x.dtype), copy=False)
    return x.astype(dtype)


def _bitcast_type(x: TensorType, dtype: DType) -> TensorType:
    fits = x.dtype.itemsize == dtype.itemsize and BOOL not in (x.dtype, dtype)
    fits = fits and not dtypes.is_complex(x.dtype) and not dtypes.is_complex(dtype)
    require(fits, "bitcast", f"a number as wide as {dtype}", x)
    return TensorType(x.shape, dtype)


select = Elementwise(
    "select", Kind.ELEMENTWISE, "Select", _select_type, np.where, arity=3, derivative=_d_select
)
cast = Elementwise(
    "cast",
    Kind.ELEMENTWISE,
    "Cast",
    infer=lambda x, dtype: TensorType(x.shape, dtype),
    reference=_cast,
    arity=1,
    derivative=lambda xp, g, y, x, dtype: xp.astype(g, x.dtype),
)
bitcast = Elementwise(
    "bitcast",
    Kind.ELEMENTWISE,
    "Bitcast",
    infer=_bitcast_type,
    reference=lambda x, dtype: x.view(dtype),
    arity=1,
    derivative=None,
)


# Ops that only passes make. They come after all transforms, and so need no derivative.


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


round_mantissa = Op(
    "round_mantissa", Kind.ELEMENTWISE, "Cast", _round_mantissa_type, _round_mantissa, cost=3
)
saturate = Op("saturate", Kind.ELEMENTWISE, "Cast", _saturate_type, _saturate, cost=3)
# This tells fusion that a value must be stored.
materialise = Op("materialise", Kind.ELEMENTWISE, "TensorMove", lambda x: x, lambda x: x, cost=0)

ROUNDINGS = (cast, round_mantissa, saturate)
ELEMENTWISE = tuple(op for op in [*globals().values()] if isinstance(op, Elementwise))
