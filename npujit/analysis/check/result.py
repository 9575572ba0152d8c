"""Holds what `check` found, and prints it as text or as JSON."""

from __future__ import annotations

import collections
import dataclasses
import os
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npujit.analysis.check.opsets import PARSERS_RELEASE
from npujit.analysis.check.problems import Problem
from npujit.inference.definition import shape_text
from npujit.runtime.base import tables
from npujit.runtime.base.dtypes import Shape
from npujit.runtime.base.errors import Source

_OPS_SHOWN, _NAMES_SHOWN, _INPUTS_SHOWN, _WIDTH = 10, 3, 4, 100
_UNITS = {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
_BOUNDS = {"cube": "Cube", "vector": "Vector", "ai_cpu": "AI CPU"}


@dataclass(frozen=True)
class OpEstimate:
    """One kernel of the chip, which is named after its first op."""

    name: str
    op_type: str
    format: str
    estimated_ms: float
    bound: str  # It is "cube", "vector", "memory", "launch", "ai_cpu" or "communication".
    fused: tuple[str, ...]  # These ops run in the same kernel.
    source: Source | None


@dataclass(frozen=True, repr=False)
class ChipCheck:
    """What a chip would make of a function or a model. None of it was measured on a chip."""

    name: str
    chip: str
    precision_mode: str
    cann_version: str  # The tables of kernels are this release's.
    opset: int | None
    inputs: Mapping[str, Shape]
    problems: tuple[Problem, ...]
    weight_bytes: int
    peak_bytes: int  # It counts the weights, and the most activations that are alive at once.
    memory_bytes: int
    ops: tuple[OpEstimate, ...]
    uncertainty: float  # The chip may be this many times faster or slower than the estimate.
    assumptions: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Says whether the chip would run it. An op on the AI CPU is slow, but runs."""
        return not any(problem.is_refusal for problem in self.problems)

    @property
    def estimated_ms(self) -> float:
        return sum((op.estimated_ms for op in self.ops), 0.0)

    @property
    def range_ms(self) -> tuple[float, float]:
        return self.estimated_ms / self.uncertainty, self.estimated_ms * self.uncertainty

    def outcome(self) -> str:
        """Returns the verdict in a word or two, for a table."""
        return "refused" if not self.ok else "AI CPU" if self.problems else "no problem"

    def verdict(self) -> str:
        refusals = sum(problem.is_refusal for problem in self.problems)
        slow = len(self.problems) - refusals
        subject = f"{self.chip} under {self.precision_mode}"
        sentence = f"Nothing was found that {subject} would refuse."
        if refusals:
            sentence = f"Not ready for {subject}: {_count(refusals, 'problem')}."
        return f"{sentence} {_count(slow, 'op')} would run on the AI CPU." if slow else sentence

    def estimate(self) -> str:
        low, high = map(_rounded, self.range_ms)
        return f"about {_rounded(self.estimated_ms)} ms ({low} to {high} ms)"

    def problem_lines(self, every_op: bool = False) -> list[str]:
        """Problems with the same finding and cure print as one, with the first few of their ops."""
        groups: dict[tuple[str, str, str], list[Problem]] = collections.defaultdict(list)
        for problem in self.problems:
            groups[problem.kind, problem.finding, problem.cure].append(problem)
        lines: list[str] = []
        for (kind, finding, cure), group in groups.items():
            if len(group) == 1:
                lines += _wrapped(f"{kind}: {group[0].message}")
                continue
            lines += _wrapped(f"{kind}: Each of {len(group):,} ops {finding}. {cure}")
            shown = group if every_op else group[:_NAMES_SHOWN]
            lines += [f"    {_printable(_where(problem))}" for problem in shown]
            if len(shown) < len(group):
                lines.append(f"    and {len(group) - len(shown):,} more")
        return lines

    def headline(self) -> str:
        source = f"The kernels are those of CANN {self.cann_version}"
        return f"{self.verdict()} {source}, and the estimated time is {self.estimate()}."

    def summary(self) -> str:
        """Returns the few lines that a precision report shows beside its verdict."""
        return "\n".join([textwrap.fill(self.headline(), _WIDTH), *self.problem_lines()])

    def as_text(self, every_op: bool = False) -> str:
        shapes = [f"{name} {shape_text(shape)}" for name, shape in self.inputs.items()]
        inputs = ", ".join(shapes[:_INPUTS_SHOWN])
        if len(shapes) > _INPUTS_SHOWN:
            inputs += f" and {len(shapes) - _INPUTS_SHOWN:,} more"
        releases = f"kernels of CANN {self.cann_version}"
        facts = {
            "inputs": inputs or "none",
            "opset": self.opset,
            "memory": f"{size_text(self.peak_bytes)} of {size_text(self.memory_bytes)}, "
            f"with {size_text(self.weight_bytes)} of weights",
            "estimated time": f"{self.estimate()}, not measured on a chip",
            "bound by": self._shares(),
            "tables": f"{releases}; parsers of {PARSERS_RELEASE}" if self.opset else releases,
        }
        costliest = sorted(self.ops, key=lambda op: -op.estimated_ms)
        parts = [
            [_printable(f"{self.name}: {self.verdict()}"), *self.problem_lines(every_op)],
            [_printable(f"  {name:<16}{fact}") for name, fact in facts.items() if fact],
            [self._table(self.ops if every_op else costliest[:_OPS_SHOWN])] if self.ops else [],
            [line for each in self.assumptions for line in _wrapped(f"Assumed: {each}", "")],
        ]
        return "\n\n".join("\n".join(part) for part in parts if part)

    def to_dict(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {
            "ok": self.ok,
            "estimated_ms": self.estimated_ms,
            "range_ms": self.range_ms,
            "problems": tuple(_as_dict(each) | {"message": each.message} for each in self.problems),
            "ops": tuple(map(_as_dict, self.ops)),
        }

    def __repr__(self) -> str:
        return self.as_text()

    def _shares(self) -> str:
        totals: dict[str, float] = collections.defaultdict(float)
        for op in self.ops:
            totals[_BOUNDS.get(op.bound, op.bound)] += op.estimated_ms / self.estimated_ms
        ranked = sorted(totals, key=totals.__getitem__, reverse=True)
        return ", ".join(f"{bound} {totals[bound]:.0%}" for bound in ranked)

    def _table(self, shown: Sequence[OpEstimate]) -> str:
        columns = ("op", "type", "format", "estimated us", "bound by", "source")
        rows = (
            (
                f"{op.name} +{len(op.fused)}" if op.fused else op.name,
                op.op_type,
                op.format,
                op.estimated_ms * 1e3,
                _BOUNDS.get(op.bound, op.bound),
                _short(op.source),
            )
            for op in shown
        )
        hidden = len(self.ops) - len(shown)
        rest = f"\nand {_count(hidden, 'cheaper kernel')}" if hidden else ""
        return tables.render(columns, rows) + rest


def size_text(size: int) -> str:
    unit = next((name for name, least in _UNITS.items() if size >= least), "KiB")
    return f"{size / _UNITS[unit]:,.1f} {unit}"


def _rounded(milliseconds: float) -> str:
    """Two digits are already more than the estimate knows."""
    return f"{float(f'{milliseconds:.2g}'):,.10g}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def _short(source: Source | None) -> str:
    """A layer says more than its line, which is often in a library."""
    if source is None:
        return ""
    return source.module or str(source._replace(file=os.path.basename(source.file)))


def _where(problem: Problem) -> str:
    place = f" at {problem.source}" if problem.source else ""
    return f"{problem.op} ({problem.op_type}){place}"


def _wrapped(text: str, indent: str = "  ") -> Iterable[str]:
    return textwrap.wrap(
        _printable(text),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _printable(text: str) -> str:
    """A name from a model must not move the terminal's cursor."""
    return "".join(each if each.isprintable() else " " for each in text)


def _as_dict(record: Problem | OpEstimate) -> dict[str, Any]:
    return vars(record) | {"source": record.source and str(record.source)}
