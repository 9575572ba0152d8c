"""Following the rows of a batch through a graph, to see where they end up and where they meet.

A value's place is a stride: its element at flat position `i` belongs to row `i // stride % size`.
So reshapes, which may merge the batch with other axes, change nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from npujit.lowering import ops
from npujit.lowering.graph.nodes import Graph, Kind, Node, Op, Origin
from npujit.runtime.dtypes import Shape

_Place: TypeAlias = int | None  # None: the value does not depend on the batch
_MIXED = 0  # it depends on the batch, and no axis tells the rows apart


class RowFlow(NamedTuple):
    axes: tuple[int | None, ...]  # of each output, the one that holds the rows one after another
    depends: tuple[bool, ...]  # whether each output depends on the batch at all
    mixers: tuple[Origin, ...]  # ops whose result for one row depends on other rows


def follow(graph: Graph, is_batched: Sequence[bool], size: int) -> RowFlow:
    follower = _Follower(size)
    starts = [
        math.prod(node.shape[1:]) if batched else None
        for node, batched in zip(graph.inputs, is_batched, strict=True)
    ]
    places = follower.through(graph, starts)
    axes = []
    for node, place in zip(graph.outputs, places, strict=True):
        found = follower.locate(node.shape, place or _MIXED)
        is_whole = found and node.shape[found.axis] == found.run * size
        axes.append(found.axis if found and is_whole else None)
    depends = tuple(place is not None for place in places)
    return RowFlow(tuple(axes), depends, tuple(follower.mixers))


class _Location(NamedTuple):
    axis: int
    run: int  # positions along it that belong to one row


def _unless(condition: bool, axis: int) -> int | None:
    return None if condition else axis


def _reduced(node: Node, _: int, axis: int) -> int | None:
    axes = node.attrs["axes"]
    return _unless(axis in axes, axis - sum(other < axis for other in axes))


def _multiplied(node: Node, operand: int, axis: int) -> int | None:
    from_end = len(node.args[operand].shape) - axis
    return _unless(from_end == 1 + operand, len(node.shape) - from_end)


def _convolved(node: Node, operand: int, axis: int) -> int | None:
    roles = ops.CONVOLUTIONS[node.op]
    return _unless(axis != 0 or "w" in (roles[operand], roles[2]), axis)


def _gathered(node: Node, operand: int, axis: int) -> int | None:
    if operand > 0:
        return axis
    if axis < len(node.args) - 1:
        return _same_extent(node, operand, axis)
    return axis + len(node.shape) - len(node.args[0].shape)


def _same_extent(node: Node, operand: int, axis: int) -> int | None:
    """Positions are only known at run time. Assume that each row picks from, or updates, itself."""
    extent = node.args[operand].shape[axis]
    fitting = [other for other, length in enumerate(node.shape) if length == extent]
    return axis if axis in fitting else min(fitting, default=None)


def _along_axis(node: Node, _: int, axis: int) -> int | None:
    return _unless(axis == node.attrs["axis"], axis)


# The axis of a node's result that an axis of one of its operands becomes; None if it is worked on.
_MOVES: dict[Op, Callable[[Node, int, int], int | None]] = {
    ops.transpose: lambda node, _, axis: node.attrs["axes"].index(axis),
    ops.broadcast: lambda node, _, axis: axis + len(node.shape) - len(node.args[0].shape),
    ops.strided_slice: lambda node, _, axis: _unless(
        node.attrs["ranges"][axis] != range(node.args[0].shape[axis]), axis
    ),
    ops.pad: lambda node, _, axis: _unless(any(node.attrs["widths"][axis]), axis),
    ops.argsort: lambda node, _, axis: _unless(axis == len(node.shape) - 1, axis),
    ops.matmul: _multiplied,
    ops.gather: _gathered,
    **dict.fromkeys([ops.windows, ops.concatenate, ops.cumulative], _along_axis),
    **dict.fromkeys(ops.COMBINER, _reduced),
    **dict.fromkeys(ops.CONVOLUTIONS, _convolved),
}


class _Follower:
    def __init__(self, size: int) -> None:
        self._size = size
        self.mixers: dict[Origin, None] = {}

    def locate(self, shape: Shape, stride: int) -> _Location | None:
        if stride == _MIXED or 0 in shape:
            return None
        steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        holding = [
            _Location(axis, stride // step)
            for axis, step in enumerate(steps)
            if stride % step == 0 and step * shape[axis] % (stride * self._size) == 0
        ]
        return min(holding, key=lambda found: shape[found.axis], default=None)

    def through(
        self, graph: Graph, inputs: Sequence[_Place], owner: Origin | None = None
    ) -> list[_Place]:
        """The places of the outputs. `owner` is the named op whose body this is."""
        places = {node: [place] for node, place in zip(graph.inputs, inputs, strict=True)}
        for node in graph.nodes[len(inputs) :]:
            if node.op is ops.result:
                places[node] = [places[node.args[0]][node.attrs["position"]]]
                continue
            operands = [places[arg][0] for arg in node.args]
            if all(place is None for place in operands):
                places[node] = [None] * len(node.types)
            elif node.op.kind is Kind.CONTROL:
                places[node] = self._control(node, operands, owner)
            else:
                moved = [self._move(node, *pair, owner) for pair in enumerate(operands)]
                places[node] = [self._meet(moved, owner or node.origin)]
        return [places[node][0] for node in graph.outputs]

    def _move(self, node: Node, operand: int, place: _Place, owner: Origin | None) -> _Place:
        if not place or node.op is ops.reshape or node.op.kind is Kind.ELEMENTWISE:
            return place
        if 0 in node.args[operand].shape:
            return None
        found = self.locate(node.args[operand].shape, place)
        if found is None and self._size == 1:
            return _MIXED  # a lone row may lose its axis without meeting another
        axis = found and _MOVES.get(node.op, _same_extent)(node, operand, found.axis)
        if found and axis is not None:
            return found.run * math.prod(node.shape[axis + 1 :])
        if node.op is ops.gather and node.shape[:1] == (self._size,):  # from a flattened batch
            return math.prod(node.shape[1:])
        return self._mix(owner or node.origin)

    def _meet(self, places: Sequence[_Place], origin: Origin) -> _Place:
        strides = {place for place in places if place}
        if len(strides) > 1:
            return self._mix(origin) if self._size > 1 else max(strides)
        return strides.pop() if strides else _MIXED if _MIXED in places else None

    def _mix(self, origin: Origin) -> _Place:
        self.mixers.setdefault(origin)
        return _MIXED

    def _control(self, node: Node, operands: list[_Place], owner: Origin | None) -> list[_Place]:
        origin = owner or node.origin
        if node.op is ops.switch:
            branches = [self.through(body, operands[1:], owner) for body in node.bodies()]
            return [
                self._meet([operands[0], *each], origin) for each in zip(*branches, strict=True)
            ]
        if node.op is ops.scan:
            return self._scan(node, operands, owner)
        if node.op is ops.while_loop:
            return self._loop(node, operands, len(node.types), owner)
        return self.through(node.attrs["body"], operands, origin)

    def _loop(
        self, node: Node, operands: list[_Place], carried: int, owner: Origin | None
    ) -> list[_Place]:
        """Repeats the body until no further carry comes to depend on the batch."""
        fixed = node.attrs["fixed"]
        while True:
            results = self.through(node.attrs["body"], operands, owner)
            gained = {
                number: place
                for number, place in enumerate(results[:carried], fixed)
                if place is not None and operands[number] is None
            }
            if not gained:
                break
            operands = [gained.get(number, place) for number, place in enumerate(operands)]
        if "condition" in node.attrs:
            self.through(node.attrs["condition"], operands, owner)
        return results

    def _scan(self, node: Node, operands: list[_Place], owner: Origin | None) -> list[_Place]:
        carried = node.attrs["carried"]
        whole = node.attrs["fixed"] + carried
        stepped = [
            found
            for arg, place in zip(node.args[whole:], operands[whole:], strict=True)
            if (found := self.locate(arg.shape, place or _MIXED)) and found.axis == 0
        ]
        if not stepped:
            return self._loop(node, operands, carried, owner)
        # Each step takes a row, so rows meet only in a carry or in what every step sees.
        if carried or any(operands[:whole]):
            self._mix(owner or node.origin)
        stacks = [stepped[0].run * math.prod(type.shape[1:]) for type in node.types[carried:]]
        return [*[_MIXED] * carried, *stacks]
