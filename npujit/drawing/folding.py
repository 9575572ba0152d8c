"""Folds repeated layers: a list of boxes goes in, and a shorter one comes out.

A layer is a run of boxes that is repeated back to back, with the same ops, types, formats and
wiring. It is found without names, since many exporters only number their nodes. The first copy
stays, in a frame that counts them all.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable
from typing import NamedTuple

from npujit.drawing.boxes import Box, Frame, Role

_LARGEST_UNFOLDED = 40  # A picture of this many boxes can be read whole.
_LEAST_HIDDEN = 7  # Hiding fewer boxes is not worth a frame.
_LEAST_HIDDEN_BESIDE = 24  # A few parallel copies, such as query, key and value, are clearer whole.
_USERS_OF_SHARED_VALUE = 3
_LENGTHS_TRIED = 32  # This bounds the search at each box, and so keeps it linear.


class _Repeat(NamedTuple):
    length: int
    copies: int

    @property
    def hidden(self) -> int:
        return self.length * (self.copies - 1)


def folded(boxes: list[Box]) -> list[Box]:
    """Returns the boxes that stay. It changes their frames and operands in place."""
    if len(boxes) <= _LARGEST_UNFOLDED:
        return boxes
    boxes = _with_shared_values_first(boxes)
    finder = _Finder(boxes)
    layers: list[tuple[int, _Repeat]] = []
    start = 0
    while start < len(boxes):
        repeat = finder.best_repeat(start)
        if finder.is_worth_folding(start, repeat):
            start = finder.aligned(start, repeat)
            layers.append((start, repeat))
            start += repeat.length * repeat.copies
        else:
            start += 1

    first_copies: dict[Box, Box] = {}
    for start, repeat in layers:
        layer = boxes[start : start + repeat.length]
        _put_in_frame(layer, repeat.copies)
        end = start + repeat.length * repeat.copies
        members = set(boxes[start:end])
        for box, first in zip(boxes[start + repeat.length : end], itertools.cycle(layer)):
            first_copies[box] = first
            first.operands += [operand for operand in box.operands if operand not in members]
    kept = [box for box in boxes if box not in first_copies]
    for box in kept:
        box.operands = [first_copies.get(operand, operand) for operand in box.operands]
    return kept


def _with_shared_values_first(boxes: list[Box]) -> list[Box]:
    """Moves each box that has many users up to its operands.

    Exporters compute a mask in the first layer that needs it, which then differs from the others.
    """
    users = collections.Counter(operand for box in boxes for operand in set(box.operands))
    places: dict[Box, int] = {}
    for position, box in enumerate(boxes):
        places[box] = position
        if users[box] >= _USERS_OF_SHARED_VALUE:
            earliest = max((places[operand] for operand in box.operands), default=0)
            if boxes[earliest].frames == box.frames:
                places[box] = earliest
    return sorted(boxes, key=places.__getitem__)


def _put_in_frame(layer: list[Box], copies: int) -> None:
    count = sum(box.role is Role.OP for box in layer)
    ops = "this op" if count == 1 else f"these {count} ops"
    frame = Frame(f"{copies} \N{MULTIPLICATION SIGN} {ops} (the first copy is drawn)")
    depth = len(layer[0].frames)
    for box in layer:
        box.frames = (*box.frames[:depth], frame, *box.frames[depth:])


class _Finder:
    def __init__(self, boxes: list[Box]) -> None:
        self._boxes = boxes
        positions = {box: position for position, box in enumerate(boxes)}
        self._operands = [[positions[operand] for operand in box.operands] for box in boxes]
        self._alike: dict[Hashable, list[int]] = collections.defaultdict(list)
        self._ranks = []  # Each box's place among those with its signature.
        for position, box in enumerate(boxes):
            self._ranks.append(len(self._alike[box.signature]))
            self._alike[box.signature].append(position)

    def best_repeat(self, start: int) -> _Repeat:
        """Returns the repeat that begins at `start` and hides the most boxes."""
        alike = self._alike[self._boxes[start].signature]
        rank = self._ranks[start] + 1
        best = _Repeat(length=1, copies=1)
        for second in alike[rank : rank + _LENGTHS_TRIED]:
            length = second - start
            repeat = _Repeat(length, self._count_copies(start, length))
            best = max(best, repeat, key=lambda each: each.hidden)
        return best

    def is_worth_folding(self, start: int, repeat: _Repeat) -> bool:
        if repeat.hidden < _LEAST_HIDDEN:
            return False
        second = start + repeat.length
        read = itertools.chain.from_iterable(self._operands[second : second + repeat.length])
        is_chain = any(start <= operand < second for operand in read)
        return is_chain or repeat.hidden >= _LEAST_HIDDEN_BESIDE

    def aligned(self, start: int, repeat: _Repeat) -> int:
        """Moves a repeat's start to where the model's own layer begins, if its scopes tell that.

        When the ops before a model's layers look like the end of a layer, a repeat is found early.
        """
        boxes = self._boxes
        end = start + repeat.length * repeat.copies
        starts = [start]
        for offset in range(min(repeat.length, len(boxes) - end) - 1):
            if boxes[start + offset].signature != boxes[end + offset].signature:
                break
            starts.append(start + offset + 1)

        def shared_scope(first: int) -> int:
            second = first + repeat.length
            pairs = zip(boxes[second - 1].scope, boxes[second].scope, strict=False)
            return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))

        best = min(starts, key=shared_scope)
        return best if self._count_copies(best, repeat.length) == repeat.copies else start

    def _count_copies(self, start: int, length: int) -> int:
        copies = 1
        while self._is_copied(start, start + (copies - 1) * length, length):
            copies += 1
        return copies

    def _is_copied(self, start: int, copy: int, length: int) -> bool:
        """Tells whether another copy follows the one at `copy`. The first is at `start`."""
        boxes = self._boxes
        ends = copy + length, copy + 2 * length
        if any(end >= len(boxes) or boxes[end].frames != boxes[start].frames for end in ends):
            return False  # It would cut through a loop's frame.
        for position in range(copy, copy + length):
            if boxes[position].signature != boxes[position + length].signature:
                return False
            operands, next_operands = self._operands[position], self._operands[position + length]
            if len(operands) != len(next_operands):
                return False
            for operand, next_operand in zip(operands, next_operands, strict=True):
                # Each step of a backward pass reads another copy of a forward layer.
                are_alike = boxes[operand].signature == boxes[next_operand].signature
                is_shared = are_alike and max(operand, next_operand) < start
                is_shifted = next_operand == operand + length and next_operand >= start
                enters_layers = copy == start and operand < start <= next_operand < start + length
                if not (is_shared or is_shifted or enters_layers):
                    return False
        return True
