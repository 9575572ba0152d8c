"""The rules for reductions, and for cumulative ops along an axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from npujit import nn
from npujit import numpy as xp
from npujit.importers.onnx.ops.registry import ints, number, op
from npujit.lowering.ir import ops
from npujit.numpy.moments import norm_root
from npujit.numpy.reductions import with_kept_axes
from npujit.numpy.shapes import sliced
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import NDArray, Shape
from npujit.tracing.arguments import normalise_axes, normalise_axis
from npujit.tracing.bind import bind
from npujit.tracing.tensor import Tensor

_Reduction = Callable[[Tensor, Shape], Tensor]


def _sum(x: Tensor, axes: Shape) -> Tensor:
    return bind(ops.reduce_sum, x, axes=axes)


def _log_sum_exp(x: Tensor, axes: Shape) -> Tensor:
    return nn.logsumexp(x if dtypes.is_float(x.dtype) else x.astype(dtypes.FLOAT64), axes)


# The primitives, unlike NumPy's functions, give the identity for an empty axis, as ONNX asks.
_REDUCTIONS: dict[str, _Reduction] = {
    "ReduceL1": lambda x, axes: _sum(abs(x), axes),
    "ReduceL2": lambda x, axes: norm_root(_sum(x * x, axes)),
    "ReduceLogSum": lambda x, axes: xp.log(_sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, axes: bind(ops.reduce_max, x, axes=axes),
    "ReduceMean": lambda x, axes: _sum(x, axes) / math.prod(x.shape[axis] for axis in axes),
    "ReduceMin": lambda x, axes: bind(ops.reduce_min, x, axes=axes),
    "ReduceProd": lambda x, axes: bind(ops.reduce_prod, x, axes=axes),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
}


def _reduce(
    op_type: str, x: Tensor, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Tensor:
    listed = ints(axes) or (() if noop_with_empty_axes else None)
    axes = tuple(sorted(normalise_axes(op_type, listed, x.ndim)))
    return with_kept_axes(_REDUCTIONS[op_type](x, axes), axes, bool(keepdims))


def _position(
    find: Callable[..., Tensor], x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Tensor:
    if not select_last_index:
        return find(x, axis, keepdims=bool(keepdims))
    return x.shape[axis] - 1 - find(xp.flip(x, axis), axis, keepdims=bool(keepdims))


def _running(combine: str, x: Tensor, axis: NDArray, *, exclusive: int, reverse: int) -> Tensor:
    along = normalise_axis("A cumulative op", number(axis), x.ndim)
    x = xp.flip(x, along) if reverse else x
    if exclusive:
        widths = [(int(n == along), 0) for n in range(x.ndim)]
        x = sliced(xp.pad(x, widths, constant_values=ops.identity(combine, x.dtype)), along, 0, -1)
    result = bind(ops.cumulative, x, axis=along, combine=combine)
    return xp.flip(result, along) if reverse else result


for _op_type in _REDUCTIONS:
    op(_op_type, static=["axes"])(functools.partial(_reduce, _op_type))
op("ArgMax")(functools.partial(_position, xp.argmax))
op("ArgMin")(functools.partial(_position, xp.argmin))
op("CumSum", static=["axis"])(functools.partial(_running, "add"))
op("CumProd", static=["axis"])(functools.partial(_running, "multiply"))
