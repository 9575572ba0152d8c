"""Elementwise functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npujit.lowering import ops
from npujit.lowering.graph.nodes import Op
from npujit.runtime import dtypes
from npujit.tracing import promotion
from npujit.tracing.bind import bind
from npujit.tracing.tensor import Tensor, implements
from npujit.tracing.trace import Tracer


def _ufunc(op: Op) -> Callable[..., Tensor]:
    ufunc = getattr(np, op.name)

    def apply(*args: Any) -> Tensor:
        values = promotion.scalars_and_operands(args)
        operands = map(promotion.cast, values, promotion.ufunc_dtypes(ufunc, values))
        result = bind(op, *promotion.broadcast_together(op.name, *operands))
        if isinstance(result, Tracer) and all(map(promotion.is_weak, values)):
            result.is_weak = True
        return result

    return implements(op.name)(apply)


add, subtract, multiply, divide = map(_ufunc, (ops.add, ops.subtract, ops.multiply, ops.divide))
floor_divide, remainder, power = map(_ufunc, (ops.floor_divide, ops.remainder, ops.power))
maximum, minimum, negative, absolute = map(
    _ufunc, (ops.maximum, ops.minimum, ops.negative, ops.absolute)
)
square, sqrt, exp, log, tanh = map(_ufunc, (ops.square, ops.sqrt, ops.exp, ops.log, ops.tanh))
equal, not_equal, less, less_equal = map(
    _ufunc, (ops.equal, ops.not_equal, ops.less, ops.less_equal)
)
greater, greater_equal, invert = map(_ufunc, (ops.greater, ops.greater_equal, ops.invert))
bitwise_and, bitwise_or, bitwise_xor = map(
    _ufunc, (ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor)
)
left_shift, right_shift = map(_ufunc, (ops.left_shift, ops.right_shift))


@implements("where")
def where(condition: Any, x: Any, y: Any, /) -> Tensor:
    operands = promotion.cast(condition, dtypes.BOOL), *promotion.promoted(x, y)
    return bind(ops.select, *promotion.broadcast_together("where", *operands))


@implements("astype")
def astype(x: Any, dtype: Any, /) -> Tensor:
    return bind(ops.cast, promotion.operand(x), dtype=dtypes.canonical(dtype))
