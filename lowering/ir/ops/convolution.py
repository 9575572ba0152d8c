"""Convolution and its two gradients, over any number of spatial axes.

They relate three arrays: the input "x" as [batch, channels, *size], the filters "w" as
[filters, channels / groups, *taps], and the output "y" as [batch, filters, *outputs]. Each op makes
one of the three from the other two, so the gradient of any of them is another of them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops import reductions
from npujit.lowering.ir.ops.geometry import Geometry
from npujit.lowering.ir.ops.requirements import require
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import NDArray, Shape, TensorType

CONVOLUTIONS: dict[Op, str] = {}  # the roles of each op's two operands and of its result

# What the first two axes of each array count: batch, group, and a group's channels and filters.
LEADING_AXES = {"x": ("n", "gc"), "w": ("go", "c"), "y": ("n", "go")}


def _spatial_shape(role: str, geometry: Geometry) -> Shape:
    return {"x": geometry.size, "w": geometry.taps, "y": geometry.outputs}[role]


def _shape(role: str, counts: dict[str, int], geometry: Geometry) -> Shape:
    leading = (
        counts[axis[-1]] * (counts["g"] if "g" in axis else 1) for axis in LEADING_AXES[role]
    )
    return (*leading, *_spatial_shape(role, geometry))


def _counts(roles: str, shapes: tuple[Shape, Shape], groups: int) -> dict[str, int]:
    return {"g": groups} | {
        axis[-1]: extent // groups if "g" in axis else extent
        for role, shape in zip(roles, shapes, strict=False)
        for axis, extent in zip(LEADING_AXES[role], shape, strict=False)
    }


def _taps(geometry: Geometry) -> Iterator[dict[str, Any]]:
    """Yields, for each tap, the parts of the three arrays that it joins, without the padding."""
    for tap in np.ndindex(*geometry.taps):
        inputs, outputs = [], []
        for number, axis in zip(tap, geometry, strict=True):
            offset = number * axis.dilation - axis.before
            first = max(0, -(offset // axis.stride))
            stop = min(axis.outputs, -((offset - axis.size) // axis.stride))
            outputs.append(range(first, stop))
            inputs.append(
                range(first * axis.stride + offset, axis.size, axis.stride)[: stop - first]
            )
        if all(outputs):
            x, y = ([slice(r.start, r.stop, r.step) for r in part] for part in (inputs, outputs))
            yield {"x": (..., *x), "w": (..., *tap), "y": (..., *y)}


def _with_zeros(x: NDArray, geometry: Geometry) -> tuple[NDArray, Geometry]:
    """An input's padding is made of zeros, which an infinite weight turns into NaN."""
    zeros = [(max(axis.before, 0), max(axis.after, 0)) for axis in geometry]
    remaining = Geometry(
        axis._replace(size=a + axis.size + b, before=axis.before - a, after=axis.after - b)
        for axis, (a, b) in zip(geometry, zeros, strict=True)
    )
    return np.pad(x, [(0, 0), (0, 0), *zeros]), remaining


def _op(name: str, op_type: str, roles: str) -> Op:
    def infer(a: TensorType, b: TensorType, geometry: Geometry, groups: int) -> TensorType:
        has_ranks = len(a.shape) == len(b.shape) == 2 + len(geometry) > 2
        require(has_ranks, name, "equal ranks, with a spatial axis", a, b)
        counts = _counts(roles, (a.shape, b.shape), groups)
        *operands, result = (TensorType(_shape(r, counts, geometry), a.dtype) for r in roles)
        fits = operands == [a, b] and all(count > 0 for count in geometry.outputs)
        require(fits, name, f"operands that fit {groups} groups and {geometry}", a, b)
        return result

    def reference(a: NDArray, b: NDArray, geometry: Geometry, groups: int) -> NDArray:
        if roles[0] == "x":
            a, geometry = _with_zeros(a, geometry)
        counts = _counts(roles, (a.shape, b.shape), groups)
        wide = dtypes.computed_in(a.dtype)
        result = np.zeros(_shape(roles[2], counts, geometry), wide)
        letters = {role: "".join(LEADING_AXES[role]) for role in roles}
        left, right, total = (
            array.reshape(*(counts[letter] for letter in letters[role]), *array.shape[2:])
            for role, array in zip(roles, (a.astype(wide), b.astype(wide), result), strict=True)
        )
        pixels = "hijklm"[: len(geometry)]
        formula = "{},{}->{}".format(*(letters[r] + ("" if r == "w" else pixels) for r in roles))
        for parts in _taps(geometry):
            first, second, place = map(parts.get, roles)
            total[place] += np.einsum(formula, left[first], right[second], optimize=True)
        return result.astype(a.dtype, copy=False)

    op = Op(name, Kind.CONTRACTION, op_type, infer, reference)
    CONVOLUTIONS[op] = roles
    return op


conv = _op("conv", "Conv2D", "xwy")
conv_dgrad = _op("conv_dgrad", "Conv2DBackpropInput", "ywx")
conv_wgrad = _op("conv_wgrad", "Conv2DBackpropFilter", "xyw")

# reduce_max, except that the whole gradient goes to the first of equal elements.
pool_max = dataclasses.replace(reductions.reduce_max, name="pool_max")
reductions.COMBINER[pool_max] = reductions.COMBINER[reductions.reduce_max]
