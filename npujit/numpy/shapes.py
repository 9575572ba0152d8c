"""Functions that rearrange elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from npujit.lowering import ops
from npujit.tracing import promotion
from npujit.tracing.bind import bind, tensor
from npujit.tracing.promotion import normalise_axes, normalise_axis, operand
from npujit.tracing.tensor import Tensor, implements


@implements("asarray")
def asarray(x: Any) -> Tensor:
    return tensor(operand(x))


@implements("reshape")
def reshape(a: Any, /, shape: Any) -> Tensor:
    a, lengths = operand(a), [operator.index(n) for n in (shape if np.iterable(shape) else [shape])]
    if lengths.count(-1) == 1 and (known := -math.prod(lengths)):
        lengths[lengths.index(-1)] = a.size // known
    return bind(ops.reshape, a, shape=tuple(lengths))


@implements("transpose")
def transpose(a: Any, axes: Any = None) -> Tensor:
    a = operand(a)
    order = normalise_axes("transpose", axes, a.ndim)
    return bind(ops.transpose, a, axes=order[::-1] if axes is None else order)


@implements("swapaxes")
def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    a = operand(a)
    first, second = (normalise_axis("swapaxes", axis, a.ndim) for axis in (axis1, axis2))
    return transpose(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@implements("concatenate")
def concatenate(arrays: Sequence[Any], /, axis: int = 0) -> Tensor:
    parts = promotion.promoted(*arrays)
    return bind(ops.concatenate, *parts, axis=normalise_axis("concatenate", axis, parts[0].ndim))
