"""`x[index]`."""

from __future__ import annotations

from typing import Any

from npujit.lowering import ops
from npujit.runtime.dtypes import INT64
from npujit.tracing import promotion
from npujit.tracing.bind import bind
from npujit.tracing.tensor import Tensor, implements


@implements("getitem")
def _getitem(x: Tensor, index: Any) -> Tensor:
    if isinstance(index, Tensor):
        return bind(ops.gather, x, promotion.cast(index, INT64))
    items = list(index) if isinstance(index, tuple) else [index]
    items += [slice(None)] * (x.ndim - sum(item is not None for item in items))
    extents, ranges, shape = iter(x.shape), [], []
    for item in items:
        taken = range(1) if item is None else range(next(extents))[item]
        if item is not None:
            ranges.append(taken if isinstance(taken, range) else range(taken, taken + 1))
        if isinstance(taken, range):
            shape.append(len(taken))
    return bind(ops.strided_slice, x, ranges=tuple(ranges)).reshape(shape)
