"""Arithmetic on Python ints that are traced, and so are held in 64 bits.

An operator's operands and its int64 result come in. The result goes out with a check, which raises
when the program runs if Python would have given another number, or none.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit.runtime.base.dtypes import INT64
from npujit.tracing.bind import tensor
from npujit.tracing.promotion import cast, checked, kind_of
from npujit.tracing.tensor import Tensor

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_OVERFLOW = "CheckIntegerArithmetic"


def _largest_base(exponent: int) -> int:
    if exponent < 2:
        return _HIGHEST
    estimate: int = round(_HIGHEST ** (1 / exponent))
    return estimate if estimate**exponent <= _HIGHEST else estimate - 1


_LARGEST_BASES = np.array([_largest_base(exponent) for exponent in range(64)])


def _power_fits(base: Tensor, exponent: Tensor, _: Tensor) -> Tensor:
    largest = tensor(_LARGEST_BASES)[exponent.clip(0, len(_LARGEST_BASES) - 1)]
    return (exponent <= 1) | ((base <= largest) & (base >= -largest))


def _product_fits(a: Tensor, b: Tensor, product: Tensor) -> Tensor:
    """Dividing undoes a product that did not wrap, and also -1 times the lowest, which did."""
    return (a == 0) | ((product // a == b) & ((a != -1) | (b != _LOWEST)))


# Each takes the operands and the wrapped result, and says whether that is the exact one.
_FITS: dict[str, Callable[..., Tensor]] = {
    "add": lambda a, b, total: (total < a) == (b < 0),
    "subtract": lambda a, b, difference: (difference > a) == (b < 0),
    "multiply": _product_fits,
    "floor_divide": lambda a, b, _: (a != _LOWEST) | (b != -1),
    "power": _power_fits,
    "left_shift": lambda a, count, shifted: shifted >> count == a,
    "negative": lambda a, _: a != _LOWEST,
    "absolute": lambda a, _: a != _LOWEST,
}
# Each takes the second operand, and says whether Python accepts it.
_ACCEPTS: dict[str, Callable[[Any], Any]] = {
    "floor_divide": lambda divisor: divisor != 0,
    "remainder": lambda divisor: divisor != 0,
    "left_shift": lambda count: count >= 0,
    "right_shift": lambda count: count >= 0,
}


def exact(name: str, result: Tensor, operands: Sequence[Any]) -> Tensor:
    """`result`, if it is what Python's operator of that name gives."""
    if name in _ACCEPTS:
        result = checked(result, _ACCEPTS[name](operands[1]), "CheckDivisor")
    if name in _FITS:
        integers = [tensor(cast(x, INT64)) for x in operands]
        result = checked(result, _FITS[name](*integers, result), _OVERFLOW)
    return result


def from_float(x: Tensor) -> Tensor:
    """A whole number as an int64, if it fits."""
    if kind_of(x) != "f":
        return x.astype(INT64)
    return checked(x.astype(INT64), (x >= float(_LOWEST)) & (x < -float(_LOWEST)), _OVERFLOW)
