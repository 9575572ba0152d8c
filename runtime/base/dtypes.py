"""The element types that npujit computes with, and `TensorType`, which adds a shape.

A user's spelling of a dtype goes into `canonical`, and a supported NumPy dtype comes out.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npujit.runtime.base.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
NDArray: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)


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
    kind: str  # NumPy's letter, except that bfloat16 is an "f" too
    bits: int
    short: str


_SUPPORTED = {
    info.name: info
    for info in [
        Info("bool", "b", 8, "bool"),
        *(Info(f"int{bits}", "i", bits, f"i{bits}") for bits in (8, 16, 32, 64)),
        *(Info(f"uint{bits}", "u", bits, f"u{bits}") for bits in (8, 16, 32, 64)),
        *(Info(f"float{bits}", "f", bits, f"f{bits}") for bits in (16, 32, 64)),
        Info("bfloat16", "f", 16, "bf16"),
    ]
}


@functools.cache
def info(dtype: DType) -> Info:
    if dtype.name not in _SUPPORTED:
        raise DTypeError(
            f"npujit cannot compute with dtype {dtype}. "
            f"Convert the array to one of: {', '.join(_SUPPORTED)}."
        )
    return _SUPPORTED[dtype.name]


@functools.cache
def bfloat16() -> DType:
    import ml_dtypes  # slow to import, and most programs never need it

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def canonical(spelling: Any) -> DType:
    """Returns the supported, native-endian dtype that a user's dtype argument names."""
    if isinstance(spelling, str) and spelling == "bfloat16":
        return bfloat16()
    try:
        dtype: DType = np.dtype(spelling)
    except TypeError:
        raise DTypeError(f"{spelling!r} is not a dtype. Pass one such as np.float32.") from None
    info(dtype)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_float(dtype: DType) -> bool:
    return info(dtype).kind == "f"


def is_integer(dtype: DType) -> bool:
    return info(dtype).kind in "iu"


def is_narrow_float(dtype: DType) -> bool:
    """Returns whether it is float16 or bfloat16, which are stored in 16 bits, computed in 32."""
    return dtype.itemsize == 2 and is_float(dtype)


def integer(bits: int, *, signed: bool = True) -> DType:
    return np.dtype(f"{'i' if signed else 'u'}{bits // 8}")


def extremes(dtype: DType) -> tuple[float, float]:
    """Returns the lowest and the highest value of the dtype. For floats they are infinite."""
    if is_integer(dtype):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.inf, np.inf) if is_float(dtype) else (False, True)


def largest_finite(dtype: DType) -> float:
    return float.fromhex("0x1.fep127") if dtype.name == "bfloat16" else float(np.finfo(dtype).max)
