"""Reductions that leave NaN out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from npujit.numpy import reductions, selection
from npujit.numpy.comparisons import isnan, logical_and
from npujit.numpy.cumulative import cumprod, cumsum
from npujit.numpy.moments import mean, norm_root, var
from npujit.numpy.reductions import argmax, argmin, prod
from npujit.tracing.bind import named_op
from npujit.tracing.promotion import checked, kind_of, operand
from npujit.tracing.tensor import Operand, Tensor, implements

__all__ = [
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod",
    "nanstd", "nansum", "nanvar",
]  # fmt: skip


def _without_nan(a: Any, stand_in: float) -> Operand:
    a = operand(a)
    return selection.where(isnan(a), stand_in, a) if kind_of(a) in "fc" else a


def _counting_nan_as(stand_in: float, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @implements(f"nan{function.__name__}")
    def apply(a: Any, *args: Any, **kwargs: Any) -> Tensor:
        return function(_without_nan(a, stand_in), *args, **kwargs)

    return apply


def _masking_nan(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @implements(f"nan{function.__name__}")
    def apply(a: Any, *args: Any, where: Any = True, **kwargs: Any) -> Tensor:
        return function(a, *args, where=logical_and(~isnan(a), where), **kwargs)

    return apply


def _extreme(worst: float, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @implements(f"nan{function.__name__}")
    def apply(
        a: Any,
        axis: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Tensor:
        result = function(_without_nan(a, worst), axis, None, keepdims, initial, where)
        if initial is not None or kind_of(result) not in "fc":
            return result
        return selection.where(isnan(a).all(axis, keepdims=keepdims), math.nan, result)

    return apply


def _position(worst: float, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @implements(f"nan{function.__name__}")
    def apply(a: Any, axis: Any = None, out: None = None, *, keepdims: bool = False) -> Tensor:
        positions = function(_without_nan(a, worst), axis, keepdims=keepdims)
        return checked(positions, ~isnan(a).all(axis, keepdims=keepdims).any(), "CheckNotAllNan")

    return apply


nansum, nancumsum = _counting_nan_as(0, reductions.sum), _counting_nan_as(0, cumsum)
nanprod, nancumprod = _counting_nan_as(1, prod), _counting_nan_as(1, cumprod)
nanmax, nanmin = _extreme(-math.inf, reductions.max), _extreme(math.inf, reductions.min)
nanargmax, nanargmin = _position(-math.inf, argmax), _position(math.inf, argmin)
nanmean = _masking_nan(mean)


@implements()
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Tensor:
    """Unlike `var`, which may give infinity, this is NaN where there is no degree of freedom."""
    kept = logical_and(~isnan(a), where)
    result = var(a, axis, dtype, out, ddof, keepdims, where=kept, mean=mean, correction=correction)
    if kind_of(operand(a)) not in "fc":
        return result
    is_free = kept.sum(axis, keepdims=keepdims) > (ddof if correction is None else correction)
    return selection.where(is_free, result, math.nan)


@implements()
def nanstd(a: Any, *args: Any, **kwargs: Any) -> Tensor:
    return named_op("Sqrt", norm_root, nanvar(a, *args, **kwargs))
