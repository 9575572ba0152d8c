"""The derivatives of complex numbers' parts, of Fourier transforms and of factorisations.

Cotangents follow JAX's convention: a rule transposes, and never conjugates. A factorisation's rule
takes a tangent of its matrices and gives those of its factors, and reverse mode transposes that.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import compress
from typing import Any

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Op
from npujit.numpy.linalg.matrices import adjoint, diagonal, hermitian
from npujit.numpy.linalg.solving import cofactors, in_order
from npujit.runtime.base.errors import UnsupportedError
from npujit.tracing.bind import bind, named_op
from npujit.tracing.tensor import Tensor
from npujit.transforms.dependence import Step
from npujit.transforms.graphs import repeat
from npujit.transforms.primitives import cast, move_axis, positions, reshape, total, where, zeros
from npujit.transforms.reverse import LINEARISE, Linearised, apply_transposed
from npujit.transforms.rules import BATCHING, JVP, NAMED_VJP, VJP, Mapped


def _below(x: Tensor) -> Tensor:
    """Returns how far each element is below the diagonal."""
    return positions(x.shape, x.ndim - 2) - positions(x.shape, x.ndim - 1)


def _solve(a: Tensor, b: Tensor, *, lower: bool, unit: bool = False) -> Tensor:
    return bind(ops.triangular_solve, a, b, lower=lower, unit=unit)


def _over_upper(b: Tensor, upper: Tensor) -> Tensor:
    """Returns `b` times the inverse of an upper triangle."""
    return _solve(upper.mT, b.mT, lower=True).mT


def _triangular_solve(
    g: Tensor, x: Tensor, a: Tensor, b: Tensor, lower: bool, unit: bool
) -> list[Tensor]:
    of_b = _solve(a.mT, g, lower=not lower, unit=unit)
    is_read = (_below(a) if lower else -_below(a)) >= int(unit)
    return [where(is_read, -(of_b @ x.mT), 0), of_b]


def _lu_solve(
    g: Tensor, x: Tensor, a: Tensor, lu: Tensor, b: Tensor, transposed: bool
) -> list[Tensor | None]:
    of_b = bind(ops.lu_solve, a, lu, g, transposed=not transposed)
    return [-(x @ of_b.mT if transposed else of_b @ x.mT), None, of_b]


VJP |= {
    ops.real: lambda g, y, x: [cast(g, x.dtype)],
    ops.imag: lambda g, y, x: [bind(ops.make_complex, zeros(g.type), -g)],
    ops.make_complex: lambda g, y, real, imag: [g.real, -g.imag],
    ops.fft: lambda g, y, x: [bind(ops.fft, g)],  # Its matrix is symmetric.
    ops.triangular_solve: _triangular_solve,
    ops.lu_solve: _lu_solve,
}


def _batched_solve(op: Op, *operands: Mapped, **attrs: Any) -> Tensor:
    """Examples that share the matrices are only more columns, as in a Jacobian."""
    *matrices, b = operands
    if any(x.is_batched for x in matrices):
        return bind(op, *(x.spread() for x in operands), **attrs)
    moved = move_axis(b.value, 0, -2)
    columns = reshape(moved, (*b.shape[:-1], b.size * b.shape[-1]))
    x = bind(op, *(x.value for x in matrices), columns, **attrs)
    return move_axis(reshape(x, moved.shape), x.ndim - 1, 0)


BATCHING |= {
    op: functools.partial(_batched_solve, op) for op in (ops.triangular_solve, ops.lu_solve)
}


def _cholesky_of_whole(t: Tensor, lower: Tensor) -> list[Tensor]:
    """The tangent is taken to be Hermitian, so both of its triangles are read."""
    inner = _over_upper(_solve(lower, t, lower=True), adjoint(lower))
    return [lower @ where(_below(t) > 0, inner, where(_below(t) == 0, inner / 2, 0))]


def _cholesky(t: Tensor, lower: Tensor) -> list[Tensor]:
    return _cholesky_of_whole(hermitian(t), lower)


def _lu(t: Tensor, lu: Tensor, swaps: Tensor, order: Tensor) -> list[Tensor]:
    """The last pivot divides nothing, so a determinant has its derivative where that is zero."""
    rank, t = min(t.shape[-2:]), in_order(t, order)
    top, square = lu[..., :rank, :], lu[..., :rank, :rank]
    is_last = (_below(square) == 0) & (positions(square.shape, square.ndim - 1) == rank - 1)
    eliminated = _solve(square, t[..., :rank, :], lower=True, unit=True)
    steps = _over_upper(eliminated[..., :rank], where(is_last, 1, square))
    steps = where(_below(square) > 0, steps, 0)
    of_lower = steps + where(_below(square) > 0, square, 0) @ steps
    of_upper = where(_below(top) <= 0, eliminated - steps @ where(_below(top) <= 0, top, 0), 0)
    of_square = of_lower + of_upper[..., :rank]
    if t.shape[-2] == rank:
        return [bind(ops.concatenate, of_square, of_upper[..., rank:], axis=t.ndim - 1)]
    of_rest = _over_upper(t[..., rank:, :] - lu[..., rank:, :] @ of_upper, square)
    return [bind(ops.concatenate, of_square, of_rest, axis=t.ndim - 2)]


def _refuse_complete(complete: bool, way_out: str) -> None:
    if complete:
        raise UnsupportedError(
            "The columns that complete a basis are not unique, and so have no derivative. "
            f"Pass {way_out}."
        )


def _qr(t: Tensor, q: Tensor, r: Tensor, complete: bool) -> list[Tensor]:
    _refuse_complete(complete, 'mode="reduced" to qr')
    scaled = _over_upper(t, r)
    inner = adjoint(q) @ scaled
    half = where(_below(r) > 0, inner, where(_below(r) == 0, inner / 2, 0))
    triangle = where(_below(r) <= 0, inner - half + adjoint(half), 0)
    return [scaled - q @ triangle, triangle @ r]


def _over_gaps(x: Tensor, gaps: Tensor) -> Tensor:
    is_diagonal = _below(x) == 0
    return where(is_diagonal, 0, x / where(is_diagonal, 1, gaps))


def _eigh(t: Tensor, values: Tensor, vectors: Tensor) -> list[Tensor]:
    inner = adjoint(vectors) @ t @ vectors
    gaps = values[..., None, :] - values[..., None]
    return [diagonal(inner).real, vectors @ _over_gaps(inner, gaps)]


def _svd(t: Tensor, u: Tensor, s: Tensor, vh: Tensor, complete: bool) -> list[Tensor]:
    _refuse_complete(complete, "full_matrices=False to svd")
    moved, across, down = t @ adjoint(vh), s[..., None, :], s[..., None]
    inner = adjoint(u) @ moved
    sums = across + down
    stretch = _over_gaps(inner + adjoint(inner), across - down) / 2
    turn = (inner - adjoint(inner)) / (2 * where(sums == 0, 1, sums))
    of_u = u @ (stretch + turn)
    if u.shape[-2] > u.shape[-1]:
        of_u = of_u + (moved - u @ inner) / across
    return [of_u, diagonal(inner).real, adjoint(stretch - turn) @ vh]


JVP |= {ops.cholesky: _cholesky, ops.lu: _lu, ops.qr: _qr, ops.eigh: _eigh, ops.svd: _svd}


def _by_transposing(step: Step, operands: Sequence[Tensor]) -> Linearised:
    node = step.node
    results = repeat(node, operands)

    def linear(tangent: Tensor) -> list[Tensor]:
        return [*compress(JVP[node.op](tangent, *results, **node.attrs), step.useful)]

    return results, functools.partial(apply_transposed, linear, [operands[0].type])


LINEARISE |= dict.fromkeys(JVP, _by_transposing)


def _pinv_gradient(g: Tensor, p: Tensor, a: Tensor) -> Tensor:
    """The rule is Golub and Pereyra's (1973), and holds while the rank stays the same."""
    g, ph = adjoint(g.mT), adjoint(p)
    gh = adjoint(g)
    beside_columns, beside_rows = gh @ p @ ph, ph @ p @ gh
    parts = beside_columns - a @ (p @ beside_columns) + beside_rows - beside_rows @ (p @ a)
    return total(adjoint(parts - ph @ g @ ph).mT, range(p.ndim - a.ndim))


def _det_gradient(g: Tensor, a: Tensor) -> Tensor:
    return g[..., None, None] * cofactors(a)


def _cholesky_gradient(g: Tensor, lower: Tensor) -> Tensor:
    linear = functools.partial(_cholesky_of_whole, lower=lower)
    return apply_transposed(linear, [lower.type], [g])[0]


NAMED_VJP |= {
    "CholeskyOfWhole": lambda g, lower, a: [named_op("CholeskyGrad", _cholesky_gradient, g, lower)],
    "MatrixDeterminant": lambda g, y, a: [named_op("MatrixDeterminantGrad", _det_gradient, g, a)],
    "Pinv": lambda g, p, a, rcond: [named_op("PinvGrad", _pinv_gradient, g, p, a), None],
}
