"""Measures every op in one pass, which runs the reference and the policy side by side.

The trials and a policy's decisions come in, and one row for each op goes out.
"""

from __future__ import annotations

import collections
from dataclasses import dataclass, field

import numpy as np

from npujit.analysis.precision import statistics
from npujit.analysis.precision.constants import ConstantFinder, NamedConstants
from npujit.analysis.precision.records import OpRow, limit_of, written_name
from npujit.analysis.precision.statistics import Differences
from npujit.analysis.precision.stepping import Versions
from npujit.analysis.precision.trials import BAD_VALUES, Decisions, Trials
from npujit.lowering.ir.graph import Node
from npujit.lowering.precision.decide import Decision
from npujit.lowering.precision.formats import is_under_policy
from npujit.runtime.base import progress
from npujit.runtime.base.dtypes import NDArray


@dataclass
class _Measures:
    own: Differences = field(
        default_factory=Differences
    )  # under the policy, on the reference's operands
    accumulated: Differences = field(default_factory=Differences)
    largest_operand: float = 0.0


def survey(
    trials: Trials, decisions: Decisions, named_constants: NamedConstants
) -> dict[Node, OpRow]:
    """Returns a row for each floating-point op that the reference runs, in the graph's order."""
    measured: dict[Node, _Measures] = collections.defaultdict(_Measures)
    run, watched = trials.stepper.run, set(trials.ops)

    def under_policy(node: Node, operands: list[NDArray], like: list[NDArray]) -> list[NDArray]:
        try:
            return run(node, decisions[node], operands)
        except BAD_VALUES:  # the verdict says so, and the other ops can still be measured
            return [*map(np.zeros_like, like)]

    def visit(node: Node, operands: list[Versions]) -> list[Versions]:
        clean = [operand.arrays[0] for operand in operands]
        drifted = [operand.arrays[1] for operand in operands]
        exact = run(node, trials.exact[node], clean)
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

    with progress.bar("Measuring each op", trials.runs.total()) as advance:
        inputs = [Versions(x, x) for x in trials.call.inputs]
        trials.stepper.walk(trials.graph, inputs, visit, rounds=[False, True])
    finder = ConstantFinder(named_constants)
    return {
        node: _row(node, decisions[node], measured[node], finder)
        for node in trials.ops
        if node in measured
    }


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
