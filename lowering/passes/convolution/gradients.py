"""The two gradients: as forward convolutions of rearranged operands, or as plain products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from npujit.lowering import ops
from npujit.lowering.builder import Builder
from npujit.lowering.graph.nodes import Node
from npujit.lowering.ops.geometry import Axis, Geometry
from npujit.lowering.passes.convolution import forward
from npujit.lowering.passes.convolution.problem import (
    Problem,
    arrange,
    cropped,
    multiplied,
    padded,
    patches,
    pixels,
    stored,
    tiles,
)
from npujit.runtime.dtypes import TensorType

Method = Callable[[Problem], Node]
_MOST_PARTIAL_SUMS = 16


class _Phase(NamedTuple):
    """Along one axis, the inputs that are a whole number of strides apart meet the same taps."""

    taps: range
    axis: Axis  # of the convolution of dy by those taps


def _phase(axis: Axis, offset: int) -> _Phase | None:
    def output_of(tap: int) -> tuple[int, int]:
        return divmod(offset + axis.before - tap * axis.dilation, axis.stride)

    last = next((tap for tap in reversed(range(axis.taps)) if output_of(tap)[1] == 0), None)
    if last is None:
        return None
    common = math.gcd(axis.stride, axis.dilation)
    taps = range(last, -1, -axis.stride // common)
    reverse = Axis(axis.outputs, len(taps), 1, axis.dilation // common, -output_of(last)[0])
    return _Phase(taps, reverse.with_outputs(-(-axis.size // axis.stride)))


def data_by_phases(method: Method, problem: Problem) -> Node:
    """One convolution of stride 1 for each phase of the stride, so no product is with a gap."""
    build, geometry, dy, w = problem
    strides = [axis.stride for axis in geometry]
    phases = [[_phase(axis, offset) for offset in range(axis.stride)] for axis in geometry]
    counts = (-(-axis.size // axis.stride) for axis in geometry)
    part_type = TensorType((dy.shape[0], *counts, w.shape[0], w.shape[2]), w.dtype)
    if math.prod(strides) > 1 and all(map(any, phases)):
        dy, phases = _padded_for_all(build, dy, phases)

    def part(*along: _Phase | None) -> Node:
        present = [phase for phase in along if phase]
        if len(present) < len(along):
            return build.full(part_type, 0)
        filters = arrange(build, w, "g o c K -> g c o K")
        for number, phase in enumerate(present, 3):
            filters = build.slice(filters, number, phase.taps)
        return method(Problem(build, Geometry(phase.axis for phase in present), dy, filters))

    parts = [*itertools.starmap(part, itertools.product(*phases))]
    dx = build.reshape(build(ops.concatenate, *parts, axis=0), (*strides, *part_type.shape))
    return cropped(build, arrange(build, dx, "P n S g c -> n SP g c"), geometry.size)


def _padded_for_all(
    build: Builder, dy: Node, phases: list[list[_Phase | None]]
) -> tuple[Node, list[list[_Phase | None]]]:
    """Pads dy once. Each phase then crops it, which is a view."""

    def widest(along: list[_Phase | None]) -> Axis:
        axes = [phase.axis for phase in along if phase]
        before, after = max(0, *(a.before for a in axes)), max(0, *(a.after for a in axes))
        return max(axes, key=lambda axis: axis.taps)._replace(before=before, after=after)

    def within(outer: Axis, phase: _Phase) -> _Phase:
        before, after = phase.axis.before - outer.before, phase.axis.after - outer.after
        return phase._replace(
            axis=phase.axis._replace(size=outer.padded, before=before, after=after)
        )

    shared = Geometry(map(widest, phases))
    return pixels(build, dy, shared), [
        [phase and within(outer, phase) for phase in along]
        for outer, along in zip(shared, phases, strict=True)
    ]


def data_by_scatter(problem: Problem) -> Node:
    """One product gives the gradient of every window, and each is added to its pixels in turn."""
    build, geometry, dy, w = problem
    (groups, _, channels), batch = w.shape[:3], dy.shape[0]
    weights = stored(build, arrange(build, w, "g o c K -> g o (K c)"))
    windows = build(ops.matmul, arrange(build, dy, "n S g o -> g (n S) o"), weights)
    table = forward.pixel_table(build, geometry)
    windows = build.reshape(windows, (groups, batch, *table.shape, channels))
    windows = arrange(build, windows, "g n s k c -> s k n g c")
    size, rest = [axis.padded for axis in geometry], windows.shape[2:]
    zeros = build.full(TensorType((math.prod(size), *rest), w.dtype), 0)
    dx = build.reshape(build(ops.scatter, zeros, windows, table, combine="add"), (*size, *rest))
    unpadding = tuple((-axis.before, -axis.after) for axis in geometry)
    return padded(build, arrange(build, dx, "S n g c -> n S g c"), unpadding)


def filter_by_gemm(
    patch_matrix: Callable[[Builder, Node, Geometry], Node], problem: Problem, *, splits: bool
) -> Node:
    """dy times the windows. Split, it is several shorter products, which are added in order."""
    build, geometry, x, dy = problem
    (groups, filters), channels = dy.shape[-2:], x.shape[-1]
    lines = dy.shape[0] * dy.shape[1]
    parts = max(n for n in range(1, _MOST_PARTIAL_SUMS + 1) if lines % n == 0) if splits else 1

    def split(matrix: Node) -> Node:
        return build.reshape(matrix, (groups, parts, matrix.shape[1] // parts, matrix.shape[2]))

    left = build.transpose(split(arrange(build, dy, "n S g o -> g (n S) o")), (0, 1, 3, 2))
    dw = build(ops.matmul, left, split(patch_matrix(build, x, geometry)))
    dw = build(ops.materialise, build(ops.reduce_sum, dw, axes=(1,)) if parts > 1 else dw)
    dw = build.reshape(dw, (groups, filters, *geometry.taps, channels))
    return arrange(build, dw, "g o K c -> g o c K")


def filter_directly(problem: Problem) -> Node:
    """Sums with vector lanes along the groups: first over each line of pixels, then over lines."""
    build, geometry, x, dy = problem
    rank = len(geometry)
    windows = arrange(build, patches(build, x, geometry), "n S g c K -> n S K c 1 g")
    dy = stored(build, arrange(build, dy, "n S g o -> n S" + " 1" * rank + " 1 o g"))
    products = multiplied(build, windows, dy)
    lines = build(ops.materialise, build(ops.reduce_sum, products, axes=(rank,)))
    dw = build(ops.materialise, build(ops.reduce_sum, lines, axes=tuple(range(rank))))
    return arrange(build, dw, "K c o g -> g o c K")


def filter_by_forward(method: Method, block: float, problem: Problem) -> Node:
    """Convolves x with dy. Blocks of dy are the filters, and they and the batch the channels."""
    build, geometry, x, dy = problem
    tile = tuple(int(min(block, axis.outputs)) for axis in geometry)
    inputs = arrange(build, tiles(build, x, geometry, tile), "n T g c A -> c A g (n T)")
    blocks = tiles(build, dy, Geometry(Axis(axis.outputs, 1) for axis in geometry), tile)
    swapped = Geometry(
        Axis(size, taps, stride=axis.dilation, dilation=axis.stride)
        for size, taps, axis in zip(inputs.shape[1:], tile, geometry, strict=False)
    )
    filters = arrange(build, blocks, "n T g o K -> g o (n T) K")
    return arrange(build, method(Problem(build, swapped, inputs, filters)), "c K g o -> g o c K")
