"""Places boxes in rows, from the inputs down: boxes go in, and coordinates come out.

This is a layered (Sugiyama) layout. A value that skips rows gets a lane of its own in each of
them, so no edge runs through a box. A frame has its rows to itself.
"""

from __future__ import annotations

import collections
import functools
import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from npujit.drawing.boxes import Box, Frame

BOX_WIDTH = 240
_LANE_WIDTH = 2
_GAP = 16  # Between neighbours in a row.
_ROW_GAP = 20
_FRAME_TOP = 28  # The room for a frame's title.
_FRAME_MARGIN = 12
_FRAME_WIDTH = 300  # The title needs this much.
_BOXES_IN_A_ROW = 4
_LONGEST_EDGE = 48  # In rows. Lanes for all longer edges could take quadratic time and room.
_LANE_WEIGHT = 0.001  # A lane gives way to a box, so that chains of boxes stay straight.


@dataclass(eq=False)
class Cell:
    """A box, or a lane that carries a value through one row."""

    box: Box | None
    above: list[Cell] = field(default_factory=list)
    below: list[Cell] = field(default_factory=list)
    distant: list[Box] = field(default_factory=list)  # Operands that are too far for an edge.
    x: float = 0  # The centre.
    top: float = 0
    height: float = 0
    row_bottom: float = 0

    @property
    def width(self) -> float:
        return BOX_WIDTH if self.box else _LANE_WIDTH


class Rectangle(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def union(self, other: Rectangle) -> Rectangle:
        left, top = min(self.left, other.left), min(self.top, other.top)
        right, bottom = max(self.right, other.right), max(self.bottom, other.bottom)
        return Rectangle(left, top, right, bottom)


@dataclass
class Layout:
    cells: list[Cell]
    frames: dict[Frame, Rectangle]
    bounds: Rectangle


def lay_out(boxes: list[Box], height_of: Callable[[Box, list[Box]], float]) -> Layout:
    """`height_of` takes a box, and those of its operands that get no edge."""
    rows = _cells_by_row(boxes, _row_numbers(boxes))
    for row in rows:
        _spread(row, lambda cell: cell.above)
    for row in reversed(rows):
        _spread(row, lambda cell: cell.below)
    for row in rows:
        _spread(row, lambda cell: cell.above)

    cells = [cell for row in rows for cell in row]
    for cell in cells:
        if cell.box:
            cell.height = height_of(cell.box, cell.distant)
    frames = _stack(rows)
    parts = [*map(_extent, rows), *frames.values()]
    return Layout(
        cells, frames, functools.reduce(Rectangle.union, parts or [Rectangle(0, 0, 0, 0)])
    )


def _row_numbers(boxes: list[Box]) -> dict[Box, int]:
    numbers: dict[Box, int] = {}
    counts: collections.Counter[int] = collections.Counter()
    for _, group in itertools.groupby(boxes, lambda box: box.frames):
        section = list(group)
        first_open = max(counts, default=-1) + 1
        for box in section:
            row = max([first_open, *(numbers[operand] + 1 for operand in box.operands)])
            while counts[row] >= _BOXES_IN_A_ROW:
                row += 1
            numbers[box] = row
            counts[row] += 1
            while counts[first_open] >= _BOXES_IN_A_ROW:
                first_open += 1

        # A box with one operand at most moves down to its first user, which shortens edges.
        last_allowed: dict[Box, int] = {}
        for box in reversed(section):
            row = last_allowed.get(box, numbers[box])
            if len(box.operands) <= 1 and counts[row] < _BOXES_IN_A_ROW:
                counts[numbers[box]] -= 1
                counts[row] += 1
                numbers[box] = row
            for operand in box.operands:
                last_allowed[operand] = min(last_allowed.get(operand, len(boxes)), numbers[box] - 1)
    used = {row: number for number, row in enumerate(sorted(set(numbers.values())))}
    return {box: used[row] for box, row in numbers.items()}


def _cells_by_row(boxes: list[Box], numbers: dict[Box, int]) -> list[list[Cell]]:
    rows: list[list[Cell]] = [[] for _ in set(numbers.values())]
    paths: dict[Box, list[Cell]] = {}  # A box's cell, then its lane in each row below.
    for box in boxes:
        cell = Cell(box)
        rows[numbers[box]].append(cell)
        paths[box] = [cell]
        for operand in dict.fromkeys(box.operands):
            path = paths[operand]
            distance = numbers[box] - numbers[operand]
            if distance - len(path) > _LONGEST_EDGE:
                cell.distant.append(operand)
                continue
            while len(path) < distance:
                lane = Cell(None)
                rows[numbers[operand] + len(path)].append(lane)
                _connect(path[-1], lane)
                path.append(lane)
            _connect(path[distance - 1], cell)
    return rows


def _connect(upper: Cell, lower: Cell) -> None:
    upper.below.append(lower)
    lower.above.append(upper)


@dataclass
class _Cluster:
    """Cells that touch, and so move together."""

    cells: list[Cell]
    weight: float
    shift: float


def _spread(row: list[Cell], neighbours: Callable[[Cell], list[Cell]]) -> None:
    """Puts each cell as near to its neighbours in the next row as it can be without overlap."""
    wanted = {}
    for cell in row:
        pulling = [each for each in neighbours(cell) if each.box] or neighbours(cell) or [cell]
        wanted[cell] = statistics.fmean([each.x for each in pulling])
    row.sort(key=lambda cell: (wanted[cell], cell.x))

    # Pack the row, then shift each cluster by the mean of what its cells want.
    clusters: list[_Cluster] = []
    edge = 0.0
    for cell in row:
        cell.x = edge + cell.width / 2
        edge += cell.width + _GAP
        clusters.append(_Cluster([cell], 1 if cell.box else _LANE_WEIGHT, wanted[cell] - cell.x))
        while len(clusters) > 1 and clusters[-2].shift > clusters[-1].shift:
            right = clusters.pop()
            left = clusters[-1]
            left.cells += right.cells
            left.weight += right.weight
            left.shift += (right.shift - left.shift) * right.weight / left.weight
    for cluster in clusters:
        for cell in cluster.cells:
            cell.x += cluster.shift


def _stack(rows: list[list[Cell]]) -> dict[Frame, Rectangle]:
    """Puts each row beneath the last, and returns where the frames are."""
    rectangles: dict[Frame, Rectangle] = {}
    previous: tuple[Frame, ...] = ()
    y = 0.0
    for row in rows:
        frames = next(cell.box.frames for cell in row if cell.box)
        y += _FRAME_MARGIN * len(set(previous) - set(frames))
        y += _ROW_GAP
        y += _FRAME_TOP * len(set(frames) - set(previous))
        bottom = y + max(cell.height for cell in row)
        for cell in row:
            cell.top = y
            cell.row_bottom = bottom
        y = bottom
        previous = frames

        content = _extent(row)
        for frame in reversed(frames):
            around = _frame_around(content)
            content = rectangles[frame] = around.union(rectangles.get(frame, around))
    return rectangles


def _extent(row: list[Cell]) -> Rectangle:
    first, last = row[0], row[-1]
    return Rectangle(first.x - first.width / 2, first.top, last.x + last.width / 2, last.row_bottom)


def _frame_around(content: Rectangle) -> Rectangle:
    margin = max(_FRAME_MARGIN, (_FRAME_WIDTH - (content.right - content.left)) / 2)
    left, right = content.left - margin, content.right + margin
    return Rectangle(left, content.top - _FRAME_TOP, right, content.bottom + _FRAME_MARGIN)
