"""The part of `numpy.linalg` that needs no factorisation."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NoReturn

from npujit.numpy import diagonals, products
from npujit.numpy.diagonals import eye
from npujit.numpy.elementwise import square
from npujit.numpy.moments import norm_root
from npujit.numpy.products import matmul, tensordot, vecdot
from npujit.numpy.shapes import broadcast_to, matrix_transpose, ndim, shape, with_axes
from npujit.numpy.summation import einsum
from npujit.runtime.base.dtypes import Shape
from npujit.runtime.base.errors import ArgumentError, AxisError, ShapeError, UnsupportedError
from npujit.tracing.arguments import choice, integer, normalise_axes
from npujit.tracing.bind import named_op
from npujit.tracing.promotion import as_float
from npujit.tracing.tensor import Tensor, implements

__all__ = [
    "cross", "diagonal", "matmul", "matrix_norm", "matrix_power", "matrix_transpose", "multi_dot",
    "norm", "outer", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


def _needs_factorisation(what: str) -> NoReturn:
    raise UnsupportedError(
        f"{what} needs a matrix factorisation, which npujit does not compile. Compute it with "
        "NumPy outside the jitted function."
    )


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(
        f"npujit.numpy.linalg has no {name!r}: it has products and norms, and nothing that needs "
        "a matrix factorisation. Compute that with NumPy outside the jitted function."
    )


@implements("linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Tensor:
    if isinstance(ord, str):
        raise ArgumentError(f"The norm {ord!r} is one of matrices. For vectors, pass a number.")

    def body(x: Tensor) -> Tensor:
        if ord == 0:
            return (x != 0).astype(x.dtype).sum(axis, keepdims=keepdims)
        if ord == 1:
            return abs(x).sum(axis, keepdims=keepdims)
        if ord == math.inf:
            return abs(x).max(axis, keepdims=keepdims, initial=0)
        if ord == -math.inf:
            return abs(x).min(axis, keepdims=keepdims)
        powers = square(x) if ord == 2 else abs(x) ** float(ord)
        return norm_root(powers.sum(axis, keepdims=keepdims), float(ord))

    return named_op("LpNorm", body, as_float(x))


def _matrix_norm(x: Any, ord: Any, axes: Shape, keepdims: bool) -> Tensor:
    if ord in (2, -2, "nuc"):
        _needs_factorisation(f"The matrix norm {ord!r}")
    choice("matrix_norm", "ord", ord, [None, "fro", "f", 1, -1, math.inf, -math.inf])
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


@implements("linalg.matrix_power")
def matrix_power(a: Any, n: int) -> Tensor:
    base, n = with_axes("matrix_power", a, 2), integer("matrix_power", "n", n)
    if base.shape[-1] != base.shape[-2]:
        raise ShapeError(f"matrix_power needs square matrices, not shape {base.shape}.")
    if n < 0:
        _needs_factorisation("A negative matrix_power")
    if n == 0:
        return broadcast_to(eye(base.shape[-1], dtype=base.dtype), base.shape)
    result = base
    for bit in f"{n:b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@implements("linalg.multi_dot")
def multi_dot(arrays: Sequence[Any], *, out: None = None) -> Tensor:
    """`einsum` finds a cheap order. The first and the last may be vectors."""
    if len(arrays) < 2:
        raise ArgumentError("multi_dot needs at least two arrays.")
    axes = [[n, n + 1] for n in range(len(arrays))]
    axes[0], axes[-1] = axes[0][-ndim(arrays[0]) :], axes[-1][: ndim(arrays[-1])]
    return einsum(*itertools.chain(*zip(arrays, axes, strict=True)))


@implements("linalg.diagonal")
def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    return diagonals.diagonal(x, offset, -2, -1)


@implements("linalg.trace")
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    return diagonals.trace(x, offset, -2, -1, dtype)


@implements("linalg.outer")
def outer(x1: Any, x2: Any, /) -> Tensor:
    if (ndim(x1), ndim(x2)) != (1, 1):
        raise ShapeError(f"linalg.outer takes vectors, not shapes {shape(x1)} and {shape(x2)}.")
    return products.outer(x1, x2)


@implements("linalg.cross")
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    return products.cross(x1, x2, axis=axis)
