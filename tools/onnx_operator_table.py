"""Writes the results of ONNX's node tests into docs/onnx.md.

    python -m tools.onnx_operator_table

It reads them from the list of known failures, which CI holds to the truth.
"""

from __future__ import annotations

import collections
import re
from pathlib import Path
from typing import Any

import onnx

from npujit.importers.onnx import schemas
from tests.onnx import node_suite

PAGE = Path(__file__).parents[1] / "docs/onnx.md"
MARK = "<!-- The rest is written by tools/onnx_operator_table.py. -->\n"


def updated(page: str) -> str:
    cases = node_suite.cases()
    reasons = collections.Counter(map(node_suite.known_reason, cases))
    passing = [case for case in cases if not node_suite.known_reason(case)]
    lines = [
        f"npujit passes **{len(passing):,} of {len(cases):,}**.",
        "",
        "| Failures | Reason |",
        "|---|---|",
        *(f"| {reasons[group['reason']]} | {group['reason']} |" for group in node_suite.GROUPS),
        "",
        "## Operators",
        "",
        "A test of an op's expanded body counts for that op.",
        "",
        "| Operator | Imported as | Inputs that are shapes or axes | Node tests passed |",
        "|---|---|---|---|",
        *_operator_rows(cases),
    ]
    return page[: page.index(MARK)] + MARK + "\n".join(lines) + "\n"


def _operator_rows(cases: list[Any]) -> list[str]:
    last_op = {case.name: case.model.graph.node[-1].op_type for case in cases}
    outcomes = collections.defaultdict(list)
    for case in cases:
        unexpanded = re.sub(r"_expanded(_ver\d+)?$", "", case.name)
        op_type = last_op.get(unexpanded, last_op[case.name])
        outcomes[op_type].append(not node_suite.known_reason(case))
    rows = []
    for schema in sorted(onnx.defs.get_all_schemas(), key=lambda schema: schema.name):
        passed, operator = outcomes[schema.name], _operator(schema)
        if operator or not schema.domain:
            score = f"{sum(passed)} of {len(passed)}" if passed else ""
            rows.append(f"| {schema.name} | {' | '.join(_described(schema, operator))} | {score} |")
    return rows


def _operator(schema: onnx.defs.OpSchema) -> schemas.Operator | None:
    opset = schema.since_version if schema.domain else schemas.NEWEST_OPSET
    return schemas.find(schema.name, schema.domain, opset)


def _described(schema: onnx.defs.OpSchema, operator: schemas.Operator | None) -> tuple[str, str]:
    if operator is None:
        return "a constant" if schema.name == "Constant" else "**not supported**", ""
    static = (formal.name for n, formal in enumerate(schema.inputs) if n in operator.rule.static)
    return "its function body" if operator.defined_by else "a rule", ", ".join(static)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
