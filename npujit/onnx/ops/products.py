"""Matrix products, and the determinant."""

from __future__ import annotations

from npujit import lax
from npujit import numpy as xp
from npujit.onnx.ops.registry import exact_op, op
from npujit.runtime.errors import ShapeError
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
    """Gaussian elimination with partial pivoting."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"Det needs square matrices, and got shape {x.shape}.")

    def eliminate(step: Tensor, carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        matrix, product = carry
        rows = xp.arange(x.shape[-1])
        best = xp.argmax(xp.where(rows < step, -1, abs(matrix[..., step])), -1, keepdims=True)
        order = xp.where(rows == step, best, xp.where(rows == best, step, rows))
        matrix = xp.take_along_axis(matrix, order[..., None], -2)
        pivot = matrix[..., step, step]
        factors = matrix[..., step] / xp.where(pivot == 0, 1, pivot)[..., None]
        below = xp.where(rows > step, factors, 0)[..., None] * matrix[..., step, :][..., None, :]
        return matrix - below, product * xp.where(best[..., 0] == step, pivot, -pivot)

    start = x, xp.ones(x.shape[:-2], x.dtype)
    product: Tensor = lax.fori_loop(0, x.shape[-1], eliminate, start)[1]
    return product
