"""Turns reports into one HTML page that needs no network, or into a part of a notebook's page."""

from __future__ import annotations

import importlib.resources
import pprint
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from npujit.analysis.precision import columns
from npujit.analysis.precision.atc import Command
from npujit.analysis.precision.columns import Column, printable
from npujit.analysis.precision.markup import tag
from npujit.analysis.precision.plot import histogram, plot
from npujit.analysis.precision.records import Fix, OpRow, counted
from npujit.analysis.precision.report import PrecisionReport, plain
from npujit.lowering.precision import entries
from npujit.lowering.precision.policy import Policy


def write(reports: Sequence[PrecisionReport], path: entries.Path) -> None:
    for report in reports:
        report.measure_ops()
        report.find_fix()
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", printable(f"Precision report: {reports[0].name}")),
        tag("link", rel="icon", href="data:,"),  # or the browser asks a server for one
    )
    page = tag("html", head, tag("body", _content(reports)), lang="en")
    entries.write_text(path, f"<!DOCTYPE html>\n{_serialised(page)}\n")


def fragment(reports: Sequence[PrecisionReport]) -> str:
    return _serialised(_content(reports))


def _serialised(element: Element) -> str:
    return ElementTree.tostring(element, encoding="unicode", method="html")


def _content(reports: Sequence[PrecisionReport]) -> Element:
    folder = importlib.resources.files(__package__)
    style, script = ((folder / name).read_text("utf-8") for name in ("page.css", "page.js"))
    parts = [tag("h1", "Precision report ", tag("span", printable(reports[0].name)))]
    parts += [_table(columns.MODES, reports)] if len(reports) > 1 else []
    parts += [tag("section", *_section(report)) for report in reports]
    parts.append(tag("footer", "Emulated by npujit on a CPU, and not checked against hardware."))
    return tag("div", tag("style", style), *parts, tag("script", script), class_="npujit-report")


def _section(report: PrecisionReport) -> Iterator[Element]:
    ops = report.measured_ops
    outcome = "passes" if report.ok else "fails" if report.is_conclusive else "unjudged"
    yield tag("p", printable(report.verdict), class_=f"verdict {outcome}")
    if report.check:
        style = "" if report.check.ok else "verdict fails"
        yield tag("p", report.check.headline(), class_=style)
        if problems := report.check.problem_lines():
            yield tag("pre", "\n".join(problems))
    if report.samples > 1:
        worst = _table(columns.SAMPLES, report.worst_samples, "short")
        yield tag("div", histogram(report), worst, class_="samples")
    if ops:
        yield plot(ops, report.tolerance)
    if report.culprits:
        yield tag("h2", f"{counted(len(report.culprits), 'culprit')}, by effect on the outputs")
        yield _table(columns.CULPRITS, report.culprits, "short")
    if report.is_conclusive and not report.ok:
        yield tag("h2", "The fix")
        yield from _fix(report.fix) if report.fix else [tag("p", "Call .find_fix() to search.")]
    if command := report.atc():
        yield tag("h2", "On the chip")
        yield from _atc(command)
    constants = [f"The constant {each}" for each in columns.unholdable(ops)]
    notes = [*constants, columns.harmless(ops, report.culprits), *report.notes]
    if any(notes):
        yield tag("h2", "Worth knowing")
        yield tag("ul", *(tag("li", printable(note)) for note in notes if note))
    if report.assumptions:
        yield tag("h2", "The verdict assumes what no source confirms")
        yield tag("ul", *(tag("li", printable(each)) for each in report.assumptions))
    if fused := [op for op in ops if op.members]:
        yield tag("h2", "Ops that ATC fuses")
        yield _table(columns.FUSIONS, fused, "short")
    if report.outputs:
        yield tag("h2", "Outputs")
        yield _table(columns.of_outputs(report.outputs), report.outputs, "short")
    if ops:
        yield tag("h2", "Every op")
        yield _table(columns.OPS, ops, "long")


def _fix(fix: Fix) -> Iterator[Element]:
    yield tag("p", str(fix))
    if not (fix.kept or fix.also_sets):
        return
    defaults = Policy().fields()
    changed = {name: plain(v) for name, v in fix.policy.fields().items() if v != defaults[name]}
    lines = [
        f"    {name}={pprint.pformat(value, width=90, compact=True)},\n".replace("\n ", "\n     ")
        for name, value in changed.items()
    ]
    code = f"policy = npujit.Policy(\n{''.join(lines)})"
    yield _snippet("In Python", code)
    if fix.pytorch:
        yield _snippet("In PyTorch", fix.pytorch)


def _atc(command: Command) -> Iterator[Element]:
    remark = ", to run in a folder with the files below" if command.files else ""
    yield _snippet(f"ATC's command{remark}", printable(command.line))
    boxes = [
        _snippet(name, "\n".join(map(printable, text.splitlines())))
        for name, text in command.files.items()
    ]
    if boxes:
        yield tag("div", *boxes, class_="files")
    yield from (tag("p", caveat) for caveat in command.caveats)


def _snippet(title: str, code: str) -> Element:
    heading = tag("h3", title, tag("button", "Copy", class_="copy"))
    return tag("div", heading, tag("pre", code), class_="snippet")


def _table(shown: Sequence[Column], rows: Sequence[object], size: str = "") -> Element:
    def kind(column: Column) -> str:
        return "" if isinstance(column.value(rows[0]), str) else "number"

    def cell(column: Column, row: object) -> Element:
        value = column.value(row) if kind(column) else ""
        return tag("td", column.text(row), class_=kind(column), data_value=value)

    def line(row: object) -> Element:
        is_blamed = size == "long" and isinstance(row, OpRow) and row.effect is not None
        return tag("tr", *(cell(column, row) for column in shown), class_="blamed" * is_blamed)

    titles = [tag("th", tag("button", c.title, title=c.help), class_=kind(c)) for c in shown]
    table = tag("table", tag("thead", tag("tr", *titles)), tag("tbody", *map(line, rows)))
    return tag("div", table, class_=f"table {size}")
