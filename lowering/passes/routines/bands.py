"""Eigenvectors of real tridiagonal matrices, by Cuppen's divide and conquer, in float64.

Two bands come in, whose elements are at most about 1, and the vectors go out as rows. The matrix is
cut into small ones, and each level then joins all neighbours at once. Where LAPACK deflates, which
would make shapes depend on data, poles and weights move by a few last places instead. The vectors
stay orthogonal by the method of Gu and Eisenstat (1995).
"""

from __future__ import annotations

import math

from npujit.lowering.ir import ops
from npujit.lowering.passes.routines import jacobi
from npujit.lowering.passes.terms import Term, apply, concatenate, each, padded, repeat, where
from npujit.runtime.base.dtypes import FLOAT64, INT64

_LARGEST_LEAF = 16
_PAST_ALL_VALUES = 8  # The padding has this eigenvalue, and so comes last.
_NEGLIGIBLE = 1e-32  # No pole or weight is smaller, so that no quotient or square overflows.
_NEAREST_ROOT = 1e-200  # No root is then this close to its pole.
_BISECTIONS = 62  # Each halves the count of floats between the bounds.


def eigenvectors(diagonal: Term, band: Term) -> Term:
    """`band[i]` joins rows `i` and `i + 1`. Its last entry is not read."""
    batch, n = diagonal.shape
    leaves = 2 ** math.ceil(math.log2(n / _LARGEST_LEAF))
    size = math.ceil(n / leaves)
    band = padded(band[:, : n - 1], 1, 0, leaves * size - n + 1)
    diagonal = padded(diagonal, 1, 0, leaves * size - n, _PAST_ALL_VALUES)
    values, rows = jacobi.diagonalised(_leaves(diagonal, band, size))
    while leaves > 1:
        leaves //= 2
        links = band.reshape(batch * leaves, 2 * size)[:, size - 1 : size]
        halves = rows.reshape(batch * leaves, 2, size, size)
        size *= 2
        values, rows = _joined(values.reshape(batch * leaves, size), halves, links)
    return rows[:, :n, :n]


def _leaves(diagonal: Term, band: Term, size: int) -> Term:
    """A cut takes out a matrix of rank one, which has the link on the diagonal too."""
    count = diagonal.shape[0] * (diagonal.shape[1] // size)
    before = padded(band[:, :-1], 1, 1, 0)
    diagonal, after, before = (x.reshape(count, size, 1) for x in (diagonal, band, before))
    row = diagonal.positions(1)
    column = row.mT
    diagonal -= where(row.equals(0), abs(before), 0) + where(row.equals(size - 1), abs(after), 0)
    beside = where(column.equals(row + 1), after, where(column.equals(row - 1), before, 0))
    return where(column.equals(row), diagonal, beside)


def _joined(values: Term, halves: Term, link: Term) -> tuple[Term, Term]:
    """Solves `diag(values) + z z^T`. Axis 1 runs over its roots, and axis 2 over its poles."""
    size = values.shape[1] // 2
    first, second = halves[:, 0], halves[:, 1]
    z = concatenate([first[:, :, size - 1], second[:, :, 0] * each(ops.copysign, 1, link)], 1)
    weights = each(ops.maximum, z.square() * abs(link), _NEGLIGIBLE**2).stored()

    group, order = values.positions(0), apply(ops.argsort, values)
    ascending, ranks = _distinct(values.take(group, order)), apply(ops.argsort, order)
    poles = ascending.take(group, ranks).stored()[:, None]
    origins, offsets = _roots(ascending[:, :, None], poles, weights[:, None])

    # These are the weights for which the computed roots are exact.
    distances = (poles - origins) - offsets
    is_own = distances.positions(1).equals(ranks[:, None])
    ratios = distances / where(is_own, 1, poles - ascending[:, :, None])
    exact = abs(ratios.reduce(ops.reduce_prod, 1)).sqrt()
    vectors = each(ops.copysign, exact, z[:, None]).stored() / distances
    vectors = (vectors / vectors.square().sum(2).sqrt()).stored()
    rows = concatenate([vectors[:, :, :size] @ first, vectors[:, :, size:] @ second], 2)
    return (origins + offsets)[:, :, 0], rows


def _bits(x: Term) -> Term:
    return apply(ops.bitcast, x, dtype=INT64)


def _from_bits(x: Term) -> Term:
    return apply(ops.bitcast, x, dtype=FLOAT64)


def _distinct(ascending: Term) -> Term:
    """Moves each value that repeats to the next float."""
    magnitudes, place = _bits(abs(ascending) + _NEGLIGIBLE), ascending.positions(1)
    keys = where(ascending < 0, -magnitudes, magnitudes) - place
    keys = apply(ops.cumulative, keys, axis=1, combine="maximum") + place
    return where(keys < 0, -_from_bits(-keys), _from_bits(keys)).stored()


def _roots(ascending: Term, poles: Term, weights: Term) -> tuple[Term, Term]:
    """Returns the nearer pole of each root, and the distance from it, which loses no digits."""

    def secular(origins: Term, offsets: Term) -> Term:
        return 1 + (weights / ((poles - origins) - offsets)).sum(2)

    following = concatenate([ascending[:, 1:], ascending[:, -1:]], 1)
    is_last = ascending.positions(1).equals(ascending.shape[1] - 1)
    reach = where(is_last, 2 * weights.sum(2), (following - ascending) / 2).stored()
    is_above = is_last | (secular(ascending, reach) >= 0)
    origins = where(is_above, ascending, following).stored()
    side = where(is_above, 1, reach.full(reach.shape, -1)).stored()

    def halve(_: Term, near: Term, far: Term) -> list[Term]:
        middle = near + each(ops.right_shift, far - near, 1)
        is_short = side * secular(origins, (side * _from_bits(middle)).stored()) < 0
        return [where(is_short, middle, near), where(is_short, far, middle)]

    _, far = repeat(_BISECTIONS, halve, _bits(reach.full(reach.shape, _NEAREST_ROOT)), _bits(reach))
    return origins, (side * _from_bits(far)).stored()
