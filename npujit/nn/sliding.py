"""Reads the stride, dilation and padding arguments of convolution and pooling."""

from __future__ import annotations

from typing import Any

import numpy as np

from npujit.lowering.ir.ops.geometry import Axis, Geometry, Padding
from npujit.runtime.base.dtypes import Shape
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.runtime.base.sizes import maximum
from npujit.tracing.arguments import integers

_AXIS_NAMES = {1: ("L", "length"), 2: ("HW", "height, width"), 3: ("DHW", "depth, height, width")}


def axis_names(rank: int) -> tuple[str, str]:
    """The spatial axes as letters, and in words."""
    return _AXIS_NAMES.get(rank, ("...", f"{rank} spatial axes"))


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def per_axis(op: str, name: str, value: Any, rank: int, least: int = 1) -> Shape:
    """One integer stands for every axis."""
    numbers = integers(op, name, value)
    if len(numbers) not in (1, rank) or any(number < least for number in numbers):
        raise ArgumentError(
            f"{op}: {name} must be an integer from {least} up, or {rank} of them, not {value!r}."
        )
    return numbers * (rank // len(numbers))


def is_same(padding: Any) -> bool:
    return isinstance(padding, str) and padding.strip().lower() == "same"


def explicit_padding(op: str, padding: Any, rank: int) -> Padding:
    if isinstance(padding, str) and padding.strip().lower() == "valid":
        padding = 0
    entries = [*padding] if _is_sequence(padding) else [padding] * rank
    if len(entries) == 2 * rank and not any(map(_is_sequence, entries)):
        entries = [*zip(entries[::2], entries[1::2], strict=True)]
    if isinstance(padding, str) or len(entries) != rank:
        raise ArgumentError(
            f'{op}: padding must be "same", "valid", an integer, or an integer or a (before, '
            f"after) pair for each of ({axis_names(rank)[1]}), not {padding!r}."
        )
    pairs = (per_axis(op, "padding", entry, 2, least=0) for entry in entries)
    return tuple((before, after) for before, after in pairs)


def _padded_by(axis: Axis, total: int) -> Axis:
    """An odd element of padding goes at the end."""
    return axis._replace(before=total // 2, after=total - total // 2)


def unpadded_axes(op: str, size: Shape, taps: Shape, stride: Any, dilation: Any) -> list[Axis]:
    rank = len(size)
    steps = per_axis(op, "stride", stride, rank), per_axis(op, "dilation", dilation, rank)
    return [*map(Axis, size, taps, *steps)]


def geometry(
    op: str, size: Shape, taps: Shape, stride: Any, padding: Any, dilation: Any
) -> Geometry:
    """Padding of "same" gives `ceil(size / stride)` outputs."""
    axes = unpadded_axes(op, size, taps, stride, dilation)
    if is_same(padding):
        totals = (axis.with_outputs(-(-axis.size // axis.stride)).after for axis in axes)
        return Geometry(
            _padded_by(a, maximum(total, 0)) for a, total in zip(axes, totals, strict=True)
        )
    padded = zip(axes, explicit_padding(op, padding, len(size)), strict=True)
    return Geometry(axis._replace(before=before, after=after) for axis, (before, after) in padded)


def require_a_window(op: str, windows: Geometry, operands: str) -> None:
    if any(count < 1 for count in windows.outputs):
        spans, padded = (tuple(getattr(a, name) for a in windows) for name in ("span", "padded"))
        raise ShapeError(
            f"{op}: a window spans {spans}, which is more than the padded input's {padded}. "
            f"{operands} Add padding, or use a smaller kernel or dilation."
        )
