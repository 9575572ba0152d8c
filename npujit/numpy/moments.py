"""Means, variances and covariances."""

from __future__ import annotations

import math
from typing import Any

from npujit.numpy import reductions, selection
from npujit.numpy.complex_numbers import conjugated, partwise, squared_magnitude
from npujit.numpy.creation import array, full_like
from npujit.numpy.elementwise import maximum, multiply, sqrt, subtract
from npujit.numpy.joining import vstack
from npujit.numpy.reductions import reduced_axes
from npujit.numpy.shapes import broadcast_to, moveaxis, squeeze
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import Shape
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.tracing.arguments import normalise_axes
from npujit.tracing.bind import named_op
from npujit.tracing.promotion import as_float, cast, operand, promoted, result_dtype
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Operand, Tensor, implements

__all__ = ["average", "corrcoef", "cov", "mean", "std", "var"]


def _average(x: Operand, axes: Shape, keepdims: bool, where: Any, ddof: Any = 0) -> Tensor:
    """One op, so that a 16-bit mean is finite even where its sum or count would not be."""

    def body(x: Tensor) -> Tensor:
        total = reductions.sum(x, axes, x.dtype, keepdims=keepdims, where=where)
        count: Any = math.prod(x.shape[axis] for axis in axes)
        if where is not True:
            count = reductions.count_nonzero(broadcast_to(where, x.shape), axes, keepdims=keepdims)
        freedom = count - ddof
        freedom = maximum(freedom, 0) if isinstance(freedom, Tensor) else sizes.maximum(freedom, 0)
        divisor = cast(freedom, as_float(total).dtype)
        if in_force().is_jax and not (type(ddof) is int and ddof == 0):
            divisor = selection.where(divisor > 0, divisor, math.nan)  # NumPy may give infinity.
        return (total / divisor).astype(x.dtype)

    return named_op("ReduceMean", body, x)


def _working(a: Any, dtype: Any) -> Operand:
    return as_float(a) if dtype is None else cast(a, dtypes.canonical(dtype))


@implements()
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Tensor:
    x = _working(a, dtype)
    return _average(x, reduced_axes("mean", axis, x.ndim), keepdims, where)


@implements()
def var(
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
    if correction is not None and ddof != 0:
        raise ArgumentError("ddof and correction are two names for one thing. Pass one of them.")
    x = _working(a, dtype)
    axes = reduced_axes("var", axis, x.ndim)
    deviations = subtract(x, _average(x, axes, True, where) if mean is None else mean)
    if where is not True:  # a NaN that is left out must not reach the gradient
        deviations = selection.where(where, deviations, 0)
    ddof = ddof if correction is None else correction
    return _average(squared_magnitude(deviations), axes, keepdims, where, ddof)


def norm_root(total: Tensor, order: float = 2) -> Tensor:
    """Takes the root of a sum of powers. Its slope at zero is infinite, and is taken as zero."""
    safe = selection.where(total == 0, 1, total)
    root = sqrt(safe) if order == 2 else safe ** (1 / order)
    return selection.where(total == 0, 0 if order > 0 else math.inf, root)


@implements()
def std(a: Any, *args: Any, **kwargs: Any) -> Tensor:
    """Takes what `var` takes."""
    return named_op("Sqrt", norm_root, var(a, *args, **kwargs))


@implements()
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = operand(a)
    axes = normalise_axes("average", axis, a.ndim)
    if weights is None:
        result = mean(a, axes, keepdims=keepdims)
        total = full_like(result, math.prod(a.shape[n] for n in axes))
        return (result, total) if returned else result
    weights = operand(weights)
    if weights.ndim != a.ndim or weights.shape != a.shape:
        if axis is None or weights.shape != tuple(a.shape[n] for n in axes):
            raise ShapeError(
                f"average: weights of shape {weights.shape} must have the array's shape "
                f"{a.shape}, or its lengths along the axes given."
            )
        weights = moveaxis(array(weights, ndmin=a.ndim), range(-len(axes), 0), axes)
    a, weights = promoted(as_float(a), weights)
    total = reductions.sum(weights, axes, keepdims=keepdims)
    result = reductions.sum(multiply(a, weights), axes, keepdims=keepdims) / total
    return (result, broadcast_to(total, result.shape)) if returned else result


@implements()
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Tensor:
    given = [operand(x) for x in ([m] if y is None else [m, y])]
    if any(x.ndim > 2 for x in given):
        raise ShapeError(f"cov takes vectors and matrices, not shapes {[x.shape for x in given]}.")
    rows = vstack([x if rowvar else x.T for x in given])
    rows = rows.astype(result_dtype(rows, in_force().default(float)) if dtype is None else dtype)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        centred = rows - mean(rows, 1, keepdims=True)
        return squeeze(centred @ conjugated(centred).T / sizes.maximum(rows.shape[1] - ddof, 0))
    counts, trust = (_weights_of(rows, each) for each in (fweights, aweights))
    weights = counts * trust
    centred = rows - (rows @ weights / weights.sum())[:, None]
    freedom = weights.sum() - ddof * (weights @ trust) / weights.sum()
    return squeeze(centred @ conjugated(centred * weights).T / maximum(freedom, 0))


def _weights_of(rows: Tensor, weights: Any) -> Tensor:
    if weights is None:
        return full_like(rows[0].real, 1)
    given = array(weights, rows.real.dtype)
    if given.shape != rows.shape[1:]:
        raise ShapeError(f"cov needs {rows.shape[1]} weights, and got shape {given.shape}.")
    return given


@implements()
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Tensor:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if covariance.ndim == 0:
        return covariance / covariance
    deviations = sqrt(covariance.diagonal().real)
    scaled = covariance / deviations[:, None] / deviations
    if dtypes.is_complex(scaled.dtype):
        return partwise(lambda part: part.clip(-1, 1), scaled)
    return scaled.clip(-1, 1)
