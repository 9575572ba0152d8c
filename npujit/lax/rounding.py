"""Rounds floats to a format of any width. An array comes in, and one of its dtype goes out."""

from __future__ import annotations

import functools
from typing import Any

from npujit import numpy as xp
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import ArgumentError, DTypeError
from npujit.tracing.arguments import integer
from npujit.tracing.tensor import Tensor
from npujit.transforms.custom import custom_vjp, with_transpose

__all__ = ["reduce_precision"]


def reduce_precision(operand: Any, exponent_bits: int, mantissa_bits: int) -> Tensor:
    """Ties go to even. As in XLA, the format has no subnormal numbers, and gradients round too."""
    x = xp.asarray(operand)
    exponent_bits = integer("reduce_precision", "exponent_bits", exponent_bits)
    mantissa_bits = integer("reduce_precision", "mantissa_bits", mantissa_bits)
    if not dtypes.is_float(x.dtype) or x.itemsize < 2:
        raise DTypeError(
            f"reduce_precision takes floats of 16 bits or more, not {x.dtype}. Use astype first."
        )
    if exponent_bits < 1 or mantissa_bits < 0:
        raise ArgumentError(
            "reduce_precision needs exponent_bits of 1 or more and mantissa_bits of 0 or more, "
            f"not {exponent_bits} and {mantissa_bits}."
        )
    rounded = functools.partial(_rounded, exponent_bits, mantissa_bits)
    function = custom_vjp(rounded)
    function.defvjp(
        lambda x: (function(x), None), lambda _, g: (with_transpose(rounded, rounded, g),)
    )
    result: Tensor = function(x)
    return result


def _rounded(exponent_bits: int, mantissa_bits: int, x: Tensor) -> Tensor:
    """It works on the bits, so that no precision mode rounds a step of it."""
    own, width = xp.finfo(x.dtype), 8 * x.itemsize
    bits = x.view(dtypes.integer(width, signed=False))
    magnitude = bits & (2 ** (width - 1) - 1)
    infinity = (2**own.nexp - 1) << own.nmant
    result = magnitude
    if (dropped := own.nmant - mantissa_bits) > 0:
        is_odd = (magnitude >> dropped) & 1
        result = (magnitude + (2 ** (dropped - 1) - 1) + is_odd) >> dropped << dropped
    if exponent_bits < own.nexp:
        own_bias, bias = 2 ** (own.nexp - 1) - 1, 2 ** (exponent_bits - 1) - 1
        exponent = result >> own.nmant
        result = xp.where(exponent > own_bias + bias, infinity, result)
        result = xp.where(exponent <= own_bias - bias, 0, result)
    is_nan, sign = magnitude > infinity, bits ^ magnitude
    return xp.where(is_nan, bits, sign | result).view(x.dtype)
