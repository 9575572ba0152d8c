"""Functions that fold axes away."""

from __future__ import annotations

from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Op
from npujit.lowering.ir.ops.reductions import COMBINER, identity
from npujit.numpy import selection
from npujit.numpy.creation import counting
from npujit.numpy.shapes import along, broadcast_to, expand_dims, flattened_unless_given
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, INT32, INT64, Shape
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.runtime.base.sizes import span
from npujit.tracing.arguments import normalise_axes
from npujit.tracing.bind import bind, named_op
from npujit.tracing.promotion import broadcast, cast, kind_of, operand
from npujit.tracing.tensor import Operand, Tensor, implements

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "max", "min", "prod", "ptp",
    "sum",
]  # fmt: skip


def reduced_axes(op: str, axis: Any, ndim: int) -> Shape:
    """In ascending order. As in NumPy, a scalar can be reduced over axis 0 or -1."""
    if ndim == 0 and axis in (0, -1):
        return ()
    return tuple(sorted(normalise_axes(op, axis, ndim)))


def with_kept_axes(result: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    return expand_dims(result, axes) if keepdims else result


def accumulating(a: Any, dtype: Any) -> Operand:
    """`a` in the dtype of its sum or product: unless one is given, integers widen to 64 bits."""
    a = operand(a)
    if dtype is None:
        dtype = a.dtype if kind_of(a) in "fc" else dtypes.integer(64, signed=kind_of(a) != "u")
    return cast(a, dtypes.canonical(dtype))


def _reduce(
    name: str, op: Op, a: Operand, axis: Any, keepdims: bool, initial: Any, where: Any
) -> Tensor:
    axes, combiner = reduced_axes(name, axis, a.ndim), COMBINER[op]
    if initial is None and op in (ops.reduce_max, ops.reduce_min):
        if where is not True:
            raise ArgumentError(f"{name} has no identity, so where= needs initial= as well.")
        require_elements(name, a, axes, " Pass initial= to give it one.")
    if where is not True:
        neutral = np.asarray(identity(combiner.name, a.dtype), a.dtype)
        a = selection.where(broadcast_to(where, a.shape), a, neutral)
    result = bind(op, a, axes=axes)
    if initial is not None:
        result = bind(combiner, result, broadcast(cast(initial, a.dtype), result.shape))
    return with_kept_axes(result, axes, keepdims)


def require_elements(op: str, a: Operand, axes: Shape, way_out: str = "") -> None:
    if 0 in [a.shape[axis] for axis in axes]:
        raise ShapeError(f"{op} over a zero-size axis of shape {a.shape} has no value.{way_out}")


@implements()
def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    return _reduce("sum", ops.reduce_sum, accumulating(a, dtype), axis, keepdims, initial, where)


@implements()
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    return _reduce("prod", ops.reduce_prod, accumulating(a, dtype), axis, keepdims, initial, where)


@implements("max", "amax")
def max(
    a: Any,
    axis: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    return _reduce("max", ops.reduce_max, operand(a), axis, keepdims, initial, where)


@implements("min", "amin")
def min(
    a: Any,
    axis: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    return _reduce("min", ops.reduce_min, operand(a), axis, keepdims, initial, where)


amax, amin = max, min


@implements()
def any(
    a: Any, axis: Any = None, out: None = None, keepdims: bool = False, *, where: Any = True
) -> Tensor:
    def body(x: Tensor) -> Tensor:
        return _reduce("any", ops.reduce_sum, x, axis, keepdims, None, where)

    return named_op("ReduceAny", body, cast(a, BOOL))


@implements()
def all(
    a: Any, axis: Any = None, out: None = None, keepdims: bool = False, *, where: Any = True
) -> Tensor:
    def body(x: Tensor) -> Tensor:
        return _reduce("all", ops.reduce_prod, x, axis, keepdims, None, where)

    return named_op("ReduceAll", body, cast(a, BOOL))


@implements()
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return sum(cast(a, BOOL), axis, keepdims=keepdims)


@implements()
def ptp(a: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Tensor:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


def _position_of_extreme(
    name: str, op_type: str, extreme: Op, a: Any, axis: int | None, keepdims: bool
) -> Tensor:
    """The first one. A NaN counts as the extreme."""
    a = operand(a)
    rows, along_axis = flattened_unless_given(name, a, axis)
    require_elements(name, rows, (along_axis,))
    length = rows.shape[along_axis]

    def body(x: Tensor) -> Tensor:
        is_extreme = x == expand_dims(bind(extreme, x, axes=(along_axis,)), along_axis)
        if kind_of(x) in "fc":
            is_extreme |= x != x
        positions = counting(span(length)).astype(INT32 if length < 2**31 else INT64)
        candidates = selection.where(is_extreme, along(positions, along_axis, x.ndim), length)
        return min(candidates, along_axis).astype(INT64)

    return with_kept_axes(named_op(op_type, body, rows), reduced_axes(name, axis, a.ndim), keepdims)


@implements()
def argmax(a: Any, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Tensor:
    return _position_of_extreme("argmax", "ArgMaxV2", ops.reduce_max, a, axis, keepdims)


@implements()
def argmin(a: Any, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Tensor:
    return _position_of_extreme("argmin", "ArgMin", ops.reduce_min, a, axis, keepdims)
