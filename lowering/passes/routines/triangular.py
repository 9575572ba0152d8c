"""Cholesky and LU factorisations, and substitution. Batches of matrices come in and go out.

A matrix is cut into a few panels. Inside one, a loop finds a row at each step from those before
it. Between panels one product does most of the work.
"""

from __future__ import annotations

import math

from npujit.lowering.ir import ops
from npujit.lowering.passes.terms import Term, apply, concatenate, repeat, where
from npujit.runtime.base.dtypes import INT64

_NARROWEST_PANEL = 64
_LARGEST_UNROLLED = 3
_MOST_PANELS = 8  # Each has shapes of its own, and so kernels to compile.


def panels(length: int, most: int = _MOST_PANELS) -> list[tuple[int, int]]:
    width = max(_NARROWEST_PANEL, 16 * math.ceil(length / most / 16))
    return [(start, min(start + width, length)) for start in range(0, length, width)]


def cholesky(a: Term) -> Term:
    """Finds the transpose of L, whose rows are contiguous."""
    upper = a.full(a.shape, 0)
    for start, stop in panels(a.shape[1]):
        panel = a[:, start:, start:stop].mT
        if start:
            panel = panel - upper[:, :start, start:stop].mH @ upper[:, :start, start:]
        corner = (a.constant(n, INT64) for n in (0, start, start))
        upper = apply(ops.dynamic_update_slice, upper, _cholesky_rows(panel), *corner)
    return upper.mT


def _cholesky_rows(panel: Term) -> Term:
    def step(j: Term, rows: Term) -> list[Term]:
        row = (panel.at(1, j) - rows.at(2, j).mH @ rows).stored()
        square, column = row.at(2, j).real, row.positions(2)
        root = where(square > 0, square, math.nan).sqrt()
        row = where(column > j, row / root, where(column.equals(j), root, 0))
        return [rows.updated(1, j, row)]

    return repeat(panel.shape[1], step, panel.full(panel.shape, 0))[0]


def solve(a: Term, b: Term, lower: bool, unit: bool) -> Term:
    length = a.shape[1]
    x = b.full(b.shape, 0)
    for start, stop in panels(length)[:: 1 if lower else -1]:
        own, solved = slice(start, stop), slice(start) if lower else slice(stop, length)
        rest = b[:, own]
        if range(length)[solved]:
            rest = rest - a[:, own, solved] @ x[:, solved]
        x = x.updated(1, a.constant(start, INT64), _substituted(a[:, own, own], rest, lower, unit))
    return x


def _substituted(block: Term, b: Term, lower: bool, unit: bool) -> Term:
    def step(number: Term, x: Term) -> list[Term]:
        j = number if lower else block.shape[1] - 1 - number
        weights = block.at(1, j)
        is_solved = weights.positions(2) < j if lower else weights.positions(2) > j
        row = b.at(1, j) - where(is_solved, weights, 0) @ x
        return [x.updated(1, j, (row if unit else row / weights.at(2, j)).stored())]

    return repeat(block.shape[1], step, b.full(b.shape, 0))[0]


def lu_solve(a: Term, factors: Term, b: Term, transposed: bool) -> Term:
    factors = factors.mT if transposed else factors
    halfway = solve(factors, b, lower=True, unit=not transposed)
    return solve(factors, halfway, lower=False, unit=transposed)


def lu(a: Term, width: int | None = None) -> tuple[Term, Term, Term]:
    """Factors the first panel, and then what is left of the matrix."""
    _, m, n = a.shape
    if max(m, n) <= _LARGEST_UNROLLED:
        return _unrolled_lu(a)
    width = min(m, n, width or panels(min(m, n))[0][1])
    multipliers, upper, swaps, places = _lu_panel(a, width)
    each = places.positions(0)
    order = apply(ops.argsort, places)
    top = multipliers.take(each, order[:, :width])
    top = concatenate([top + upper[:, :, :width], upper[:, :, width:]], 2)
    if m == width:
        return top, swaps, order
    below = order[:, width:]
    if n == width:
        return concatenate([top, multipliers.take(each, below)], 1), swaps, order
    taken_out = multipliers.take(each, below).stored() @ upper[:, :, width:]
    rest, later_swaps, later_order = lu(a[:, :, width:].take(each, below) - taken_out, width)
    below = below.take(each, later_order).stored()
    factors = concatenate([top, concatenate([multipliers.take(each, below), rest], 2)], 1)
    swaps = concatenate([swaps, later_swaps + width], 1)
    return factors, swaps, concatenate([order[:, :width], below], 1)


def _unrolled_lu(a: Term) -> tuple[Term, Term, Term]:
    """Each element is a vector over the batch, so all the work is elementwise and fuses."""
    batch, m, n = a.shape
    numbers = [a.full((batch, 1, 1), i, INT64) for i in range(m)]
    # A row carries its number behind its elements.
    rows = [[*(a[:, i : i + 1, j : j + 1] for j in range(n)), numbers[i]] for i in range(m)]
    swaps = []
    for j in range(min(m, n)):
        place, top = numbers[j], rows[j]
        for i in range(j + 1, m):
            is_larger = _pivot_size(rows[i][j]) > _pivot_size(rows[j][j])
            place, rows[j] = where(is_larger, i, place), _row_where(is_larger, rows[i], rows[j])
        swaps.append(place)
        divisor = where(rows[j][j].equals(0), 1, rows[j][j])
        for i in range(j + 1, m):
            row = rows[i] = _row_where(place.equals(i), top, rows[i])
            row[j] = row[j] / divisor
            row[j + 1 : n] = [row[k] - row[j] * rows[j][k] for k in range(j + 1, n)]
    factors = concatenate([concatenate(row[:n], 2) for row in rows], 1)
    order = concatenate([row[n] for row in rows], 2)
    return factors, concatenate(swaps, 2)[:, 0], order[:, 0]


def _row_where(condition: Term, yes: list[Term], no: list[Term]) -> list[Term]:
    return [where(condition, x, y) for x, y in zip(yes, no, strict=True)]


def _pivot_size(x: Term) -> Term:
    """The measure is LAPACK's. NaN counts as the largest, so that it spreads."""
    size = abs(x.real) + abs(x.imag) if x.is_complex else abs(x)
    return where(size.equals(size), size, math.inf)


def _lu_panel(a: Term, width: int) -> tuple[Term, Term, Term, Term]:
    """Crout's order finds a column of L and a row of U at each step, and updates nothing else.

    No row moves. `places` says where each would be by now, which also breaks ties as LAPACK does.
    """
    batch, m, n = a.shape
    columns = a[:, :, :width].mT

    def step(j: Term, lower: Term, upper: Term, swaps: Term, places: Term) -> list[Term]:
        column = (columns.at(1, j) - upper.at(2, j).mT @ lower).stored()
        size = where(places >= j, _pivot_size(column), -1)
        keys = where(size.equals(size.max(2)), places * 2**32 + places.positions(2), 2**62)
        key = keys.reduce(ops.reduce_min, 2).stored()
        place, row = apply(ops.right_shift, key, key.full(key.shape, 32)), key & 2**32 - 1
        each, row = places.positions(0).reshape(batch, 1), row.reshape(batch, 1)
        pivot = column[:, 0].take(each, row)[:, None]
        taken_out = lower.mT.take(each, row) @ upper
        new_row = where(upper.positions(2) >= j, a.take(each, row) - taken_out, 0)
        new_row = where(upper.positions(2).equals(j), pivot, new_row).stored()
        is_below = (places >= j) & places.differs(place)
        new_column = where(is_below, column / where(pivot.equals(0), 1, pivot), 0)
        lower, upper = lower.updated(1, j, new_column), upper.updated(1, j, new_row)
        places = where(places.equals(place), j, where(places.equals(j), place, places))
        return [lower, upper, swaps.updated(1, j, place[:, 0]), places]

    factors = a.full((batch, width, m), 0), a.full((batch, width, n), 0)
    places = columns.positions(2).broadcast_to(batch, 1, m)
    lower, upper, swaps, places = repeat(
        width, step, *factors, places.full((batch, width), 0), places
    )
    return lower.mT.stored(), upper, swaps, places[:, 0]
