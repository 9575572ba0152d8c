"""The QR factorisation by Householder's reflections. Tall matrices come in, and Q and R go out.

A panel's reflections together are `1 - V T V^H`, so products apply them to the other columns. The
signs are LAPACK's. All the work is on the transpose, whose rows are contiguous.
"""

from __future__ import annotations

from npujit.lowering.ir import ops
from npujit.lowering.passes.routines.triangular import padded, panels
from npujit.lowering.passes.terms import Term, apply, concatenate, each, repeat, where

_MOST_PANELS = 4


def identity(like: Term, rows: int, columns: int) -> Term:
    zeros = like.full((like.shape[0], rows, columns), 0)
    return where(zeros.positions(1).equals(zeros.positions(2)), 1, zeros)


def squared(x: Term) -> Term:
    return x.real.square() + x.imag.square() if x.is_complex else x.square()


def qr(a: Term, complete: bool) -> tuple[Term, Term]:
    _, m, n = a.shape
    rest, blocks, rows = a.mT, [], []
    for start, stop in panels(n, _MOST_PANELS):
        width = stop - start
        reflected, vectors, weights = _reflections(rest[:, :width])
        blocks.append((start, vectors, weights))
        found = reflected[:, :, :width]
        if stop < n:
            rest = rest[:, width:]
            rest = (rest - (rest @ vectors.mH @ weights.conj()) @ vectors).stored()
            found, rest = concatenate([found, rest[:, :, :width]], 1), rest[:, :, width:]
        rows.append(padded(found.mT, 2, start))
    q = identity(a, m if complete else n, m)
    for start, vectors, weights in reversed(blocks):
        part = q[:, start:, start:]
        part = (part - (part @ vectors.mH @ weights.mT) @ vectors).stored()
        corner = (a.constant(n, ops.INDEX.dtype) for n in (0, start, start))
        q = apply(ops.dynamic_update_slice, q, part, *corner)
    return q.mT, concatenate(rows, 1)


def _reflections(panel: Term) -> list[Term]:
    """Returns the rows after their reflections, the vectors as rows, and T."""
    batch, width, _ = panel.shape

    def step(j: Term, rows: Term, vectors: Term, weights: Term) -> list[Term]:
        x, place, number = rows.at(1, j), rows.positions(2), rows.positions(1)
        first, tail = x.at(2, j), where(place > j, x, 0)
        largest = abs(tail).max(2)
        scale = where(largest > 0, largest, 1)  # Without it, squares could overflow or vanish.
        length = each(ops.hypot, abs(first), scale * squared(tail / scale).sum(2).sqrt())
        is_done = largest.equals(0) & first.imag.equals(0)
        diagonal = where(is_done, first.real, each(ops.copysign, length, -first.real)).stored()
        tau = where(is_done, 0, (diagonal - first) / diagonal).stored()
        vector = where(place.equals(j), 1, tail / where(is_done, 1, first - diagonal)).stored()
        shares = (rows @ vector.mH * tau.conj()).stored()
        finished = where(place > j, 0, where(place.equals(j), diagonal, rows))
        rows = where(number > j, rows - shares * vector, where(number.equals(j), finished, rows))
        column = where(number.equals(j), tau, -tau * (weights @ (vectors.conj() @ vector.mT)))
        return [rows, vectors.updated(1, j, vector), weights.updated(2, j, column.stored())]

    zeros = panel.full(panel.shape, 0), panel.full((batch, width, width), 0)
    return repeat(width, step, panel, *zeros)
