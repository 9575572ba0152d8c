"""`Range` is Python's `range`, where a bound may be a `Size`.

The functions here take either, and return a plain `range` wherever they can. `len` cannot return a
`Size`, so code that may meet one calls `length`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from npujit.runtime.base.sizes.size import ceil_divide, is_symbolic, same


@dataclass(frozen=True)
class Range:
    start: int
    count: int
    step: int

    @property
    def stop(self) -> int:
        return self.start + self.count * self.step

    def __len__(self) -> int:
        return int(self.count)

    def __bool__(self) -> bool:
        return self.count > 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, range | Range):
            return NotImplemented
        return (self.count, self.start, self.step) == (length(other), other.start, other.step)

    def __getitem__(self, key: Any) -> Any:
        return sliced(self, key) if isinstance(key, slice) else _element(self, key)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"range({self.start}, {self.stop}{f', {self.step}' * (self.step != 1)})"


def _element(positions: range, number: int) -> int:
    count = length(positions)
    if not -count <= number < count:
        raise IndexError("range object index out of range")
    return positions.start + (number + count if number < 0 else number) * positions.step


def counted(start: int, count: int, step: int = 1) -> range:
    """Returns `count` positions from `start`. A symbolic step is fixed, if it is ever taken."""
    step = 1 if is_symbolic(step) and same(count, 1) else step
    if not is_symbolic(start, count):
        return range(start, start + count * int(step), step)
    if TYPE_CHECKING:  # Code treats both alike.
        return range(start)
    return Range(start, count, int(step))


def span(first: int, stop: int | None = None, step: int = 1) -> range:
    """Takes the arguments of `range`."""
    start, stop = (0, first) if stop is None else (first, stop)
    if not is_symbolic(start, stop):
        return range(start, stop, step)
    step = int(step)
    distance = stop - start if step > 0 else start - stop
    return counted(start, ceil_divide(distance, abs(step)), step) if distance > 0 else range(0)


def length(positions: range | Range) -> int:
    return positions.count if isinstance(positions, Range) else len(positions)


def sliced(positions: range, key: slice) -> range:
    """Returns `positions[key]`. It records a guard where a bound may lie outside them."""
    count = length(positions)
    if not is_symbolic(positions.start, count, key.start, key.stop):
        return positions[key]
    step = 1 if key.step is None else int(key.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    lowest, highest = (0, count) if step > 0 else (-1, count - 1)

    def clamped(bound: int) -> int:
        return lowest if bound < lowest else highest if bound > highest else bound

    def place(bound: int | None, default: int) -> int:
        return default if bound is None else bound + count if bound < 0 else bound

    first, last = (lowest, highest) if step > 0 else (highest, lowest)
    first, last = place(key.start, first), place(key.stop, last)
    if not span(first, last, step):  # This comes first, so that all empty slices share one guard.
        return range(0)
    taken = span(clamped(first), clamped(last), step)
    start = positions.start + taken.start * positions.step
    return counted(start, length(taken), step * positions.step)
