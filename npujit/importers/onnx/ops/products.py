"""The rules for matrix products and the determinant."""

from __future__ import annotations

from npujit import numpy as xp
from npujit.importers.onnx.ops.registry import exact_op, op
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.tensor import Tensor


@exact_op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    if b.ndim != 2:
        raise ShapeError(f"Gemm needs a matrix for its second operand, and got shape {b.shape}.")
    y = (xp.matrix_transpose(a) if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is None or beta == 0:
        return y
    return y + xp.broadcast_to(c if beta == 1 else c * beta, y.shape)


@op("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return xp.einsum(equation, *operands)


@op("Det")
def determinant(x: Tensor) -> Tensor:
    """Uses Gaussian elimination with complete pivoting.

    That leaves a singular matrix's zero pivot for last, where the gradient needs no division by it.
    """
    from npujit import lax

    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"Det needs square matrices, and got shape {x.shape}.")

    length = x.shape[-1]
    rows = xp.arange(length)

    def swapped(first: Tensor, second: Tensor) -> Tensor:
        return xp.where(rows == first, second, xp.where(rows == second, first, rows))

    def eliminate(step: Tensor, carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        matrix, product = carry
        is_left = (rows >= step) & (rows >= step)[:, None]
        sizes = xp.where(is_left, abs(matrix), -1).reshape(*x.shape[:-2], length * length)
        row, column = xp.divmod(xp.argmax(sizes, -1, keepdims=True), length)
        matrix = xp.take_along_axis(matrix, swapped(step, row)[..., None], -2)
        matrix = xp.take_along_axis(matrix, swapped(step, column)[..., None, :], -1)
        pivot = matrix[..., step, step]
        keeps_sign = ((row == step) == (column == step))[..., 0]
        factors = matrix[..., step] / xp.where(pivot == 0, 1, pivot)[..., None]
        below = xp.where(rows > step, factors, 0)[..., None] * matrix[..., step, :][..., None, :]
        return matrix - below, product * xp.where(keeps_sign, pivot, -pivot)

    start = x, xp.ones(x.shape[:-2], x.dtype)
    product: Tensor = lax.fori_loop(0, length, eliminate, start)[1]
    return product
