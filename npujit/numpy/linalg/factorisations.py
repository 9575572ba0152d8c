"""Factorisations. Matrices come in, and their factors go out of one op of the graph."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from npujit.lowering.ir import ops
from npujit.numpy.comparisons import isfinite
from npujit.numpy.diagonals import tril
from npujit.numpy.joining import concatenate
from npujit.numpy.linalg import matrices as checks
from npujit.numpy.linalg.matrices import adjoint, diagonal, guarded, is_finite, matrices
from npujit.numpy.padding import pad
from npujit.numpy.selection import where
from npujit.tracing.arguments import choice
from npujit.tracing.bind import bind, bind_many, named_op
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor, implements


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _symmetrizes(symmetrize_input: bool | None) -> bool:
    """By default NumPy reads one triangle, and JAX the mean of both."""
    return in_force().is_jax if symmetrize_input is None else symmetrize_input


def _triangular_root(a: Tensor) -> Tensor:
    """JAX reads one triangle of the matrix, but both of its tangent. That rule has its own name."""
    factor = functools.partial(bind, ops.cholesky)
    return named_op("CholeskyOfWhole", factor, a) if in_force().is_jax else factor(a)


@implements("linalg.cholesky")
def cholesky(a: Any, /, *, upper: bool = False, symmetrize_input: bool | None = None) -> Tensor:
    def body(a: Tensor) -> Tensor:
        a = adjoint(a) if upper else a
        if _symmetrizes(symmetrize_input):
            a = checks.hermitian(a, symmetrize=True)
        lower = _triangular_root(a)
        lower = guarded(lower, isfinite(diagonal(lower)).all(-1), "CheckPositiveDefinite")
        lower = tril(lower) if in_force().is_jax else lower
        return adjoint(lower) if upper else lower

    return named_op("Cholesky", body, matrices("cholesky", a, square=True))


@implements("linalg.qr")
def qr(a: Any, mode: str = "reduced") -> Any:
    choice("qr", "mode", mode, ["reduced", "complete", "r"])
    x = matrices("qr", a)
    m, n = x.shape[-2:]

    def body(a: Tensor) -> tuple[Tensor, Tensor]:
        is_complete = mode == "complete" and m > n
        q, r = bind_many(ops.qr, a[..., :m], complete=is_complete)
        if m < n:
            return q, concatenate([r, adjoint(q) @ a[..., m:]], -1)
        return q, pad(r, {r.ndim - 2: (0, m - n)}) if is_complete else r

    result = QRResult(*named_op("Qr", body, x))
    return result.R if mode == "r" else result


@implements("linalg.eigh")
def eigh(a: Any, UPLO: str | None = "L", symmetrize_input: bool | None = None) -> EighResult:
    triangle = UPLO.upper() if isinstance(UPLO, str) else UPLO
    choice("eigh", "UPLO", triangle, ["L", "U", None])

    def body(a: Tensor) -> tuple[Tensor, ...]:
        symmetrizes = _symmetrizes(symmetrize_input)
        whole = checks.hermitian(a, lower=triangle != "U", symmetrize=symmetrizes)
        if in_force().is_jax and not symmetrizes:  # JAX still reads both triangles of the tangent.
            change = where(isfinite(a), a - bind(ops.stop_gradient, a), 0)
            whole = bind(ops.stop_gradient, whole) + change
        return _of_finite(whole, bind_many(ops.eigh, whole))

    return EighResult(*named_op("SelfAdjointEig", body, matrices("eigh", a, square=True)))


@implements("linalg.eigvalsh")
def eigvalsh(a: Any, UPLO: str | None = "L", *, symmetrize_input: bool | None = None) -> Tensor:
    return eigh(a, UPLO, symmetrize_input).eigenvalues


def _of_finite(a: Tensor, factors: list[Tensor]) -> tuple[Tensor, ...]:
    is_valid = is_finite(a)
    return tuple(guarded(x, is_valid, "CheckFiniteMatrix") for x in factors)


@implements("linalg.svd")
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    x = matrices("svd", a, square=hermitian)
    m, n = x.shape[-2:]

    def body(a: Tensor) -> tuple[Tensor, ...]:
        a = checks.hermitian(a, symmetrize=in_force().is_jax) if hermitian else a
        is_complete = bool(full_matrices and compute_uv and m != n)
        u, s, vh = bind_many(ops.svd, a if m >= n else a.mT, complete=is_complete)
        return _of_finite(a, [u, s, vh] if m >= n else [vh.mT, s, u.mT])

    result = SVDResult(*named_op("Svd", body, x))
    return result if compute_uv else result.S


@implements("linalg.svdvals")
def svdvals(x: Any, /) -> Tensor:
    values: Tensor = svd(x, compute_uv=False)
    return values
