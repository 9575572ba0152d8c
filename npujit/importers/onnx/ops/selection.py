"""The rules for ops whose result's size depends on values.

Each takes two steps, which both bear the node's name. The first marks what is kept and counts it,
and the second collects that many elements.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from npujit import numpy as xp
from npujit.importers.onnx.ops.registry import AsOp, number, op
from npujit.importers.values import Leaf, at_import, static, type_of
from npujit.numpy import compaction
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import BOOL, FLOAT32, INT64
from npujit.tracing.arguments import normalise_axis
from npujit.tracing.tensor import Tensor


def _marked(x: Tensor) -> tuple[Tensor, Tensor]:
    mask = x.astype(BOOL)
    return mask, xp.sum(mask)


def _size(count: Leaf, mask: Leaf) -> int:
    size: int = number(static(count, guess=type_of(mask).size))
    return size


@op("Compress", is_direct=True)
def compress(x: Leaf, condition: Leaf, *, axis: int | None = None, as_op: AsOp) -> Leaf:
    mask, count = as_op(_marked, condition)
    size = _size(count, mask)

    def collect(x: Tensor, mask: Tensor) -> list[Tensor]:
        return [xp.take(x, compaction.flat_positions(mask, size), axis)]

    return as_op(collect, x, mask)[0]


@op("NonZero", is_direct=True)
def non_zero(x: Leaf, *, as_op: AsOp) -> Leaf:
    mask, count = as_op(_marked, x)
    size = _size(count, mask)

    def collect(mask: Tensor) -> list[Tensor]:
        if not mask.ndim:
            return [xp.zeros((0, size), INT64)]
        return [xp.stack(compaction.positions(mask, size))]

    return as_op(collect, mask)[0]


@op("Unique", is_direct=True)
def unique(x: Leaf, *, axis: int | None = None, sorted: int, as_op: AsOp) -> tuple[Leaf, ...]:
    """Returns the values, their first positions, each element's value number, and the counts."""

    def listed(x: Tensor) -> tuple[Tensor, int]:
        return (x.ravel(), 0) if axis is None else (x, normalise_axis("Unique", axis, x.ndim))

    if not type_of(x).size:
        return *as_op(lambda x: [listed(x)[0]], x), *[np.zeros(0, INT64)] * 3

    def mark(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows = xp.moveaxis(*listed(x), 0)
        order, is_new = compaction.sorted_runs(rows.reshape(rows.shape[0], -1), equal_nan=False)
        return order, is_new, xp.sum(is_new)

    order, is_new, count = as_op(mark, x)
    size = _size(count, is_new)

    def collect(x: Tensor, order: Tensor, is_new: Tensor) -> tuple[Tensor, ...]:
        firsts, inverse, counts = compaction.distinct(order, is_new, size)
        if not sorted:
            by_place = xp.argsort(firsts)
            firsts = firsts[by_place]
            counts = counts[by_place]
            inverse = xp.argsort(by_place)[inverse]
        data, along = listed(x)
        return xp.take(data, firsts, along), firsts, inverse, counts

    return tuple(as_op(collect, x, order, is_new))


@op("NonMaxSuppression", is_direct=True)
def non_max_suppression(
    boxes: Leaf,
    scores: Leaf,
    most: Leaf | None = None,
    iou_threshold: Leaf | None = None,
    score_threshold: Leaf | None = None,
    *,
    center_point_box: int,
    as_op: AsOp,
) -> Leaf:
    if most is None or not type_of(scores).size:
        return np.zeros((0, 3), INT64)
    steps = type_of(scores).shape[-1]
    if (known := at_import(most)) is not None:
        steps = sizes.minimum(steps, max(number(known), 0))
    if not steps:
        return np.zeros((0, 3), INT64)

    suppress = functools.partial(_picks, steps=steps, is_centred=bool(center_point_box))
    picks, count = as_op(suppress, boxes, scores, most, iou_threshold, score_threshold)
    size = _size(count, picks)

    def collect(picks: Tensor) -> list[Tensor]:
        image, kind, step = compaction.positions(picks >= 0, size)
        return [xp.stack([image, kind, xp.maximum(picks[image, kind, step], 0)], 1)]

    return as_op(collect, picks)[0]


def _picks(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor,
    iou_threshold: Tensor | None,
    score_threshold: Tensor | None,
    *,
    steps: int,
    is_centred: bool,
) -> tuple[Tensor, Tensor]:
    """Every image and class picks its best remaining box at each step, until none has any left.

    Returns the box of each step, or -1, and how many were picked.
    """
    from npujit import lax

    boxes = boxes.astype(FLOAT32) if dtypes.is_narrow_float(boxes.dtype) else boxes
    first, second = xp.split(xp.expand_dims(boxes, 1), 2, -1)
    if is_centred:
        first, second = first - second / 2, first + second / 2
    lows = xp.minimum(first, second)
    highs = xp.maximum(first, second)
    areas = xp.prod(highs - lows, -1, keepdims=True)

    def goes_on(state: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        step, is_left, _ = state
        return (step < most.reshape(())) & (step < steps) & xp.any(is_left)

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
    picks = lax.while_loop(goes_on, pick, start)[2]
    return picks, xp.sum(picks >= 0)
