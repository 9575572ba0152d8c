"""Writes reports for CI: JUnit XML for a test dashboard, and Markdown for a pull request."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from npujit.analysis.check import ChipCheck
from npujit.analysis.precision import columns
from npujit.analysis.precision.columns import Column, printable
from npujit.analysis.precision.markup import tag
from npujit.analysis.precision.report import PrecisionReport

_MOST_ROWS = 5
# These start markup, or a link, a mention or an emoji on GitHub.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def junit(reports: Sequence[PrecisionReport], with_check: bool = False) -> str:
    """Each report is a test case. One that has no verdict is an error, and never a skip."""
    checks = [report.check for report in reports if with_check and report.check]
    return _suite([*map(_test_case, reports), *map(_check_case, checks)])


def junit_of_error(name: str, message: str) -> str:
    """Returns the file for a job that could not run."""
    error = tag("error", message=printable(message))
    return _suite([tag("testcase", error, classname=printable(name), name="precision")])


def _test_case(report: PrecisionReport) -> Element:
    details = "\n".join(map(printable, report.as_text().splitlines()))
    kind = "failure" if report.is_conclusive else "error"
    problem = tag(kind, details, message=printable(report.verdict))
    name = f"{report.policy.precision_mode} on {report.chip}"
    content = tag("system-out", details) if report.ok else problem
    return tag("testcase", content, classname=printable(report.name), name=name)


def _check_case(check: ChipCheck) -> Element:
    failure = tag("failure", check.summary(), message=check.verdict())
    content = tag("system-out", check.summary()) if check.ok else failure
    name = f"check of {check.precision_mode} on {check.chip}"
    return tag("testcase", content, classname=printable(check.name), name=name)


def _suite(cases: Sequence[Element]) -> str:
    counts = {
        "tests": len(cases),
        "failures": sum(case.find("failure") is not None for case in cases),
        "errors": sum(case.find("error") is not None for case in cases),
    }
    root = tag("testsuites", tag("testsuite", *cases, name="npujit report", **counts), **counts)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def markdown(reports: Sequence[PrecisionReport]) -> str:
    parts = [f"## Precision report: {_escaped(reports[0].name)}", _table(columns.MODES, reports)]
    for report in reports:
        parts += _section(report)
    parts.append("Emulated by npujit on a CPU, and not checked against hardware.")
    return "\n\n".join(parts) + "\n"


def markdown_of_error(name: str, message: str) -> str:
    return f"## Precision report: {_escaped(name)}\n\nThere is no verdict. {_escaped(message)}\n"


def _section(report: PrecisionReport) -> Iterator[str]:
    yield f"### {report.policy.precision_mode} on {report.chip}"
    yield _escaped(report.verdict)
    if report.check:
        yield _escaped(report.check.headline())
        if problems := report.check.problem_lines():
            yield "\n".join(f"    {line}" for line in problems)
    if report.ok:
        return
    if report.culprits:
        yield _table(columns.CULPRITS, report.culprits[:_MOST_ROWS])
    if report.samples > 1:
        yield _table(columns.SAMPLES, report.worst_samples[:_MOST_ROWS])
    if report.fix:
        yield _escaped(str(report.fix))
    if report.fix and report.fix.pytorch:
        yield textwrap.indent(report.fix.pytorch, "    ")
    if report.fix and report.fix.ok and (command := report.atc()):
        yield f"    {printable(command.line)}"  # No text can end a block that is indented.
        for name, text in command.files.items():
            lines = "\n".join(f"    {printable(line)}" for line in text.splitlines())
            title = html.escape(printable(name))
            yield f"<details><summary>{title}</summary>\n\n{lines}\n\n</details>"


def _table(shown: Sequence[Column], rows: Sequence[object]) -> str:
    lines = [[column.title for column in shown], ["---"] * len(shown)]
    lines += [[_escaped(column.text(row)) for column in shown] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
