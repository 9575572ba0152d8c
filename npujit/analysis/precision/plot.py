"""Plots error and magnitude along the graph. A report's rows come in, and SVG goes out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from npujit.analysis.precision.columns import printable
from npujit.analysis.precision.markup import tag
from npujit.analysis.precision.records import OpRow, limit_of, number

_WIDTH, _LEFT, _RIGHT = 1200, 52, 8
_TITLE, _HEIGHT, _PANEL = 30, 120, 166  # a panel's title, its plot, and both with the gap below
_MOST_TICKS = 5


def plot(ops: Sequence[OpRow], tolerance: float) -> Element:
    drawn = [*_errors(ops, tolerance), *_magnitudes(ops)]
    caption = f"{len(ops):,} ops, in the order in which they run"
    drawn.append(tag("text", caption, x=_WIDTH - _RIGHT, y=2 * _PANEL, text_anchor="end"))
    label = "Error and magnitude along the graph"
    return tag(
        "svg", *drawn, viewBox=f"0 0 {_WIDTH} {2 * _PANEL + 6}", role="img", aria_label=label
    )


def _errors(ops: Sequence[OpRow], tolerance: float) -> Iterator[Element]:
    own, accumulated = [op.own_error for op in ops], [op.accumulated_error for op in ops]
    panel = _Panel(ops, 0, [tolerance, *own, *accumulated], lowest=-8, highest=3)
    legend = {"dot": "● the op's own", "line": "— accumulated", "culprit": "● culprit"}
    yield from panel.axes("Relative error", legend)
    yield panel.line(accumulated)
    yield from panel.dots(own)
    yield from panel.bound(tolerance, f"tolerance {tolerance:g}")


def _magnitudes(ops: Sequence[OpRow]) -> Iterator[Element]:
    format = min((op.operand_format for op in ops), key=limit_of)
    sizes, limit = [op.largest for op in ops], limit_of(format)
    panel = _Panel(ops, _PANEL, [10 * limit, *sizes], lowest=-4, highest=12)
    yield from panel.axes("Largest magnitude", {"dot": "● at full precision"})
    yield from panel.dots(sizes)
    yield from panel.bound(limit, f"{format} ends at {number(limit)}")


class _Panel:
    """A panel has a logarithmic axis that spans `values`.

    What lies past its ends is drawn on them.
    """

    def __init__(
        self, ops: Sequence[OpRow], top: int, values: Sequence[float], lowest: int, highest: int
    ) -> None:
        powers = [min(max(math.log10(x), lowest), highest) for x in values if 0 < x < math.inf]
        self._ops, self._top = ops, top + _TITLE
        self._low = math.floor(min(powers, default=lowest))
        self._high = math.floor(max(powers, default=lowest)) + 1
        self._is_cut = max(values) > 10.0**self._high

    def _x(self, position: int) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * (position + 0.5) / len(self._ops), 1)

    def _y(self, value: float) -> float:
        power = min(max(math.log10(value), self._low), self._high) if value else self._low
        return round(self._top + _HEIGHT * (self._high - power) / (self._high - self._low), 1)

    def _rule(self, y: float, kind: str) -> Element:
        return tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y, y2=y, class_=kind)

    def axes(self, title: str, legend: dict[str, str]) -> Iterator[Element]:
        keys = [tag("tspan", text, dx=16, class_=f"key {kind}") for kind, text in legend.items()]
        yield tag("text", tag("tspan", title, class_="title"), *keys, x=_LEFT, y=self._top - 12)
        step = -(-(self._high - self._low) // _MOST_TICKS)
        for power in range(self._high, self._low - 1, -step):
            y, more = self._y(10.0**power), "≥" * (power == self._high and self._is_cut)
            yield self._rule(y, "grid")
            yield tag("text", f"{more}1e{power}", x=_LEFT - 6, y=y + 4, text_anchor="end")

    def line(self, values: Iterable[float]) -> Element:
        points = (f"{self._x(position)},{self._y(value)}" for position, value in enumerate(values))
        return tag("polyline", points=" ".join(points), class_="line")

    def dots(self, values: Sequence[float]) -> Iterator[Element]:
        """Culprits come last, and so lie on top."""
        for position, op in sorted(enumerate(self._ops), key=lambda x: x[1].effect is not None):
            kind, radius = ("dot", 2.2) if op.effect is None else ("culprit", 4)
            hint = tag("title", printable(f"{op.name} ({op.op_type}): {number(values[position])}"))
            x, y = self._x(position), self._y(values[position])
            yield tag("circle", hint, cx=x, cy=y, r=radius, class_=kind)

    def bound(self, value: float, label: str) -> Iterator[Element]:
        y = self._y(value)
        yield self._rule(y, "bound")
        yield tag(
            "text",
            f"- - {label}",
            x=_WIDTH - _RIGHT,
            y=self._top - 12,
            text_anchor="end",
            class_="key bound",
        )
