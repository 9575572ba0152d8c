"""The rules for ops whose result's size depends on values. Those inputs are therefore static."""

from __future__ import annotations

import math

import numpy as np

from npujit import numpy as xp
from npujit.importers.onnx.ops.registry import exact_op, number, op
from npujit.importers.values import static
from npujit.runtime.base.dtypes import INT64, NDArray
from npujit.tracing.tensor import Operand, Tensor


@exact_op("Compress", static=["condition"])
def compress(x: Tensor, condition: NDArray, *, axis: int | None = None) -> Tensor:
    return xp.compress(condition, x, axis)


@op("NonZero", static=["x"])
def non_zero(x: NDArray) -> NDArray:
    return np.argwhere(x).T.astype(INT64)


def _true_positions(mask: Tensor) -> NDArray:
    return np.flatnonzero(static(mask))


@exact_op("Unique", static=["x"])
def unique(x: NDArray, *, axis: int | None = None, sorted: int) -> tuple[Operand, ...]:
    """Returns the values, their first positions, each element's value number, and the counts."""
    data, axis = (x.ravel(), 0) if axis is None else (x, axis)
    count = data.shape[axis]
    if not data.size:
        return data, *[np.zeros(0, INT64)] * 3
    rows = xp.moveaxis(data, axis, 0).reshape(count, -1)
    order = xp.lexsort(rows.T[::-1])
    is_new = xp.pad(xp.any(rows[order[1:]] != rows[order[:-1]], 1), (1, 0), constant_values=True)
    starts = _true_positions(is_new)
    firsts, counts = order[starts], xp.diff(starts, append=count)
    inverse = (xp.cumsum(is_new) - 1)[xp.argsort(order)]
    if not sorted:
        by_place = xp.argsort(firsts)
        firsts = firsts[by_place]
        counts = counts[by_place]
        inverse = xp.argsort(by_place)[inverse]
    return xp.take(data, firsts, axis), firsts, inverse, counts


@op("NonMaxSuppression", static=["boxes", "scores", "most", "iou_threshold", "score_threshold"])
def non_max_suppression(
    boxes: NDArray,
    scores: NDArray,
    most: NDArray | None = None,
    iou_threshold: NDArray | None = None,
    score_threshold: NDArray | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    """Every image and class picks its best remaining box at each step, until none has any left."""
    from npujit import lax

    first, second = xp.split(xp.expand_dims(boxes, 1), 2, -1)
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows = xp.minimum(first, second)
    highs = xp.maximum(first, second)
    areas = xp.prod(highs - lows, -1, keepdims=True)
    steps = max(min(0 if most is None else number(most), scores.shape[-1]), 0)
    if not steps or not scores.size:
        return xp.zeros((0, 3), INT64)

    def pick(state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        step, is_left, picks = state
        best = xp.argmax(xp.where(is_left, scores, -math.inf), -1, keepdims=True)
        low, high, area = (xp.take_along_axis(v, best[..., None], 2) for v in (lows, highs, areas))
        sides = xp.maximum(xp.minimum(highs, high) - xp.maximum(lows, low), 0)
        shared = xp.prod(sides, -1)
        overlaps = shared / ((areas + area)[..., 0] - shared)
        is_gone = overlaps > (0 if iou_threshold is None else iou_threshold)
        is_gone |= xp.arange(scores.shape[-1]) == best
        picks = picks.at[..., step].set(xp.where(xp.any(is_left, -1), best[..., 0], -1))
        return step + 1, is_left & ~is_gone, picks

    candidates = xp.greater(scores, -math.inf if score_threshold is None else score_threshold)
    start = xp.zeros((), INT64), candidates, xp.full((*scores.shape[:2], steps), -1, INT64)
    picks = static(lax.while_loop(lambda s: (s[0] < steps) & xp.any(s[1]), pick, start)[2])
    image, kind, step = np.nonzero(picks >= 0)
    return xp.stack([image, kind, picks[image, kind, step]], 1)
