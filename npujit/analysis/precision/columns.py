"""Words what the text and the HTML forms of a report share. Rows come in, and cells go out."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from npujit.analysis.precision.records import OpRow, OutputRow, Unholdable, counted, number

_FOLDERS = re.compile(r"(^|\()[^()]*/(?=[^/()]*:\d+\)?$)")


class Column(NamedTuple):
    title: str
    value: Callable[[Any], str | float]
    help: str = ""
    format: Callable[[float], str] = number

    def text(self, row: object) -> str:
        value = self.value(row)
        return printable(value) if isinstance(value, str) else self.format(value)


def printable(text: str) -> str:
    """Names come from the model, and may hold a terminal's control codes."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def place(op: OpRow) -> str:
    """Returns the source without its folders, or nothing where the name says it all."""
    return "" if op.name.startswith(op.source) else _FOLDERS.sub(r"\1", op.source)


def described(op: OpRow) -> str:
    return f"{op.name} ({_kind(op)})" + (f" at {place(op)}" if place(op) else "")


def _kind(op: OpRow) -> str:
    if not op.members:
        return op.op_type
    if len(op.members) == 1:
        return f"{op.op_type}, run as {op.fused_type}"
    return f"{op.op_type}, fused from {len(op.members)} ops"


def _formats(op: OpRow) -> str:
    return " > ".join(dict.fromkeys([op.operand_format, op.result_format]))


def _count(value: float) -> str:
    return f"{value:,}"


def _cosine(value: float) -> str:
    return f"{value:.6f}".replace("nan", "n/a")


_get = operator.attrgetter
COSINE = Column("cosine", _get("cosine"), "Similarity to the reference", _cosine)
WHY = Column("why", _get("reason"), "Why it ran in that format")
SOURCE = Column("source", place)
OPS = (
    Column("op", _get("name")),
    Column("type", _get("op_type")),
    Column("format", _formats, "Of the operands, and of the result if that differs"),
    Column("own error", _get("own_error"), "Relative L2 error, on the reference's operands"),
    Column("accumulated", _get("accumulated_error"), "With the errors of the ops before it"),
    COSINE,
    Column("largest", _get("largest"), "The result's largest finite magnitude at full precision"),
    Column("headroom", _get("headroom"), "The format's limit over the largest operand or result"),
    Column("overflow", _get("overflows"), "Elements that become inf or saturate", _count),
    Column("NaN", _get("nans"), "Elements that become NaN", _count),
    Column("to zero", _get("flushes"), "Elements that become zero", _count),
    SOURCE,
    WHY,
)
_OUTPUTS = (
    Column("output", _get("name")),
    Column(
        "error", _get("overall_error"), "Relative L2 error, or the share of integers that differ"
    ),
    Column("ruined", _get("ruined_count"), "Samples that are wildly wrong", _count),
    COSINE,
    Column("max abs error", _get("max_abs_error")),
    Column("inf", _get("overflows"), format=_count),
    Column("NaN", _get("nans"), format=_count),
)
# The errors of "l2" and "max_abs" are among the columns above.
_OTHER_METRICS = {
    "cosine": ("1 - least cosine", "Of any vector along the last axis"),
    "top1": ("top1", "The share of those vectors whose largest element changes"),
    "rank": ("rank", "The share of the pairs of scores whose order changes"),
}
SAMPLES = (Column("worst samples", _get("name")), Column("error", _get("error")))
MODES = (
    Column("mode", _get("policy.precision_mode")),
    Column("verdict", lambda report: outcome(report)),
    Column("chip", _get("chip")),
    Column("error", _get("error"), "The metric's value for the worst output"),
    Column("culprits", lambda report: len(report.culprits), format=_count),
    Column("top culprit", lambda report: "".join(op.name for op in report.culprits[:1])),
    Column("fix", lambda report: _fix(report), "The ops to keep in float32, once searched for"),
    Column("check", lambda report: report.check.outcome() if report.check else ""),
    Column("estimated time", lambda report: report.check.estimate() if report.check else ""),
    Column("toolchain", _get("toolchain")),
)
CULPRITS = (
    *OPS[:2],
    Column("effect", _get("effect"), "The error that it causes in the outputs"),
    Column("cause", lambda op: explanation(op)),
    SOURCE,
)
FUSIONS = (
    Column("becomes", _get("fused_name"), "ATC's name for the fused op"),
    Column("type", _get("fused_type")),
    Column("pass", lambda op: ", ".join(op.fused_by)),
    Column("ops of the model", lambda op: ", ".join(op.members)),
)


def explanation(culprit: OpRow) -> str:
    clauses = [culprit.cause]
    if culprit.followers:
        clauses.append(f"it spreads to {counted(len(culprit.followers), 'more op')}")
    if culprit.alike:
        clauses.append(f"other layers have {counted(len(culprit.alike), 'such op')}")
    return "; ".join(clauses)


def of_outputs(outputs: Sequence[OutputRow]) -> list[Column]:
    """Returns a column for each metric that suits some output."""

    def column(name: str) -> Column:
        title, help = _OTHER_METRICS[name]
        return Column(title, lambda output: output.metrics.get(name, math.nan), help)

    suited = [name for name in _OTHER_METRICS if any(name in x.metrics for x in outputs)]
    return [*_OUTPUTS, *map(column, suited), Column("worst sample", _get("worst_sample"))]


def outcome(report: Any) -> str:
    if not report.is_conclusive:
        return "cannot run" if report.is_refused else "not judged"
    return "passes" if report.ok else "fails"


def _fix(report: Any) -> str:
    if report.ok or report.fix is None:
        return ""
    return f"keep {counted(len(report.fix.kept), 'op')}" if report.fix.ok else "none"


def fusions(ops: Iterable[OpRow], *, every_op: bool) -> Iterator[str]:
    """Yields a line for each kind of fusion, or for each fused op."""
    kinds: dict[tuple[str, ...], list[OpRow]] = {}
    for op in ops:
        if op.members and every_op:
            yield printable(f"{op.fused_name} ({op.fused_type}) from {', '.join(op.members)}")
        elif op.members:
            kinds.setdefault((op.fused_type, *op.member_types), []).append(op)
    for (op_type, *member_types), (first, *others) in kinds.items():
        more = f" and {len(others):,} more" if others else ""
        yield printable(f"{op_type} from {', '.join(member_types)}: {first.name}{more}")


def unholdable(ops: Iterable[OpRow]) -> Iterator[str]:
    """Writes one sentence for each constant that its format cannot hold."""
    users: dict[tuple[Unholdable, str], list[OpRow]] = {}
    for op in ops:
        for constant in op.unholdable:
            users.setdefault((constant, op.operand_format), []).append(op)
    for (constant, format), (first, *others) in users.items():
        more = f" and {counted(len(others), 'more op')}" if others else ""
        where = f"{first.name} ({first.op_type}){more}"
        yield printable(f"{constant} {constant.fate(format)}, in {where}.")


def harmless(ops: Iterable[OpRow], culprits: Iterable[OpRow]) -> str:
    """Writes a sentence on the ops that overflow without blame, if there are any."""
    blamed = {name for op in culprits for name in (op.name, *op.followers, *op.alike)}
    names = [op.name for op in ops if op.overflows and op.name not in blamed]
    listed = ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")
    return printable(f"Overflow that does no harm by itself: {listed}.") if names else ""
