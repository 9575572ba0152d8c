"""`jax.lax.linalg`. Matrices come in, and go to `npujit.numpy.linalg` with other conventions."""

from __future__ import annotations

from typing import Any

from npujit import lax
from npujit import numpy as xp
from npujit.lowering.ir import ops
from npujit.numpy.linalg.matrices import matrices
from npujit.tracing.bind import bind_many, named_op
from npujit.tracing.tensor import Tensor

__all__ = ["cholesky", "eigh", "lu", "qr", "svd", "triangular_solve", "tridiagonal_solve"]


def cholesky(x: Any, *, symmetrize_input: bool = True) -> Tensor:
    return xp.linalg.cholesky(x, symmetrize_input=symmetrize_input)


def eigh(x: Any, *, lower: bool = True, symmetrize_input: bool = True) -> tuple[Tensor, Tensor]:
    """The vectors come first."""
    values, vectors = xp.linalg.eigh(x, "L" if lower else "U", symmetrize_input)
    return vectors, values


def lu(x: Any) -> tuple[Tensor, ...]:
    def body(a: Tensor) -> tuple[Tensor, ...]:
        factors, swaps, order = bind_many(ops.lu, a)
        return factors, swaps.astype("int32"), order.astype("int32")

    return named_op("Lu", body, matrices("lu", x))


def qr(x: Any, *, full_matrices: bool = True) -> Any:
    return tuple(xp.linalg.qr(x, "complete" if full_matrices else "reduced"))


def svd(x: Any, *, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return xp.linalg.svd(x, full_matrices, compute_uv)


def triangular_solve(
    a: Any,
    b: Any,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Tensor:
    """Solves `x a = b`, or with `left_side`, `a x = b`."""
    a, b = xp.conj(a) if conjugate_a else xp.asarray(a), xp.asarray(b)
    is_vector = b.ndim < a.ndim
    columns = b[..., None] if is_vector else b if left_side else b.mT
    x = xp.linalg.solve_triangular(a, columns, int(transpose_a == left_side), lower, unit_diagonal)
    return x[..., 0] if is_vector else x if left_side else x.mT


def tridiagonal_solve(dl: Any, d: Any, du: Any, b: Any) -> Tensor:
    """Eliminates with LAPACK's row swaps, so that a zero on the diagonal does no harm."""
    below, diagonal, above = (xp.moveaxis(x, -1, 0)[..., None] for x in (dl, d, du))
    above, sides = above.at[-1].set(0), xp.moveaxis(b, -2, 0)

    def eliminate(waiting: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        """A row is three neighbouring entries of the matrix, and then the right-hand sides."""
        is_swapped = abs(row[..., :1]) > abs(waiting[..., :1])
        pivot, other = xp.where(is_swapped, row, waiting), xp.where(is_swapped, waiting, row)
        return shifted(other - other[..., :1] / pivot[..., :1] * pivot), pivot

    def shifted(row: Tensor) -> Tensor:
        return xp.concatenate([row[..., 1:3], xp.zeros_like(row[..., :1]), row[..., 3:]], -1)

    def substitute(later: tuple[Tensor, Tensor], row: Tensor) -> tuple[Any, Tensor]:
        x = (row[..., 3:] - row[..., 1:2] * later[0] - row[..., 2:3] * later[1]) / row[..., :1]
        return (x, later[0]), x

    rows = xp.concatenate([below, diagonal, above, sides], -1)
    last, pivots = lax.scan(eliminate, shifted(rows[0]), rows[1:])
    nothing = xp.zeros_like(last[..., 3:])
    _, x = lax.scan(
        substitute, (nothing, nothing), xp.concatenate([pivots, last[None]]), reverse=True
    )
    return xp.moveaxis(x, 0, -2)
