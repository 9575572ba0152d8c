"""`numpy.linalg`, and SciPy's `solve_triangular`, `cho_solve` and `lu`.

Each function takes a batch of matrices in its last two axes.
"""

from typing import NoReturn as _NoReturn

from numpy.linalg import LinAlgError

from npujit.numpy.linalg import jax_forms  # noqa: F401  (It fills a table.)
from npujit.numpy.linalg.factorisations import cholesky, eigh, eigvalsh, qr, svd, svdvals
from npujit.numpy.linalg.norms import cond, matrix_norm, matrix_rank, norm, vector_norm
from npujit.numpy.linalg.products import cross, diagonal, matrix_power, multi_dot, outer, trace
from npujit.numpy.linalg.scipy import cho_solve, lu, solve_triangular
from npujit.numpy.linalg.solving import (
    det,
    inv,
    lstsq,
    pinv,
    slogdet,
    solve,
    tensorinv,
    tensorsolve,
)
from npujit.numpy.products import matmul, tensordot, vecdot
from npujit.numpy.shapes import matrix_transpose

__all__ = [
    "LinAlgError", "cho_solve", "cholesky", "cond", "cross", "det", "diagonal", "eigh", "eigvalsh",
    "inv", "lstsq", "lu", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr", "slogdet", "solve",
    "solve_triangular", "svd", "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace",
    "vecdot", "vector_norm",
]  # fmt: skip


def __getattr__(name: str) -> _NoReturn:
    way_out = " For a symmetric or Hermitian matrix, use eigh." if name.startswith("eig") else ""
    raise AttributeError(f"npujit.numpy.linalg has no {name!r}.{way_out}")
