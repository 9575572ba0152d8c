"""The rules for inverses, determinants and linear systems. A singular matrix is an error."""

from __future__ import annotations

from collections.abc import Sequence

from npujit import numpy as xp
from npujit.importers.torch.ops.registry import op
from npujit.numpy import linalg
from npujit.runtime.base import sizes
from npujit.tracing.tensor import Tensor


def _with_info(result: Tensor) -> Sequence[Tensor]:
    """Adds torch's `info`, a 0 for each matrix. It reads the result, so a bad matrix still fails."""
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
