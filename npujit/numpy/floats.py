"""Rounding, and functions of how a float is represented."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Op
from npujit.numpy.comparisons import isfinite, isinf, isnan
from npujit.numpy.complex_numbers import partwise
from npujit.numpy.datatypes import finfo
from npujit.numpy.selection import where
from npujit.numpy.ufuncs import Ufunc, composite, primitive
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import INT32, DType
from npujit.tracing.arguments import integer
from npujit.tracing.bind import bind, named_op, tensor
from npujit.tracing.promotion import as_float, cast, kind_of, operand
from npujit.tracing.tensor import Tensor, implements

__all__ = [
    "around", "ceil", "copysign", "fix", "floor", "frexp", "ldexp", "modf", "nan_to_num",
    "nextafter", "rint", "round", "signbit", "trunc",
]  # fmt: skip


def _rounding(op: Op) -> Ufunc:
    def compute(x: Tensor) -> Tensor:
        if kind_of(x) == "c":
            return partwise(compute, x)
        return bind(op, x) if kind_of(x) == "f" else tensor(x)

    return Ufunc(op.name, compute)


floor, ceil, trunc, rint = map(_rounding, (ops.floor, ops.ceil, ops.trunc, ops.rint))
copysign = primitive(ops.copysign)


@implements()
def fix(x: Any, out: None = None) -> Tensor:
    return trunc(x)


@implements("round", "around")
def round(a: Any, decimals: int = 0, out: None = None) -> Tensor:
    a, decimals = operand(a), integer("round", "decimals", decimals)
    if dtypes.is_integer(a.dtype) and decimals >= 0:
        return tensor(a)
    if decimals == 0:
        return rint(a)
    if kind_of(a) == "c":
        return partwise(lambda part: round(part, decimals), a)
    x, scale = tensor(as_float(a)), float(f"1e{abs(decimals)}")
    return (rint(x * scale) / scale if decimals > 0 else rint(x / scale) * scale).astype(a.dtype)


around = round


@composite("Signbit")
def signbit(x: Tensor) -> Tensor:
    return copysign(1, x) < 0


@composite()
def modf(x: Tensor) -> tuple[Tensor, Tensor]:
    whole = trunc(x)
    return copysign(where(isinf(x), 0, x - whole), x), whole


def _bits(x: Tensor) -> Tensor:
    return x.view(dtypes.integer(8 * x.itemsize))


@composite()
def nextafter(x: Tensor, towards: Tensor) -> Tensor:
    """Floats of one sign are ordered as their bits are."""
    bits = _bits(x)
    neighbour = where((x < towards) == (x > 0), bits + 1, bits - 1).view(x.dtype)
    smallest = copysign(np.asarray(finfo(x).smallest_subnormal), towards)
    moved = where(x == towards, towards, where(x == 0, smallest, neighbour))
    return where(isnan(x) | isnan(towards), math.nan, moved)


def _power_of_two(exponent: Tensor, dtype: DType) -> Tensor:
    """For exponents of normal numbers."""
    info = finfo(dtype)
    biased = exponent.astype(dtypes.integer(info.bits)) + int(info.maxexp - 1)
    return (biased << int(info.nmant)).view(dtype)


@composite("Frexp")
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    info = finfo(x)
    is_subnormal = abs(x) < info.smallest_normal
    normal = where(is_subnormal, x * 2.0**info.nmant, x)
    field = (_bits(abs(normal)) >> info.nmant).astype(INT32)
    exponent = field - (info.maxexp - 2) - is_subnormal.astype(INT32) * info.nmant
    exponent = where(isfinite(x) & (x != 0), exponent, 0)
    half = -exponent >> 1  # the whole scale may not be representable
    return x * _power_of_two(half, x.dtype) * _power_of_two(-exponent - half, x.dtype), exponent


@composite("Ldexp")
def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """Scales the fraction in two halves, so that only the second can round."""
    info, (fraction, own) = finfo(x), frexp(x)
    reach = 2 * -info.minexp - 2
    total = (exponent.clip(-2 * reach, 2 * reach) + own).clip(-reach, reach)
    half = total >> 1
    return fraction * _power_of_two(half, x.dtype) * _power_of_two(total - half, x.dtype)


@implements()
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Tensor:
    if not copy:
        x[...] = nan_to_num(x, True, nan, posinf, neginf)
        return tensor(x)
    x = operand(x)
    if kind_of(x) == "c":
        return partwise(lambda part: nan_to_num(part, True, nan, posinf, neginf), x)
    if kind_of(x) != "f":
        return tensor(x).copy()
    largest = dtypes.largest_finite(x.dtype)
    stand_ins = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf

    def body(x: Tensor, nan: Tensor, posinf: Tensor, neginf: Tensor) -> Tensor:
        return where(x != x, nan, where(x == math.inf, posinf, where(x == -math.inf, neginf, x)))

    return named_op("NanToNum", body, x, *(cast(value, x.dtype) for value in stand_ins))
