"""NumPy's arithmetic and elementary functions, as ufuncs on traced values and `Array`s.

A `primitive` is one op of `lowering/ir/ops/elementwise.py`. A `composite` is written with other
functions, and so needs no code or derivative of its own. A new name also goes in `__all__`.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.numpy.complex_numbers import direction, magnitude
from npujit.numpy.selection import where
from npujit.numpy.ufuncs import Ufunc, composite, primitive
from npujit.runtime.base import dtypes
from npujit.tracing.bind import bind, named_op, tensor
from npujit.tracing.promotion import (
    as_float,
    broadcast,
    cast,
    checked,
    kind_of,
    operand,
    ufunc_dtypes,
)
from npujit.tracing.tensor import Tensor, implements

__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
    "arctan2", "arctanh", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "cbrt", "cos", "cosh", "deg2rad", "degrees", "divide",
    "divmod", "exp", "exp2", "expm1", "fabs", "float_power", "floor_divide", "fmax", "fmin", "fmod",
    "heaviside", "hypot", "invert", "left_shift", "log", "log1p", "log2", "log10",
    "logaddexp", "logaddexp2", "maximum", "minimum", "mod", "multiply", "negative", "positive",
    "pow", "power", "rad2deg", "radians", "reciprocal", "remainder", "right_shift", "sign",
    "sin", "sinc", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "true_divide",
]  # fmt: skip

absolute = Ufunc("absolute", magnitude)
add = primitive(ops.add)
arccos = primitive(ops.arccos)
arccosh = primitive(ops.arccosh)
arcsin = primitive(ops.arcsin)
arcsinh = primitive(ops.arcsinh)
arctan = primitive(ops.arctan)
arctan2 = primitive(ops.arctan2)
arctanh = primitive(ops.arctanh)
bitwise_and = primitive(ops.bitwise_and)
bitwise_or = primitive(ops.bitwise_or)
bitwise_xor = primitive(ops.bitwise_xor)
cos = primitive(ops.cos)
cosh = primitive(ops.cosh)
divide = primitive(ops.divide)
exp = primitive(ops.exp)
expm1 = primitive(ops.expm1)
floor_divide = primitive(ops.floor_divide)
fmod = primitive(ops.fmod)
hypot = primitive(ops.hypot)
invert = primitive(ops.invert)
left_shift = primitive(ops.left_shift)
log = primitive(ops.log)
log10 = primitive(ops.log10)
log1p = primitive(ops.log1p)
log2 = primitive(ops.log2)
maximum = primitive(ops.maximum)
minimum = primitive(ops.minimum)
multiply = primitive(ops.multiply)
negative = primitive(ops.negative)
remainder = primitive(ops.remainder)
right_shift = primitive(ops.right_shift)
sign = Ufunc("sign", direction)
sin = primitive(ops.sin)
sinh = primitive(ops.sinh)
sqrt = primitive(ops.sqrt)
square = primitive(ops.square)
subtract = primitive(ops.subtract)
tan = primitive(ops.tan)
tanh = primitive(ops.tanh)


def _checked_exponent(base: Any, exponent: Any) -> tuple[Any, Any]:
    if kind_of(base) in "fc" or kind_of(exponent) != "i":
        return base, exponent
    dtype = ufunc_dtypes(np.power, [base, exponent])[-1]
    if not dtypes.is_integer(dtype):
        return base, exponent
    return base, checked(cast(exponent, dtype), (operand(exponent) >= 0).all(), "CheckExponent")


power = Ufunc("power", functools.partial(bind, ops.power), _checked_exponent)
float_power = Ufunc("float_power", functools.partial(bind, ops.power))
fabs = Ufunc("fabs", functools.partial(bind, ops.absolute))
positive = Ufunc("positive", tensor)


@composite()
def divmod(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return a // b, a % b


@composite("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x if kind_of(x) in "fc" else where(absolute(x) == 1, x, 0)


@composite("Fmax")
def fmax(a: Tensor, b: Tensor) -> Tensor:
    return where((a >= b) | (b != b), a, b)


@composite("Fmin")
def fmin(a: Tensor, b: Tensor) -> Tensor:
    return where((a <= b) | (b != b), a, b)


@composite("Heaviside")
def heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return where(x == 0, at_zero, maximum(sign(x), 0))


@composite()
def exp2(x: Tensor) -> Tensor:
    return power(2, x)


@composite("Cbrt")
def cbrt(x: Tensor) -> Tensor:
    """One Newton step makes up for the rounding of 1/3."""
    side = bind(ops.copysign, broadcast(cast(1, x.dtype), x.shape), x)
    size = x * side
    # At 0 and inf the step would give NaN. There the square root has the same value and slope.
    is_own_root = (size == 0) | (size == math.inf)
    own_root = sqrt(where(is_own_root, size, 1))
    size = where(is_own_root, 1, size)
    root = size ** (1 / 3)
    return side * where(is_own_root, own_root, root + (size / square(root) - root) / 3)


def _larger_and_gap(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Selected rather than computed with max and abs, which keeps derivatives right at a tie."""
    larger, smaller = where(a > b, a, b), where(a > b, b, a)
    return larger, where((a == b) & (absolute(a) == math.inf), 0, smaller - larger)


@composite("LogAddExp")
def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    larger, gap = _larger_and_gap(a, b)
    return larger + log1p(exp(gap))


@composite("LogAddExp2")
def logaddexp2(a: Tensor, b: Tensor) -> Tensor:
    larger, gap = _larger_and_gap(a, b)
    return larger + log1p(exp2(gap)) / math.log(2)


@composite("Muls")
def deg2rad(x: Tensor) -> Tensor:
    return x * (math.pi / 180)


@composite("Muls")
def rad2deg(x: Tensor) -> Tensor:
    return x * (180 / math.pi)


radians, degrees = Ufunc("radians", deg2rad), Ufunc("degrees", rad2deg)


@implements()
def sinc(x: Any) -> Tensor:
    """Near zero it is a Taylor series, since the slope of sin(t) / t cancels there."""

    def body(x: Tensor) -> Tensor:
        angle = math.pi * x
        is_small = absolute(angle) < 1
        small_squared, large = square(where(is_small, angle, 0)), where(is_small, 1, angle)
        series: Any = 1
        for power in range(18 if dtypes.real_of(x.dtype) == dtypes.FLOAT64 else 12, 0, -2):
            series = 1 - small_squared * series * (1 / (power * (power + 1)))
        return where(is_small, series, sin(large) / large)

    return named_op("Sinc", body, as_float(x))


abs, mod, pow, true_divide = absolute, remainder, power, divide
asin, acos, atan, atan2 = arcsin, arccos, arctan, arctan2
asinh, acosh, atanh = arcsinh, arccosh, arctanh
bitwise_invert, bitwise_not = invert, invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift
