"""The element types that npujit computes with, and `TensorType`, which adds a shape.

A user's spelling of a dtype goes into `canonical`, and a supported NumPy dtype comes out.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npujit.runtime.base import number_formats
from npujit.runtime.base.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
NDArray: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)


class TensorType(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{info(self.dtype).short}[{','.join(map(str, self.shape))}]"


class Info(NamedTuple):
    name: str
    kind: str  # NumPy's letter, or for ml_dtypes' types the one that they should have
    bits: int
    short: str


_SUPPORTED = {
    info.name: info
    for info in [
        Info("bool", "b", 8, "bool"),
        *(Info(f"int{bits}", "i", bits, f"i{bits}") for bits in (8, 16, 32, 64)),
        *(Info(f"uint{bits}", "u", bits, f"u{bits}") for bits in (8, 16, 32, 64)),
        *(Info(f"float{bits}", "f", bits, f"f{bits}") for bits in (16, 32, 64)),
        *(Info(f"complex{bits}", "c", bits, f"c{bits}") for bits in (64, 128)),
        Info("bfloat16", "f", 16, "bf16"),
        *(
            Info(name, "f", format.bits, name.replace("float", "f").replace("_", ""))
            for name, format in number_formats.FLOATS.items()
            if name in number_formats.SMALL
        ),
        *(
            Info(name, name[0], format.bits, f"{name[0]}{format.bits}")
            for name, format in number_formats.INTEGERS.items()
        ),
    ]
}

# NumPy lacks these, and ml_dtypes has them.
EXTENSIONS = frozenset({"bfloat16", *number_formats.SMALL})


@functools.cache
def info(dtype: DType) -> Info:
    if dtype.name not in _SUPPORTED:
        raise DTypeError(
            f"npujit cannot compute with dtype {dtype}. "
            f"Convert the array to one of: {', '.join(_SUPPORTED)}."
        )
    return _SUPPORTED[dtype.name]


@functools.cache
def _extension(name: str) -> DType:
    import ml_dtypes  # slow to import, and most programs never need it

    dtype: DType = np.dtype(getattr(ml_dtypes, name))
    return dtype


def canonical(spelling: Any) -> DType:
    """Returns the supported, native-endian dtype that a user's dtype argument names."""
    if isinstance(spelling, str) and spelling in EXTENSIONS:
        return _extension(spelling)
    try:
        dtype: DType = np.dtype(spelling)
    except TypeError:
        raise DTypeError(f"{spelling!r} is not a dtype. Pass one such as np.float32.") from None
    info(dtype)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_float(dtype: DType) -> bool:
    return info(dtype).kind == "f"


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    """Returns whether it is a float or a complex number, and so can have a derivative."""
    return info(dtype).kind in "fc"


def real_of(dtype: DType) -> DType:
    """Returns the dtype of a complex number's parts. Any other dtype is its own."""
    parts: dict[DType, DType] = {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}
    return parts.get(dtype, dtype)


def complex_of(dtype: DType) -> DType:
    """Returns the narrowest complex dtype that holds an inexact one."""
    return COMPLEX128 if real_of(dtype) == FLOAT64 else COMPLEX64


def is_integer(dtype: DType) -> bool:
    return info(dtype).kind in "iu"


def is_narrow_float(dtype: DType) -> bool:
    """Returns whether it is float16 or bfloat16, which are stored in 16 bits, computed in 32."""
    return dtype.itemsize == 2 and is_float(dtype)


@functools.cache
def is_small(dtype: DType) -> bool:
    """Returns whether it is a float of at most 8 bits, or an integer of under 8."""
    return dtype.name in number_formats.SMALL


@functools.cache
def computed_in(dtype: DType) -> DType:
    """Returns the dtype that a CPU does the arithmetic of `dtype` in, which holds all of it."""
    if format := number_formats.INTEGERS.get(dtype.name):
        return integer(8, signed=format.is_signed)
    return FLOAT32 if dtype.name in number_formats.FLOATS else dtype


def integer(bits: int, *, signed: bool = True) -> DType:
    return np.dtype(f"{'i' if signed else 'u'}{bits // 8}")


@functools.cache
def extremes(dtype: DType) -> tuple[float, float]:
    """Returns the lowest and the highest value of the dtype, which are infinite if it has such."""
    name, kind, bits, _ = info(dtype)
    if kind in "biu":
        half = 1 << (bits - 1)
        return {"b": (False, True), "i": (-half, half - 1), "u": (0, 2 * half - 1)}[kind]
    format = number_formats.FLOATS.get(name)
    if format is None or format.infinity:
        return -np.inf, np.inf
    return -format.largest if format.is_signed else 2.0**-format.bias, format.largest


def largest_finite(dtype: DType) -> float:
    format = number_formats.FLOATS.get(dtype.name)
    return format.largest if format else float(np.finfo(dtype).max)
