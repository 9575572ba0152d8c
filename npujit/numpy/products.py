"""Matrix and tensor products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.numpy.complex_numbers import conjugated
from npujit.numpy.creation import array, zeros_like
from npujit.numpy.datatypes import astype
from npujit.numpy.elementwise import multiply
from npujit.numpy.joining import concatenate, stack
from npujit.numpy.shapes import expand_dims, moveaxis, ndim, ravel, with_axes
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.arguments import normalise_axes, normalise_axis
from npujit.tracing.bind import bind
from npujit.tracing.promotion import broadcast, broadcast_shapes, operand, promoted, ufunc_dtypes
from npujit.tracing.tensor import Operand, Tensor, implements

__all__ = [
    "cross", "dot", "inner", "kron", "matmul", "matvec", "outer", "tensordot", "vdot", "vecdot",
    "vecmat",
]  # fmt: skip


@implements("matmul", "linalg.matmul")
def matmul(x1: Any, x2: Any, /, out: None = None, *, dtype: Any = None) -> Tensor:
    a, b = operand(x1), operand(x2)
    if dtype is None and (dtypes.is_small(a.dtype) or dtypes.is_small(b.dtype)):
        dtype = ufunc_dtypes(np.matmul, [a, b])[-1]
        a, b = astype(a, dtype), astype(b, dtype)
    a, b = (
        promoted(a, b) if dtype is None else (astype(x, dtype, casting="same_kind") for x in (a, b))
    )
    if 0 in (a.ndim, b.ndim):
        raise ShapeError(
            f"matmul: shapes {a.shape} and {b.shape} include a scalar. Use * to scale."
        )
    if a.shape[-1] != b.shape[-2:][0]:
        raise ShapeError(
            f"matmul: shapes {a.shape} and {b.shape} do not fit. The last axis of the first must "
            "be as long as the second-to-last of the second; transpose or reshape one of them."
        )
    if b.ndim == 1:
        return matmul(a, b.reshape(b.size, 1)).reshape(a.shape[:-1])
    if a.ndim == 1:
        return matmul(a.reshape(1, a.size), b).reshape((*b.shape[:-2], b.shape[-1]))
    if b.ndim > 2:
        batch = broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2])
        a, b = (broadcast(x, batch + x.shape[-2:]) for x in (a, b))
    return bind(ops.matmul, a, b)


def _contract(op: str, a: Operand, b: Operand, axes_a: Any, axes_b: Any) -> Tensor:
    summed_a, summed_b = normalise_axes(op, axes_a, a.ndim), normalise_axes(op, axes_b, b.ndim)
    if (lengths := [a.shape[n] for n in summed_a]) != [b.shape[n] for n in summed_b]:
        raise ShapeError(
            f"{op}: axes {summed_a} of shape {a.shape} and axes {summed_b} of shape {b.shape} are "
            "summed over together, so their lengths must be equal."
        )
    a = moveaxis(a, summed_a, range(-len(lengths), 0))
    b = moveaxis(b, summed_b, range(len(lengths)))
    kept_a, kept_b = a.shape[: a.ndim - len(lengths)], b.shape[len(lengths) :]
    if not lengths:
        return multiply.outer(a, b)
    depth = math.prod(lengths)
    product = matmul(a.reshape((*kept_a, depth)), b.reshape(depth, math.prod(kept_b)))
    return product.reshape(kept_a + kept_b)


@implements("tensordot", "linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    axes_a, axes_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    return _contract("tensordot", operand(a), operand(b), axes_a, axes_b)


@implements()
def dot(a: Any, b: Any, out: None = None) -> Tensor:
    a, b = operand(a), operand(b)
    return _contract("dot", a, b, -1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else multiply(a, b)


@implements()
def inner(a: Any, b: Any, /) -> Tensor:
    a, b = operand(a), operand(b)
    return _contract("inner", a, b, -1, -1) if a.ndim and b.ndim else multiply(a, b)


@implements()
def vdot(a: Any, b: Any, /) -> Tensor:
    return _contract("vdot", conjugated(ravel(a)), ravel(b), 0, 0)


@implements("vecdot", "linalg.vecdot")
def vecdot(x1: Any, x2: Any, /, out: None = None, *, axis: int = -1, dtype: Any = None) -> Tensor:
    a, b = (moveaxis(x, normalise_axis("vecdot", axis, ndim(x)), -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"vecdot: vectors of lengths {a.shape[-1]} and {b.shape[-1]} do not fit.")
    return matmul(conjugated(a)[..., None, :], b[..., None], dtype=dtype)[..., 0, 0]


@implements()
def matvec(x1: Any, x2: Any, /, out: None = None) -> Tensor:
    return matmul(with_axes("matvec", x1, 2), expand_dims(x2, -1))[..., 0]


@implements()
def vecmat(x1: Any, x2: Any, /, out: None = None) -> Tensor:
    return matmul(conjugated(expand_dims(x1, -2)), with_axes("vecmat", x2, 2))[..., 0, :]


@implements()
def outer(a: Any, b: Any, out: None = None) -> Tensor:
    return multiply.outer(ravel(a), ravel(b))


@implements()
def kron(a: Any, b: Any) -> Tensor:
    rank = max(ndim(a), ndim(b))
    a, b = array(a, ndmin=rank), array(b, ndmin=rank)
    blocks = multiply(expand_dims(a, range(1, 2 * rank, 2)), expand_dims(b, range(0, 2 * rank, 2)))
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@implements()
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = moveaxis(a, axisa, 0), moveaxis(b, axisb, 0)
    if not {len(u), len(v)} <= {2, 3}:
        raise ShapeError(f"cross takes vectors of length 2 or 3, not of {len(u)} and {len(v)}.")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = (x if len(x) == 3 else concatenate([x, zeros_like(x[:1])]) for x in (u, v))
    return stack([u[n - 2] * v[n - 1] - u[n - 1] * v[n - 2] for n in range(3)], axisc)
