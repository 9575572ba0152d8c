"""What the functions of `linalg` share. Users' arguments come in, and checked matrices go out."""

from __future__ import annotations

import math
from typing import Any

from npujit.lowering.ir import ops
from npujit.numpy.comparisons import isfinite
from npujit.numpy.complex_numbers import conjugated
from npujit.numpy.diagonals import eye, tri
from npujit.numpy.selection import where
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL
from npujit.runtime.base.errors import ShapeError
from npujit.runtime.value_checks import LinAlgError
from npujit.tracing.bind import bind, tensor
from npujit.tracing.promotion import as_float, broadcast
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor


class MatrixShapeError(ShapeError, LinAlgError):
    """A shape does not fit. NumPy raises its `LinAlgError` for that too."""


def matrices(op: str, a: Any, *, square: bool = False) -> Tensor:
    """The methods are laid out for one size of matrix, so only the batch stays symbolic."""
    x = tensor(as_float(a))
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise MatrixShapeError(f"{op} needs {kind} in the last two axes, not shape {x.shape}.")
    return x.reshape(*x.shape[:-2], *map(int, x.shape[-2:]))


def adjoint(a: Tensor) -> Tensor:
    return conjugated(a).mT


def diagonal(a: Tensor) -> Tensor:
    return a.diagonal(0, -2, -1)


def identity(a: Tensor) -> Tensor:
    return eye(a.shape[-2], a.shape[-1], dtype=a.dtype)


def hermitian(a: Tensor, *, lower: bool = True, symmetrize: bool = False) -> Tensor:
    """Returns the Hermitian matrices that one triangle stands for, or the nearest ones."""
    if symmetrize:
        return (a + adjoint(a)) / 2
    is_below = tri(a.shape[-1], k=-1, dtype=BOOL)
    own, mirrored = (is_below, is_below.T) if lower else (is_below.T, is_below)
    return where(own, a, where(mirrored, adjoint(a), a.real))


def epsilon(a: Tensor) -> float:
    return 2.0**-52 if dtypes.real_of(a.dtype) == dtypes.FLOAT64 else 2.0**-23


def is_finite(a: Tensor) -> Tensor:
    return isfinite(a).all((-2, -1))


def guarded(x: Tensor, is_valid: Tensor, failure: str) -> Tensor:
    """Where a matrix of the batch is not valid, NumPy raises `failure`, and JAX gives NaN."""
    is_valid = is_valid.reshape(*is_valid.shape, *[1] * (x.ndim - is_valid.ndim))
    if in_force().is_jax:
        return where(is_valid, x, math.nan)
    # Each matrix has a condition of its own, so that the samples of a batch stay independent.
    return bind(ops.check, x, broadcast(is_valid, x.shape), failure=failure)
