"""Medians and quantiles, by sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from npujit.numpy.comparisons import isnan
from npujit.numpy.creation import zeros
from npujit.numpy.elementwise import maximum
from npujit.numpy.floats import ceil, floor, rint
from npujit.numpy.joining import stack
from npujit.numpy.reductions import reduced_axes, with_kept_axes
from npujit.numpy.selection import where
from npujit.numpy.shapes import moveaxis, ndim
from npujit.numpy.sorting import sort
from npujit.numpy.taking import open_grid
from npujit.runtime.base.dtypes import INT64, Shape
from npujit.tracing.arguments import choice
from npujit.tracing.promotion import as_float, checked, kind_of, operand, result_dtype
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor, implements

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

# From a fractional position among the sorted values to the one that each method reads.
_METHODS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda position: position,
    "midpoint": lambda position: (floor(position) + ceil(position)) / 2,
    "lower": floor,
    "higher": ceil,
    "nearest": rint,
}
# Halfway between two values, NumPy takes the even position, and JAX the lower one.
_JAX_METHODS = _METHODS | {"nearest": lambda position: ceil(position - 0.5)}
_INTERPOLATING = ("linear", "midpoint")


class _Ranked(NamedTuple):
    """Sorted rows. Only the first `counts` of each are ranked; with none, its result is NaN."""

    rows: Tensor
    counts: Tensor
    axes: Shape

    @classmethod
    def of(cls, op: str, a: Any, axis: Any, skips_nan: bool) -> _Ranked:
        a = operand(a)
        axes = reduced_axes(op, axis, a.ndim)
        rows = moveaxis(a, axes, range(-len(axes), 0))
        length = math.prod(a.shape[n] for n in axes)
        rows = sort(rows.reshape((*rows.shape[: a.ndim - len(axes)], length)))
        if length == 0:
            return cls(zeros((*rows.shape[:-1], 1), a.dtype), zeros(rows.shape[:-1], INT64), axes)
        counts = (~isnan(rows)).sum(-1) if skips_nan else where(isnan(rows[..., -1]), 0, length)
        return cls(rows, counts, axes)

    def at(self, positions: Tensor) -> Tensor:
        """`positions` has the shape of `counts`, after any axes of its own."""
        values = self.rows[(*open_grid(self.counts.shape), maximum(positions.astype(INT64), 0))]
        return where(self.counts > 0, values, math.nan) if kind_of(values) == "f" else values


def _median(op: str, skips_nan: bool) -> Callable[..., Tensor]:
    @implements(op)
    def median(a: Any, axis: Any = None, out: None = None, *, keepdims: bool = False) -> Tensor:
        ranked = _Ranked.of(op, as_float(a), axis, skips_nan)
        low, high = ranked.at((ranked.counts - 1) // 2), ranked.at(ranked.counts // 2)
        middle = where(ranked.counts % 2 == 1, low, stack([low, high]).mean(0))
        return with_kept_axes(middle, ranked.axes, keepdims)

    return median


def _quantile(op: str, whole: int, skips_nan: bool) -> Callable[..., Tensor]:
    @implements(op)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: None = None,
        *,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Tensor:
        choice(op, "method", method, _METHODS)
        is_jax = in_force().is_jax
        ranked = _Ranked.of(op, as_float(a) if is_jax else a, axis, skips_nan)
        share = _share(q, whole)
        share = share.reshape(share.shape + (1,) * ranked.counts.ndim)
        position = (_JAX_METHODS if is_jax else _METHODS)[method]((ranked.counts - 1) * share)
        result = ranked.at(floor(position))
        if method in _INTERPOLATING:
            dtype = result_dtype(as_float(result), q)
            ends = result, ranked.at(ceil(position)), position - floor(position)
            result = _between(*(x.astype(dtype) for x in ends))
        return with_kept_axes(result, tuple(ndim(q) + n for n in ranked.axes), keepdims)

    return quantile


def _share(q: Any, whole: int) -> Tensor:
    q = operand(q)
    return checked(q, ((q >= 0) & (q <= whole)).all(), "CheckQuantile") / whole


def _between(low: Tensor, high: Tensor, weight: Tensor) -> Tensor:
    """From the nearer end, so that both ends are exact. JAX's form keeps an infinite end."""
    if in_force().is_jax:
        return low * (1 - weight) + high * weight
    gap = high - low
    return where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))


median, nanmedian = _median("median", False), _median("nanmedian", True)
quantile, nanquantile = _quantile("quantile", 1, False), _quantile("nanquantile", 1, True)
percentile = _quantile("percentile", 100, False)
nanpercentile = _quantile("nanpercentile", 100, True)
