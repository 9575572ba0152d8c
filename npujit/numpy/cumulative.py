"""Running totals, and the differences that undo them."""

from __future__ import annotations

from typing import Any

from npujit.lowering.ir import ops
from npujit.lowering.ir.ops.reductions import identity
from npujit.numpy.joining import concatenate
from npujit.numpy.padding import pad
from npujit.numpy.reductions import accumulating
from npujit.numpy.shapes import flattened_unless_given, ravel, sliced, with_axes
from npujit.runtime.base.dtypes import BOOL
from npujit.runtime.base.errors import ArgumentError, AxisError
from npujit.tracing.arguments import normalise_axis
from npujit.tracing.bind import bind, named_op
from npujit.tracing.promotion import broadcast, operand
from npujit.tracing.tensor import Operand, Tensor, implements

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "diff", "ediff1d"]

_OP_TYPES = {"add": "Cumsum", "multiply": "Cumprod", "maximum": "Cummax", "minimum": "Cummin"}


def running(combine: str, x: Operand, axis: int) -> Tensor:
    def body(x: Operand) -> Tensor:
        return bind(ops.cumulative, x, axis=axis, combine=combine)

    op_type = _OP_TYPES[combine]
    return body(x) if op_type == ops.cumulative.op_type else named_op(op_type, body, x)


@implements()
def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: None = None) -> Tensor:
    return running("add", *flattened_unless_given("cumsum", accumulating(a, dtype), axis))


@implements()
def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: None = None) -> Tensor:
    return running("multiply", *flattened_unless_given("cumprod", accumulating(a, dtype), axis))


def _cumulative(
    op: str, combine: str, x: Operand, axis: int | None, include_initial: bool
) -> Tensor:
    if axis is None and x.ndim > 1:
        raise AxisError(f"{op} needs axis= for an array of shape {x.shape}.")
    x, axis = flattened_unless_given(op, x, axis)
    totals = running(combine, x, axis)
    if not include_initial:
        return totals
    return pad(totals, {axis: (1, 0)}, constant_values=identity(combine, x.dtype))


@implements()
def cumulative_sum(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: None = None,
    include_initial: bool = False,
) -> Tensor:
    return _cumulative("cumulative_sum", "add", accumulating(x, dtype), axis, include_initial)


@implements()
def cumulative_prod(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: None = None,
    include_initial: bool = False,
) -> Tensor:
    return _cumulative("cumulative_prod", "multiply", accumulating(x, dtype), axis, include_initial)


@implements()
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    x = with_axes("diff", a, 1)
    axis = normalise_axis("diff", axis, x.ndim)
    if n < 0:
        raise ArgumentError(f"diff: the order n must not be negative, and is {n}.")
    if n == 0:
        return x
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = [operand(part) for part in (prepend, x, append) if part is not None]
    x = concatenate([part if part.ndim else broadcast(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = sliced(x, axis, 1), sliced(x, axis, None, -1)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


@implements()
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Tensor:
    steps = diff(ravel(ary))
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return concatenate(parts, None, dtype=steps.dtype)
