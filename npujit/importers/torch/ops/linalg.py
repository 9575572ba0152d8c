"""The rules for inverses, determinants and linear systems. A singular matrix is an error."""

from __future__ import annotations

from collections.abc import Sequence

from npujit import numpy as xp
from npujit.importers.torch.ops.registry import op
from npujit.numpy import linalg
from npujit.runtime.base import sizes
from npujit.tracing.tensor import Tensor


def _no_errors(a: Tensor) -> Tensor:
    """Returns torch's `info`, which has a code for each matrix."""
    return xp.zeros(a.shape[:-2], int)


@op("linalg_inv_ex")
def inverse(a: Tensor, check_errors: bool) -> Sequence[Tensor]:
    return linalg.inv(a), _no_errors(a)


@op("linalg_cholesky_ex")
def cholesky(a: Tensor, upper: bool, check_errors: bool) -> Sequence[Tensor]:
    return linalg.cholesky(a, upper=upper), _no_errors(a)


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
