"""Checks the arguments that are not arrays: integers, shapes, axes and options.

What a user passed comes in, and either one canonical form or a clear error goes out.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from npujit.runtime.base.dtypes import Shape
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, AxisError, ShapeError
from npujit.runtime.base.sizes import Size


def integer(op: str, name: str, value: Any) -> int:
    """A size that is known only at run time stays one."""
    if type(value) is Size:
        return Size(value.polynomial)
    if not hasattr(value, "__index__"):
        raise ArgumentTypeError(f"{op}: {name} must be an integer, not {value!r:.40}.")
    return operator.index(value)


def integers(op: str, name: str, values: Any) -> Shape:
    """Returns a tuple for one integer or a sequence of them, such as a shape."""
    return tuple(integer(op, name, n) for n in (values if np.iterable(values) else [values]))


def normalise_shape(op: str, shape: Any) -> Shape:
    lengths = integers(op, "each length", shape)
    if any(length < 0 for length in lengths):
        raise ShapeError(f"{op}: shape {lengths} has a negative length.")
    return lengths


def normalise_axis(op: str, axis: Any, ndim: int) -> int:
    number = int(integer(op, "axis", axis))
    if not -ndim <= number < ndim:
        choices = f"Use one from {-ndim} to {ndim - 1}." if ndim else "A scalar has no axes."
        raise AxisError(
            f"{op}: axis {number} is out of bounds for an array of dimension {ndim}. {choices}"
        )
    return number % ndim


def normalise_axes(op: str, axes: Any, ndim: int) -> Shape:
    """Returns the axes counted from 0, in the order given. None stands for every axis."""
    if axes is None:
        return tuple(range(ndim))
    numbers = tuple(normalise_axis(op, axis, ndim) for axis in integers(op, "axis", axes))
    if len(set(numbers)) < len(numbers):
        raise AxisError(f"{op}: axes {axes} name an axis twice.")
    return numbers


def choice(op: str, name: str, value: Any, choices: Iterable[Any]) -> None:
    """Refuses an option that is not among `choices`."""
    if value not in (listed := [*choices]):
        raise ArgumentError(
            f"{op}: {name}={value!r} is not supported. Use one of: {', '.join(map(repr, listed))}."
        )
