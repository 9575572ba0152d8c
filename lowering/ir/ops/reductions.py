"""Defines the reductions. An array comes in, and one of its dtype without some axes goes out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops import elementwise
from npujit.lowering.ir.ops.requirements import require
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import DType, NDArray, Shape, TensorType

COMBINER: dict[Op, Op] = {}  # the elementwise op that each reduction folds with


def identity(combiner: str, dtype: DType) -> float:
    lowest, highest = dtypes.extremes(dtype)
    return {"add": 0, "multiply": 1, "maximum": lowest, "minimum": highest}[combiner]


def _op(name: str, op_type: str, combiner: Op) -> Op:
    def infer(x: TensorType, axes: Shape) -> TensorType:
        fits = [*axes] == [axis for axis in range(len(x.shape)) if axis in axes]
        require(fits, name, f"ascending axes of {x}", axes)
        return TensorType(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), x.dtype)

    def reference(x: NDArray, axes: Shape) -> Any:
        wide = x.astype(dtypes.computed_in(x.dtype), copy=False)
        start = identity(combiner.name, x.dtype)
        return (
            getattr(np, combiner.name).reduce(wide, axes, wide.dtype, initial=start).astype(x.dtype)
        )

    op = Op(name, Kind.REDUCTION, op_type, infer, reference)
    COMBINER[op] = combiner
    return op


reduce_sum = _op("reduce_sum", "ReduceSum", elementwise.add)
reduce_prod = _op("reduce_prod", "ReduceProd", elementwise.multiply)
reduce_max = _op("reduce_max", "ReduceMax", elementwise.maximum)
reduce_min = _op("reduce_min", "ReduceMin", elementwise.minimum)


def _search(name: str, op_type: str, extreme: Op, find: Callable[..., Any]) -> Op:
    """The op gives the int32 position of the first extreme along one axis. A NaN counts as one."""

    def infer(x: TensorType, axes: Shape) -> TensorType:
        require(len(axes) == 1, name, "one axis", axes)
        return TensorType(x.shape[: axes[0]] + x.shape[axes[0] + 1 :], dtypes.INT32)

    def reference(x: NDArray, axes: Shape) -> Any:
        return find(x.astype(dtypes.computed_in(x.dtype)), *axes).astype(dtypes.INT32)

    op = Op(name, Kind.REDUCTION, op_type, infer, reference)
    COMBINER[op] = COMBINER[extreme]
    return op


# Only a pass makes these.
first_max = _search("first_max", "ArgMaxV2", reduce_max, np.argmax)
first_min = _search("first_min", "ArgMin", reduce_min, np.argmin)
SEARCHES = (first_max, first_min)
