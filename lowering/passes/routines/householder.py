"""Householder's reflections, which reduce tall matrices to R and Hermitian ones to three bands.

A panel's reflections together are `1 - V T V^H`, so products apply them to the other columns. The
signs are LAPACK's. All the work is on transposes, whose rows are contiguous.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.passes.routines.triangular import panels
from npujit.lowering.passes.terms import Term, concatenate, each, padded, repeat, where
from npujit.runtime.base.dtypes import INT64

_MOST_PANELS = 4


class Reflections(NamedTuple):
    """The reflections of one panel. They leave the leading coordinates alone, and omit them."""

    vectors: Term  # V, with a vector in each row
    weights: Term  # T

    @classmethod
    def none(cls, like: Term, count: int) -> Reflections:
        batch, _, length = like.shape
        return cls(like.full((batch, count, length), 0), like.full((batch, count, count), 0))

    def extended(self, j: Term, vector: Term, tau: Term) -> Reflections:
        column = -tau * (self.weights @ (self.vectors.conj() @ vector.mT))
        column = where(column.positions(1).equals(j), tau, column).stored()
        return Reflections(self.vectors.updated(1, j, vector), self.weights.updated(2, j, column))


def identity(like: Term, rows: int, columns: int) -> Term:
    zeros = like.full((like.shape[0], rows, columns), 0)
    return where(zeros.positions(1).equals(zeros.positions(2)), 1, zeros)


def squared(x: Term) -> Term:
    return x.real.square() + x.imag.square() if x.is_complex else x.square()


def times_q(blocks: Sequence[Reflections], rows: Term) -> Term:
    """Multiplies each row, as a vector, by the product of all the reflections."""
    for vectors, weights in reversed(blocks):
        start = rows.shape[2] - vectors.shape[2]
        part = rows[:, :, start:]
        part = (part - (part @ vectors.mH @ weights.mT) @ vectors).stored()
        rows = rows.updated(2, rows.constant(start, INT64), part)
    return rows


def _reflection(x: Term, j: Term) -> tuple[Term, Term, Term]:
    """Finds the reflection that clears the row `x` after place `j`, and leaves a real number there.

    Returns that number, and the vector and the factor in `1 - tau v v^H`.
    """
    place = x.positions(2)
    is_clear = abs(where(place > j, x, 0)).max(2).equals(0) & x.at(2, j).imag.equals(0)
    # Unscaled, squares could overflow, and subnormal numbers would give no true reflection.
    largest = abs(where(place >= j, x, 0)).max(2)
    scale = each(ops.maximum, largest, float(np.finfo(x.dtype).smallest_normal)).stored()
    scaled = where(place >= j, x / scale, 0).stored()
    first = scaled.at(2, j)
    left = each(ops.copysign, squared(scaled).sum(2).sqrt(), -first.real).stored()
    vector = where(place.equals(j), 1, scaled / where(is_clear, 1, first - left))
    tau = where(is_clear, 0, (left - first) / left)
    return where(is_clear, x.at(2, j).real, left * scale).stored(), vector.stored(), tau.stored()


def qr(a: Term, complete: bool) -> tuple[Term, Term]:
    _, m, n = a.shape
    rest, blocks, rows = a.mT, [], []
    for start, stop in panels(n, _MOST_PANELS):
        width = stop - start
        reflected, block = _triangular_panel(rest[:, :width])
        blocks.append(block)
        found = reflected[:, :, :width]
        if stop < n:
            rest = rest[:, width:]
            rest = rest - (rest @ block.vectors.mH @ block.weights.conj()) @ block.vectors
            rest = rest.stored()
            found, rest = concatenate([found, rest[:, :, :width]], 1), rest[:, :, width:]
        rows.append(padded(found.mT, 2, start, 0))
    return times_q(blocks, identity(a, m if complete else n, m)).mT, concatenate(rows, 1)


def _triangular_panel(panel: Term) -> tuple[Term, Reflections]:
    def step(j: Term, rows: Term, *block: Term) -> list[Term]:
        place, number = rows.positions(2), rows.positions(1)
        diagonal, vector, tau = _reflection(rows.at(1, j), j)
        shares = (rows @ vector.mH * tau.conj()).stored()
        finished = where(place > j, 0, where(place.equals(j), diagonal, rows))
        rows = where(number > j, rows - shares * vector, where(number.equals(j), finished, rows))
        return [rows, *Reflections(*block).extended(j, vector, tau)]

    width = panel.shape[1]
    rows, *block = repeat(width, step, panel, *Reflections.none(panel, width))
    return rows, Reflections(*block)


def tridiagonal(a: Term) -> tuple[Term, Term, list[Reflections]]:
    """Returns the diagonal of `Q^H A Q`, the real band below it with one more entry, and Q."""
    rest, bands, blocks = a.conj(), [], []
    for start, stop in panels(a.shape[1], _MOST_PANELS):
        width = stop - start
        band, changes, block = _tridiagonal_panel(rest, width)
        bands.append(band)
        blocks.append(block)
        if stop < a.shape[1]:
            vectors, changes = block.vectors[:, :, width:], changes[:, :, width:]
            rest = (rest[:, width:, width:] - changes.mH @ vectors - vectors.mH @ changes).stored()
    band = concatenate(bands, 1)
    return band[:, :, 0], band[:, :, 1], blocks


def _tridiagonal_panel(a: Term, width: int) -> tuple[Term, Term, Reflections]:
    """`a` is not updated. With the changes as the rows of W, it stands for `a - W^H V - V^H W`."""

    def step(j: Term, band: Term, changes: Term, vectors: Term, weights: Term) -> list[Term]:
        x = (a.at(1, j) - changes.at(2, j).mH @ vectors - vectors.at(2, j).mH @ changes).stored()
        below, vector, tau = _reflection(x, j + 1)
        earlier = (vector @ changes.mH) @ vectors + (vector @ vectors.mH) @ changes
        image = (tau * (vector @ a - earlier)).stored()
        change = (image - tau * (vector @ image.mH) / 2 * vector).stored()
        band = band.updated(1, j, concatenate([x.at(2, j).real, below], 2))
        block = Reflections(vectors, weights).extended(j, vector, tau)
        return [band, changes.updated(1, j, change), *block]

    empty = Reflections.none(a, width)
    band = a.real.full((a.shape[0], width, 2), 0)
    band, changes, *block = repeat(width, step, band, empty.vectors, *empty)
    return band, changes, Reflections(*block)
