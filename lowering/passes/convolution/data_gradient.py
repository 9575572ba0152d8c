"""The methods for a data gradient. A `Problem` of dy and w comes in, and the node dx goes out.

Each is either forward convolutions of dy, or one product that is scattered.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Node
from npujit.lowering.ir.ops.geometry import Axis, Geometry
from npujit.lowering.passes.convolution import forward, overflow
from npujit.lowering.passes.convolution.problem import (
    Method,
    Problem,
    arrange,
    cropped,
    multiplied,
    padded,
    patches,
    pixels,
    stored,
)
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import BOOL, TensorType

MOST_PHASES = 9  # that each get kernels of their own
_MOST_EVENING = 4 / 3  # the extra products that one wider matrix product makes up for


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


def by_phases(method: Method, problem: Problem) -> Node:
    """Convolutions of dy with a stride of 1 give each phase of dx, so no product is with a gap.

    Zeros around dy, and those that even out the filters, are no terms of the plain sum. So an
    infinity in the other operand, which they would turn into NaN, is looked for.
    """
    _, geometry, dy, w = problem
    phases = filter(None, (_phase(axis, n) for axis in geometry for n in range(axis.stride)))
    paddings = (width for phase in phases for width in (phase.axis.before, phase.axis.after))
    suspects = [] if all(sizes.at_most(width, 0) for width in paddings) else [w]
    count = math.prod(axis.stride for axis in geometry)
    evened_taps = math.prod(axis.taps + -axis.taps % axis.stride for axis in geometry)
    are_alike = w.shape[0] == 1 and evened_taps <= _MOST_EVENING * math.prod(geometry.taps)
    is_undilated = all(axis.dilation == 1 for axis in geometry)
    if count > 1 and is_undilated and (are_alike or count > MOST_PHASES):
        dx = _phases_together(method, problem)
        if evened_taps > math.prod(geometry.taps):
            suspects.append(dy)
    else:
        dx = _phases_apart(method, problem)
    return overflow.amended(dx, _term_by_term, problem, suspects)


def _term_by_term(problem: Problem) -> Node:
    """Convolves dy, spread out by the stride, and leaves out the products with gaps and padding."""
    build, geometry, dy, w = problem
    backwards = Geometry(
        Axis(a.outputs * a.stride, a.taps, 1, a.dilation, a.span - 1 - a.before).with_outputs(
            a.size
        )
        for a in geometry
    )

    def windows(y: Node) -> Node:
        y = build.reshape(y, (*y.shape, *[1] * len(geometry)))
        gaps = tuple((0, axis.stride - 1) for axis in geometry)
        y = padded(build, y, gaps, first=len(dy.shape))
        y = patches(build, arrange(build, y, "n S g o P -> n SP g o"), backwards)
        for number, taps in enumerate(geometry.taps, len(dy.shape)):
            y = build.slice(y, number, range(taps)[::-1])
        return arrange(build, y, "n S g o K -> n S K o g 1")

    weights = stored(build, arrange(build, w, "g o c K -> K o g c"))
    terms = multiplied(build, windows(dy), weights)
    is_real = windows(build.full(TensorType((1, *geometry.outputs, 1, 1), BOOL), True))
    terms = build(
        ops.select, build.broadcast(is_real, terms.shape), terms, build.full(terms.type, 0)
    )
    terms = arrange(build, terms, "n S K o g c -> n S g c K o")
    return build(ops.reduce_sum, terms, axes=tuple(range(len(dy.shape), len(terms.shape))))


def _phases_together(method: Method, problem: Problem) -> Node:
    """Zeros even out the phases' taps. Each phase is then more filters of one convolution."""
    build, geometry, dy, w = problem
    strides, (groups, _, channels) = [axis.stride for axis in geometry], w.shape[:3]
    taps = [-(-axis.taps // axis.stride) for axis in geometry]
    w = padded(build, w, tuple((0, -axis.taps % axis.stride) for axis in geometry), first=3)
    w = build.reshape(w, (*w.shape[:3], *itertools.chain(*zip(taps, strides, strict=True))))
    w = build.transpose(w, (0, *range(4, len(w.shape), 2), 2, 1, *range(3, len(w.shape), 2)))
    w = build.reshape(w, (groups, math.prod(strides) * channels, dy.shape[-1], *taps))
    for number, count in enumerate(taps, 3):
        w = build.slice(w, number, range(count)[::-1])

    full = (Axis(n, k, 1, 1, k - 1, k - 1) for n, k in zip(geometry.outputs, taps, strict=True))
    dx = method(Problem(build, Geometry(full), dy, w))
    dx = build.reshape(dx, (*dx.shape[:-1], *strides, channels))
    dx = arrange(build, dx, "n S g P c -> n SP g c")
    ends = zip(geometry, dx.shape[1:], strict=False)
    return padded(build, dx, tuple((-a.before, a.before + a.size - reach) for a, reach in ends))


def _phases_apart(method: Method, problem: Problem) -> Node:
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
    if len(parts) == 1:
        return parts[0]
    dx = build.reshape(build(ops.concatenate, *parts, axis=0), (*strides, *part_type.shape))
    return cropped(build, arrange(build, dx, "P n S g c -> n SP g c"), geometry.size)


def _padded_for_all(
    build: Builder, dy: Node, phases: list[list[_Phase | None]]
) -> tuple[Node, list[list[_Phase | None]]]:
    """Pads dy once. Each phase then crops it, which is a view."""

    def widest(along: list[_Phase | None]) -> Axis:
        axes = [phase.axis for phase in along if phase]
        before = functools.reduce(sizes.maximum, (axis.before for axis in axes), 0)
        after = functools.reduce(sizes.maximum, (axis.after for axis in axes), 0)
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


def by_scatter(problem: Problem) -> Node:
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
