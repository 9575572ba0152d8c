"""Describes how a window slides over an array's spatial axes, for convolution and pooling.

Sizes, strides, dilations and padding come in. Output sizes and views of the windows go out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from npujit.lowering.ir.ops import views
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import Shape

Padding: TypeAlias = tuple[tuple[int, int], ...]  # before and after each axis; negative crops


class Axis(NamedTuple):
    """One spatial axis."""

    size: int  # of the input, unpadded
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        """The span is how much of the input one window reaches across."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    @property
    def outputs(self) -> int:
        return (self.padded - self.span) // self.stride + 1

    def with_outputs(self, count: int) -> Axis:
        """The padding at the end becomes just what `count` windows need."""
        return self._replace(after=(count - 1) * self.stride + self.span - self.before - self.size)


class Geometry(tuple[Axis, ...]):
    """An `Axis` for each spatial axis."""

    __slots__ = ()

    @property
    def size(self) -> Shape:
        return tuple(axis.size for axis in self)

    @property
    def taps(self) -> Shape:
        return tuple(axis.taps for axis in self)

    @property
    def outputs(self) -> Shape:
        return tuple(axis.outputs for axis in self)

    @property
    def padding(self) -> Padding:
        return tuple((axis.before, axis.after) for axis in self)

    def windows(self, apply: Callable[..., Any], padded: Any, first: int) -> Any:
        """Returns a view whose spatial axes, from `first` on, count windows.

        Their taps are new last axes.

        `apply` adds an op to a graph, as `bind` and a `Builder` do.
        """
        x = padded
        for number, axis in enumerate(self, first):
            x = apply(views.windows, x, axis=number, size=axis.span)
            ranges = [sizes.span(extent) for extent in x.shape]
            ranges[number] = sizes.counted(0, axis.outputs, axis.stride)
            ranges[-1] = sizes.counted(0, axis.taps, axis.dilation)
            x = apply(views.strided_slice, x, ranges=tuple(ranges))
        return x
