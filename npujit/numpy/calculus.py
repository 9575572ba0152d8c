"""Functions of sampled curves: interpolating, differentiating, integrating, filtering."""

from __future__ import annotations

import math
from typing import Any

from npujit.numpy.comparisons import isfinite
from npujit.numpy.complex_numbers import conjugated
from npujit.numpy.creation import asarray, zeros_like
from npujit.numpy.cumulative import cumprod, cumsum, diff
from npujit.numpy.elementwise import maximum, minimum
from npujit.numpy.joining import concatenate
from npujit.numpy.padding import pad
from npujit.numpy.products import matmul
from npujit.numpy.selection import where
from npujit.numpy.shapes import (
    atleast_1d,
    broadcast_to,
    flip,
    moveaxis,
    ndim,
    shape,
    size,
    sliding_window_view,
)
from npujit.numpy.sorting import argsort, searchsorted
from npujit.runtime.base.dtypes import INT64
from npujit.runtime.base.errors import ArgumentTypeError, ShapeError
from npujit.tracing.arguments import choice, normalise_axes, normalise_axis, normalise_shape
from npujit.tracing.bind import tensor
from npujit.tracing.promotion import as_float, kind_of, result_dtype
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor, implements

__all__ = [
    "convolve",
    "correlate",
    "gradient",
    "interp",
    "polyval",
    "trapezoid",
    "unwrap",
    "vander",
]


@implements()
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Tensor:
    real = in_force().default(float)
    points, knots = asarray(x, real), asarray(xp, real)
    values = asarray(fp, result_dtype(fp, real))
    if knots.ndim != 1 or knots.shape != values.shape or knots.size == 0:
        raise ShapeError(
            f"interp: xp and fp must be non-empty vectors of one length, not of shapes "
            f"{knots.shape} and {values.shape}."
        )
    if period is not None:
        period, left, right = abs(period), None, None
        order = argsort(knots % period)
        points, knots, values = points % period, (knots % period)[order], values[order]
        knots = concatenate([knots[-1:] - period, knots, knots[:1] + period])
        values = pad(values, 1, "wrap")
    low = maximum(searchsorted(knots, points, "right") - 1, 0)
    # The last knot takes the slope of the segment before it, which only its gradient shows.
    high = minimum(low + 1, knots.size - 1)
    before = maximum(high - 1, 0)
    width = knots[high] - knots[before]
    slope = (values[high] - values[before]) / where(width == 0, 1, width)
    is_undefined = (points == knots[low]) & ~isfinite(slope)  # 0 * inf would hide the knot's value
    line = where(is_undefined, values[low], slope * (points - knots[low]) + values[low])
    line = where(points < knots[0], values[0] if left is None else left, line)
    return where(points > knots[-1], values[-1] if right is None else right, line)


@implements()
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    choice("gradient", "edge_order", edge_order, [1, 2])
    samples = tensor(as_float(f))
    axes = normalise_axes("gradient", axis, samples.ndim)
    spacings = varargs * len(axes) if len(varargs) == 1 else varargs or (1.0,) * len(axes)
    if len(spacings) != len(axes):
        raise ArgumentTypeError(f"gradient got {len(spacings)} spacings for {len(axes)} axes.")
    slopes = tuple(
        moveaxis(_slopes(moveaxis(samples, n, -1), spacing, edge_order), -1, n).astype(
            samples.dtype
        )
        for n, spacing in zip(axes, spacings, strict=True)
    )
    return slopes[0] if len(slopes) == 1 else slopes


def _slopes(y: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Of the parabola through each three neighbours on the last axis."""
    if y.shape[-1] <= edge_order or shape(spacing) not in ((), y.shape[-1:]):
        raise ShapeError(
            f"gradient needs more than {edge_order} samples along an axis, and a spacing or a "
            f"position for each; got {y.shape[-1]} samples and shape {shape(spacing)}."
        )
    if ndim(spacing) == 0:
        chords = diff(y) / spacing
        inner = (y[..., 2:] - y[..., :-2]) / (2.0 * spacing)
    else:
        steps = diff(as_float(spacing))
        chords = diff(y) / steps
        inner = chords[..., :-1] + steps[:-1] / (steps[:-1] + steps[1:]) * diff(chords)
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return concatenate([first, inner, last], -1)


@implements()
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    heights = moveaxis(y, normalise_axis("trapezoid", axis, ndim(y)), -1)
    widths = dx if x is None else diff(moveaxis(x, axis, -1) if ndim(x) > 1 else x)
    return ((heights[..., 1:] + heights[..., :-1]) * widths / 2.0).sum(-1)


@implements()
def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    choice("correlate", "mode", mode, ["valid", "same", "full"])
    signal, kernel = atleast_1d(a, v)
    if (signal.ndim, kernel.ndim) != (1, 1) or 0 in (signal.size, kernel.size):
        raise ShapeError(f"Expected two non-empty vectors, not {signal.shape} and {kernel.shape}.")
    if signal.size < kernel.size:
        return conjugated(flip(correlate(kernel, signal, mode)))
    reach = kernel.size - 1
    widths = {"valid": 0, "same": (kernel.size // 2, reach // 2), "full": reach}[mode]
    return matmul(sliding_window_view(pad(signal, widths), kernel.size), conjugated(kernel))


@implements()
def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    choice("convolve", "mode", mode, ["valid", "same", "full"])
    signal, kernel = (v, a) if size(a) < size(v) else (a, v)
    return correlate(signal, conjugated(flip(kernel)), mode)


@implements()
def polyval(p: Any, x: Any) -> Tensor:
    points = asarray(x)
    total = zeros_like(points)
    for coefficient in asarray(p):
        total = total * points + coefficient
    return total


@implements()
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    points = asarray(x)
    if points.ndim != 1:
        raise ShapeError(f"vander takes a vector, not shape {points.shape}.")
    (count,) = normalise_shape("vander", points.size if N is None else N)
    factors = broadcast_to(points[:, None], (points.size, count)).at[:, :1].set(1)
    powers = cumprod(factors, 1, result_dtype(points, INT64))
    return powers if increasing else flip(powers, 1)


@implements()
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = math.tau) -> Tensor:
    angles = asarray(p, result_dtype(p, period))
    jumps = diff(angles, axis=axis)
    half = period / 2 if kind_of(angles) == "f" else period // 2
    reduced = (jumps + half) % period - half
    reduced = where((2 * reduced == -period) & (jumps > 0), half, reduced)  # a tie keeps its sign
    turns = where(abs(jumps) < (period / 2 if discont is None else discont), 0, reduced - jumps)
    return angles + pad(cumsum(turns, axis, angles.dtype), {axis: (min(angles.shape[axis], 1), 0)})
