"""Comparisons, logic, and tests of single elements."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Op
from npujit.numpy.selection import where
from npujit.numpy.ufuncs import Ufunc, composite
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, INT64
from npujit.tracing.bind import bind, tensor
from npujit.tracing.promotion import cast, is_weak, kind_of, operand
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Operand, Tensor, implements

__all__ = [
    "allclose", "array_equal", "equal", "greater", "greater_equal", "isclose", "isfinite", "isinf",
    "isnan", "isneginf", "isposinf", "less", "less_equal", "logical_and", "logical_not",
    "logical_or", "logical_xor", "not_equal",
]  # fmt: skip


def _comparison(op: Op) -> Ufunc:
    def compute(a: Operand, b: Operand) -> Tensor:
        if a.dtype == b.dtype:
            return bind(op, a, b)
        # int64 against uint64. Where one is negative the signs decide, and else the magnitudes.
        signs = [tensor(x) >= 0 for x in (a, b)]
        magnitudes = [cast(x, np.dtype(np.uint64)) for x in (a, b)]
        return where(signs[0] == signs[1], bind(op, *magnitudes), bind(op, *signs))

    return Ufunc(op.name, compute, _exact_integers)


def _exact_integers(a: Any, b: Any) -> tuple[Any, Any]:
    """Integers compare by value, even where a Python one does not fit the other's dtype."""
    if kind_of(a) in "fc" or kind_of(b) in "fc" or in_force().is_jax:  # JAX wraps it.
        return a, b
    a, b = (operand(x) if isinstance(x, Tensor) else x for x in (a, b))
    return _comparable(a, b), _comparable(b, a)


def _comparable(x: Any, other: Any) -> Any:
    if type(x) is not int:
        return x
    if not -(2**63) <= x < 2**64:
        return math.inf if x > 0 else -math.inf
    lowest, highest = dtypes.extremes(INT64 if is_weak(other) else other.dtype)
    return x if not is_weak(other) and lowest <= x <= highest else operand(x)


equal, not_equal = map(_comparison, (ops.equal, ops.not_equal))
less, less_equal = map(_comparison, (ops.less, ops.less_equal))
greater, greater_equal = map(_comparison, (ops.greater, ops.greater_equal))


def _logical(name: str, op: Op) -> Ufunc:
    return Ufunc(name, functools.partial(bind, op), lambda *xs: [cast(x, BOOL) for x in xs])


logical_and = _logical("logical_and", ops.bitwise_and)
logical_or = _logical("logical_or", ops.bitwise_or)
logical_xor = _logical("logical_xor", ops.bitwise_xor)
logical_not = _logical("logical_not", ops.invert)


@composite("IsNan")
def isnan(x: Tensor) -> Tensor:
    return x != x


@composite("IsInf")
def isinf(x: Tensor) -> Tensor:
    if kind_of(x) == "c":
        return isinf(x.real) | isinf(x.imag)
    return abs(x) == math.inf if kind_of(x) == "f" else x != x


@composite("IsFinite")
def isfinite(x: Tensor) -> Tensor:
    if kind_of(x) == "c":
        return isfinite(x.real) & isfinite(x.imag)
    return abs(x) < math.inf if kind_of(x) == "f" else x == x


@implements()
def isposinf(x: Any, out: None = None) -> Tensor:
    return equal(x, math.inf)


@implements()
def isneginf(x: Any, out: None = None) -> Tensor:
    return equal(x, -math.inf)


@implements()
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    a, b = (x if is_weak(x) else tensor(operand(x)) for x in (a, b))
    b = b * 1.0 if kind_of(b) not in "fc" else b
    close = (less_equal(abs(a - b), atol + rtol * abs(b)) & isfinite(b)) | equal(a, b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@implements()
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    return isclose(a, b, rtol, atol, equal_nan).all()


@implements()
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Tensor:
    a, b = operand(a1), operand(a2)
    if a.shape != b.shape:
        return tensor(operand(False))
    return (equal(a, b) | (isnan(a) & isnan(b)) if equal_nan else equal(a, b)).all()
