"""The parts of complex numbers, and the functions that are not analytic in them.

Each takes real arrays too, as NumPy's does.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from npujit.lowering.ir import ops
from npujit.numpy.ufuncs import Ufunc
from npujit.tracing.bind import bind, named_op, tensor
from npujit.tracing.promotion import as_inexact, broadcast, cast, kind_of, operand
from npujit.tracing.tensor import Operand, Tensor, implements
from npujit.tracing.trace import as_view
from npujit.tracing.views import Step

__all__ = ["angle", "conj", "conjugate", "imag", "iscomplex", "isreal", "real"]


@implements()
def real(val: Any) -> Tensor:
    x = operand(val)
    if kind_of(x) != "c":
        return tensor(x)
    step = Step("real", real, lambda z, new: bind(ops.make_complex, new, imag(z)))
    return as_view(bind(ops.real, x), x, step)


@implements()
def imag(val: Any) -> Tensor:
    x = operand(val)
    if kind_of(x) != "c":
        return tensor(broadcast(cast(0, x.dtype), x.shape))
    step = Step("imag", imag, lambda z, new: bind(ops.make_complex, real(z), new))
    return as_view(bind(ops.imag, x), x, step)


def partwise(function: Callable[[Tensor], Tensor], x: Operand) -> Tensor:
    """Applies a function of real numbers to each part."""
    return bind(ops.make_complex, function(real(x)), function(imag(x)))


def conjugated(x: Operand) -> Tensor:
    if kind_of(x) != "c":
        return tensor(x)
    return named_op("Conj", lambda x: bind(ops.make_complex, real(x), -imag(x)), x)


conj = conjugate = Ufunc("conjugate", conjugated)


def magnitude(x: Operand) -> Tensor:
    if kind_of(x) != "c":
        return bind(ops.absolute, x)
    return named_op("ComplexAbs", lambda x: bind(ops.hypot, real(x), imag(x)), x)


def squared_magnitude(x: Tensor) -> Tensor:
    if kind_of(x) != "c":
        return bind(ops.square, x)
    return bind(ops.square, real(x)) + bind(ops.square, imag(x))


def direction(x: Operand) -> Tensor:
    """Returns `x / abs(x)`, or 0 for 0."""

    def body(x: Tensor) -> Tensor:
        length = magnitude(x)
        return partwise(lambda part: part / (length + (length == 0)), x)

    return named_op("Sign", body, x) if kind_of(x) == "c" else bind(ops.sign, x)


@implements()
def angle(z: Any, deg: bool = False) -> Tensor:
    radians = named_op("Angle", lambda x: bind(ops.arctan2, imag(x), real(x)), as_inexact(z))
    return radians * (180 / math.pi) if deg else radians


@implements()
def iscomplex(x: Any) -> Tensor:
    return imag(x) != 0


@implements()
def isreal(x: Any) -> Tensor:
    return imag(x) == 0
