"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from npujit import numpy as xp
from npujit.lowering.ir import ops
from npujit.runtime.base.dtypes import Shape
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.tracing.bind import bind, named_op
from npujit.tracing.promotion import as_inexact, operand
from npujit.tracing.tensor import Operand, Tensor


def _normalisation(
    op_type: str, normalise: Callable[..., Tensor], x: Operand, shape: Shape, **parameters: Any
) -> Tensor:
    """`normalise(x, **statistics) * weight + bias`, with each given parameter put in `shape`."""
    given = {name: operand(p) for name, p in parameters.items() if p is not None}
    lengths = [n for n in shape if n != 1]
    for name, parameter in given.items():
        if [n for n in parameter.shape if n != 1] not in ([], lengths):
            raise ShapeError(
                f"{op_type}: {name} has shape {parameter.shape}, but an input of shape {x.shape} "
                f"needs one of shape ({shape[0]},)."
            )

    def body(x: Tensor, *values: Tensor) -> Tensor:
        shaped = {
            name: value.reshape(shape if value.size > 1 else value.shape)
            for name, value in zip(given, values, strict=True)
        }
        weight, bias = shaped.pop("weight", None), shaped.pop("bias", None)
        y = normalise(x, **shaped)
        y = y if weight is None else y * weight
        return y if bias is None else y + bias

    return named_op(op_type, body, x, *given.values())


def inverse_root_mean_square(x: Tensor, axis: Any, eps: float) -> Tensor:
    return 1 / xp.sqrt(xp.mean(x * x, axis, keepdims=True) + eps)


def centred(x: Tensor, axis: Any) -> Tensor:
    """Subtracts the mean, and then what its rounding left over.

    A normalisation divides by the spread. Of flat data, it would blow that remainder up to 1.
    """
    nearly = x - bind(ops.stop_gradient, xp.mean(x, axis, keepdims=True))
    return nearly - xp.mean(nearly, axis, keepdims=True)


def standardised(x: Tensor, axis: Any, eps: float) -> Tensor:
    deviations = centred(x, axis)
    return deviations * inverse_root_mean_square(deviations, axis, eps)


def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
    """Gives the last axis mean 0 and variance 1, then scales and shifts it."""
    x = as_inexact(x)
    return _normalisation(
        "LayerNorm", lambda x: standardised(x, -1, eps), x, x.shape[-1:], weight=weight, bias=bias
    )


def rms_norm(x: Any, weight: Any = None, eps: float = 1e-6) -> Tensor:
    """Divides by the root mean square of the last axis, then scales it."""

    def normalise(x: Tensor) -> Tensor:
        return x * inverse_root_mean_square(x, -1, eps)

    x = as_inexact(x)
    return _normalisation("RmsNorm", normalise, x, x.shape[-1:], weight=weight)


def batch_norm(
    x: Any,
    mean: Any = None,
    var: Any = None,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel, axis 1, by `mean` and `var`, or else by the batch's own."""
    x = as_inexact(x)
    if x.ndim < 2:
        raise ShapeError(
            f"BatchNorm needs an input (batch, channels, ...), and got shape {x.shape}."
        )
    if (mean is None) != (var is None):
        raise ArgumentError("BatchNorm takes both mean and var, or neither to use the batch's own.")

    def normalise(x: Tensor, mean: Any = None, var: Any = None) -> Tensor:
        if mean is None:
            return standardised(x, (0, *range(2, x.ndim)), eps)
        return xp.subtract(x, mean) * (1 / xp.sqrt(var + eps))

    shape = (x.shape[1], *[1] * (x.ndim - 2))
    # The operands are in the order of ONNX and of the vendor, which fusion patterns rely on.
    return _normalisation(
        "BatchNorm", normalise, x, shape, weight=weight, bias=bias, mean=mean, var=var
    )
