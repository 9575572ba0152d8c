"""One convolution as the algorithms see it, and the views that they all take of its arrays.

Axes are named by letters: n for the batch, g for groups, c and o for a group's channels and
filters. A capital stands for one axis in each spatial direction: S for pixels and K for taps.
The input is "n S g c", the filters are "g o c K", and the output is "n S g o".
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Kind, Node
from npujit.lowering.ir.ops.contractions import term
from npujit.lowering.ir.ops.geometry import Axis, Geometry, Padding
from npujit.lowering.ir.ops.views import broadcast_shape
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import Shape


class Problem(NamedTuple):
    """The operands are in the op's order: x and w, dy and w, or x and dy."""

    build: Builder
    geometry: Geometry
    first: Node
    second: Node


Method = Callable[[Problem], Node]


def arrange(build: Builder, x: Node, pattern: str) -> Node:
    """Makes a view by a pattern such as "n S g c -> g (n S) c".

    Parentheses join axes into one. A pair of capitals, such as TM, joins them pair by pair.
    A 1 is a new axis.
    """
    source, target = pattern.split("->")
    names = source.split()
    capitals = sum(map(str.isupper, names))
    rank = 1 + (len(x.shape) - len(names)) // max(capitals, 1)
    numbers = iter(range(len(x.shape)))
    axes = {name: [next(numbers) for _ in range(rank if name.isupper() else 1)] for name in names}

    groups: list[Shape] = []
    for joined, word in re.findall(r"\((.*?)\)|(\w+)", target):
        if joined:
            groups.append(tuple(axis for name in joined.split() for axis in axes[name]))
        elif word == "1":
            groups.append(())
        else:
            groups += zip(*(axes[name] for name in word), strict=True)
    ordered = build.transpose(x, [axis for group in groups for axis in group])
    return build.reshape(ordered, [math.prod(x.shape[axis] for axis in group) for group in groups])


def padded(build: Builder, x: Node, padding: Padding, first: int = 1) -> Node:
    """Adds zeros around the axes from `first` on. A negative amount crops."""
    widths = [(0, 0)] * len(x.shape)
    widths[first : first + len(padding)] = padding
    kept, zeros = zip(*map(_kept_and_zeros, x.shape, widths), strict=True)
    x = build(ops.strided_slice, x, ranges=kept)
    if sizes.same(zeros, ((0, 0),) * len(zeros)):
        return x
    return build(ops.pad, x, build.constant(0, x.dtype), widths=zeros)


def _kept_and_zeros(extent: int, widths: tuple[int, int]) -> tuple[range, tuple[int, int]]:
    before, after = widths
    start, cropped_at_end = sizes.maximum(-before, 0), sizes.maximum(-after, 0)
    if kept := sizes.span(start, extent - cropped_at_end):
        return kept, (before + start, after + cropped_at_end)
    return range(0), (0, extent + before + after)


def multiplied(build: Builder, a: Node, b: Node) -> Node:
    """The products are for a sum, which may take them unrounded as a matrix product's does."""
    shape = broadcast_shape(a.shape, b.shape)
    return build(term, build.broadcast(a, shape), build.broadcast(b, shape))


def viewed(x: Node) -> Node:
    """Returns what lies under the views and casts."""
    while x.op.kind is Kind.VIEW or x.op is ops.cast:
        x = x.args[0]
    return x


def is_constant(x: Node) -> bool:
    return viewed(x).op is ops.constant


def lies_channels_first(x: Node) -> bool:
    """Says whether the input is a view of an array in the user's order, which needs converting."""
    view = x.args[0] if x.op is ops.reshape else x
    if view.op is not ops.transpose:
        return False
    source = view.args[0]
    while source.op in ops.ROUNDINGS:
        source = source.args[0]
    return source.op is not ops.transpose


def stored(build: Builder, x: Node) -> Node:
    """Makes `x` lie in memory in its own order. Constants get there by folding."""
    return x if is_constant(x) else build(ops.materialise, x)


def pixels(build: Builder, x: Node, geometry: Geometry) -> Node:
    """Pads the input. Where windows overlap it is copied once, not converted at each read."""
    x = source = padded(build, x, geometry.padding)
    while source.op in (ops.reshape, ops.strided_slice):
        source = source.args[0]
    needs_converting = source.op is ops.transpose or source.op in ops.ROUNDINGS
    return stored(build, x) if needs_converting and math.prod(geometry.taps) > 1 else x


def patches(build: Builder, x: Node, geometry: Geometry) -> Node:
    """Returns every window of the input, as the view "n S g c K"."""
    view: Node = geometry.windows(build, pixels(build, x, geometry), 1)
    return view


def tiles(build: Builder, x: Node, geometry: Geometry, tile: Shape) -> Node:
    """Returns the view "n T g c A": for each tile of the output, all the input that it needs."""

    def tiled(axis: Axis, size: int) -> Axis:
        reach = (size - 1) * axis.stride + axis.span
        windows = Axis(axis.size, reach, size * axis.stride, before=axis.before)
        return windows.with_outputs(sizes.ceil_divide(axis.outputs, size))

    return patches(build, x, Geometry(map(tiled, geometry, tile)))


def cropped(build: Builder, x: Node, size: Shape) -> Node:
    """Drops what whole tiles overhang."""
    for axis, extent in enumerate(size, 1):
        x = build.slice(x, axis, sizes.span(extent))
    return x
