"""Plots the error over the samples and along the graph. A report comes in, and SVG goes out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from npujit.analysis.precision.columns import printable
from npujit.analysis.precision.markup import tag
from npujit.analysis.precision.records import OpRow, counted, limit_of, number
from npujit.analysis.precision.report import PrecisionReport

_WIDTH, _LEFT, _RIGHT = 1200, 52, 8
_TITLE, _HEIGHT, _PANEL = 30, 120, 166  # a panel's title, its plot, and both with the gap below
_MOST_TICKS = 5
_BARS_WIDTH, _BARS_HEIGHT, _BARS_FLOOR = 790, 182, 160
_BINS_A_DECADE = 4
_ASIDE = 56  # The samples with no error, and those with inf, have this much room at each end.


def histogram(report: PrecisionReport) -> Element:
    """Both axes are logarithmic, so that one bad sample shows beside a million good ones."""
    tolerance, bins = report.tolerance, report.spread
    limits = [x for x in (tolerance, *(each.limit for each in bins)) if 0 < x < math.inf]
    powers = [min(max(math.log10(x), -9), 9) for x in limits] or [0]
    low, high = math.ceil(min(powers) - 1e-9) - 1, math.floor(max(powers)) + 1
    decade = (_BARS_WIDTH - 2 * _ASIDE) / (high - low)
    width = min(decade / _BINS_A_DECADE, _ASIDE - 12)
    tallest = math.log(1 + max(each.samples for each in bins))

    def x_of(error: float) -> float:
        return _ASIDE + decade * (min(max(math.log10(error), low), high) - low)

    def text(words: str, x: float, y: float, anchor: str = "middle", kind: str = "") -> Element:
        return tag("text", words, x=round(x, 1), y=round(y, 1), text_anchor=anchor, class_=kind)

    title = f"Error ({printable(report.metric)}) over {counted(report.samples, 'sample')}"
    drawn = [text(title, 0, 14, "start", "title")]
    ends = {0: _ASIDE / 2 - 6, math.inf: _BARS_WIDTH - _ASIDE / 2 + 6}
    ticks = {f"1e{power}": x_of(10.0**power) for power in range(low, high + 1)}
    for label, x in {"0": ends[0], **ticks, "∞": ends[math.inf]}.items():
        drawn.append(text(label, x, _BARS_FLOOR + 16))
    for each in bins:
        middle = ends.get(each.limit) or x_of(each.limit) - decade / _BINS_A_DECADE / 2
        height = (_BARS_FLOOR - 44) * math.log(1 + each.samples) / tallest
        is_over = each.limit / 10 ** (1 / _BINS_A_DECADE) >= tolerance * 0.999 and each.limit > 0
        hint = tag("title", f"{counted(each.samples, 'sample')}, up to {number(each.limit)}")
        box = {"x": middle - width / 2 + 1, "y": _BARS_FLOOR - height}
        box |= {"width": width - 2, "height": height}
        rounded = {name: round(value, 1) for name, value in box.items()}
        drawn.append(tag("rect", hint, class_="bar over" if is_over else "bar", **rounded))
        if width >= 6 * len(count := f"{each.samples:,}"):
            drawn.append(text(count, middle, _BARS_FLOOR - height - 4))
    drawn.append(tag("line", x1=0, x2=_BARS_WIDTH, y1=_BARS_FLOOR, y2=_BARS_FLOOR, class_="grid"))
    if tolerance:
        x = round(x_of(tolerance), 1)
        drawn.append(tag("line", x1=x, x2=x, y1=24, y2=_BARS_FLOOR, class_="bound"))
        drawn.append(text(f"- - tolerance {tolerance:g}", _BARS_WIDTH, 14, "end", "key bound"))
    box_size = f"0 0 {_BARS_WIDTH} {_BARS_HEIGHT}"
    return tag("svg", *drawn, viewBox=box_size, role="img", aria_label=title)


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
