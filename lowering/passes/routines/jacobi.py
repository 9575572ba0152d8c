"""Jacobi's rotations, which make small Hermitian matrices diagonal, or rows orthogonal.

In round r, row i is rotated with row `(r - i) mod n`. So a round is one elementwise kernel, and n
rounds make a sweep over all pairs. A matrix that has converged is left as it is, so its result does
not depend on the others in its batch. The elements that come in are at most about 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.passes.routines.householder import identity, squared
from npujit.lowering.passes.terms import Term, each, repeat, where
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


def _sweeps(step: _Step, a: Term, basis: Term) -> list[Term]:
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

    return repeat(None, sweep, a.constant(True, BOOL), a, basis)[1:]


def diagonal(a: Term) -> Term:
    matrix, own = (a[:, 0].positions(axis) for axis in (0, 1))
    return a.take(matrix, own, own)


def diagonalised(a: Term) -> tuple[Term, Term]:
    """Returns the eigenvalues in any order, and each one's vector as a row."""
    epsilon = float(np.finfo(a.dtype).eps)

    def step(pairs: _Round, a: Term, basis: Term) -> tuple[Term, Term, Term]:
        matrix, own, partner = pairs
        values = diagonal(a).real.stored()
        # Rounding leaves `a` not quite Hermitian, and no rotation would remove the rest.
        between = (a.take(matrix, own, partner) + a.take(matrix, partner, own).conj()) / 2
        mean = (abs(values) * abs(values.take(matrix, partner))).sqrt()
        is_needed = own.differs(partner) & (abs(between) > epsilon * (mean + math.sqrt(epsilon)))
        rotate = pairs.rotation(values, between, is_needed)
        return is_needed, rotate(rotate(a).stored().mH.stored()), rotate(basis)

    a, basis = _sweeps(step, a, identity(a, *a.shape[1:]))
    return diagonal(a).real, basis.conj()


def orthogonalised(rows: Term, basis: Term) -> list[Term]:
    """Rotates both alike, until `rows` are orthogonal. This is Hestenes's one-sided method."""
    epsilon = float(np.finfo(rows.dtype).eps)
    tolerance = math.sqrt(rows.shape[2]) * epsilon

    def step(pairs: _Round, rows: Term, basis: Term) -> tuple[Term, Term, Term]:
        matrix, own, partner = pairs
        squares = squared(rows).sum(2)[:, :, 0].stored()
        between = (rows * rows.take(matrix, partner).conj()).sum(2)[:, :, 0].stored()
        lengths = squares.sqrt(), squares.take(matrix, partner).sqrt()
        longer, shorter = each(ops.maximum, *lengths), each(ops.minimum, *lengths)
        # The shorter row may overlap the longer one by the rounding error of the whole matrix.
        limit = longer * (tolerance * shorter + epsilon)
        is_needed = own.differs(partner) & (abs(between) > limit)
        rotate = pairs.rotation(squares, between, is_needed)
        return is_needed, rotate(rows), rotate(basis)

    return _sweeps(step, rows, basis)
