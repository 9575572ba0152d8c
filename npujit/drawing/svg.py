"""Draws a lowered program: a `Lowering` goes in, and the text of an SVG file comes out.

The file is built as an element tree, whose serialiser keeps every name as text. It has no style
sheet and no ids, which would reach the other pictures of a notebook.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, SubElement, tostring

from npujit.drawing.boxes import Box, Frame, Line, Role, boxes_of
from npujit.drawing.export import printable
from npujit.drawing.folding import folded
from npujit.drawing.layout import BOX_WIDTH, Cell, Rectangle, lay_out
from npujit.lowering.precision import blocks
from npujit.runtime.base import files
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError

if TYPE_CHECKING:
    from npujit.lowering.pipeline import Lowering

_INK = "#1c2433"
_FAINT_INK = "#566074"
_EDGE = "#8791a3"
_ROUNDING_INK = "#b4430a"
_ROUNDING_FILL = "#ffe6cf"
_KERNEL_FILLS = ("#d8e7fd", "#d7f2dc", "#eadffb", "#faf3c0", "#cff0f1", "#fbdcec", "#e3e9cb")

_MARGIN = 16
_HEADER_HEIGHT = 44
_LEAST_WIDTH = 430  # The header needs this much.
_PADDING = 8
_LINE_HEIGHT = 14
_PILL_HEIGHT = 20
_PILL_WIDTH = 170
_CHARACTERS = 37  # So many fit across a box, in the monospaced font.
_TOOLTIP_CHARACTERS = 400
_MOST_NOTES = 4
_CASTS = (Role.ROUNDING, Role.WIDENING)


def write(picture: str, path: str | os.PathLike[str]) -> None:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"draw takes the path of a file, not {type(path).__name__}.")
    if os.path.splitext(path)[1].lower() not in (".svg", ""):
        raise ArgumentError(f"A picture is an SVG file, so {path} should end in .svg.")
    try:
        with files.replacing(path) as file:
            file.write(f"{picture}\n".encode())
    except OSError as error:
        raise ArgumentError(f"{path} cannot be saved: {error.strerror}.") from None


def to_svg(lowering: Lowering, input_names: Sequence[str]) -> str:
    boxes = boxes_of(lowering, input_names)
    op_count = sum(box.role is Role.OP for box in boxes)
    layout = lay_out(folded(boxes), _height)
    bounds = layout.bounds
    width = round(max(bounds.right - bounds.left, _LEAST_WIDTH) + 2 * _MARGIN)
    height = round(_HEADER_HEIGHT + bounds.bottom + _MARGIN)

    root = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    root.attrib |= {"width": str(width), "height": str(height)}
    _add(root, "rect", width=width, height=height, fill="white")
    page = _add(root, "g", font_family="Menlo, Consolas, monospace", font_size=10, fill=_INK)
    _draw_header(page, lowering, op_count)
    shift = (width - bounds.left - bounds.right) / 2
    picture = _add(page, "g", transform=f"translate({shift:.0f} {_HEADER_HEIGHT})")
    for rectangle in sorted(layout.frames.values(), key=lambda each: each.top):  # Outer ones first.
        _draw_frame(picture, rectangle)
    for cell in layout.cells:
        _draw_edges(picture, cell)
    for cell in layout.cells:
        if cell.box:
            _draw_box(picture, cell, cell.box)
    for frame, rectangle in layout.frames.items():
        _draw_frame_title(picture, rectangle, frame)
    return tostring(root, encoding="unicode")


def _add(parent: Element, tag: str, text: str | None = None, /, **attributes: object) -> Element:
    element = SubElement(parent, tag)
    element.text = text
    for key, value in attributes.items():
        element.set(key.replace("_", "-"), f"{value:.0f}" if type(value) is float else str(value))
    return element


def _shortened(text: str, limit: int) -> str:
    """Cuts out the middle, since names differ most at their ends."""
    text = printable(text)
    if len(text) <= limit:
        return text
    head = limit // 3
    tail = limit - head - 1
    return f"{text[:head]}…{text[-tail:]}"


def _draw_header(page: Element, lowering: Lowering, op_count: int) -> None:
    options = lowering.options
    counts = f"{_counted(op_count, 'op')} in {_counted(len(lowering.records.kernels), 'kernel')}"
    origins = (node.origin for node in lowering.traced.walk())
    toolchain = blocks.toolchain_of(origins, options.policy, options.chip).name
    title = f"{counts}, {options.policy.precision_mode} on {options.chip.name}"
    title += f", toolchain {toolchain}"
    _add(page, "text", title, x=_MARGIN, y=24, font_size=11, font_weight="bold")
    legend = _add(page, "text", "The ops of a kernel share a colour. ", x=_MARGIN, y=40)
    legend.set("fill", _FAINT_INK)
    _add(legend, "tspan", "Roundings are orange.", fill=_ROUNDING_INK)


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _draw_frame(picture: Element, rectangle: Rectangle) -> None:
    _add(
        picture,
        "rect",
        x=rectangle.left,
        y=rectangle.top,
        width=rectangle.right - rectangle.left,
        height=rectangle.bottom - rectangle.top,
        rx=8,
        fill="#f7f8fb",
        stroke=_EDGE,
        stroke_dasharray="5 3",
    )


def _draw_frame_title(picture: Element, rectangle: Rectangle, frame: Frame) -> None:
    """The title has a light outline, so that an edge behind it does not cross its letters."""
    x, y = rectangle.left + _PADDING, rectangle.top + 16
    outline = {"stroke": "#f7f8fb", "stroke_width": 5, "paint_order": "stroke"}
    _add(picture, "text", frame.title, x=x, y=y, font_weight="bold", **outline)


def _draw_edges(picture: Element, cell: Cell) -> None:
    """Draws the edges that end at a cell. They bend only between rows, where no box is."""
    for rank, upper in enumerate(sorted(cell.above, key=lambda each: each.x)):
        x = cell.x
        if cell.box:
            spacing = min(14, _PILL_WIDTH / len(cell.above))
            x += spacing * (rank - (len(cell.above) - 1) / 2)
        bend = upper.row_bottom + 10
        path = f"M{upper.x:.0f} {upper.top + upper.height:.0f}V{upper.row_bottom:.0f}"
        path += f"C{upper.x:.0f} {bend:.0f} {x:.0f} {bend - 6:.0f} {x:.0f} {bend + 6:.0f}"
        path += f"V{cell.top:.0f}"
        if cell.box:
            path += "m-3 -5l3 5l3 -5"  # The arrow's head.
        _add(picture, "path", d=path, fill="none", stroke=_EDGE, stroke_width="1.3")


def _notes(box: Box, distant: Sequence[Box]) -> list[Line]:
    notes = box.constants + [Line(f"reads {each.name or each.title}") for each in distant]
    if len(notes) <= _MOST_NOTES:
        return notes
    shown = _MOST_NOTES - 1
    return [*notes[:shown], Line(f"and {len(notes) - shown} more operands")]


def _height(box: Box, distant: Sequence[Box]) -> float:
    if box.role in _CASTS and not distant:
        return _PILL_HEIGHT
    return _LINE_HEIGHT * len(_lines(box, distant)) + _PADDING


def _lines(box: Box, distant: Sequence[Box]) -> list[tuple[Line, Line | None]]:
    """Returns the text of a box. Each line has a left part, and may have a right part."""
    if box.role is Role.PORT:
        title = Line(box.name or box.title)
        lines: list[tuple[Line, Line | None]] = [(title, Line(box.type))]
    elif box.role in _CASTS:
        lines = [(Line(box.title, rounds=box.role is Role.ROUNDING), None)]
    else:
        lines = [
            (Line(box.title), _kernel_label(box.kernels)),
            (Line(box.name), None),
            (Line(box.type), box.format),
        ]
        if box.fused_from:
            lines.append((Line(_fusion_label(box.fused_from)), None))
    return lines + [(note, None) for note in _notes(box, distant)]


def _fusion_label(op_types: Sequence[str]) -> str:
    if len(op_types) <= 3:
        return f"fused from {', '.join(op_types)}"
    return f"fused from {len(op_types)} ops"


def _kernel_label(kernels: Sequence[int]) -> Line | None:
    if not kernels:
        return None
    if len(kernels) == 1:
        return Line(f"kernel {kernels[0]}")
    if len(kernels) <= 3:
        return Line(f"kernels {','.join(map(str, kernels))}")
    return Line(f"kernels {kernels[0]},…,{kernels[-1]}")


def _draw_box(picture: Element, cell: Cell, box: Box) -> None:
    group = _add(picture, "g")
    kernels = f"kernels: {', '.join(map(str, box.kernels))}" if box.kernels else ""
    details = filter(None, [box.name, box.title, box.type, kernels, *box.tooltip])
    _add(group, "title", "\n".join(_shortened(each, _TOOLTIP_CHARACTERS) for each in details))

    is_pill = box.role in _CASTS and not cell.distant
    width = _PILL_WIDTH if is_pill else BOX_WIDTH
    left = cell.x - width / 2
    shape = _add(group, "rect", x=left, y=cell.top, width=width, height=cell.height)
    shape.set("rx", "4" if box.role is Role.OP else "10")
    shape.set("fill", _fill(box))
    shape.set("stroke", _ROUNDING_INK if box.role is Role.ROUNDING else _EDGE)
    if is_pill:
        ink = _ROUNDING_INK if box.role is Role.ROUNDING else _FAINT_INK
        _add(group, "text", box.title, x=cell.x, y=cell.top + 14, text_anchor="middle", fill=ink)
        return

    for number, (start, end) in enumerate(_lines(box, cell.distant)):
        y = cell.top + _LINE_HEIGHT * (number + 1)
        room = _CHARACTERS
        if end:
            text = _shortened(end.text, max(room // 2, room - len(start.text) - 1))
            room -= len(text) + 1
            x = left + width - _PADDING
            _add(group, "text", text, x=x, y=y, text_anchor="end", fill=_ink(end))
        label = _add(group, "text", _shortened(start.text, room), x=left + _PADDING, y=y)
        if number == 0:
            label.set("font-weight", "bold")
        else:
            label.set("fill", _ink(start))


def _ink(line: Line) -> str:
    return _ROUNDING_INK if line.rounds else _FAINT_INK


def _fill(box: Box) -> str:
    if box.role is Role.ROUNDING:
        return _ROUNDING_FILL
    if box.kernels:  # An op's last kernel is the one that its users can share.
        return _KERNEL_FILLS[box.kernels[-1] % len(_KERNEL_FILLS)]
    return "white"
