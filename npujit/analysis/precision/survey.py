"""Measures every op in one pass, which runs the reference and the policy side by side.

The runs of a call and a policy's decisions come in, and one row for each op goes out.
"""

from __future__ import annotations

import collections
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npujit.analysis.precision import loops, statistics, stepping
from npujit.analysis.precision.constants import ConstantFinder, NamedConstants
from npujit.analysis.precision.records import OpRow, limit_of, written_name
from npujit.analysis.precision.runs import BAD_VALUES, Decisions, Runs
from npujit.analysis.precision.statistics import FIGURES, Differences
from npujit.analysis.precision.stepping import Versions
from npujit.dispatch.function import trace_alone
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Node
from npujit.lowering.precision.decide import Decision
from npujit.lowering.precision.formats import is_under_policy
from npujit.runtime.base import progress
from npujit.runtime.base.dtypes import FLOAT64, NDArray, TensorType

# In a long loop, an op's record has the figures of its own error and of the accumulated one, and
# then its largest operand.
_RECORD = TensorType((2 * FIGURES + 1,), FLOAT64)


@dataclass
class _Measures:
    # The op runs under the policy for both, but on the reference's operands for `own`.
    own: Differences = field(default_factory=Differences)
    accumulated: Differences = field(default_factory=Differences)
    largest_operand: float = 0.0


def survey(runs: Runs, decisions: Decisions, named_constants: NamedConstants) -> dict[Node, OpRow]:
    """Returns a row for each floating-point op that the reference runs, in the graph's order."""
    measured: dict[Node, _Measures] = collections.defaultdict(_Measures)
    run, watched = runs.stepper.run, set(runs.ops)

    def under_policy(node: Node, operands: list[NDArray], like: list[NDArray]) -> list[NDArray]:
        try:
            return run(node, decisions[node], operands)
        except BAD_VALUES:  # the verdict says so, and the other ops can still be measured
            return [*map(np.zeros_like, like)]

    def visit_loop(loop: Node, operands: list[Versions]) -> list[Versions]:
        try:
            plan = _plan(runs, decisions, drifts=True)
            results, records = runs.stepper.run_loop(loop, plan, operands)
        except BAD_VALUES:  # An index has drifted out of bounds. Each op's own error still shows.
            plan = _plan(runs, decisions, drifts=False)
            results, records = runs.stepper.run_loop(loop, plan, operands)
        for node, record in records.items():
            measured[node].own.merge(record[:FIGURES])
            measured[node].accumulated.merge(record[FIGURES:-1])
            measured[node].largest_operand = float(record[-1])
            advance(runs.counts[node])
        return results

    def visit(node: Node, operands: list[Versions]) -> list[Versions] | None:
        if node.op in loops.CONTROL_FLOW:
            return visit_loop(node, operands) if runs.is_long(node) else None
        clean = [operand.arrays[0] for operand in operands]
        drifted = [operand.arrays[1] for operand in operands]
        exact = run(node, runs.exact[node], clean)
        results = [*zip(exact, under_policy(node, drifted, exact), strict=True)]
        if node in watched:
            measures, limit = measured[node], limit_of(decisions[node].precision.result_format)
            for pair, own in zip(results, under_policy(node, clean, exact), strict=True):
                measures.own.add(pair[0], own, limit)
                measures.accumulated.add(*pair)
            sizes = [statistics.largest(x) for x in clean if is_under_policy(x.dtype)]
            measures.largest_operand = max([measures.largest_operand, *sizes])
        advance(1)
        return [Versions(*pair) for pair in results]

    with progress.bar("Measuring each op", runs.counts.total()) as advance:
        inputs = [Versions(x, x) for x in runs.call.inputs]
        runs.stepper.walk(runs.graph, inputs, visit, rounds=[False, True])
    finder = ConstantFinder(named_constants)
    return {
        node: _row(node, decisions[node], measured[node], finder)
        for node in runs.ops
        if runs.counts[node]
    }


def _plan(runs: Runs, decisions: Decisions, *, drifts: bool) -> loops.Plan:
    """Says how to take the same measures within a loop that runs in native code."""
    watched = set(runs.ops)

    def build_op(
        build: Builder, node: Node, given: list[list[Node]], record: Node
    ) -> tuple[list[list[Node]], Node]:
        clean, drifted = given
        exact = stepping.as_stepped(build, node, runs.exact[node], clean)
        found = stepping.as_stepped(build, node, decisions[node], drifted if drifts else clean)
        if node not in watched:
            return [exact, found], record
        own = stepping.as_stepped(build, node, decisions[node], clean)
        limit = limit_of(decisions[node].precision.result_format)
        operands = [
            x
            for x, arg in zip(clean, node.args, strict=True)
            if stepping.operands([arg]) and is_under_policy(x.dtype) and x.type.size
        ]
        for results in zip(exact, own, found, strict=True):
            if results[0].type.size:
                values = [record, *results, *operands]
                types = [value.type for value in values]
                update = trace_alone(lambda *xs: [_updated(limit, *xs)], types)
                (record,) = build.inline(update, values, node.origin)
        return [exact, found], record

    return loops.Plan([False, True], build_op, _RECORD, lambda _: math.inf)


def _updated(limit: float, record: Any, exact: Any, own: Any, found: Any, *operands: Any) -> Any:
    largest = record[-1:]
    for operand in operands:
        largest = np.maximum(largest, statistics.traced_largest(operand))
    own_figures = statistics.merged(record[:FIGURES], exact, own, limit)
    accumulated = statistics.merged(record[FIGURES:-1], exact, found, math.inf)
    return np.concatenate([own_figures, accumulated, largest])


def _row(node: Node, decision: Decision, measures: _Measures, finder: ConstantFinder) -> OpRow:
    origin, precision = node.origin, decision.precision
    overflows, nans, flushes, _ = measures.own.counts
    return OpRow(
        name=written_name(origin),
        op_type=origin.members[0].op_type if len(origin.members) == 1 else origin.op_type,
        source=str(origin.source or written_name(origin).rpartition("/")[0]),
        operand_format=precision.operand_format,
        result_format=precision.result_format,
        implementation=precision.implementation,
        kernel=decision.kernel.description if decision.kernel else "",
        reason=precision.reason,
        own_error=measures.own.error,
        accumulated_error=measures.accumulated.error,
        cosine=measures.accumulated.cosine,
        max_abs_error=measures.accumulated.max_abs_error,
        largest=measures.accumulated.largest,
        largest_operand=measures.largest_operand,
        overflows=overflows,
        nans=nans,
        flushes=flushes,
        unholdable=tuple(finder.unholdable(node, decision)),
        members=tuple(member.name for member in origin.members),
        member_types=tuple((member.onnx or member).op_type for member in origin.members),
        fused_name=origin.name if origin.members else "",
        fused_type=origin.op_type if origin.members else "",
        fused_by=origin.fused_by,
    )
