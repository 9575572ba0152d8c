"""Hermitian eigenvalues and singular values. Matrices come in, and sorted factors go out.

A small matrix is rotated as it is. A larger one is first reduced to three bands.
"""

from __future__ import annotations

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.passes.routines import bands, householder, jacobi
from npujit.lowering.passes.routines.householder import identity, squared
from npujit.lowering.passes.terms import Term, apply, concatenate, each, where
from npujit.runtime.base.dtypes import FLOAT64

_LARGEST_ROTATED = 48  # Up to here, rotations take a few milliseconds and far fewer kernels.


def _scale(largest: Term) -> Term:
    """Returns a power of two near it. Dividing by that is exact."""
    info = np.finfo(largest.dtype)
    exponent = each(ops.floor, each(ops.log2, each(ops.maximum, largest, info.smallest_normal)))
    return each(ops.power, 2, each(ops.minimum, exponent, info.maxexp - 1)).stored()


def eigh(a: Term) -> tuple[Term, Term]:
    scale = _scale(abs(a).max(1, 2))
    method = jacobi.diagonalised if a.shape[1] <= _LARGEST_ROTATED else _through_bands
    values, rows = method((a / scale).stored())
    matrix, order = values.positions(0), apply(ops.argsort, values)
    return values.take(matrix, order) * scale[:, 0], rows.take(matrix, order).mT


def _through_bands(a: Term) -> tuple[Term, Term]:
    diagonal, band, reflections = householder.tridiagonal(a)
    diagonal, band = diagonal.astype(FLOAT64), band.astype(FLOAT64)
    scale = _scale((abs(diagonal) + abs(band)).max(1))
    rows = bands.eigenvectors(diagonal / scale, band / scale).stored()
    # Rayleigh's quotients are free of the nudges that kept equal values apart.
    across = (rows[:, :, :-1] * rows[:, :, 1:] * band[:, None, :-1]).sum(2)
    values = ((rows.square() * diagonal[:, None]).sum(2) + 2 * across) / rows.square().sum(2)
    vectors = householder.times_q(reflections, rows.astype(a.dtype))
    return values[:, :, 0].astype(a.real.dtype), vectors


def svd(a: Term, complete: bool) -> tuple[Term, Term, Term]:
    """Rotates the rows of R until they are orthogonal. Their lengths are the singular values."""
    n, scale = a.shape[2], _scale(abs(a).max(1, 2))
    q, rows = householder.qr(a / scale, complete)
    basis = identity(a, n, n)
    if n > _LARGEST_ROTATED:  # This does most of the work. Rotations restore what squaring loses.
        basis = eigh(rows @ rows.mH)[1].mH[:, ::-1].stored()
        rows = basis @ rows
    rows, basis = jacobi.orthogonalised(rows, basis)
    lengths = squared(rows).sum(2)[:, :, 0].sqrt()
    matrix, order = lengths.positions(0), apply(ops.argsort, -lengths)
    u = q[:, :, :n] @ basis.take(matrix, order).mH
    u = concatenate([u, q[:, :, n:]], 2) if q.shape[2] > n else u
    # Dividing the rows by their lengths would fail for those of zeros. QR completes the basis.
    v, nearly_diagonal = householder.qr(rows.take(matrix, order).mH, complete=False)
    v = where(jacobi.diagonal(nearly_diagonal).real[:, None] < 0, -v, v)
    return u, lengths.take(matrix, order) * scale[:, 0], v.mH
