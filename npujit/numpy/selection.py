"""Choosing elements by condition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Op
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, INT64, DType
from npujit.runtime.base.errors import ArgumentError
from npujit.runtime.base.sizes import maximum, minimum
from npujit.tracing.bind import bind, named_op, tensor
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.promotion import (
    broadcast_together,
    cast,
    checked,
    is_weak,
    kind_of,
    operand,
    promoted,
    result_dtype,
)
from npujit.tracing.tensor import Operand, Tensor, implements

__all__ = ["clip", "select", "where"]


def _alternatives(*values: Any) -> list[Operand]:
    """In one dtype. Here, unlike in a ufunc, NumPy wraps a Python integer that does not fit."""
    dtype = result_dtype(*values)
    wraps = dtypes.is_integer(dtype)
    return [operand(x).astype(dtype) if wraps and is_weak(x) else cast(x, dtype) for x in values]


@implements()
def where(condition: Any, x: Any = None, y: Any = None, /) -> Tensor:
    if x is None and y is None:
        positions: Tensor = FUNCTIONS["nonzero"](condition)
        return positions
    if x is None or y is None:
        raise ArgumentError("where takes both of x and y, or neither.")
    operands = cast(condition, BOOL), *_alternatives(x, y)
    return bind(ops.select, *broadcast_together("where", *operands))


@implements()
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Tensor:
    if not 0 < len(condlist) == len(choicelist):
        raise ArgumentError(
            f"select needs one choice for each condition, and at least one, but got "
            f"{len(condlist)} conditions and {len(choicelist)} choices."
        )
    *choices, result = _alternatives(*choicelist, default)
    for condition, chosen in reversed([*zip(condlist, choices, strict=True)]):
        result = where(condition, chosen, result)
    return tensor(result)


@implements()
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: None = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Tensor:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ArgumentError("clip got a bound twice. Pass a_min and a_max, or min and max.")
    a = operand(a)
    given = {
        ops.maximum: min if a_min is None else a_min,
        ops.minimum: max if a_max is None else a_max,
    }
    bounds = {op: _reachable(op, x, a.dtype) for op, x in given.items() if x is not None}

    def body(x: Tensor, *limits: Tensor) -> Tensor:
        for op, limit in zip(bounds, limits, strict=True):
            x = bind(op, *broadcast_together("clip", x, limit))
        return x

    return named_op("ClipByValue", body, *promoted(a, *bounds.values()))


def _reachable(op: Op, bound: Any, dtype: DType) -> Any:
    """A Python integer that no element could pass is no overflow: it just never applies."""
    if not (dtypes.is_integer(dtype) and is_weak(bound) and kind_of(bound) == "i"):
        return bound
    lowest, highest = map(int, dtypes.extremes(dtype))
    if not isinstance(bound, Tensor):
        return maximum(bound, lowest) if op is ops.maximum else minimum(bound, highest)
    end = lowest if op is ops.maximum else min(highest, dtypes.extremes(INT64)[1])
    limit = bind(op, *promoted(bound, end))
    return cast(checked(limit, (limit >= lowest) & (limit <= highest), "CheckIntegerFits"), dtype)
