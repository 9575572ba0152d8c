"""`pad`."""

from __future__ import annotations

from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.numpy.creation import linspace
from npujit.numpy.joining import concatenate
from npujit.numpy.shapes import broadcast_to, flip, moveaxis, size
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.tracing.arguments import choice, normalise_axis
from npujit.tracing.bind import bind, tensor
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.promotion import broadcast_shapes, cast, concrete, kind_of, operand
from npujit.tracing.tensor import Tensor, implements

__all__ = ["pad"]

_COPYING_MODES = ("edge", "reflect", "symmetric", "wrap")
_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean", "median": "median"}


def _pairs(name: str, value: Any, ndim: int) -> Any:
    """NumPy's shorthands, as one (before, after) for each axis."""
    values = operand(value)
    if values.ndim > 2 or broadcast_shapes(f"pad's {name}", values.shape, (ndim, 2)) != (ndim, 2):
        raise ShapeError(f"pad: {name} of shape {values.shape} is not a pair for {ndim} axes.")
    if isinstance(values, np.ndarray):
        return np.broadcast_to(values, (ndim, 2))
    return broadcast_to(values, (ndim, 2))


def _widths(pad_width: Any, ndim: int) -> tuple[tuple[int, int], ...]:
    if isinstance(pad_width, dict):
        by_axis = {normalise_axis("pad", axis, ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(ndim)]
    widths = concrete(pad_width, "pad's pad_width", "List it in static_argnums.")
    if kind_of(widths) not in "iu" or (widths < 0).any():
        raise ArgumentError(f"pad: widths must be integers and not negative, not {pad_width}.")
    return tuple(map(tuple, _pairs("pad_width", widths, ndim).tolist()))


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
    if mode in ("constant", "empty") and size(values) == 1:
        fill = cast(values, padded.dtype).reshape(())
        return bind(ops.pad, padded, fill, widths=widths)
    ends = _pairs("values", values, padded.ndim)
    for axis, width in enumerate(widths):
        if any(width):
            before, after = _borders(padded, axis, width, mode, ends[axis])
            padded = concatenate([before, padded, after], axis)
    return padded


def _borders(x: Tensor, axis: int, width: tuple[int, int], mode: Any, ends: Any) -> list[Tensor]:
    if x.shape[axis] == 0 and mode != "constant":
        raise ShapeError(f"pad: axis {axis} is empty, so only mode='constant' can extend it.")
    if mode in _COPYING_MODES:
        sources = np.pad(np.arange(x.shape[axis]), width, mode)
        return [
            x.take(part, axis)
            for part in np.split(sources, [width[0], width[0] + x.shape[axis]])[::2]
        ]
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
