"""Where only one end of a long sort is used, as in top-k, sorts only the blocks that can hold it.

The first k keys lie in the k blocks whose least keys come first. So one sort of the blocks' minima
and one of those k blocks give what the whole sort would, ties included. A graph comes in, and
in the one that goes out those two sorts replace each such slice of a sort.
"""

from __future__ import annotations

import math

from npujit.lowering.ir import ops
from npujit.lowering.ir.analysis import Analysis
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.runtime.base import dtypes, sizes

_SHORTEST_BLOCK = 4  # with shorter ones, the two sorts save too little
_RUN_TIME_BLOCK = 32
_MOST_STEPS = 8  # between a sort and the slice of it
_MOST_USES = 2  # each slice gets sorts of its own, and many cost more than the whole


def shorten_sorts(graph: Graph) -> Graph:
    if all(node.op is not ops.argsort for node in graph.walk()):
        return graph
    analysis = Analysis(graph)

    def rule(node: Node, build: Builder) -> Node | None:
        if len(analysis.users(build.original.args[0])) > _MOST_USES:
            return None
        return _sliced(node.args[0], node.attrs["ranges"], build, _MOST_STEPS)

    return rewrite(graph, rule, ops.strided_slice)


def takes_one_end(view: Node) -> bool:
    """Says whether the view is a slice for which a sort along one of its axes may be shortened."""
    if view.op is not ops.strided_slice:
        return False
    for taken, extent in zip(view.attrs["ranges"], view.args[0].shape, strict=True):
        low, high = sorted(map(sizes.hint, (taken.start, taken.stop - taken.step)))
        if min(high + 1, sizes.hint(extent) - low) * _SHORTEST_BLOCK**2 <= sizes.hint(extent):
            return True
    return False


def _sliced(node: Node, ranges: tuple[range, ...], build: Builder, steps: int) -> Node | None:
    """Builds `node[ranges]` if it is one end of a sort, looking through flips and sums."""
    if node.op is ops.argsort:
        return _end_of_sort(node.args[0], ranges, build)
    table = node.args[:1] if node.op is ops.gather else ()  # only its indices are sliced
    operands = node.args[len(table) :]
    varying = [x for x in operands if x.op is not ops.broadcast]
    if len(varying) != 1 or not steps:
        return None
    (x,) = varying
    if node.op is ops.strided_slice:
        pairs = zip(node.attrs["ranges"], ranges, strict=True)
        inner = tuple(_composed(first, second) for first, second in pairs)
        return _sliced(x, inner, build, steps - 1)
    if node.op is ops.transpose:
        inner = tuple(ranges[node.attrs["axes"].index(axis)] for axis in range(len(ranges)))
    elif table or node.op.kind is Kind.ELEMENTWISE:
        inner = ranges[: len(x.shape)]
    else:
        return None
    if not (part := _sliced(x, inner, build, steps - 1)):
        return None
    parts = (part if y is x else build(ops.strided_slice, y, ranges=inner) for y in operands)
    result = build.like(node, [*table, *parts])
    for axis in range(len(inner), len(ranges)):
        result = build.slice(result, axis, ranges[axis])
    return result


def _composed(first: range, second: range) -> range:
    start, step = first[second.start], first.step * second.step
    return sizes.counted(start, sizes.length(second), step)


def _end_of_sort(keys: Node, ranges: tuple[range, ...], build: Builder) -> Node | None:
    *outer, taken = ranges
    length = keys.shape[-1]
    low, high = (taken[0], taken[-1]) if taken.step > 0 else (taken[-1], taken[0])
    counts = [count for count in (high + 1, length - low) if not sizes.is_symbolic(count)]
    if not counts or keys.dtype == dtypes.BOOL or length < min(counts) * _SHORTEST_BLOCK**2:
        return None
    count = min(counts)
    rows = build.reshape(keys, (keys.type.size // length, length))
    if sizes.same(count, high + 1):
        order = _first(rows, count, build)
    else:  # the last come first when the keys are inverted and the ties reversed
        backwards = sizes.span(length - 1, -1, -1)
        order = _first(build.slice(build(ops.invert, rows), 1, backwards), count, build)
        order = build(ops.subtract, build.broadcast(build.size(length - 1), order.shape), order)
        taken = _composed(backwards, taken)
    order = build.reshape(order, (*keys.shape[:-1], count))
    return build(ops.strided_slice, order, ranges=(*outer, taken))


def _first(keys: Node, count: int, build: Builder) -> Node:
    """Builds `argsort(keys)[:, :count]` from two short sorts."""
    rows, length = keys.shape
    size = _RUN_TIME_BLOCK if sizes.is_symbolic(length) else math.isqrt(length // count)
    if not sizes.divides(size, length):  # a stable sort leaves the padding last
        greatest = build.constant(dtypes.extremes(keys.dtype)[1], keys.dtype)
        keys = build(ops.pad, keys, greatest, widths=((0, 0), (0, -length % size)))
    blocks = build.reshape(keys, (rows, keys.shape[1] // size, size))
    row = build(ops.iota, length=rows)
    row = build.broadcast(build.reshape(row, (rows, 1)), (rows, count))

    def first_of(keys: Node) -> Node:
        return build.slice(build(ops.argsort, keys), 1, range(count))

    chosen = first_of(build(ops.reduce_min, blocks, axes=(2,)))
    chosen = build(ops.gather, chosen, row, build(ops.argsort, chosen))  # ties need their order
    places = first_of(build.reshape(build(ops.gather, blocks, row, chosen), (rows, count * size)))
    width = build.full(places.type, size)
    block = build(ops.gather, chosen, row, build(ops.floor_divide, places, width))
    return build(ops.add, build(ops.multiply, block, width), build(ops.fmod, places, width))
