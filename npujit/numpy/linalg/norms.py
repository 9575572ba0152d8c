"""Norms, ranks and condition numbers. Vectors or matrices come in, and numbers go out."""

from __future__ import annotations

import math
from typing import Any

from npujit.numpy.comparisons import isnan
from npujit.numpy.complex_numbers import squared_magnitude
from npujit.numpy.creation import asarray
from npujit.numpy.linalg.factorisations import svd, svdvals
from npujit.numpy.linalg.matrices import epsilon, identity, matrices
from npujit.numpy.linalg.solving import by_elimination
from npujit.numpy.moments import norm_root
from npujit.numpy.selection import where
from npujit.numpy.shapes import broadcast_to, expand_dims, moveaxis, ndim, with_axes
from npujit.runtime.base.dtypes import INT64, Shape
from npujit.runtime.base.errors import ArgumentError, AxisError
from npujit.tracing.arguments import choice, normalise_axes
from npujit.tracing.bind import named_op
from npujit.tracing.promotion import as_float
from npujit.tracing.tensor import Tensor, implements

# Each of these norms of a matrix is this norm of its singular values.
_OF_SINGULAR_VALUES = {2: math.inf, -2: -math.inf, "nuc": 1}


@implements("linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Tensor:
    if isinstance(ord, str):
        raise ArgumentError(f"The norm {ord!r} is one of matrices. For vectors, pass a number.")

    def body(x: Tensor) -> Tensor:
        if ord == 0:
            return (x != 0).astype(x.real.dtype).sum(axis, keepdims=keepdims)
        if ord == 1:
            return abs(x).sum(axis, keepdims=keepdims)
        if ord == math.inf:
            return abs(x).max(axis, keepdims=keepdims, initial=0)
        if ord == -math.inf:
            return abs(x).min(axis, keepdims=keepdims)
        powers = squared_magnitude(x) if ord == 2 else abs(x) ** float(ord)
        return norm_root(powers.sum(axis, keepdims=keepdims), float(ord))

    return named_op("LpNorm", body, as_float(x))


def _matrix_norm(x: Any, ord: Any, axes: Shape, keepdims: bool) -> Tensor:
    choice("matrix_norm", "ord", ord, [None, "fro", "f", "nuc", 1, -1, 2, -2, math.inf, -math.inf])
    if ord in _OF_SINGULAR_VALUES:
        values = svdvals(moveaxis(x, axes, (-2, -1)))
        result = vector_norm(values, axis=-1, ord=_OF_SINGULAR_VALUES[ord])
        return expand_dims(result, axes) if keepdims else result
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    sums = vector_norm(x, axis=axes[abs(ord) != 1], keepdims=True, ord=1)
    return vector_norm(sums, axis=axes, keepdims=keepdims, ord=math.copysign(math.inf, ord))


@implements("linalg.matrix_norm")
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    return _matrix_norm(with_axes("matrix_norm", x, 2), ord, (-2, -1), keepdims)


@implements("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    axes = normalise_axes("norm", axis, ndim(x))
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise AxisError(f"norm is over one axis or two, not {len(axes)}. Use vector_norm for more.")
    return _matrix_norm(x, ord, axes, keepdims)


@implements("linalg.matrix_rank")
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tensor:
    if tol is not None and rtol is not None:
        raise ArgumentError("matrix_rank takes tol or rtol, and not both.")
    if ndim(A) < 2:
        return asarray(A).any().astype(INT64)

    def body(a: Tensor, limit: Tensor) -> Tensor:
        values, limit = svd(a, compute_uv=False, hermitian=hermitian), limit[..., None]
        rank: Tensor = (values > (limit * values[..., :1] if tol is None else limit)).sum(-1)
        return rank

    x = matrices("matrix_rank", A)
    usual = max(x.shape[-2:]) * epsilon(x)
    limit = next(given for given in (tol, rtol, usual) if given is not None)
    return named_op("MatrixRank", body, x, asarray(limit, x.real.dtype))


@implements("linalg.cond")
def cond(x: Any, p: Any = None) -> Tensor:
    """A singular matrix has an infinite condition number, and raises nothing."""

    def body(a: Tensor) -> Tensor:
        if p in (None, 2, -2):
            values = svdvals(a)
            largest, smallest = values[..., 0], values[..., -1]
            ratio = smallest / largest if p == -2 else largest / smallest
        else:
            inverse, _ = by_elimination(a, broadcast_to(identity(a), a.shape))
            ratio = matrix_norm(a, ord=p) * matrix_norm(inverse, ord=p)
        return where(isnan(ratio) & ~isnan(a).any((-2, -1)), math.inf, ratio)

    return named_op("MatrixCond", body, matrices("cond", x, square=p not in (None, 2, -2)))
