"""Words a report's opening sentence and its notes. The rows come in, and the text goes out."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from npujit.analysis.precision.columns import described
from npujit.analysis.precision.criteria import Criteria
from npujit.analysis.precision.metrics import METRICS
from npujit.analysis.precision.records import (
    OpRow,
    OutputRow,
    SampleRow,
    counted,
    first_few,
    number,
)
from npujit.analysis.precision.runs import dtypes_of
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Node
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base import dtypes
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.dtypes import FLOAT64

_THIN_HEADROOM = 2


def symptom(outputs: Sequence[OutputRow], criteria: Criteria, error: float) -> str:
    tolerance = criteria.tolerance
    side = f"{'above' if error > tolerance else 'within'} the tolerance of {tolerance:g}"
    if callable(criteria.metric):
        return f"the metric {criteria.metric_name} gives {number(error)}, {side}"
    worst = max(outputs, key=lambda output: (output.error, output.overall_error))
    subject = "the output" if len(outputs) == 1 else f"the worst output ({worst.name})"
    where = f" in {_ruined(worst)}" if worst.ruined else ""
    overall = f"(its overall error is {number(worst.overall_error)})"
    if worst.nans or worst.overflows:
        return f"{subject} turns to {'NaN' if worst.nans else 'inf'}{where}"
    if worst.is_all_zeros and error > tolerance and not worst.is_discrete:
        return f"{subject} is all zeros{where}"
    if worst.metric == "l2" and worst.ruined:
        return f"{subject} is ruined{where} {overall}"
    if worst.metric == "l2" and worst.is_discrete:
        return f"{subject} differs in {number(100 * error)}% of its elements, {side}"
    clause = METRICS[worst.metric].clause.format(value=number(error), percent=number(100 * error))
    if worst.metric == "l2" and error != worst.overall_error:
        return f"{subject} {clause} in {worst.worst_sample} {overall}, {side}"
    return f"{subject} {clause}, {side}"


def _ruined(output: OutputRow) -> str:
    count, numbers = output.ruined_count, [*map(str, output.ruined[: len(output.ruined_names)])]
    if output.ruined_axis is not None:
        noun = "index" if count == 1 else "indices"
        return f"{noun} {first_few(numbers, count)} of axis {output.ruined_axis}"
    if output.ruined_names[0] == f"sample {numbers[0]}":
        return f"{'sample' if count == 1 else 'samples'} {first_few(numbers, count)}"
    return first_few(output.ruined_names, count)


def sentence(
    policy: Policy, chip: Chip, ok: bool, symptom: str, culprits: Sequence[OpRow], remark: str
) -> str:
    mode = f" under {policy.precision_mode}" if chip.kind == "ascend" else ""
    opening = f"{'Passes' if ok else 'Fails'}{mode} on {chip.name}: {symptom}"
    if remark:
        return f"{opening}, {remark}."
    if not culprits:
        return f"{opening}."
    return f"{opening}, chiefly because of {described(culprits[0])}: {culprits[0].cause}."


def worst_sample(worst: Sequence[SampleRow], count: int) -> str:
    if count < 2 or not worst[0].error:
        return ""
    return f"The worst of the {count:,} samples is {worst[0].name}."


def toolchain_sentence(toolchain: str) -> str:
    remark = ", so each op runs as it is written" if toolchain == "none" else ""
    return f'The toolchain is "{toolchain}"{remark}.'


def refusal(obstacle: str, chip: Chip, toolchain: str) -> str:
    return f"Cannot be judged: {obstacle}. The chip is {chip.name}. {toolchain_sentence(toolchain)}"


def dtype_notes(nodes: Sequence[Node]) -> Iterator[str]:
    """Casts and AIPP only convert data, and have no wider form for the user to write."""
    traced = [dtypes_of(node) for node in nodes if not _only_converts(node)]
    if count := sum(any(map(dtypes.is_narrow_float, each)) for each in traced):
        yield (
            f"The model has {counted(count, 'op')} written in 16 bits, which the reference runs in "
            "float32. keep_dtype cannot widen such an op or its constants: write it in float32."
        )
    if count := sum(set(each) == {FLOAT64} for each in traced):
        yield f"No policy narrows the {counted(count, 'op')} in float64."


def _only_converts(node: Node) -> bool:
    return node.op is ops.cast or node.origin.op_type in ("Aipp", "Cast", "CastLike")


def op_notes(rows: Collection[OpRow], samples: Sequence[str]) -> Iterator[str]:
    """`samples` are those of a data set that the ops were measured on."""
    if samples:
        yield f"The ops and the culprits are measured on {first_few(samples)}, which did worst."
    in_float16 = [row for row in rows if row.operand_format == "float16"]
    if near := [row for row in in_float16 if 1 <= row.headroom < _THIN_HEADROOM]:
        closest = min(near, key=lambda row: row.headroom)
        yield (
            f"Other inputs may overflow {counted(len(near), 'op')} that these do not: "
            f"{closest.name} has a headroom of only {number(closest.headroom)}."
        )
