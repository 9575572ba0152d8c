"""Diagonals and triangles of matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npujit.numpy.datatypes import astype
from npujit.numpy.padding import pad
from npujit.numpy.selection import where
from npujit.numpy.shapes import moveaxis, ravel, with_axes
from npujit.numpy.taking import open_grid
from npujit.runtime.base.dtypes import BOOL, NDArray
from npujit.runtime.base.errors import ShapeError
from npujit.runtime.base.sizes import is_symbolic, maximum, minimum
from npujit.tracing.arguments import normalise_axes, normalise_shape
from npujit.tracing.promotion import operand
from npujit.tracing.tensor import Operand, Tensor, implements
from npujit.tracing.trace import as_view
from npujit.tracing.views import Step

__all__ = [
    "diag", "diag_indices", "diag_indices_from", "diagflat", "diagonal", "eye", "identity", "trace",
    "tri", "tril", "tril_indices_from", "triu", "triu_indices_from",
]  # fmt: skip


def _offsets(op: str, rows: int, columns: int | None) -> Tensor:
    """The diagonal that each element of a matrix is on: above the main one is positive."""
    row, column = open_grid(normalise_shape(op, (rows, rows if columns is None else columns)))
    return column - row


@implements()
def eye(
    N: int, M: int | None = None, k: Any = 0, dtype: Any = None, *, device: Any = None
) -> Tensor:
    return astype(_offsets("eye", N, M) == k, dtype, device=device)


@implements()
def identity(n: int, dtype: Any = None) -> Tensor:
    return eye(n, dtype=dtype)


@implements()
def tri(N: int, M: int | None = None, k: Any = 0, dtype: Any = None) -> Tensor:
    return astype(_offsets("tri", N, M) <= k, dtype)


def _triangle(op: str, m: Any, is_kept: Callable[[Tensor], Tensor]) -> Tensor:
    x = with_axes(op, m, 1)
    return where(is_kept(_offsets(op, x.shape[-2:][0], x.shape[-1])), x, np.zeros((), x.dtype))


@implements()
def tril(m: Any, k: Any = 0) -> Tensor:
    return _triangle("tril", m, lambda offsets: offsets <= k)


@implements()
def triu(m: Any, k: Any = 0) -> Tensor:
    return _triangle("triu", m, lambda offsets: offsets >= k)


@implements()
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Returns a read-only view, as NumPy does."""
    x = with_axes("diagonal", a, 2)
    which = offset, axis1, axis2
    step = Step(
        ("diagonal", *which),
        read=lambda base: _diagonal(base, *which),
        write=None,
        on_memory=lambda memory: memory.diagonal(*which),
    )
    return as_view(step.read(x), x, step)


def _diagonal(x: Tensor, offset: int, axis1: int, axis2: int) -> Tensor:
    """A strided slice of the flattened matrices."""
    x = moveaxis(x, normalise_axes("diagonal", (axis1, axis2), x.ndim), (-2, -1))
    *batch, rows, columns = x.shape
    row, column = maximum(-offset, 0), maximum(offset, 0)
    length = maximum(minimum(rows - row, columns - column), 0)
    if is_symbolic(length, columns):  # A slice's step is static.
        (steps,) = open_grid((length,))
        return x[..., steps + row, steps + column]
    start = row * columns + column
    return x.reshape((*batch, rows * columns))[
        ..., start : start + length * (columns + 1) : columns + 1
    ]


@implements()
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
) -> Tensor:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@implements()
def diagflat(v: Any, k: int = 0) -> Tensor:
    by_column = pad(ravel(v), (maximum(k, 0), maximum(-k, 0)))
    return where(eye(by_column.size, k=k, dtype=BOOL), by_column, np.zeros((), by_column.dtype))


@implements()
def diag(v: Any, k: int = 0) -> Tensor:
    v = operand(v)
    if v.ndim not in (1, 2):
        raise ShapeError(f"diag takes a vector or a matrix, not shape {v.shape}. Use diagonal.")
    return diagflat(v, k) if v.ndim == 1 else diagonal(v, k)


@implements()
def tril_indices_from(arr: Any, k: int = 0) -> tuple[NDArray, ...]:
    return np.tril_indices_from(np.broadcast_to(0, operand(arr).shape), k)


@implements()
def triu_indices_from(arr: Any, k: int = 0) -> tuple[NDArray, ...]:
    return np.triu_indices_from(np.broadcast_to(0, operand(arr).shape), k)


def diag_indices(n: int, ndim: int = 2) -> tuple[Operand, ...]:
    return (*open_grid((n,)),) * ndim if is_symbolic(n) else np.diag_indices(n, ndim)


@implements()
def diag_indices_from(arr: Any) -> tuple[Operand, ...]:
    shape = operand(arr).shape
    if len(shape) < 2 or any(length != shape[0] for length in shape):
        raise ShapeError(f"diag_indices_from needs 2 or more axes of one length, not {shape}.")
    return diag_indices(shape[0], len(shape))
