"""The rules for arithmetic, comparisons, activations and conversions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npujit import nn
from npujit import numpy as xp
from npujit.importers import arithmetic
from npujit.importers.torch.ops.registry import (
    Operands,
    checked,
    converted,
    exact_op,
    op,
    promoting_op,
    widened,
)
from npujit.lowering.ir import ops
from npujit.numpy import special
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, DType
from npujit.tracing.bind import bind
from npujit.tracing.tensor import Tensor

_SPELLED_ALIKE = """
acos acosh asin asinh atan atanh cos cosh exp exp2 expm1 log log10 log1p log2 reciprocal sin
sinh sqrt tan tanh atan2 fmax fmin hypot logaddexp maximum minimum
"""
_OF_TENSORS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(xp, name) for name in _SPELLED_ALIKE.split()},
    "bitwise_not": xp.invert,
    "digamma": special.digamma,
    "erf": nn.erf,
    "erfc": special.erfc,
    "erfinv": special.erfinv,
    "hardsigmoid": nn.hard_sigmoid,
    "hardswish": nn.hard_swish,
    "i0": special.i0,
    "leaky_relu": nn.leaky_relu,
    "lgamma": special.gammaln,
    "mish": nn.mish,
    "neg": xp.negative,
    "relu": nn.relu,
    "round.decimals": xp.round,
    "rsqrt": lambda x: 1 / xp.sqrt(x),
    "sigmoid": nn.sigmoid,
    "silu": nn.silu,
    "special_erfcx": special.erfcx,
    "special_i0e": special.i0e,
    "special_i1": special.i1,
    "special_i1e": special.i1e,
    "special_log_ndtr": special.log_ndtr,
    "special_ndtri": special.ndtri,
}
# Either operand of these may be a number.
_BINARY: dict[str, Callable[..., Tensor]] = {
    "bitwise_and": xp.bitwise_and,
    "bitwise_or": xp.bitwise_or,
    "bitwise_xor": xp.bitwise_xor,
    "copysign": xp.copysign,
    "mul": xp.multiply,
    "__lshift__": xp.left_shift,
    "__rshift__": xp.right_shift,
}
_COMPARISONS = {
    "eq": xp.equal,
    "ge": xp.greater_equal,
    "gt": xp.greater,
    "le": xp.less_equal,
    "lt": xp.less,
    "ne": xp.not_equal,
}
_ROUNDINGS = {"ceil": xp.ceil, "floor": xp.floor, "round": xp.rint, "trunc": xp.trunc}
_PREDICATES = "isinf isnan signbit logical_and logical_not logical_or logical_xor"


def _operands(dtype: DType, *values: Any) -> list[Any]:
    """Converts the numbers among them. Beside 16-bit floats, a number keeps 32 bits."""
    return [converted(x, widened(dtype)) for x in values]


def _binary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, b, *, dtype: function(*_operands(dtype, a, b))


def _rounding(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x) if dtypes.is_float(x.dtype) else x


for _name, _function in _OF_TENSORS.items():
    promoting_op(_name)(_function)
for _name, _function in _BINARY.items():
    promoting_op(f"{_name}.Tensor {_name}.Scalar")(_binary(_function))
for _name, _function in _COMPARISONS.items():
    op(f"{_name}.Tensor {_name}.Scalar", Operands.COMPARED)(_function)
for _name, _function in _ROUNDINGS.items():
    exact_op(_name)(_rounding(_function))
for _name in _PREDICATES.split():
    exact_op(_name)(getattr(xp, _name))
exact_op("nextafter")(xp.nextafter)
promoting_op("polygamma")(special.polygamma)
promoting_op("bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar")(_binary(xp.left_shift))
promoting_op("bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar")(
    _binary(xp.right_shift)
)


def scaled(x: Any, factor: Any) -> Any:
    is_one = type(factor) in (bool, int, float) and factor == 1
    return x if is_one else xp.multiply(x, converted(factor, x.dtype))


@promoting_op("add.Tensor add.Scalar")
def add(a: Any, b: Any, alpha: Any, *, dtype: DType) -> Tensor:
    a, b = _operands(dtype, a, b)
    return xp.add(a, scaled(b, alpha))


@promoting_op("sub.Tensor sub.Scalar")
def subtract(a: Any, b: Any, alpha: Any, *, dtype: DType) -> Tensor:
    a, b = _operands(dtype, a, b)
    return xp.subtract(a, scaled(b, alpha))


def _divisor(x: Any, dtype: DType) -> Any:
    """NumPy gives 0 where an integer is divided by zero, and PyTorch raises an error."""
    (x,) = _operands(dtype, x)
    if dtypes.is_inexact(dtype) or (isinstance(x, np.ndarray) and x != 0):
        return x
    return checked(x, x != 0, "CheckZeroDivisor")


@promoting_op("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(a: Any, b: Any, *, dtype: DType) -> Tensor:
    return xp.remainder(*_operands(dtype, a, _divisor(b, dtype)))


@promoting_op("fmod.Tensor fmod.Scalar")
def truncated_remainder(a: Any, b: Any, *, dtype: DType) -> Tensor:
    return xp.fmod(*_operands(dtype, a, _divisor(b, dtype)))


@promoting_op("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor")
def divide(a: Any, b: Any, rounding_mode: str | None = None, *, dtype: DType) -> Tensor:
    a, b = _operands(dtype, a, _divisor(b, dtype))
    if rounding_mode == "floor":
        return xp.floor_divide(a, b)
    if not dtypes.is_inexact(dtype):
        return arithmetic.truncated_quotient(a, b)
    return xp.trunc(xp.divide(a, b)) if rounding_mode else xp.divide(a, b)


@promoting_op("prims.fma")
def multiply_add(a: Any, b: Any, c: Any, *, dtype: DType) -> Tensor:
    a, b, c = _operands(dtype, a, b, c)
    return xp.add(xp.multiply(a, b), c)


@promoting_op("floor_divide floor_divide.Scalar")
def floor_divide(a: Any, b: Any, *, dtype: DType) -> Tensor:
    return divide(a, b, "floor", dtype=dtype)


@promoting_op("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def power(x: Any, y: Any, *, dtype: DType) -> Tensor:
    if dtype == BOOL:
        return xp.logical_or(x, xp.logical_not(y))
    if not dtypes.is_float(dtype):
        return arithmetic.integer_power(*map(xp.asarray, _operands(dtype, x, y)))
    if type(y) in (int, float) and y in _SIMPLE_POWERS:
        return _SIMPLE_POWERS[y](x)
    return xp.power(*_operands(dtype, x, y))


# PyTorch's kernels compute these exponents by their own formulas.
_SIMPLE_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: xp.sqrt,
    -0.5: lambda x: 1 / xp.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@exact_op("sign")
def sign(x: Tensor) -> Tensor:
    """Unlike NumPy's, the sign of NaN is 0."""
    return x if x.dtype == BOOL else xp.where(xp.isnan(x), 0, xp.sign(x))


@promoting_op("clamp clamp.Tensor hardtanh")
def clamp(x: Tensor, low: Any, high: Any) -> Tensor:
    x = x if low is None else xp.maximum(x, converted(low, x.dtype))
    return x if high is None else xp.minimum(x, converted(high, x.dtype))


@exact_op("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def where(condition: Tensor, a: Any, b: Any, *, dtype: DType) -> Tensor:
    return xp.where(condition, converted(a, dtype), converted(b, dtype))


@exact_op("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return xp.where(mask, converted(value, x.dtype), x)


@op("gelu")
def gelu(x: Tensor, approximate: str) -> Tensor:
    return nn.gelu(x, approximate == "tanh")


@op("gelu_backward")
def gelu_backward(gradient: Tensor, x: Tensor, approximate: str) -> Tensor:
    return pulled_back(lambda x: gelu(x, approximate), [x], gradient)[0]


@op("elu")
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    below = alpha * xp.expm1(scaled(xp.where(x > 0, 0, x), input_scale))
    y: Tensor = scaled(xp.where(x > 0, x, below), scale)
    return y


@exact_op("_to_copy prims.convert_element_type clone alias detach lift_fresh lift_fresh_copy")
def unchanged(x: Tensor) -> Tensor:
    """The cast that follows every rule does all that these ops do."""
    return x


@exact_op("copy")
def copy(x: Tensor, source: Any) -> Tensor:
    return xp.broadcast_to(converted(source, x.dtype), x.shape)


@exact_op("view.dtype")
def reinterpret(x: Tensor, *, dtype: DType) -> Tensor:
    return bind(ops.bitcast, x, dtype=dtype)


def pulled_back(
    function: Callable[..., Tensor], operands: list[Tensor], gradient: Tensor
) -> tuple[Tensor, ...]:
    """Returns the gradient of each operand. A backward op is written with this and its forward."""
    from npujit.transforms import vjp  # It is slow to load, and inference never needs it.

    gradients: tuple[Tensor, ...] = vjp(function, *operands)[1](gradient)
    return gradients
