"""Converts between floats and HiF8, the 950's tapered 8-bit float.

NumPy has no dtype for it, so an array of HiF8 is one of uint8 codes, as in the vendor's PyTorch.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from npujit.numpy.selection import where
from npujit.runtime.base import number_formats
from npujit.runtime.base.dtypes import FLOAT32, NDArray
from npujit.runtime.base.errors import DTypeError
from npujit.runtime.base.number_formats import HIFLOAT8_INFINITY, HIFLOAT8_NAN
from npujit.tracing.bind import named_op, tensor
from npujit.tracing.promotion import as_float, operand
from npujit.tracing.tensor import Tensor

__all__ = ["from_hifloat8", "to_hifloat8"]

_SIGN_BIT = 0x80
# A tie has at most 4 mantissa bits, and goes away from zero. So no lower bit of a float32 counts.
_IGNORED_BITS = 19


def to_hifloat8(x: Any, /, *, saturate: bool = False) -> Tensor:
    """Returns the uint8 codes of the nearest HiF8 values. Ties go away from zero.

    With `saturate`, a finite value that is too large gives 32768, and not infinity.
    """

    def body(x: Tensor) -> Tensor:
        bits = x.view(f"u{x.itemsize}")
        if x.dtype != FLOAT32:  # Truncating first keeps a float64 on its side of a tie.
            single = (bits >> 29 << 29).view(x.dtype).astype(FLOAT32)
            bits = where(x - x == 0, single.clip(-1e38, 1e38), single).view(np.uint32)
        codes = tensor(_codes(saturate))[bits >> _IGNORED_BITS]
        return where(x != x, HIFLOAT8_NAN, codes)

    return named_op(number_formats.TO_HIFLOAT8, body, as_float(x))


def from_hifloat8(codes: Any, /) -> Tensor:
    """Returns the float32 values that uint8 codes stand for."""
    codes = operand(codes)
    if codes.dtype != np.uint8:
        raise DTypeError(f"from_hifloat8 takes the uint8 codes of to_hifloat8, not {codes.dtype}.")
    return named_op(number_formats.FROM_HIFLOAT8, lambda codes: tensor(_values())[codes], codes)


def _sizes() -> NDArray:
    """Returns the value of each code with no sign. That of infinity is the one it displaces."""
    sizes = [0.0, *(2.0 ** (code - 23) for code in range(1, 8))] + [0.0] * (_SIGN_BIT - 8)
    for prefix, exponent_bits, mantissa_bits in number_formats.HIFLOAT8_TAPERS:
        width = exponent_bits + mantissa_bits
        leading_one = (1 << exponent_bits) // 2
        for fields in range(1 << width):
            stored, mantissa = divmod(fields, 1 << mantissa_bits)
            exponent = -stored if stored >= leading_one else leading_one + stored
            sizes[prefix << width | fields] = math.ldexp(1 + mantissa / 2**mantissa_bits, exponent)
    return np.array(sizes, FLOAT32)


@functools.cache
def _values() -> NDArray:
    sizes = _sizes()
    sizes[HIFLOAT8_INFINITY] = np.inf
    values = np.concatenate([sizes, -sizes])
    values[HIFLOAT8_NAN] = np.nan
    return values


@functools.cache
def _codes(saturate: bool) -> NDArray:
    """Returns the code for each pattern of a float32's leading bits."""
    sizes = _sizes()
    ascending = np.argsort(sizes)
    ties = (sizes[ascending[:-1]] + sizes[ascending[1:]]) / 2
    patterns = np.arange(1 << (31 - _IGNORED_BITS), dtype=np.uint32) << _IGNORED_BITS
    codes = ascending[np.searchsorted(ties.view(np.uint32), patterns, side="right")]
    if saturate:
        codes[(codes == HIFLOAT8_INFINITY) & np.isfinite(patterns.view(FLOAT32))] = ascending[-2]
    negated = np.where(codes == 0, 0, codes | _SIGN_BIT)
    return np.concatenate([codes, negated]).astype(np.uint8)
