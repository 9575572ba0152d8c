"""Defines the ops between complex numbers and their parts. No kernel sees them.

`passes/complex` turns each complex value into two real ones, and so removes them.
"""

from __future__ import annotations

import numpy as np

from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops.requirements import require
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, FLOAT64, NDArray, TensorType


def _part_type(x: TensorType) -> TensorType:
    require(dtypes.is_complex(x.dtype), "real or imag", "complex numbers", x)
    return TensorType(x.shape, dtypes.real_of(x.dtype))


def _joined_type(real: TensorType, imag: TensorType) -> TensorType:
    fits = real == imag and real.dtype in (FLOAT32, FLOAT64)
    require(fits, "make_complex", "float32 or float64 parts of one type", real, imag)
    return TensorType(real.shape, dtypes.complex_of(real.dtype))


def _joined(real: NDArray, imag: NDArray) -> NDArray:
    """`real + 1j * imag` would turn an infinite part into NaN."""
    result = np.empty(real.shape, dtypes.complex_of(real.dtype))
    result.real, result.imag = real, imag
    return result


real = Op("real", Kind.ELEMENTWISE, "Real", _part_type, np.real)
imag = Op("imag", Kind.ELEMENTWISE, "Imag", _part_type, np.imag)
make_complex = Op("make_complex", Kind.ELEMENTWISE, "Complex", _joined_type, _joined)
