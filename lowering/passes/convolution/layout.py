"""Keeps a chain of convolutions channels-last.

A convolution returns a transposed view of its result. An op that reads such a view is applied to
the view's source instead, and returns a view too. So the transpose sinks through the graph until
the next convolution cancels it, or an op needs the elements in their traced order.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Kind, Node, Op
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import Shape


class _View(NamedTuple):
    """The value `transpose(source, axes)`."""

    source: Node
    axes: Shape


class Layout:
    def __init__(self) -> None:
        self._views: dict[Node, _View] = {}

    def view(self, build: Builder, source: Node, axes: Shape, *, stores: bool = True) -> Node:
        """If nothing sinks the transpose, `source` is computed in its own order and then copied."""
        if _is_ascending([axis for axis in axes if sizes.hint(source.shape[axis]) > 1]):
            return build.reshape(source, [source.shape[axis] for axis in axes])
        node = build.transpose(build(ops.materialise, source) if stores else source, axes)
        self._views[node] = _View(source, axes)
        return node

    def transposed(self, build: Builder, x: Node, axes: Shape) -> Node:
        if x in self._views:
            x, inner = self._views[x]
            axes = tuple(inner[axis] for axis in axes)
        return build.transpose(x, axes)

    def sink(self, node: Node, build: Builder) -> Node | None:
        rule = _BY_OP.get(node.op) or _BY_KIND.get(node.op.kind)
        leaders = [self._views[arg] for arg in node.args if arg in self._views]
        if not rule or not leaders:
            return None
        axes = min(leaders, key=lambda view: view.source.op is ops.broadcast).axes
        args = [self.transposed(build, x, _inverse(axes)) if x.shape else x for x in node.args]
        sunk = rule(node, build, args, axes)
        computes = node.op.kind in (Kind.ELEMENTWISE, Kind.REDUCTION)
        return sunk and self.view(build, *sunk, stores=computes)


def _is_ascending(axes: Sequence[int]) -> bool:
    return [*axes] == sorted(axes)


def _inverse(axes: Sequence[int]) -> Shape:
    """Returns the permutation that sorts `axes`."""
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def _ranks(axes: Sequence[int]) -> Shape:
    """Numbers `axes` from 0 with no gaps, and keeps their order: (5, 0, 2) becomes (2, 0, 1)."""
    ascending = sorted(axes)
    return tuple(ascending.index(axis) for axis in axes)


# Gets a node, and its operands before they are transposed by `axes`.
_Rule = Callable[[Node, Builder, list[Node], Shape], _View | None]


def _axis_by_axis(node: Node, build: Builder, args: list[Node], axes: Shape) -> _View | None:
    """Sinks the transpose through an op that keeps every axis where it is."""
    if len(node.shape) != len(axes):
        return None
    attrs = {
        name: tuple(node.attrs[name][axis] for axis in _inverse(axes))
        for name in node.attrs.keys() & {"ranges", "shape", "widths"}
    }
    moved_axis = {"axis": axes[node.attrs["axis"]]} if "axis" in node.attrs else {}
    return _View(build.like(node, args, **attrs, **moved_axis), axes)


def _reduction(node: Node, build: Builder, args: list[Node], axes: Shape) -> _View:
    reduced = tuple(sorted(axes[axis] for axis in node.attrs["axes"]))
    kept = [axis for axis in axes if axis not in reduced]
    return _View(build.like(node, args, axes=reduced), _ranks(kept))


def _transpose(node: Node, build: Builder, args: list[Node], axes: Shape) -> _View:
    return _View(args[0], tuple(axes[axis] for axis in node.attrs["axes"]))


def _windows(node: Node, build: Builder, args: list[Node], axes: Shape) -> _View:
    """The new axis goes before the channels, which stay last."""
    windows, last = build.like(node, args, axis=axes[node.attrs["axis"]]), len(axes) - 1
    source = build.transpose(windows, (*range(last), last + 1, last))
    return _View(source, (*(axis + (axis == last) for axis in axes), last))


def _reshape(node: Node, build: Builder, args: list[Node], axes: Shape) -> _View | None:
    """The view is made of runs of axes that lie together in the source. No axis may join two."""
    shape = node.args[0].shape
    long_axes = [axis for axis, extent in enumerate(shape) if sizes.hint(extent) > 1]
    ranks = _ranks([axes[axis] for axis in long_axes])
    runs = {}  # Maps the number of positions outside each run to the run's rank in the source.
    for number, (axis, rank) in enumerate(zip(long_axes, ranks, strict=True)):
        starts_a_run = number == 0 or rank != ranks[number - 1] + 1
        if starts_a_run:
            runs[math.prod(shape[:axis])] = rank
    outside = [math.prod(node.shape[:axis]) for axis in range(len(node.shape))]
    if not runs.keys() <= {*outside}:
        return None
    # An axis that starts no run is in the run of the axis before it.
    _, *of_axes = itertools.accumulate(outside, lambda rank, n: runs.get(n, rank), initial=0)
    order = _inverse(of_axes)
    return _View(build.reshape(args[0], [node.shape[axis] for axis in order]), _inverse(order))


_BY_KIND: dict[Kind, _Rule] = {Kind.ELEMENTWISE: _axis_by_axis, Kind.REDUCTION: _reduction}
_BY_OP: dict[Op, _Rule] = {
    **dict.fromkeys([ops.broadcast, ops.concatenate, ops.pad, ops.strided_slice], _axis_by_axis),
    ops.reshape: _reshape,
    ops.transpose: _transpose,
    ops.windows: _windows,
}
