"""Matrix products."""

from __future__ import annotations

from typing import Any

from npujit.lowering import ops
from npujit.runtime.errors import ShapeError
from npujit.tracing import promotion
from npujit.tracing.bind import bind
from npujit.tracing.tensor import Tensor, implements


@implements("matmul")
def matmul(x1: Any, x2: Any, /) -> Tensor:
    a, b = promotion.promoted(x1, x2)
    if 0 in (a.ndim, b.ndim) or a.shape[-1] != b.shape[-2:][0]:
        raise ShapeError(
            f"matmul: shapes {a.shape} and {b.shape} do not fit. The last axis of the first must "
            "be as long as the second-to-last of the second; transpose or reshape one of them."
        )
    if b.ndim == 1:
        return matmul(a, b.reshape(b.size, 1)).reshape(a.shape[:-1])
    if a.ndim == 1:
        return matmul(a.reshape(1, a.size), b).reshape((*b.shape[:-2], b.shape[-1]))
    if b.ndim > 2:
        batch = promotion.broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2])
        a, b = (promotion.broadcast(x, batch + x.shape[-2:]) for x in (a, b))
    return bind(ops.matmul, a, b)
