"""Plans memory: a program's steps go in, and each temporary's offset in one arena comes out.

Temporaries whose live ranges do not overlap may share their bytes.
"""

from __future__ import annotations

import bisect
from typing import NamedTuple

from npujit.lowering.program.steps import Body, Buffer, buffers_touched, nested_bodies
from npujit.runtime.memory import ALIGNMENT


class MemoryPlan(NamedTuple):
    offsets: dict[Buffer, int]
    arena_bytes: int


def plan_memory(main: Body) -> MemoryPlan:
    arena = _Arena()
    _place(main, arena)
    return MemoryPlan(arena.offsets, arena.size)


def _place(body: Body, arena: _Arena) -> None:
    """A loop or branch counts as one step, so what it touches stays alive throughout."""
    local = set(body.temporaries)
    touched = [[b for b in buffers_touched(step) if b in local] for step in body.steps]
    last_use = {buffer: position for position, buffers in enumerate(touched) for buffer in buffers}
    for position, step in enumerate(body.steps):
        for buffer in touched[position]:
            if buffer not in arena.offsets:
                arena.allocate(buffer)
        for inner in nested_bodies(step):
            _place(inner, arena)
        for buffer in touched[position]:
            if last_use[buffer] == position:
                arena.release(buffer)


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
    return max(1, -(-buffer.type.nbytes // ALIGNMENT)) * ALIGNMENT
