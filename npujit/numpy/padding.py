"""`pad`."""

from __future__ import annotations

from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.numpy.creation import counting, linspace
from npujit.numpy.joining import concatenate
from npujit.numpy.shapes import broadcast_to, flip, moveaxis
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import INT64, Shape
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.runtime.base.sizes import counted, is_symbolic, maximum, same
from npujit.tracing.arguments import choice, normalise_axis
from npujit.tracing.bind import bind, tensor
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.promotion import broadcast_shapes, cast, concrete, operand
from npujit.tracing.tensor import Tensor, implements

__all__ = ["pad"]

_COPYING_MODES = ("edge", "reflect", "symmetric", "wrap")
_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean", "median": "median"}


def _require_pairs(name: str, given: Shape, wanted: Shape) -> None:
    if broadcast_shapes(f"pad's {name}", given, wanted) != wanted:
        raise ShapeError(f"pad: {name} of shape {given} is not a pair for each axis, as {wanted}.")


def _pairs(name: str, value: Any, ndim: int) -> Any:
    """NumPy's shorthands, as one (before, after) for each axis."""
    values = operand(value)
    _require_pairs(name, values.shape, (ndim, 2))
    if isinstance(values, np.ndarray):
        return np.broadcast_to(values, (ndim, 2))
    return broadcast_to(values, (ndim, 2))


def _widths(pad_width: Any, ndim: int) -> tuple[tuple[int, int], ...]:
    def known(width: Any) -> Any:
        if isinstance(width, list | tuple):
            return [*map(known, width)]
        if is_symbolic(width):
            return width
        return concrete(width, "pad's pad_width", "List it in static_argnums.").tolist()

    def spread(widths: Any, shape: Shape) -> Any:
        held = np.array(known(widths), object)  # As objects, sizes stay symbolic.
        if not all((type(n) is int or is_symbolic(n)) and n >= 0 for n in held.flat):
            raise ArgumentError(f"pad: widths must be integers and not negative, not {pad_width}.")
        _require_pairs("pad_width", held.shape, shape)
        return np.broadcast_to(held, shape).tolist()

    if isinstance(pad_width, dict):
        by_axis = {normalise_axis("pad", axis, ndim): width for axis, width in pad_width.items()}
        return tuple(tuple(spread(by_axis.get(axis, 0), (2,))) for axis in range(ndim))
    return tuple(map(tuple, spread(pad_width, (ndim, 2))))


@implements()
def pad(
    array: Any,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = None,
    end_values: Any = None,
) -> Tensor:
    choice("pad", "mode", mode, ["constant", "empty", "linear_ramp", *_COPYING_MODES, *_STATISTICS])
    given = {"constant": constant_values, "linear_ramp": end_values}
    if any(value is not None and owner != mode for owner, value in given.items()):
        raise ArgumentError(
            "pad: constant_values goes with mode='constant', and end_values with 'linear_ramp'."
        )
    padded = tensor(operand(array))
    widths = _widths(pad_width, padded.ndim)
    values: Any = 0 if given.get(mode) is None else given[mode]
    if mode in ("constant", "empty") and operand(values).size == 1:
        fill = cast(values, padded.dtype).reshape(())
        return bind(ops.pad, padded, fill, widths=widths)
    ends = _pairs("values", values, padded.ndim)
    for axis, width in enumerate(widths):
        if not same(width, (0, 0)):
            before, after = _borders(padded, axis, width, mode, ends[axis])
            padded = concatenate([before, padded, after], axis)
    return padded


def _sources(places: range, length: int, mode: str) -> Any:
    """Returns the element that each of those places outside an axis is a copy of."""
    is_static = isinstance(places, range) and not is_symbolic(length)
    place: Any = np.array(places, INT64) if is_static else counting(places)
    if mode == "edge":
        return place.clip(0, length - 1)
    if mode == "wrap":
        return place % length
    period = maximum(2 * length - 2, 1) if mode == "reflect" else 2 * length
    return np.minimum(place % period, period - (mode == "symmetric") - place % period)


def _borders(x: Tensor, axis: int, width: tuple[int, int], mode: Any, ends: Any) -> list[Tensor]:
    if x.shape[axis] == 0 and mode != "constant":
        raise ShapeError(f"pad: axis {axis} is empty, so only mode='constant' can extend it.")
    if mode in _COPYING_MODES:
        length = x.shape[axis]
        places = counted(-width[0], width[0]), counted(length, width[1])
        return [x.take(_sources(each, length, mode), axis) for each in places]
    if mode == "linear_ramp":
        edges = moveaxis(x, axis, 0)[0], moveaxis(x, axis, 0)[-1]
        before, after = (
            linspace(end, edge, length, endpoint=False, dtype=x.dtype, axis=axis)
            for end, edge, length in zip(ends, edges, width, strict=True)
        )
        return [before, flip(after, axis)]
    if mode in _STATISTICS:
        statistic = FUNCTIONS[_STATISTICS[mode]](x, axis, keepdims=True)
        ends = [statistic.round() if dtypes.is_integer(x.dtype) else statistic] * 2
    return [
        broadcast_to(cast(end, x.dtype), (*x.shape[:axis], length, *x.shape[axis + 1 :]))
        for end, length in zip(ends, width, strict=True)
    ]
