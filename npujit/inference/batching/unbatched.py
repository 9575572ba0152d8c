"""Describes the values that depend on no row of the batch: weights, sizes, positions and masks.

A graph is traced for one batch size, so the size can hide in them. A node comes in, and `Unbatched`
answers two questions about it: whether every row sees the same of it, and whether it is the same at
another batch size. It goes by how the value is made, and computes it only where that does not tell.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from npujit.lowering.ir import interpreter, ops
from npujit.lowering.ir.graph import Kind, Node, Origin
from npujit.runtime.base.dtypes import NDArray, Shape, TensorType
from npujit.runtime.base.errors import NpujitError

# Attributes that spell out the shape of the result.
_NOT_COMPARED = ("shape", "sizes")


class Location(NamedTuple):
    axis: int
    run: int  # positions along it that belong to one row


def locate(shape: Shape, stride: int, size: int) -> Location | None:
    """Finds the axis that tells the rows apart. Element `i` is in row `(i // stride) % size`."""
    if not stride or 0 in shape:
        return None
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    holding = [
        Location(axis, stride // step)
        for axis, step in enumerate(steps)
        if stride % step == 0 and step * shape[axis] % (stride * size) == 0
    ]
    return min(holding, key=lambda found: shape[found.axis], default=None)


def only_repeats(node: Node) -> bool:
    """Says whether it reshapes or broadcasts. A batch of 1 needs fewer of those, so none counts."""
    return node.op in (ops.reshape, ops.broadcast)


def operation(node: Node) -> Hashable:
    """Describes what a node does, and leaves out what merely follows from the shapes."""
    attributes = {name: value for name, value in node.attrs.items() if name not in _NOT_COMPARED}
    if node.op is ops.strided_slice:
        pairs = zip(node.attrs["ranges"], node.args[0].shape, strict=True)
        attributes["ranges"] = tuple(taken for taken, extent in pairs if taken != range(extent))
    return node.op.name, node.dtype, *sorted(attributes.items())


@dataclass(eq=False, repr=False)
class Unbatched:
    node: Node
    # This is a hash of how it is made. Values that differ only in their repeats have the same.
    value_number: int
    operands: tuple[Unbatched, ...] = ()
    is_known: bool = False  # it depends on no input and on no step of a loop
    _array: NDArray | None = field(default=None, init=False)

    @classmethod
    def of(cls, node: Node, operands: tuple[Unbatched, ...]) -> Unbatched:
        value_numbers = [operand.value_number for operand in operands]
        if only_repeats(node):
            value_number = value_numbers[0]
        elif node.op.kind in (Kind.ELEMENTWISE, Kind.CHECK):
            value_number = hash((operation(node), *value_numbers))
        else:  # a sum of ones is their number, so here the shapes count
            value_number = hash(
                (operation(node), *value_numbers, *(arg.shape for arg in node.args))
            )
        return cls(node, value_number, operands, all(operand.is_known for operand in operands))

    @classmethod
    def unknown(cls, type: TensorType, value_number: int) -> Unbatched:
        """Makes an input, or a value that a loop or a branch decides."""
        return cls(Node(ops.parameter, (), {}, (type,), Origin("", "")), value_number)

    def array(self) -> NDArray | None:
        """Returns its elements, or None if only a run of the model can tell them."""
        if not self.is_known:
            return None
        pending = [self]
        while pending:
            value = pending[-1]
            if missing := [each for each in value.operands if each._array is None]:
                pending.extend(missing)
                continue
            if value._array is None:
                arrays = [each._array for each in value.operands]
                try:
                    value._array = interpreter.apply(value.node.op, arrays, value.node.attrs)
                except (NpujitError, ValueError):  # the run will report it
                    return None
            pending.pop()
        return self._array

    def is_alike_for_rows(self, stride: int, size: int) -> bool:
        """Says whether the part that each row sees is shown to equal the first row's."""
        pending, seen = [(self, stride)], set()
        while pending:
            value, stride = entry = pending.pop()
            if entry in seen or not value.node.type.size:
                continue
            seen.add(entry)
            if (sources := value._made_rowwise_from(stride, size)) is not None:
                pending.extend(sources)
            elif (array := value.array()) is None or not has_equal_rows(array, stride, size):
                return False
        return True

    def _made_rowwise_from(self, stride: int, size: int) -> list[tuple[Unbatched, int]] | None:
        """Returns the operands, with their strides, that make its rows alike if theirs are."""
        node = self.node
        is_elementwise = node.op.kind in (Kind.ELEMENTWISE, Kind.CHECK)
        if node.op is ops.reshape or (is_elementwise and not self.is_known):
            return [(operand, stride) for operand in self.operands]
        found = locate(node.shape, stride, size)
        if found is None or node.op not in (ops.broadcast, ops.transpose):
            return None
        shape = node.args[0].shape
        if node.op is ops.transpose:
            axis = node.attrs["axes"][found.axis]
        else:
            axis = found.axis - (len(node.shape) - len(shape))
        if axis < 0 or shape[axis] == 1:
            return []
        return [(self.operands[0], found.run * math.prod(shape[axis + 1 :]))]


class RowView(NamedTuple):
    """The first row of a batch sees this much of an unbatched value."""

    value: Unbatched
    stride: int | None = None  # None: each row sees all of it
    size: int = 1

    def equals(self, other: RowView) -> bool:
        is_whole = self.stride is None and other.stride is None and min(self.size, other.size) > 1
        if is_whole and self.value.node.type.size != other.value.node.type.size:
            return False
        if self.value.value_number == other.value.value_number:
            return True
        if not self.value.is_known or not other.value.is_known:
            return False
        mine = self._elements()
        return mine is not None and mine == other._elements()

    def _elements(self) -> bytes | None:
        array = self.value.array()
        if array is None:
            return None
        if self.stride and self.size > 1 and array.size:
            array = array.reshape(-1, self.size, self.stride)[:, 0]
        return array.tobytes()


def has_equal_rows(array: NDArray, stride: int, size: int) -> bool:
    bits: Any = array.view(f"u{array.itemsize}")  # so that NaN equals NaN
    rows = bits.reshape(-1, size, stride)
    return bool(np.all(rows == rows[:, :1]))
