"""Resamples one axis of a tensor.

The tensor goes in with `places`, which says where among the old elements each new one lies. An
importer computes those by its framework's conventions. For static lengths they are a NumPy array,
so the positions and weights of the taps are tables, and only gathers and sums come out.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.importers import limits
from npujit.numpy.shapes import along
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import INT64
from npujit.tracing.tensor import Tensor

_MOST_UNROLLED_TAPS = 4


def interpolate(
    x: Tensor,
    axis: int,
    places: Any,
    *,
    cubic_coefficient: float | None = None,
    antialias_scale: float = 1,
    excludes_outside: bool = False,
) -> Tensor:
    """Returns the values at `places`, interpolated linearly unless a cubic coefficient is given.

    An `antialias_scale` below 1 widens the filter by its inverse. A tap past an end of the axis
    reads the element at that end, or has no weight with `excludes_outside`.
    """
    length = x.shape[axis]
    radius = 1 if cubic_coefficient is None else 2
    reach = int(np.ceil(radius / antialias_scale))
    limits.STATIC_ELEMENTS.check(2 * reach * sizes.hint(places.shape[0]))

    # Both tables have a row for each new element, and a column for each tap.
    positions = np.floor(places).astype(INT64)[:, None] + np.arange(1 - reach, reach + 1)
    distance = abs(positions - places[:, None]) * antialias_scale
    if cubic_coefficient is None:
        weights = np.maximum(1 - distance, 0)
    else:
        near_and_far = cubic_weights(distance, cubic_coefficient)
        weights = np.select([distance <= 1, distance < 2], near_and_far)
    if excludes_outside:
        weights = weights * ((positions >= 0) & (positions < length))
    totals = weights.sum(1, keepdims=True)
    weights = weights / np.where(totals == 0, 1, totals)
    return _weighted_sum(x, axis, positions.clip(0, length - 1), weights.astype(x.dtype))


def cubic_weights(distance: Any, a: float) -> tuple[Any, Any]:
    """Returns Keys' cubic kernel for a distance up to 1, and for a distance from 1 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return near, far


def _weighted_sum(x: Tensor, axis: int, positions: Any, weights: Any) -> Tensor:
    if positions.shape[1] > _MOST_UNROLLED_TAPS:
        later_axes = (1,) * (x.ndim - axis - 1)
        taps = xp.take(x, positions, axis)
        return xp.sum(taps * weights.reshape(weights.shape + later_axes), axis + 1)
    terms = (
        xp.take(x, tap, axis) * along(weight, axis, x.ndim)
        for tap, weight in zip(positions.T, weights.T, strict=True)
    )
    return functools.reduce(xp.add, terms)
