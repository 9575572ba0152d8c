"""Hermitian eigenvalues and singular values by Jacobi's rotations, for batches of matrices.

In round r, row i is rotated with row `(r - i) mod n`. So a round is one elementwise kernel, and n
rounds make a sweep over all pairs. A matrix that has converged is left as it is, so its result does
not depend on the others in its batch.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.passes.routines.householder import identity, qr, squared
from npujit.lowering.passes.terms import Term, apply, each, repeat, where
from npujit.runtime.base.dtypes import BOOL

_MOST_SWEEPS = 60  # Convergence is quadratic, and takes about 10.


class _Round(NamedTuple):
    """The pairs of one round. All its indices broadcast to `[batch, n]`."""

    matrix: Term
    own: Term
    partner: Term

    def rotation(self, diagonal: Term, between: Term, is_needed: Term) -> Callable[[Term], Term]:
        """Returns the rotation of rows that makes `between` zero in each 2x2 Hermitian matrix."""
        size = where(is_needed, abs(between), 1)
        cotangent = (diagonal.take(self.matrix, self.partner) - diagonal) / (2 * size)
        is_positive = where(cotangent.equals(0), self.own < self.partner, cotangent > 0)
        tangent = where(is_needed, 1 / (abs(cotangent) + each(ops.hypot, 1, cotangent)), 0)
        secant = (1 + tangent.square()).sqrt()
        sine = (where(is_positive, tangent, -tangent) / secant * (between / size)).stored()
        # The cosine itself would round to 1 for small angles, and rows would grow.
        versine = (tangent.square() / (secant * (secant + 1))).stored()

        def rotate(x: Term) -> Term:
            partners = x.take(self.matrix, self.partner)
            return x - (versine[:, :, None] * x + sine[:, :, None] * partners)

        return rotate


_Step = Callable[[_Round, Term, Term], tuple[Term, Term, Term]]


def _sweeps(step: _Step, a: Term) -> list[Term]:
    """Repeats `step` on a matrix and on the product of its rotations, until none is needed."""
    batch, n, _ = a.shape

    def one_round(number: Term, is_busy: Term, a: Term, basis: Term) -> list[Term]:
        own = is_busy.positions(1)
        partner = where(own <= number, number - own, number + n - own)
        is_needed, a, basis = step(_Round(is_busy.positions(0), own, partner), a, basis)
        return [is_busy | is_needed, a, basis]

    def sweep(number: Term, _: Term, a: Term, basis: Term) -> list[Term]:
        is_busy, a, basis = repeat(n, one_round, a.full((batch, n), False, BOOL), a, basis)
        return [is_busy.max(0, 1).reshape() & (number < _MOST_SWEEPS), a, basis]

    return repeat(None, sweep, a.constant(True, BOOL), a, identity(a, n, n))[1:]


def _normalised(a: Term) -> tuple[Term, Term]:
    """Divides by a power of two, which is exact, so that the largest element is about 1."""
    largest, info = abs(a).max(1, 2), np.finfo(a.dtype)
    exponent = each(ops.floor, each(ops.log2, each(ops.maximum, largest, info.smallest_normal)))
    scale = each(ops.power, 2, each(ops.minimum, exponent, info.maxexp - 1)).stored()
    return a / scale, scale[:, 0]


def _diagonal(a: Term) -> Term:
    matrix, own = (a[:, 0].positions(axis) for axis in (0, 1))
    return a.take(matrix, own, own)


def eigh(a: Term) -> tuple[Term, Term]:
    epsilon = float(np.finfo(a.dtype).eps)

    def step(pairs: _Round, a: Term, basis: Term) -> tuple[Term, Term, Term]:
        matrix, own, partner = pairs
        diagonal = _diagonal(a).real.stored()
        # Rounding leaves `a` not quite Hermitian, and no rotation would remove the rest.
        between = (a.take(matrix, own, partner) + a.take(matrix, partner, own).conj()) / 2
        mean = (abs(diagonal) * abs(diagonal.take(matrix, partner))).sqrt()
        is_needed = own.differs(partner) & (abs(between) > epsilon * (mean + math.sqrt(epsilon)))
        rotate = pairs.rotation(diagonal, between, is_needed)
        return is_needed, rotate(rotate(a).stored().mH.stored()), rotate(basis)

    a, scale = _normalised(a)
    a, basis = _sweeps(step, a)
    values = _diagonal(a).real
    matrix, order = values.positions(0), apply(ops.argsort, values)
    return values.take(matrix, order) * scale, basis.take(matrix, order).mH


def svd(a: Term, complete: bool) -> tuple[Term, Term, Term]:
    """Rotates the rows of R until they are orthogonal, which is Hestenes's one-sided method."""
    n, epsilon = a.shape[2], float(np.finfo(a.dtype).eps)

    def step(pairs: _Round, rows: Term, basis: Term) -> tuple[Term, Term, Term]:
        matrix, own, partner = pairs
        squares = squared(rows).sum(2)[:, :, 0].stored()
        between = (rows * rows.take(matrix, partner).conj()).sum(2)[:, :, 0].stored()
        mean = squares.sqrt() * squares.take(matrix, partner).sqrt()
        is_needed = own.differs(partner) & (abs(between) > math.sqrt(n) * epsilon * mean)
        # A row that the rank leaves no room for would shrink for ever.
        is_needed &= each(ops.minimum, squares, squares.take(matrix, partner)) > epsilon**4
        rotate = pairs.rotation(squares, between, is_needed)
        return is_needed, rotate(rows), rotate(basis)

    a, scale = _normalised(a)
    q, r = qr(a, complete)
    rows, basis = _sweeps(step, r)
    lengths = squared(rows).sum(2)[:, :, 0].sqrt()
    matrix, order = lengths.positions(0), apply(ops.argsort, -lengths)
    u = q[:, :, :n] @ basis.take(matrix, order).mH
    if q.shape[2] > n:
        u = apply(ops.concatenate, u, q[:, :, n:], axis=2)
    # Dividing the rows by their lengths would fail for those of zeros. QR completes the basis.
    v, nearly_diagonal = qr(rows.take(matrix, order).mH, False)
    v = where(_diagonal(nearly_diagonal).real[:, None] < 0, -v, v)
    return u, lengths.take(matrix, order) * scale, v.mH
