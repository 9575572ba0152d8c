"""Tracks the rows of a batch through a graph: where they end up, and what each is made from.

A graph comes in, and a `RowFlow` goes out. From the flows at two batch sizes, `obstacle` tells
whether a row gets the same result at both, so that one size may stand in for the other.

A value's place says where its rows lie, and is a stride: the element at flat position `i` belongs
to row `(i // stride) % size`. So reshapes, which may merge the batch with other axes, keep it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npujit.inference.batching import unbatched
from npujit.inference.batching.unbatched import Location, RowView, Unbatched
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Kind, Node, Op, Origin
from npujit.runtime.base.dtypes import Shape, TensorType

_Place: TypeAlias = int | None  # None: the value does not depend on the batch
_MIXED = 0  # it depends on the batch, and no axis tells the rows apart


class Batched(NamedTuple):
    """This value depends on the batch."""

    place: int
    value_number: int  # This is a hash of how a row of it is made from the inputs.


_Value: TypeAlias = Batched | Unbatched


class Step(NamedTuple):
    """A step is one op, as a single row sees it."""

    origin: Origin
    value_number: int
    seen: tuple[RowView, ...]  # its operands that do not depend on the batch

    def equals(self, other: Step) -> bool:
        return self.value_number == other.value_number and all(
            map(RowView.equals, self.seen, other.seen)
        )


class RowFlow(NamedTuple):
    size: int
    types: tuple[TensorType, ...]  # of the outputs
    outputs: tuple[_Value, ...]
    axes: tuple[int | None, ...]  # of each output, the one that holds the rows one after another
    mixers: tuple[Origin, ...]  # ops whose result for one row may depend on other rows
    positional: tuple[Origin, ...]  # ops whose result for a row may depend on where it stands
    steps: tuple[Step, ...]

    @property
    def depends_on_batch(self) -> list[bool]:
        """Says for each output whether it depends on the batch at all."""
        return [isinstance(output, Batched) for output in self.outputs]


def track(graph: Graph, input_axes: Sequence[int | None], size: int) -> RowFlow:
    """Inputs past the end of `input_axes`, such as a random model's draw, hold no rows."""
    tracker = _Tracker(size)
    pairs = enumerate(itertools.zip_longest(graph.input_types, input_axes))
    starts = [
        Unbatched.unknown(type, number)
        if axis is None
        else Batched(_stride(type.shape, axis, 1) or 1, number)
        for number, (type, axis) in pairs
    ]
    outputs = tracker.through(graph, starts)
    axes = []
    for node, output in zip(graph.outputs, outputs, strict=True):
        found = tracker.locate(node.shape, _place(output))
        is_whole = found and node.shape[found.axis] == found.run * size
        axes.append(found.axis if found and is_whole else None)
    return RowFlow(
        size,
        tuple(graph.output_types),
        tuple(outputs),
        tuple(axes),
        tuple(tracker.mixers),
        tuple(tracker.positional),
        tuple(tracker.steps),
    )


def mixing(flow: RowFlow) -> str | None:
    """Returns a clause that says why the rows are not shown to be independent, or None."""
    if not flow.mixers:
        return None
    return f"{_named(flow.mixers[0])} reduces or moves data over the batch axis"


def obstacle(flow: RowFlow, other: RowFlow) -> str | None:
    """Returns a clause that says why a row may get other results at the two sizes, or None."""
    for each in (flow, other):
        if each.size > 1 and each.mixers:
            return mixing(each)
        if each.positional:
            return f"{_named(each.positional[0])} does not treat each row alike"
    for mine, theirs in itertools.zip_longest(flow.steps, other.steps):
        if not mine or not theirs or not mine.equals(theirs):
            return f"{_named((mine or theirs).origin)} depends on the batch size"
    for number in range(len(flow.outputs)):
        if not _gives_the_same_output(flow, other, number):
            return f"output {number} depends on the batch size"
    return None


def growing_axes(flow: RowFlow, other: RowFlow, number: int) -> tuple[int, ...]:
    """Returns the axes of an output whose lengths are in proportion to the batch size."""
    extents = enumerate(zip(flow.types[number].shape, other.types[number].shape, strict=False))
    return tuple(axis for axis, (a, b) in extents if a != b and a * other.size == b * flow.size)


def _gives_the_same_output(flow: RowFlow, other: RowFlow, number: int) -> bool:
    axes = growing_axes(flow, other, number)

    def shape_per_row(each: RowFlow) -> list[int]:
        extents = enumerate(each.types[number].shape)
        return [extent // each.size if axis in axes else extent for axis, extent in extents]

    if len(axes) > 1 or shape_per_row(flow) != shape_per_row(other):
        return False
    views = []
    for each in (flow, other):
        output, shape = each.outputs[number], each.types[number].shape
        if isinstance(output, Batched):
            return flow.outputs[number].value_number == other.outputs[number].value_number
        stride = math.prod(shape[axes[0] :]) // each.size if axes else None
        if stride and each.size > 1 and not output.is_alike_for_rows(stride, each.size):
            return False
        views.append(RowView(output, stride, each.size))
    return views[0].equals(views[1])


def _named(origin: Origin) -> str:
    return f"{origin.name} ({origin.op_type})"


def _place(value: _Value) -> _Place:
    return value.place if isinstance(value, Batched) else None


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


def _along_axis(node: Node, _: int, axis: int) -> int | None:
    return _unless(axis == node.attrs["axis"], axis)


def _in_block(node: Node, _: int, axis: int) -> int | None:
    """A block that is as long as its array along an axis can only start at 0 there."""
    block = node if node.op is ops.dynamic_slice else node.args[1]
    return _unless(block.shape[axis] != node.args[0].shape[axis], axis)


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
    **dict.fromkeys([ops.dynamic_slice, ops.dynamic_update_slice], _in_block),
    **dict.fromkeys([ops.windows, ops.concatenate, ops.cumulative], _along_axis),
    **dict.fromkeys(ops.COMBINER, _reduced),
    **dict.fromkeys(ops.CONVOLUTIONS, _convolved),
}


def _moved_axis(node: Node, operand: int, axis: int) -> int | None:
    if node.op.kind is Kind.ROUTINE:
        return _unless(axis >= len(node.args[0].shape) - (1 if node.op is ops.fft else 2), axis)
    return _MOVES[node.op](node, operand, axis) if node.op in _MOVES else None


def _keeps_places(node: Node) -> bool:
    return node.op in (ops.reshape, ops.check) or node.op.kind is Kind.ELEMENTWISE


def _stride(shape: Shape, axis: int, run: int) -> int:
    return run * math.prod(shape[axis + 1 :])


class _Tracker:
    def __init__(self, size: int) -> None:
        self._size = size
        self.mixers: list[Origin] = []
        self.positional: list[Origin] = []
        self.steps: list[Step] = []

    def locate(self, shape: Shape, place: _Place) -> Location | None:
        return unbatched.locate(shape, place or _MIXED, self._size)

    def through(
        self, graph: Graph, inputs: Sequence[_Value], owner: Origin | None = None
    ) -> list[_Value]:
        """Returns the graph's outputs. `owner` is the named op whose body this is."""
        values = {node: [value] for node, value in zip(graph.inputs, inputs, strict=True)}
        for node in graph.nodes[len(inputs) :]:
            if node.op is ops.result:
                values[node] = [values[node.args[0]][node.attrs["position"]]]
                continue
            operands = [values[arg][0] for arg in node.args]
            invariants = tuple(each for each in operands if isinstance(each, Unbatched))
            if node.op.kind is Kind.CONTROL:
                values[node] = self._control(node, operands, owner)
            elif node.op.kind is Kind.ROUTINE:
                values[node] = self._routine(node, operands, owner or node.origin)
            elif len(invariants) == len(operands):
                values[node] = [Unbatched.of(node, invariants)]
            elif node.op in (ops.gather, ops.scatter):
                values[node] = [self._indexed(node, operands, owner or node.origin)]
            else:
                values[node] = [self._applied(node, operands, owner or node.origin)]
        return [values[node][0] for node in graph.outputs]

    def _routine(self, node: Node, operands: list[_Value], origin: Origin) -> list[_Value]:
        """Each result is tracked as if the op had no other."""
        results = [replace(node, types=(type,)) for type in node.types]
        return [self._applied(result, operands, origin) for result in results]

    def _applied(self, node: Node, operands: list[_Value], origin: Origin) -> Batched:
        moved = [self._move(node, number, _place(x), origin) for number, x in enumerate(operands)]
        place = self._meet(moved, origin) or _MIXED
        if unbatched.only_repeats(node):
            return Batched(place, operands[0].value_number)
        strides = [self._move_back(node, number, place) for number in range(len(operands))]
        sizes = [
            each.type.size // self._size
            for each, value in zip((node, *node.args), (None, *operands), strict=True)
            if not isinstance(value, Unbatched)
        ]
        operation = (unbatched.operation(node), *sizes)
        return Batched(place, self._step(origin, operation, operands, strides))

    def _step(
        self,
        origin: Origin,
        what: Hashable,
        operands: Sequence[_Value],
        strides: Sequence[_Place],
        exempt: int | None = None,
    ) -> int:
        """Records an op, and returns its value number.

        A stride is where a shared operand meets the rows. Each row must see the same of it, unless
        it is the operand at position `exempt`.
        """
        seen = []
        for number, (value, stride) in enumerate(zip(operands, strides, strict=True)):
            if isinstance(value, Unbatched):
                seen.append(RowView(value, stride, self._size))
                is_checked = self._size > 1 and number != exempt
                if stride and is_checked and not value.is_alike_for_rows(stride, self._size):
                    self.positional.append(origin)
        value_number = hash(
            (what, *(x.value_number if isinstance(x, Batched) else None for x in operands))
        )
        self.steps.append(Step(origin, value_number, tuple(seen)))
        return value_number

    def _move(self, node: Node, operand: int, place: _Place, origin: Origin) -> _Place:
        """Returns the place in the result of what has `place` in an operand."""
        if not place or _keeps_places(node):
            return place
        if 0 in node.args[operand].shape:
            return None
        found = self.locate(node.args[operand].shape, place)
        if found is None and self._size == 1:
            return _MIXED  # a lone row may lose its axis without meeting another
        axis = found and _moved_axis(node, operand, found.axis)
        if found and axis is not None:
            return _stride(node.shape, axis, found.run)
        return self._mix(origin)

    def _move_back(self, node: Node, operand: int, place: int) -> _Place:
        """Returns the stride at which an operand meets the rows of the result, if it does."""
        if _keeps_places(node):
            return place
        shape = node.args[operand].shape
        if found := self.locate(node.shape, place):
            for axis in range(len(shape)):
                if _moved_axis(node, operand, axis) == found.axis:
                    return _stride(shape, axis, found.run)
        return None

    def _meet(self, places: Sequence[_Place], origin: Origin) -> _Place:
        strides = {place for place in places if place}
        if len(strides) > 1:
            return self._mix(origin) if self._size > 1 else max(strides)
        if strides:
            return strides.pop()
        return _MIXED if _MIXED in places else None

    def _mix(self, origin: Origin) -> int:
        self.mixers.append(origin)
        return _MIXED

    def _indexed(self, node: Node, operands: list[_Value], origin: Origin) -> Batched:
        """Tracks a gather or a scatter. A slot is an element of `x[indices]`.

        The rows of `x` stay apart if their axis is not indexed, or if its index is known and takes
        each row to itself, as in `x[arange(len(x)), positions]`.
        """
        first_index = 1 if node.op is ops.gather else 2
        x, updates, indices = operands[0], operands[1:first_index], operands[first_index:]
        shape = node.args[0].shape
        block = math.prod(shape[len(indices) :]) or 1  # the slots that one index stands for

        place = _place(x)
        slots = [*map(_place, updates), *(at and at * block for at in map(_place, indices))]
        if place is None and node.op is ops.scatter:
            place = self._scattered_place(shape, indices, self._meet(slots, origin), block)
        found = self.locate(shape, place)
        own = found.axis if found and found.axis < len(indices) else None
        if found and own is not None:
            slots.append(self._own_stride(indices[own], shape[own], found.run) * block)
            if not slots[-1]:
                self._mix(origin)
        elif place is not None:
            slots.append(place if found or self._size == 1 else self._mix(origin))
        slot = self._meet(slots, origin) or _MIXED
        if node.op is ops.scatter and self._size > 1 and own is None and slot >= block:
            self._mix(origin)  # any row's updates may land anywhere

        strides = [place, *[slot] * len(updates), *[slot // block] * len(indices)]
        what = unbatched.operation(node), node.args[-1].type.size * block // self._size
        exempt = None if own is None else first_index + own
        value_number = self._step(origin, what, operands, strides, exempt)
        return Batched(slot if node.op is ops.gather else place or _MIXED, value_number)

    def _own_stride(self, index: _Value, extent: int, run: int) -> int:
        """Returns the stride of an index whose rows each pick the same from themselves, or 0."""
        positions = index.array() if isinstance(index, Unbatched) else None
        if positions is None or not positions.size:
            return _MIXED
        if self._size == 1:
            return positions.size
        owners, offsets = np.divmod(positions.ravel() % extent, run)
        stride = int(np.argmax(owners != 0))
        if not stride or positions.size % (stride * self._size):
            return _MIXED
        is_own = np.array_equal(owners, np.arange(positions.size) // stride % self._size)
        if is_own and unbatched.has_equal_rows(offsets, stride, self._size):
            return stride
        return _MIXED

    def _scattered_place(
        self, shape: Shape, indices: Sequence[_Value], slot: _Place, block: int
    ) -> int:
        """Returns where rows come to lie when they are scattered into an unbatched array."""
        if slot and slot < block:
            return slot
        for axis, index in enumerate(indices):
            run, rest = divmod(shape[axis], self._size)
            if run and not rest and self._own_stride(index, shape[axis], run):
                return _stride(shape, axis, run)
        return _MIXED

    def _control(self, node: Node, operands: list[_Value], owner: Origin | None) -> list[_Value]:
        if node.op is ops.switch:
            return self._switch(node, operands, owner)
        if node.op in (ops.scan, ops.while_loop):
            return self._loop(node, operands, owner)
        return self.through(node.attrs["body"], operands, owner or node.origin)

    def _either(
        self, type: TensorType, choices: Sequence[_Value], origin: Origin, place: _Place
    ) -> _Value:
        """Returns a result of a branch or a loop, which is one of `choices`."""
        value_number = self._step(origin, len(self.steps), choices, [place] * len(choices))
        return (
            Unbatched.unknown(type, value_number) if place is None else Batched(place, value_number)
        )

    def _switch(self, node: Node, operands: list[_Value], owner: Origin | None) -> list[_Value]:
        origin, index = owner or node.origin, operands[0]
        self._step(origin, node.op.name, [index], [None])
        branches = [self.through(body, operands[1:], owner) for body in node.bodies()]
        results = []
        for type, *choices in zip(node.types, *branches, strict=True):
            place = self._meet([*map(_place, (index, *choices))], origin)
            results.append(self._either(type, choices, origin, place))
        return results

    def _loop(self, node: Node, operands: list[_Value], owner: Origin | None) -> list[_Value]:
        origin, body = owner or node.origin, node.attrs["body"]
        fixed, starts, scanned = ops.split_operands(node, operands)
        carried = len(starts)

        # A scan may step through the batch itself. Then its body sees one row, and no batch.
        shapes = [arg.shape for arg in ops.split_operands(node, node.args).scanned]
        located = map(self.locate, shapes, map(_place, scanned))
        run = next((found.run for found in located if found and found.axis == 0), 0)
        steps = node.attrs.get("length", 0) // (self._size if run else 1)
        strides = [_stride(shape, 0, run) if run else None for shape in shapes]
        what = node.op.name, steps, node.attrs.get("reverse")
        value_number = self._step(origin, what, scanned, strides)
        if run:
            is_apart = all(_place(x) in (None, s) for x, s in zip(scanned, strides, strict=True))
            if carried or not is_apart or any(isinstance(x, Batched) for x in fixed):
                self._mix(origin)
        slices = [None if run else _place(x) for x in scanned]

        # The body is repeated until no further carry comes to depend on the batch.
        places = [*map(_place, starts)]
        notes: list[list[Any]] = [self.mixers, self.positional, self.steps]
        lengths = [*map(len, notes)]
        while True:
            inputs = [*fixed]
            for type, place in zip(body.input_types[len(fixed) :], (*places, *slices), strict=True):
                name = hash((value_number, len(inputs)))
                inputs.append(
                    Unbatched.unknown(type, name) if place is None else Batched(place, name)
                )
            results = self.through(body, inputs, owner)
            ends = [*map(_place, results[:carried])]
            gained = [end if at is None else at for at, end in zip(places, ends, strict=True)]
            if gained == places:
                break
            places = gained
            for noted, length in zip(notes, lengths, strict=True):
                del noted[length:]

        if "condition" in node.attrs:
            self._step(origin, "condition", self.through(node.attrs["condition"], inputs), [None])
        outputs = []
        for position, (type, result) in enumerate(zip(node.types, results, strict=True)):
            choices = [result, *starts[position : position + 1]]
            place = self._meet([*map(_place, choices)], origin)
            output = self._either(type, choices, origin, place)
            is_stacked_by_row = run and position >= carried
            outputs.append(
                Batched(_stride(type.shape, 0, run), output.value_number)
                if is_stacked_by_row
                else output
            )
        return outputs
