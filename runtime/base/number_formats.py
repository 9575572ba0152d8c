"""The table of number formats that a CPU cannot compute in. A name goes in, and a row comes out.

A format is named as ml_dtypes names it. An element takes a whole byte or two in memory, with its
bits at the low end. Only files hold elements of under 8 bits packed.
"""

from __future__ import annotations

import math
from typing import NamedTuple


class FloatFormat(NamedTuple):
    """Describes a binary float. A code is the bits of a value, and has no sign bit here."""

    exponent_bits: int
    mantissa_bits: int
    bias: int
    infinity: int | None = None  # This is its code, if the format has one.
    nan: int | None = None  # This is the code that a cast gives. It may be that of -0.
    is_signed: bool = True  # The one format with no sign has no zero either.

    @property
    def sign_bit(self) -> int:
        return 1 << (self.exponent_bits + self.mantissa_bits)

    @property
    def bits(self) -> int:
        return self.is_signed + self.exponent_bits + self.mantissa_bits

    @property
    def largest_code(self) -> int:
        return (self.infinity or self.nan or self.sign_bit) - 1

    @property
    def overflow_code(self) -> int:
        """A value that rounds past the largest one becomes this."""
        return self.infinity or self.nan or self.largest_code

    @property
    def has_negative_zero(self) -> bool:
        return self.is_signed and self.nan != self.sign_bit

    @property
    def largest(self) -> float:
        exponent, mantissa = divmod(self.largest_code, 1 << self.mantissa_bits)
        return math.ldexp(1 + mantissa / 2**self.mantissa_bits, exponent - self.bias)


FLOATS = {
    "float16": FloatFormat(5, 10, bias=15, infinity=0x7C00, nan=0x7E00),
    "bfloat16": FloatFormat(8, 7, bias=127, infinity=0x7F80, nan=0x7FC0),
    "float8_e3m4": FloatFormat(3, 4, bias=3, infinity=0x70, nan=0x78),
    "float8_e4m3": FloatFormat(4, 3, bias=7, infinity=0x78, nan=0x7C),
    "float8_e4m3fn": FloatFormat(4, 3, bias=7, nan=0x7F),
    "float8_e4m3fnuz": FloatFormat(4, 3, bias=8, nan=0x80),
    "float8_e4m3b11fnuz": FloatFormat(4, 3, bias=11, nan=0x80),
    "float8_e5m2": FloatFormat(5, 2, bias=15, infinity=0x7C, nan=0x7E),
    "float8_e5m2fnuz": FloatFormat(5, 2, bias=16, nan=0x80),
    "float8_e8m0fnu": FloatFormat(8, 0, bias=127, nan=0xFF, is_signed=False),
    "float6_e2m3fn": FloatFormat(2, 3, bias=1),
    "float6_e3m2fn": FloatFormat(3, 2, bias=3),
    "float4_e2m1fn": FloatFormat(2, 1, bias=1),
}


class IntegerFormat(NamedTuple):
    bits: int
    is_signed: bool


INTEGERS = {
    "int4": IntegerFormat(4, is_signed=True),
    "uint4": IntegerFormat(4, is_signed=False),
    "int2": IntegerFormat(2, is_signed=True),
    "uint2": IntegerFormat(2, is_signed=False),
}

# These are the floats of at most 8 bits and the integers of under 8.
SMALL = (*(name for name, format in FLOATS.items() if format.bits <= 8), *INTEGERS)


class Taper(NamedTuple):
    """Describes a range of HiF8's exponents: a prefix, then the exponent, then the mantissa."""

    prefix: int
    exponent_bits: int  # The first is the exponent's sign. Its size has an implied leading 1.
    mantissa_bits: int


# HiF8 has no NumPy dtype, so its arrays are uint8. `npujit/numpy/hifloat8.py` converts them.
HIFLOAT8 = "hifloat8"
HIFLOAT8_CASTS = TO_HIFLOAT8, FROM_HIFLOAT8 = "CastToHiFloat8", "CastFromHiFloat8"  # op types
HIFLOAT8_TAPERS = (
    Taper(0b0001, 0, 3),
    Taper(0b001, 1, 3),
    Taper(0b01, 2, 3),
    Taper(0b10, 3, 2),
    Taper(0b11, 4, 1),
)
HIFLOAT8_INFINITY, HIFLOAT8_NAN = 0x6F, 0x80
