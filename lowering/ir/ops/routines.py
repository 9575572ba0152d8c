"""Defines the Fourier transform and the factorisations, which a numerical library would provide.

Each works on the last axes of its operands, whose leading axes are one batch. None fails: what
cannot be computed is NaN or infinite. `passes/routines` writes them with the other primitives.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops.requirements import require
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, FLOAT64, INT64, NDArray, TensorType
from npujit.runtime.base.sizes import is_symbolic


def _fft_type(x: TensorType) -> TensorType:
    """The op is the forward transform of the last axis, unscaled."""
    fits = dtypes.is_complex(x.dtype) and len(x.shape) > 0 and not is_symbolic(x.shape[-1])
    require(fits and x.shape[-1] > 0, "fft", "complex rows of a fixed length", x)
    return x


def _require_matrices(op: str, a: TensorType, fits: Callable[[int, int], bool]) -> None:
    is_fixed = len(a.shape) >= 2 and not is_symbolic(*a.shape[-2:])
    is_valid = is_fixed and dtypes.real_of(a.dtype) in (FLOAT32, FLOAT64) and fits(*a.shape[-2:])
    require(is_valid, op, "matrices of another shape or dtype", a)


def _cholesky_type(a: TensorType) -> TensorType:
    """The op reads the lower triangle, and gives the lower factor."""
    _require_matrices("cholesky", a, lambda m, n: m == n)
    return a


def _cholesky(a: NDArray) -> NDArray:
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return np.stack([*map(_cholesky, a)]) if a.ndim > 2 else np.tril(np.full_like(a, np.nan))


def _lu_type(a: TensorType) -> list[TensorType]:
    """The op gives L and U in one matrix, LAPACK's row swaps, and the order: `a[order] = L U`."""
    _require_matrices("lu", a, lambda m, n: True)
    *batch, m, n = a.shape
    return [a, TensorType((*batch, min(m, n)), INT64), TensorType((*batch, m), INT64)]


def _lu(a: NDArray) -> list[NDArray]:
    types = _lu_type(TensorType(a.shape, a.dtype))
    count, (m, n) = int(np.prod(a.shape[:-2])), a.shape[-2:]
    lu, each = a.reshape(count, m, n).copy(), np.arange(count)
    swaps, order = np.empty((count, min(m, n)), INT64), np.tile(np.arange(m), (count, 1))
    for j in range(min(m, n)):
        column = lu[:, j:, j]
        swaps[:, j] = row = j + np.argmax(abs(column.real) + abs(column.imag), axis=1)
        for x in (lu, order):
            x[each, j], x[each, row] = x[each, row], x[each, j]
        pivot = lu[:, j, j, None]
        lu[:, j + 1 :, j] /= np.where(pivot == 0, 1, pivot)
        lu[:, j + 1 :, j + 1 :] -= lu[:, j + 1 :, j, None] * lu[:, None, j, j + 1 :]
    return [x.reshape(type.shape) for x, type in zip([lu, swaps, order], types, strict=True)]


def _triangular_solve_type(a: TensorType, b: TensorType, lower: bool, unit: bool) -> TensorType:
    """The op solves `a x = b`. It reads one triangle, and with `unit` not even its diagonal."""
    _require_matrices("triangular_solve", a, lambda m, n: m == n)
    fits = a.shape[:-1] == b.shape[:-1] and a.dtype == b.dtype
    require(fits, "triangular_solve", f"right-hand sides for {a}", b)
    return b


def _triangular_solve(a: NDArray, b: NDArray, lower: bool, unit: bool) -> NDArray:
    x, n = b.copy(), a.shape[-1]
    for j in range(n) if lower else reversed(range(n)):
        solved = slice(j) if lower else slice(j + 1, n)
        x[..., j, None, :] -= a[..., j, None, solved] @ x[..., solved, :]
        if not unit:
            x[..., j, :] /= a[..., j, j, None]
    return x


def _lu_solve_type(a: TensorType, lu: TensorType, b: TensorType, transposed: bool) -> TensorType:
    """The op solves `a x = b`, or with the transpose of `a`, where `a = L U` without pivoting.

    It computes with `lu` alone, and its derivative goes to `a` alone, which is far less work.
    """
    require(a == lu, "lu_solve", f"the factors of {a}", lu)
    return _triangular_solve_type(lu, b, True, True)


def _lu_solve(a: NDArray, lu: NDArray, b: NDArray, transposed: bool) -> NDArray:
    lu = lu.mT if transposed else lu
    halfway = _triangular_solve(lu, b, lower=True, unit=not transposed)
    return _triangular_solve(lu, halfway, lower=False, unit=transposed)


def _basis_type(a: TensorType, complete: bool) -> TensorType:
    return TensorType((*a.shape[:-1], a.shape[-2]), a.dtype) if complete else a


def _values_type(a: TensorType) -> TensorType:
    return TensorType((*a.shape[:-2], a.shape[-1]), dtypes.real_of(a.dtype))


def _square_type(a: TensorType) -> TensorType:
    return TensorType((*a.shape[:-2], a.shape[-1], a.shape[-1]), a.dtype)


def _qr_type(a: TensorType, complete: bool) -> list[TensorType]:
    """The op takes tall matrices, and gives Q and a square R, with LAPACK's signs."""
    _require_matrices("qr", a, lambda m, n: m >= n)
    return [_basis_type(a, complete), _square_type(a)]


def _qr(a: NDArray, complete: bool) -> list[NDArray]:
    q, r = np.linalg.qr(a, "complete" if complete else "reduced")
    return [q, r[..., : a.shape[-1], :]]


def _eigh_type(a: TensorType) -> list[TensorType]:
    """The op takes finite Hermitian matrices, and gives ascending values and their vectors."""
    _require_matrices("eigh", a, lambda m, n: m == n)
    return [_values_type(a), a]


def _svd_type(a: TensorType, complete: bool) -> list[TensorType]:
    """The op takes finite tall matrices, and gives U, descending values and V's adjoint."""
    _require_matrices("svd", a, lambda m, n: m >= n)
    return [_basis_type(a, complete), _values_type(a), _square_type(a)]


def _finite(a: NDArray) -> Any:
    """LAPACK may never return from an infinity."""
    return np.where(np.isfinite(a), a, 0)


def _eigh(a: NDArray) -> list[NDArray]:
    return [*np.linalg.eigh(_finite(a))]


def _svd(a: NDArray, complete: bool) -> list[NDArray]:
    return [*np.linalg.svd(_finite(a), full_matrices=complete)]


fft = Op("fft", Kind.ROUTINE, "FFT", _fft_type, lambda x: np.fft.fft(x))
cholesky = Op("cholesky", Kind.ROUTINE, "Cholesky", _cholesky_type, _cholesky)
lu = Op("lu", Kind.ROUTINE, "Lu", _lu_type, _lu)
triangular_solve = Op(
    "triangular_solve",
    Kind.ROUTINE,
    "MatrixTriangularSolve",
    _triangular_solve_type,
    _triangular_solve,
)
lu_solve = Op("lu_solve", Kind.ROUTINE, "LuSolve", _lu_solve_type, _lu_solve)
qr = Op("qr", Kind.ROUTINE, "Qr", _qr_type, _qr)
eigh = Op("eigh", Kind.ROUTINE, "SelfAdjointEig", _eigh_type, _eigh)
svd = Op("svd", Kind.ROUTINE, "Svd", _svd_type, _svd)
