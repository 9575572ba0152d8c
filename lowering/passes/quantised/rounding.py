"""Shortens the ops that quantise. A cast to codes goes in, and one with the same result comes out.

In the epilogue of an integer product, these ops can take as long as the product itself.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Kind, Node
from npujit.lowering.ir.ops import narrow
from npujit.lowering.passes.quantised.operands import DEEPEST, is_moderate, known_values, quantised
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import FLOAT32, INT32, DType, NDArray


class _Quantiser(NamedTuple):
    """It gives `rint(x / scales) + zero_points`, clipped to the range of the dtype."""

    scales: NDArray
    zero_points: NDArray
    dtype: DType


def shortened(cast: Node, build: Builder) -> Node | None:
    """Matches a cast of a value that is clipped to the range of the codes."""
    (upper,) = cast.args
    if upper.dtype != FLOAT32 or upper.op is not ops.minimum or upper.args[0].op is not ops.maximum:
        return None
    steps, *limits = *upper.args[0].args, upper.args[1]
    lowest, highest = dtypes.extremes(cast.dtype)
    if not (_is_all(limits[0], lowest, build) and _is_all(limits[1], highest, build)):
        return None
    if found := _with_constant_parameters(steps, cast.dtype, build):
        x, quantiser = found
        return _moved_codes(x, quantiser, build) or _without_division(x, quantiser, build)
    return build.cast(build(narrow.clamp, steps, lowest=lowest, highest=highest), cast.dtype)


def _is_all(x: Node, number: float | NDArray, build: Builder) -> bool:
    values = known_values(x, build)
    return values is not None and np.size(number) == 1 and bool(np.all(values == np.ravel(number)))


def _with_constant_parameters(
    steps: Node, dtype: DType, build: Builder
) -> tuple[Node, _Quantiser] | None:
    rounded, zero_point = steps.args if steps.op is ops.add else (steps, build.full(steps.type, 0))
    if rounded.op is not ops.rint or rounded.args[0].op is not ops.divide:
        return None
    x, scale = rounded.args[0].args
    scales, zero_points = known_values(scale, build), known_values(zero_point, build)
    if scales is None or zero_points is None or not is_moderate(scales):
        return None
    for extent, *counts in zip(x.shape, scales.shape, zero_points.shape, strict=True):
        if not all(count == 1 or sizes.same(count, extent) for count in counts):
            return None
    are_codes = np.array_equal(zero_points, np.clip(np.rint(zero_points), *dtypes.extremes(dtype)))
    return (x, _Quantiser(scales, zero_points, dtype)) if are_codes else None


def _moved_codes(
    x: Node, quantiser: _Quantiser, build: Builder, depth: int = DEEPEST
) -> Node | None:
    """Views and a max pool between a dequantisation and its inverse can work on the codes."""
    if (found := quantised(x, build)) and found.scale and found.codes.dtype == quantiser.dtype:
        zero_point = found.zero_point or build.full(x.type, 0)
        has_same_scale = _is_all(found.scale, quantiser.scales, build)
        is_inverse = has_same_scale and _is_all(zero_point, quantiser.zero_points, build)
        return found.codes if is_inverse else None

    is_padding = x.op is ops.pad and _is_all(x.args[1], -np.inf, build)
    keeps_order = is_padding or x.op.kind is Kind.VIEW or x.op in (ops.reduce_max, ops.pool_max)
    codes = _moved_codes(x.args[0], quantiser, build, depth - 1) if keeps_order and depth else None
    lowest = build.constant(dtypes.extremes(quantiser.dtype)[0], quantiser.dtype)
    return codes and build.like(x, [codes, lowest] if is_padding else [codes])


def _without_division(x: Node, quantiser: _Quantiser, build: Builder) -> Node:
    scales, zero_points, dtype = quantiser

    def spread(values: NDArray) -> Node:
        return build.broadcast(build.constant(values), x.shape)

    limits = [(code - zero_points) * scales for code in dtypes.extremes(dtype)]
    steps = build(narrow.whole_steps, x, *map(spread, [scales, 1 / scales, *limits]))
    return build.cast(build(ops.add, steps, spread(zero_points.astype(INT32))), dtype)
