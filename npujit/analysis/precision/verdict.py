"""Words a report's opening sentence and its notes. The rows come in, and the text goes out."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from npujit.analysis.precision.columns import described
from npujit.analysis.precision.records import OpRow, OutputRow, counted, number
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base import dtypes
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.dtypes import FLOAT64, DType

_THIN_HEADROOM = 2
_MOST_NAMED_SAMPLES = 3


def symptom(outputs: Sequence[OutputRow], tolerance: float) -> str:
    worst = max(outputs, key=lambda output: (output.error, output.overall_error))
    subject = "the output" if len(outputs) == 1 else f"the worst output ({worst.name})"
    if worst.nans or worst.overflows:
        where = f" in {_ruined(worst)}" if worst.ruined else ""
        return f"{subject} turns to {'NaN' if worst.nans else 'inf'}{where}"
    if worst.is_all_zeros and worst.error > tolerance and not worst.is_discrete:
        where = f" in {_ruined(worst)}" if worst.ruined else ""
        return f"{subject} is all zeros{where}"
    if worst.ruined:
        overall = number(worst.overall_error)
        return f"{subject} is ruined in {_ruined(worst)} (its overall error is {overall})"
    side = f"{'above' if worst.error > tolerance else 'within'} the tolerance of {tolerance:g}"
    if worst.is_discrete:
        return f"{subject} differs in {number(100 * worst.error)}% of its elements, {side}"
    return f"{subject} has an error of {number(worst.error)}, {side}"


def _ruined(output: OutputRow) -> str:
    named, others = output.ruined[:_MOST_NAMED_SAMPLES], output.ruined[_MOST_NAMED_SAMPLES:]
    listed = ", ".join(map(str, named)) + (f" and {len(others):,} more" if others else "")
    if output.ruined_axis is not None:
        return f"{'index' if len(named) == 1 else 'indices'} {listed} of axis {output.ruined_axis}"
    return f"{'sample' if len(named) == 1 else 'samples'} {listed}"


def sentence(
    policy: Policy, chip: Chip, ok: bool, symptom: str, culprits: Sequence[OpRow], is_joint: bool
) -> str:
    mode = f" under {policy.precision_mode}" if chip.kind == "ascend" else ""
    opening = f"{'Passes' if ok else 'Fails'}{mode} on {chip.name}: {symptom}"
    if is_joint:
        return f"{opening}, as the errors of several ops add up."
    if not culprits:
        return f"{opening}."
    return f"{opening}, chiefly because of {described(culprits[0])}: {culprits[0].cause}."


def toolchain_sentence(toolchain: str) -> str:
    remark = ", so each op runs as it is written" if toolchain == "none" else ""
    return f'The toolchain is "{toolchain}"{remark}.'


def refusal(obstacle: str, chip: Chip, toolchain: str) -> str:
    return f"Cannot be judged: {obstacle}. The chip is {chip.name}. {toolchain_sentence(toolchain)}"


def notes(traced: Sequence[Collection[DType]], rows: Collection[OpRow]) -> Iterator[str]:
    """`traced` has the dtypes that each op was traced with."""
    if count := sum(any(map(dtypes.is_narrow_float, each)) for each in traced):
        yield (
            f"The model has {counted(count, 'op')} written in 16 bits, which the reference runs in "
            "float32. keep_dtype cannot widen such an op or its constants: write it in float32."
        )
    if count := sum(set(each) == {FLOAT64} for each in traced):
        yield f"No policy narrows the {counted(count, 'op')} in float64."
    in_float16 = [row for row in rows if row.operand_format == "float16"]
    if near := [row for row in in_float16 if 1 <= row.headroom < _THIN_HEADROOM]:
        closest = min(near, key=lambda row: row.headroom)
        yield (
            f"Other inputs may overflow {counted(len(near), 'op')} that these do not: "
            f"{closest.name} has a headroom of only {number(closest.headroom)}."
        )
