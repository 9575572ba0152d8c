"""Defines the matrix product, which is the Cube unit's work. Two operands give one result."""

from __future__ import annotations

from typing import Any

import numpy as np

from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops.requirements import require
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import NDArray, TensorType


def _matmul_type(a: TensorType, b: TensorType) -> TensorType:
    """The op takes `[..., m, k]` by `[..., k, n]` with the same leading axes, or by `[k, n]`."""
    fits = len(a.shape) >= 2 and len(b.shape) >= 2 and b.shape[:-2] in ((), a.shape[:-2])
    fits = fits and a.shape[-1] == b.shape[-2] and a.dtype == b.dtype
    require(fits, "matmul", "operands [..., m, k] and [..., k, n] of one dtype", a, b)
    return TensorType((*a.shape[:-1], b.shape[-1]), a.dtype)


def _matmul(a: NDArray, b: NDArray) -> Any:
    wide = dtypes.computed_in(a.dtype)
    return np.matmul(a.astype(wide, copy=False), b.astype(wide, copy=False)).astype(
        a.dtype, copy=False
    )


matmul = Op("matmul", Kind.CONTRACTION, "MatMul", _matmul_type, _matmul)
# Passes make this product where they spell a contraction out. A kernel that adds it to a sum may
# then use an FMA.
term = Op("term", Kind.ELEMENTWISE, "Mul", lambda a, b: a, np.multiply)
