"""Shortens the ops that quantise. A cast to codes goes in, and one with the same result comes out.

In the epilogue of an integer product, these ops take as long as the product itself.
"""

from __future__ import annotations

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Node
from npujit.lowering.ir.ops import narrow
from npujit.lowering.passes.quantised.operands import is_moderate, known_values
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import FLOAT32, INT32, NDArray


def shortened(cast: Node, build: Builder) -> Node | None:
    """Matches a cast of a value that is clipped to the range of the codes."""
    (upper,) = cast.args
    if upper.dtype != FLOAT32 or upper.op is not ops.minimum or upper.args[0].op is not ops.maximum:
        return None
    x, *limits = *upper.args[0].args, upper.args[1]
    lowest, highest = dtypes.extremes(cast.dtype)
    for limit, extreme in zip(limits, (lowest, highest), strict=True):
        values = known_values(limit, build)
        if values is None or np.any(values != extreme):
            return None
    steps = _without_division(x, lowest, highest, build)
    return build.cast(steps or build(narrow.clamp, x, lowest=lowest, highest=highest), cast.dtype)


def _without_division(x: Node, lowest: float, highest: float, build: Builder) -> Node | None:
    """Matches `rint(value / scale) + zero_point` with constant parameters, and clips it."""
    rounded, zero_point = x.args if x.op is ops.add else (x, build.full(x.type, 0))
    if rounded.op is not ops.rint or rounded.args[0].op is not ops.divide:
        return None
    value, divisor = rounded.args[0].args
    scales, zeros = known_values(divisor, build), known_values(zero_point, build)
    if scales is None or zeros is None or not is_moderate(scales):
        return None
    if not np.all((zeros == np.rint(zeros)) & (lowest <= zeros) & (zeros <= highest)):
        return None
    for extents in zip(x.shape, scales.shape, zeros.shape, strict=True):
        if any(count != 1 and not sizes.same(count, extents[0]) for count in extents[1:]):
            return None

    def spread(values: NDArray) -> Node:
        return build.broadcast(build.constant(values), x.shape)

    parameters = scales, 1 / scales, (lowest - zeros) * scales, (highest - zeros) * scales
    steps = build(narrow.whole_steps, value, *map(spread, parameters))
    return build(ops.add, steps, spread(zeros.astype(INT32))) if zeros.any() else steps
