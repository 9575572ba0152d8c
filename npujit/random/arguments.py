"""Checks the arguments of the random functions, and makes one op of the graph from each draw."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import DType, Shape, TensorType
from npujit.runtime.base.errors import ArgumentTypeError, DTypeError, ShapeError
from npujit.tracing import promotion
from npujit.tracing.arguments import normalise_shape
from npujit.tracing.bind import named_op
from npujit.tracing.tensor import Operand, Tensor

_KEY = TensorType((2,), np.dtype(np.uint32))
_KINDS = {"f": "a float", "iu": "an integer", "u": "an unsigned integer"}


def _checked_key(op: str, key: Any) -> Operand:
    x = promotion.operand(key)
    if (found := TensorType(x.shape, x.dtype)) == _KEY:
        return x
    is_batch = (x.shape[-1:], x.dtype) == _KEY
    way_out = "Pick one, or vmap over them." if is_batch else "Make one with random.key(seed)."
    raise ArgumentTypeError(f"random.{op} takes one key, which is {_KEY}, not {found}. {way_out}")


def checked_dtype(op: str, dtype: Any, default: type, kinds: str) -> DType:
    result = dtypes.canonical(default if dtype is None else dtype)
    if dtypes.info(result).kind not in kinds:
        raise DTypeError(
            f"random.{op}: dtype must be {_KINDS[kinds]} type, such as {np.dtype(default)}, "
            f"not {result}."
        )
    return result


def checked_shape(op: str, shape: Any, **parameters: Shape) -> Shape:
    """Returns the shape of a draw. None stands for the shape that the parameters broadcast to."""
    common = promotion.broadcast_shapes(f"random.{op}", *parameters.values())
    result = common if shape is None else normalise_shape(f"random.{op}", shape)
    for name, needed in parameters.items():
        if promotion.broadcast_shapes(f"random.{op}", needed, result) != result:
            raise ShapeError(
                f"random.{op}: {name} has shape {needed}, which does not broadcast to "
                f"shape={result}. Pass a shape that ends in {common}."
            )
    return result


def parameter(value: Any) -> Any:
    """Gives a NumPy array for all that is not a tensor, so that checking it records no op."""
    return value if isinstance(value, Tensor) else promotion.operand(value)


def require(op: str, key: Any, is_possible: Any, check: str) -> Operand:
    """Gives the key, if `is_possible` holds everywhere, and else the error that `check` names.

    Where that depends on traced values, the program finds out as it runs.
    """
    checked_key = _checked_key(op, key)
    if not isinstance(is_possible, Tensor) and np.all(is_possible):
        return checked_key
    return promotion.checked(checked_key, np.all(is_possible), check)


def drawn(op: str, op_type: str, key: Any, body: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies `body` as one named op, so that a policy rounds its result and none of its steps."""
    return named_op(op_type, body, _checked_key(op, key))
