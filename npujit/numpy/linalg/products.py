"""The products of `numpy.linalg` that `numpy` itself lacks, or has with other axes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from npujit.numpy import diagonals, products
from npujit.numpy.diagonals import eye
from npujit.numpy.linalg.solving import inv
from npujit.numpy.shapes import broadcast_to, moveaxis, ndim, shape, with_axes
from npujit.numpy.summation import einsum
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.tracing.arguments import integer
from npujit.tracing.tensor import Tensor, implements


@implements("linalg.matrix_power")
def matrix_power(a: Any, n: int) -> Tensor:
    base, n = with_axes("matrix_power", a, 2), integer("matrix_power", "n", n)
    if base.shape[-1] != base.shape[-2]:
        raise ShapeError(f"matrix_power needs square matrices, not shape {base.shape}.")
    if n < 0:
        base, n = inv(base), -n
    if n == 0:
        return broadcast_to(eye(base.shape[-1], dtype=base.dtype), base.shape).copy()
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
    if any(moveaxis(x, axis, 0).shape[0] != 3 for x in (x1, x2)):
        raise ShapeError(f"linalg.cross takes vectors of length 3 along axis {axis}.")
    return products.cross(x1, x2, axis=axis)
