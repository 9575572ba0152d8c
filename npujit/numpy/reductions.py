"""Functions that fold axes away."""

from __future__ import annotations

import math
from typing import Any

from npujit.lowering import ops
from npujit.lowering.graph.nodes import Op
from npujit.runtime import dtypes
from npujit.tracing.bind import Operand, bind, named_op
from npujit.tracing.promotion import cast, normalise_axes, operand
from npujit.tracing.tensor import Tensor, implements


def _reduce(op: Op, a: Operand, axis: Any, keepdims: bool) -> Tensor:
    axes = tuple(sorted(normalise_axes(op.name, axis, a.ndim)))
    result = bind(op, a, axes=axes)
    return (
        result.reshape([1 if n in axes else e for n, e in enumerate(a.shape)])
        if keepdims
        else result
    )


@implements("sum")
def sum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    a = operand(a)
    return _reduce(
        ops.reduce_sum, a if dtypes.is_float(a.dtype) else cast(a, dtypes.INT64), axis, keepdims
    )


@implements("max", "amax")
def max(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _reduce(ops.reduce_max, operand(a), axis, keepdims)


@implements("min", "amin")
def min(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _reduce(ops.reduce_min, operand(a), axis, keepdims)


@implements("mean")
def mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    a = operand(a)
    count = math.prod(a.shape[n] for n in normalise_axes("mean", axis, a.ndim))
    result: Tensor = named_op("ReduceMean", lambda x: sum(x, axis, keepdims=keepdims) / count, a)
    return result


@implements("var")
def var(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return mean((a - mean(a, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
