"""The rules for factorisations, inverses and linear systems. A singular matrix is an error."""

from __future__ import annotations

from collections.abc import Sequence

from npujit import numpy as xp
from npujit.importers.torch.ops.registry import op
from npujit.numpy import linalg
from npujit.runtime.base import sizes
from npujit.tracing.tensor import Tensor


def _with_info(result: Tensor) -> Sequence[Tensor]:
    """Adds torch's `info`, a 0 for each matrix. It reads the result, so a bad matrix fails."""
    return result, xp.minimum(xp.sum(xp.isnan(result), (-2, -1)), 0)


@op("linalg_inv_ex")
def inverse(a: Tensor, check_errors: bool) -> Sequence[Tensor]:
    return _with_info(linalg.inv(a))


@op("linalg_cholesky_ex")
def cholesky(a: Tensor, upper: bool, check_errors: bool) -> Sequence[Tensor]:
    return _with_info(linalg.cholesky(a, upper=upper))


@op("_linalg_det")
def determinant(a: Tensor) -> Tensor:
    return linalg.det(a)


@op("_linalg_slogdet")
def log_determinant(a: Tensor) -> Sequence[Tensor]:
    return [*linalg.slogdet(a)]


@op("_linalg_solve_ex")
def solve(a: Tensor, b: Tensor, left: bool, check_errors: bool) -> Tensor:
    if b.ndim == 1 or sizes.same(b.shape, a.shape[:-1]):  # It is a batch of vectors.
        return linalg.solve(a, b[..., None])[..., 0]
    return linalg.solve(a, b) if left else linalg.solve(a.mT, b.mT).mT


@op("linalg_solve_triangular")
def solve_triangular(a: Tensor, b: Tensor, upper: bool, left: bool, is_unit: bool) -> Tensor:
    if left:
        return linalg.solve_triangular(a, b, lower=not upper, unit_diagonal=is_unit)
    return solve_triangular(a.mT, b.mT, not upper, True, is_unit).mT


@op("linalg_qr")
def qr(a: Tensor, mode: str) -> Sequence[Tensor]:
    """With the mode "r", torch leaves Q empty."""
    return (xp.zeros(0), linalg.qr(a, mode)) if mode == "r" else linalg.qr(a, mode)


@op("_linalg_eigh")
def eigh(a: Tensor, triangle: str, with_vectors: bool) -> Sequence[Tensor]:
    return linalg.eigh(a, triangle)


@op("_linalg_svd")
def svd(a: Tensor, is_full: bool, with_vectors: bool, driver: str | None) -> Sequence[Tensor]:
    factors: Sequence[Tensor] = linalg.svd(a, is_full and with_vectors)
    return factors
