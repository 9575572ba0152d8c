"""Holds the vjp rules and the batching rules of convolutions and max pooling."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Op
from npujit.lowering.ir.ops.convolution import CONVOLUTIONS, LEADING_AXES
from npujit.lowering.ir.ops.geometry import Geometry
from npujit.runtime.base.dtypes import INT32, Shape
from npujit.runtime.base.sizes import is_symbolic
from npujit.tracing.bind import bind, tensor
from npujit.tracing.tensor import Tensor
from npujit.transforms.primitives import (
    broadcast,
    move_axis,
    positions,
    reshape,
    spread_over,
    where,
    zeros,
)
from npujit.transforms.rules import BATCHING, VJP, Mapped

_MAKER = {roles[-1]: op for op, roles in CONVOLUTIONS.items()}


def _convolution_vjp(op: Op, g: Tensor, _: Tensor, *operands: Tensor, **attrs: Any) -> list[Tensor]:
    """The cotangent takes the result's role, and each operand's is made from the other two."""
    arrays = dict(zip(CONVOLUTIONS[op], (*operands, g), strict=True))
    makers = (_MAKER[role] for role in CONVOLUTIONS[op][:2])
    return [
        bind(maker, *(arrays[role] for role in CONVOLUTIONS[maker][:2]), **attrs)
        for maker in makers
    ]


def _batched_convolution(op: Op, *operands: Mapped, geometry: Geometry, groups: int) -> Tensor:
    """The mapped axis joins one that just the mapped operands and the result have."""
    roles, result_role = CONVOLUTIONS[op][:2], CONVOLUTIONS[op][2]
    size = operands[0].size
    if size == 0:
        examples = (zeros(x.value.type._replace(shape=x.shape)) for x in operands)
        one = bind(op, *examples, geometry=geometry, groups=groups)
        return broadcast(one, (0, *one.shape))
    mapped = [role for role, x in zip(roles, operands, strict=True) if x.is_batched]
    letters = [{axis[-1] for axis in LEADING_AXES[role]} for role in (mapped[0], result_role)]
    (letter,) = "g" if len(mapped) == 2 else letters[0] & letters[1]

    def place(role: str) -> tuple[int, int]:
        """Returns the axis that holds the letter, and how many runs of it lie along that axis."""
        axis = int(letter in LEADING_AXES[role][1])
        return axis, groups if LEADING_AXES[role][axis].index(letter) else 1

    def joined(x: Tensor, axis: int, runs: int) -> Tensor:
        before, extent, after = x.shape[1 : axis + 1], x.shape[axis + 1], x.shape[axis + 2 :]
        x = reshape(x, (size, *before, runs, extent // runs, *after))
        return reshape(move_axis(x, 0, axis + 1), (*before, size * extent, *after))

    args = (
        joined(x.value, *place(role)) if x.is_batched else x.value
        for role, x in zip(roles, operands, strict=True)
    )
    y = bind(op, *args, geometry=geometry, groups=groups * (size if letter == "g" else 1))
    axis, runs = place(result_role)
    before, extent, after = y.shape[:axis], y.shape[axis] // size, y.shape[axis + 1 :]
    y = reshape(y, (*before, runs, size, extent // runs, *after))
    return reshape(move_axis(y, axis + 1, 0), (size, *before, extent, *after))


def _pool_max_vjp(g: Tensor, y: Tensor, x: Tensor, axes: Shape) -> list[Tensor]:
    """As in PyTorch and JAX, the first of equal elements gets the whole gradient."""
    taps = [extent if axis in axes else 1 for axis, extent in enumerate(x.shape)]
    count = math.prod(taps)
    line = positions((count,), 0) if is_symbolic(count) else np.arange(count)
    numbers = broadcast(tensor(line.astype(INT32).reshape(taps)), x.shape)
    is_peak = (x == spread_over(y, x, axes)) | (x != x)
    first = bind(ops.reduce_min, where(is_peak, numbers, count), axes=axes)
    return [where(numbers == spread_over(first, x, axes), spread_over(g, x, axes), 0)]


VJP |= {op: functools.partial(_convolution_vjp, op) for op in CONVOLUTIONS}
VJP[ops.pool_max] = _pool_max_vjp
BATCHING |= {op: functools.partial(_batched_convolution, op) for op in CONVOLUTIONS}
