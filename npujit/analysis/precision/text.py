"""Turns a report into plain text, for terminals and logs."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from npujit.analysis.precision import columns
from npujit.analysis.precision.columns import Column, printable
from npujit.analysis.precision.records import OpRow, OutputRow, counted, number
from npujit.analysis.precision.report import PrecisionReport
from npujit.lowering.precision.quantised import LAYER
from npujit.runtime.base import tables

_WIDTH, _LONGEST_SOURCE = 100, 30
_MOST_CULPRITS, _MOST_CONSTANTS, _MOST_OPS = 5, 5, 20
_MOST_OUTPUTS, _MOST_SAMPLES = 10, 5


def as_text(report: PrecisionReport, every_op: bool) -> str:
    return "\n\n".join(filter(None, _paragraphs(report, every_op)))


def comparison(reports: Sequence[PrecisionReport]) -> str:
    return _table(columns.MODES, reports)


def _paragraphs(report: PrecisionReport, every_op: bool) -> Iterator[str]:
    ops = report.measured_ops
    yield _wrapped(report.verdict)
    yield report.check.summary() if report.check else ""
    culprits = [_culprit(rank, op) for rank, op in enumerate(report.culprits, 1)]
    yield _listed("Culprits, by the error that each causes", culprits, every_op, _MOST_CULPRITS)
    constants = [*columns.unholdable(ops)]
    yield _listed("Constants that do not fit", constants, every_op, _MOST_CONSTANTS)
    fusions = [*columns.fusions(ops, every_op=every_op)]
    yield _bulleted("Ops that ATC fuses", fusions)
    yield _bulleted("The verdict assumes what no source confirms", report.assumptions)
    notes = [columns.harmless(ops, report.culprits), *report.notes]
    yield "\n".join(map(_wrapped, filter(None, notes)))
    if report.outputs:
        yield _outputs(report.outputs, every_op)
    if report.samples > 1:
        yield _table(columns.SAMPLES, report.worst_samples[:_MOST_SAMPLES])
    if ops:
        yield _ops(ops, every_op)
    if report.fix and not report.ok:
        yield _wrapped(str(report.fix))
        yield _listed("In PyTorch", report.fix.pytorch.splitlines(), True, 0)
    elif report.culprits and report.culprits[0].op_type == LAYER:
        yield "To leave such layers in floats, give npujit.quantize a tolerance, or them as skip."
    elif report.culprits:
        yield "To search for a policy that passes, use npujit.find_policy, or --fix FILE."


def _wrapped(sentence: str, **indents: Any) -> str:
    return textwrap.fill(
        printable(sentence), _WIDTH, break_long_words=False, break_on_hyphens=False, **indents
    )


def _listed(title: str, items: list[str], is_whole: bool, most: int) -> str:
    if not is_whole and len(items) > most + 1:
        items = [*items[:most], f"and {len(items) - most:,} more"]
    return f"{title}:\n" + textwrap.indent("\n".join(items), "  ") if items else ""


def _bulleted(title: str, items: Sequence[str]) -> str:
    lines = [_wrapped(item, initial_indent="  - ", subsequent_indent="    ") for item in items]
    return "\n".join([f"{title}:", *lines]) if lines else ""


def _culprit(rank: int, op: OpRow) -> str:
    heading = printable(f"{rank}. {columns.described(op)}")
    return f"{heading}\n   error {number(op.effect or 0)}: {columns.explanation(op)}"


def _outputs(outputs: Sequence[OutputRow], is_whole: bool) -> str:
    if is_whole or len(outputs) <= _MOST_OUTPUTS:
        return _table(columns.of_outputs(outputs), outputs)
    worst = sorted(outputs, key=lambda x: (-x.error, -x.overall_error))[:_MOST_OUTPUTS]
    table = _table(columns.of_outputs(worst), worst)
    return f"The worst {len(worst)} of {counted(len(outputs), 'output')}:\n{table}"


def _ops(ops: Sequence[OpRow], every_op: bool) -> str:
    """A column that says the same of every op moves to the title."""
    ranked = sorted(range(len(ops)), key=lambda n: (ops[n].effect is None, -ops[n].own_error))
    is_whole = every_op or len(ops) <= _MOST_OPS + 1
    shown = [ops[position] for position in sorted(ranked if is_whole else ranked[:_MOST_OPS])]
    title = counted(len(ops), "op")
    if len(shown) < len(ops):
        title = f"The worst {len(shown)} of {title}"
    longest = max(len(columns.place(op)) for op in shown)
    hidden = [] if 0 < longest <= (math.inf if every_op else _LONGEST_SOURCE) else [columns.SOURCE]
    if len({op.reason for op in shown}) == 1:
        title, hidden = f"{title} ({printable(shown[0].reason)})", [*hidden, columns.WHY]
    return f"{title}:\n" + _table([each for each in columns.OPS if each not in hidden], shown)


def _table(shown: Sequence[Column], rows: Sequence[object]) -> str:
    def cells(column: Column) -> list[str]:
        texts = [column.text(row) for row in rows]
        width = (
            0 if isinstance(column.value(rows[0]), str) else max(map(len, [column.title, *texts]))
        )
        return [text.rjust(width) for text in texts]

    return tables.render([column.title for column in shown], zip(*map(cells, shown), strict=True))
