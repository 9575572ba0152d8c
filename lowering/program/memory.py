"""Plans memory: a program's steps go in, and each temporary's offset in one arena comes out.

Temporaries whose live ranges do not overlap may share their bytes. Those whose size is only known
at run time lie after the others, in slots that each hold one at a time.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable
from typing import NamedTuple

from npujit.lowering.program.steps import Body, Buffer, buffers_touched, nested_bodies
from npujit.runtime.base import sizes
from npujit.runtime.memory import ALIGNMENT


class MemoryPlan(NamedTuple):
    offsets: dict[Buffer, int]
    arena_bytes: int


def plan_memory(main: Body) -> MemoryPlan:
    arena, slots = _Arena(), _Slots()
    _place(main, lambda buffer: slots if sizes.is_symbolic(buffer.type.size) else arena)
    *starts, end = itertools.accumulate(slots.sizes, initial=arena.size)
    return MemoryPlan(arena.offsets | {b: starts[n] for b, n in slots.numbers.items()}, end)


def _place(body: Body, room_for: Callable[[Buffer], _Arena | _Slots]) -> None:
    """A loop or branch counts as one step, so what it touches stays alive throughout."""
    local = set(body.temporaries)
    touched = [[b for b in buffers_touched(step) if b in local] for step in body.steps]
    last_use = {buffer: position for position, buffers in enumerate(touched) for buffer in buffers}
    placed: set[Buffer] = set()
    for position, step in enumerate(body.steps):
        for buffer in touched[position]:
            if buffer not in placed:
                room_for(buffer).allocate(buffer)
        placed.update(touched[position])
        for inner in nested_bodies(step):
            _place(inner, room_for)
        for buffer in touched[position]:
            if last_use[buffer] == position:
                room_for(buffer).release(buffer)


class _Slots:
    def __init__(self) -> None:
        self.sizes: list[int] = []
        self.numbers: dict[Buffer, int] = {}
        self._free: list[int] = []

    def allocate(self, buffer: Buffer) -> None:
        """Takes the smallest free slot that is sure to fit, or else enlarges the largest."""
        size = _size(buffer)
        self._free.sort(key=lambda number: sizes.hint(self.sizes[number]))
        if not self._free:
            self._free.append(len(self.sizes))
            self.sizes.append(size)
        fitting = (number for number in self._free if sizes.at_most(size, self.sizes[number]))
        number = self.numbers[buffer] = next(fitting, self._free[-1])
        self._free.remove(number)
        self.sizes[number] = sizes.maximum(self.sizes[number], size)

    def release(self, buffer: Buffer) -> None:
        self._free.append(self.numbers[buffer])


class _Arena:
    def __init__(self) -> None:
        self.offsets: dict[Buffer, int] = {}
        self.size = 0
        self._gaps: list[tuple[int, int]] = [(0, 2**127)]  # (start, stop), in order

    def allocate(self, buffer: Buffer) -> None:
        """Takes the first gap that fits, since low addresses are the likeliest to be in cache."""
        size = _size(buffer)
        number = next(n for n, (start, stop) in enumerate(self._gaps) if stop - start >= size)
        start, stop = self._gaps[number]
        self._gaps[number : number + 1] = [(start + size, stop)] if start + size < stop else []
        self.offsets[buffer] = start
        self.size = max(self.size, start + size)

    def release(self, buffer: Buffer) -> None:
        start, stop = self.offsets[buffer], self.offsets[buffer] + _size(buffer)
        number = bisect.bisect(self._gaps, (start, stop))
        if self._gaps[number][0] == stop:
            stop = self._gaps.pop(number)[1]
        if number and self._gaps[number - 1][1] == start:
            number -= 1
            start = self._gaps.pop(number)[0]
        self._gaps.insert(number, (start, stop))


def _size(buffer: Buffer) -> int:
    return sizes.ceil_divide(buffer.type.nbytes or 1, ALIGNMENT) * ALIGNMENT
