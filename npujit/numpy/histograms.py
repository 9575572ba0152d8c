"""Counting values into bins."""

from __future__ import annotations

from typing import Any

import numpy as np

from npujit.numpy.comparisons import equal, isfinite, less_equal
from npujit.numpy.creation import asarray, linspace, zeros
from npujit.numpy.cumulative import diff
from npujit.numpy.selection import where
from npujit.numpy.shapes import ndim, ravel, shape
from npujit.numpy.sorting import searchsorted
from npujit.numpy.taking import unwrapped
from npujit.runtime.base.dtypes import FLOAT64, INT64, Shape
from npujit.runtime.base.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from npujit.tracing.arguments import integer
from npujit.tracing.promotion import as_float, cast, checked, kind_of, operand, result_dtype
from npujit.tracing.semantics import in_force
from npujit.tracing.size_reads import read_or_concrete
from npujit.tracing.tensor import Operand, Tensor, implements
from npujit.tracing.trace import Tracer

__all__ = ["bincount", "histogram"]


@implements()
def bincount(
    x: Any, /, weights: Any = None, minlength: int = 0, *, length: int | None = None
) -> Tensor:
    """A value past `length` is an IndexError. For traced values `minlength` is a `length` too."""
    values = operand(x)
    if values.ndim != 1 or (kind_of(values) == "f" and values.size):
        raise DTypeError(f"bincount takes a vector of integers, not {values.dtype} {values.shape}.")
    if length is not None:
        minlength = length
    elif not isinstance(values, Tracer):
        minlength = max(minlength, int(np.asarray(values).max()) + 1 if values.size else 0)
    elif not minlength and values.size:
        needed: Any = values.astype(INT64).max(initial=0) + 1
        use = "bincount, whose length depends on the data,"
        minlength = read_or_concrete(needed, use, "Pass the number of bins as minlength=.")
    amounts = _amounts("bincount", weights, values.shape)
    amounts = amounts if weights is None else cast(amounts, FLOAT64)
    totals: Tensor = zeros(minlength, amounts.dtype).at[unwrapped(values, minlength)].add(amounts)
    return totals


@implements()
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Tensor, Tensor]:
    samples = ravel(a)
    edges = _edges(samples, bins, range)
    count = edges.size - 1
    # The last bin includes its right edge. Two more, which are dropped, take what is outside.
    places = where(samples == edges[-1], count, searchsorted(edges, samples, "right"))
    amounts = ravel(_amounts("histogram", weights, shape(a)))
    totals = zeros(count + 2, amounts.dtype).at[places].add(amounts)[1:-1]
    return totals / diff(edges).astype(FLOAT64) / totals.sum() if density else totals, edges


def _amounts(op: str, weights: Any, expected: Shape) -> Operand:
    if weights is not None and shape(weights) != expected:
        raise ShapeError(f"{op}: weights of shape {shape(weights)} are not one for each value.")
    return operand(1 if weights is None else weights)


def _as_numpy_checks(x: Tensor, is_valid: Tensor, failure: str) -> Tensor:
    """JAX takes any edges."""
    return x if in_force().is_jax else checked(x, is_valid, failure)


def _edges(samples: Tensor, bins: Any, span: Any) -> Tensor:
    if isinstance(bins, str):
        raise UnsupportedError(
            f"histogram: with bins={bins!r} the shape depends on the data. Pass a number, or edges."
        )
    if ndim(bins) > 0:
        edges = asarray(bins)
        if edges.ndim > 1:
            raise ShapeError(f"histogram: the bins' edges must be a vector, not {edges.shape}.")
        return _as_numpy_checks(edges, ~(edges[:-1] > edges[1:]).any(), "CheckHistogramEdges")
    if (count := integer("histogram", "bins", bins)) < 1:
        raise ArgumentError(f"histogram: bins must be positive, not {count}.")
    if span is None:
        span = (samples.min(), samples.max()) if samples.size else (0, 1)
    low, high = span
    margin = equal(low, high).astype(result_dtype(low, high, 0.5)) / 2
    dtype = result_dtype(low, high, as_float(samples))
    is_valid = isfinite(low) & isfinite(high) & less_equal(low, high)
    margin = _as_numpy_checks(margin, is_valid, "CheckHistogramRange")
    return asarray(linspace(low - margin, high + margin, count + 1), dtype)
