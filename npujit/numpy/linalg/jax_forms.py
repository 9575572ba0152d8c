"""The functions of `linalg` that differ in JAX. Its calls come in, and NumPy's go out."""

from __future__ import annotations

from typing import Any

from npujit.numpy.linalg import factorisations, norms, solving
from npujit.numpy.linalg.matrices import adjoint
from npujit.numpy.shapes import shape
from npujit.numpy.translation import JAX_FORMS
from npujit.tracing.arguments import choice
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor


def _cholesky(a: Any, *, upper: bool = False, symmetrize_input: bool = True) -> Tensor:
    """It is the lower triangle that is read, even for the upper factor."""
    lower = factorisations.cholesky(a, symmetrize_input=symmetrize_input)
    return adjoint(lower) if upper else lower


def _matrix_rank(M: Any, rtol: Any = None, *, hermitian: bool = False, tol: Any = None) -> Tensor:
    """Despite its name, JAX's `rtol` is absolute."""
    return norms.matrix_rank(M, rtol if tol is None else tol, hermitian)


def _lstsq(a: Any, b: Any, rcond: Any = None, *, numpy_resid: bool = False) -> tuple[Tensor, ...]:
    solution, residuals, rank, values = solving.lstsq(a, b, rcond)
    m, n = shape(a)[-2:]
    rank = rank.astype(in_force().default(int))
    return solution, residuals[:0] if numpy_resid and m <= n else residuals, rank, values


def _slogdet(a: Any, *, method: str | None = None) -> Any:
    """Both methods give one result, up to rounding."""
    choice("slogdet", "method", method, [None, "lu", "qr"])
    return solving.slogdet(a)


JAX_FORMS |= {
    "linalg.cholesky": _cholesky,
    "linalg.matrix_rank": _matrix_rank,
    "linalg.lstsq": _lstsq,
    "linalg.slogdet": _slogdet,
}
