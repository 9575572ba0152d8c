"""The sentence that a report opens with, and the notes that qualify it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from npujit.analysis.precision.columns import described
from npujit.analysis.precision.records import OpRow, OutputRow, counted, number
from npujit.lowering.precision.policy import Policy
from npujit.runtime import dtypes
from npujit.runtime.chips import Chip
from npujit.runtime.dtypes import FLOAT64, DType

_THIN_HEADROOM = 2


def symptom(outputs: Sequence[OutputRow], tolerance: float) -> str:
    worst = max(outputs, key=lambda output: output.error)
    subject = "the output" if len(outputs) == 1 else f"the worst output ({worst.name})"
    if worst.nans or worst.overflows:
        return f"{subject} turns to {'NaN' if worst.nans else 'inf'}"
    if worst.is_all_zeros and worst.error > tolerance:
        return f"{subject} is all zeros"
    side = "above" if worst.error > tolerance else "within"
    return f"{subject} has an error of {number(worst.error)}, {side} the tolerance of {tolerance:g}"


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


def notes(
    traced: Sequence[Collection[DType]], rows: Collection[OpRow], outputs: Mapping[str, DType]
) -> Iterator[str]:
    """`traced` has the dtypes that each op was traced with."""
    if count := sum(any(map(dtypes.is_narrow_float, each)) for each in traced):
        yield (
            f"The reference too has 16 bits in {counted(count, 'op')}, as written, so those "
            "roundings are not measured. Report on the float32 version to see them."
        )
    if count := sum(set(each) == {FLOAT64} for each in traced):
        yield f"No policy narrows the {counted(count, 'op')} in float64."
    if whole := [name for name, dtype in outputs.items() if dtype.kind in "iu"]:
        yield (
            f"The integers in {', '.join(whole)} are measured as magnitudes. If they are classes "
            "or indices, that error does not say how many are wrong."
        )
    in_float16 = [row for row in rows if row.operand_format == "float16"]
    if near := [row for row in in_float16 if 1 <= row.headroom < _THIN_HEADROOM]:
        closest = min(near, key=lambda row: row.headroom)
        yield (
            f"Other inputs may overflow {counted(len(near), 'op')} that these do not: "
            f"{closest.name} has a headroom of only {number(closest.headroom)}."
        )
