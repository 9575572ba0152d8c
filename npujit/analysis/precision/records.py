"""These records hold what a report says about each op, each output, and the fix."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from npujit.lowering.ir.graph import Origin
from npujit.lowering.precision import vendor_files
from npujit.lowering.precision.formats import FORMATS
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base import dtypes

# An op's own error is the kernel's, and not the format's, if it is above about four roundings.
_ROUNDING_ERRORS = {"float16": 2e-3, "bfloat16": 2e-2}
_FLOAT32_ERROR = 1e-6
_MOST_NAMED = 3


def limit_of(format: str) -> float:
    """Returns the largest finite value, or inf for a dtype that no policy touches."""
    return dtypes.largest_finite(FORMATS[format].dtype) if format in FORMATS else math.inf


def number(value: float) -> str:
    """Formats three digits, which is all that a reader of errors and magnitudes needs."""
    if math.isnan(value):
        return "n/a"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e6 else f"{value:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_few(names: Sequence[str], total: int = 0) -> str:
    others = (total or len(names)) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {others:,} more" if others > 0 else "")


def written_names(origin: Origin) -> tuple[str, ...]:
    """Returns the ops of the user's model that an op stands for, which keep_dtype goes by."""
    return tuple(member.name for member in origin.members) or (origin.name,)


def written_name(origin: Origin) -> str:
    """A report calls a fused op by the member that the toolchain has named it after."""
    stems = filter(origin.name.startswith, written_names(origin))
    return max(stems, key=len, default=origin.name)


@dataclass(frozen=True)
class Unholdable:
    """This constant operand turns to inf, or to all zeros, in the op's format."""

    value: float  # of an array, the largest magnitude
    name: str = ""  # in the model, where that is certain
    is_clipped: bool = False  # The toolchain clamps it to the format's range, so it stays finite.

    @property
    def overflows(self) -> bool:
        return abs(self.value) > 1

    def fate(self, format: str) -> str:
        if self.is_clipped:
            return f"is clipped to {format}'s {number(limit_of(format))}"
        return f"overflows {format}" if self.overflows else f"is zero in {format}"

    def __str__(self) -> str:
        return f"{self.name} ({number(self.value)})" if self.name else number(self.value)


@dataclass(frozen=True)
class OpRow:
    """Errors are relative, in the L2 norm. Magnitudes are the reference's, and finite.

    `own_error` and the three counts come from running the op on the reference's operands.
    """

    name: str
    op_type: str
    source: str  # the user's line, or the path of the layer
    operand_format: str
    result_format: str
    implementation: str
    kernel: str  # It says how the chip's kernel departs from the op's formula, if it does.
    reason: str
    own_error: float
    accumulated_error: float
    cosine: float
    max_abs_error: float
    largest: float
    largest_operand: float  # constants aside
    overflows: int
    nans: int
    flushes: int
    unholdable: tuple[Unholdable, ...]
    # A fused op stands for these ops of the model, and `name` is one of them. If there is only
    # one, `op_type` is that op's too.
    members: tuple[str, ...] = ()
    member_types: tuple[str, ...] = ()
    fused_name: str = ""  # The toolchain calls it this.
    fused_type: str = ""
    fused_by: tuple[str, ...] = ()  # These fusion passes made it.
    effect: float | None = None  # of a culprit: the error that it causes in the outputs
    followers: tuple[str, ...] = ()  # ops that only suffer from this culprit's values
    alike: tuple[str, ...] = ()  # These suspects play its part in other layers, and were not tried.

    @property
    def headroom(self) -> float:
        """Says how many times its values could grow before one overflows. Below 1, one does."""
        ratios = [limit_of(format) / size for _, size, format in self._ranges() if size]
        return min(ratios, default=math.inf)

    @property
    def cause(self) -> str:
        """Gives the likeliest reason for its error, as a clause."""
        operands = self.operand_format
        if huge := [x for x in self.unholdable if x.overflows]:
            outcome = ", and NaN follows" if self.nans else ""
            return f"its constant {huge[0]} {huge[0].fate(operands)}{outcome}"
        for role, size, format in self._ranges():
            if size > (limit := limit_of(format)):
                return f"its {role} reaches {number(size)}, past {format}'s {number(limit)}"
        if self.unholdable:
            return f"its constant {self.unholdable[0]} {self.unholdable[0].fate(operands)}"
        if self.kernel and self.own_error > _ROUNDING_ERRORS.get(operands, _FLOAT32_ERROR):
            mode = "" if self.implementation == vendor_files.EXACT else f"{self.implementation} "
            return f"its {mode}kernel computes with {self.kernel}"
        if self.nans or self.overflows:
            return f"it gives {'NaN' if self.nans else 'inf'} on operands rounded to {operands}"
        zeros = f", and flushes {counted(self.flushes, 'value')} to zero" if self.flushes else ""
        return f"it rounds to {operands}{zeros}"

    def _ranges(self) -> list[tuple[str, float, str]]:
        return [
            ("operand", self.largest_operand, self.operand_format),
            ("result", self.largest, self.result_format),
        ]


@dataclass(frozen=True)
class OutputRow:
    """`error` is the value of `metric`. Under a user's own metric, that is "l2"."""

    name: str
    error: float
    cosine: float
    max_abs_error: float
    overflows: int
    nans: int
    is_all_zeros: bool
    is_discrete: bool  # it holds integers or bools
    overall_error: float  # the relative L2 error or, if it is discrete, the share that differs
    ruined: tuple[int, ...]  # the samples' numbers, from 0
    ruined_axis: int | None  # set where `ruined` counts along another axis than the samples'
    ruined_count: int = 0  # A large data set lists only the first in `ruined`.
    ruined_names: tuple[str, ...] = ()  # the rows or files of the first few
    metric: str = "l2"
    metrics: Mapping[str, float] = field(default_factory=dict)  # each that suits its shape
    worst_sample: str = ""


@dataclass(frozen=True)
class SampleRow:
    number: int  # in the user's order, from 0
    name: str
    error: float


@dataclass(frozen=True)
class Bin:
    """This many samples have an error up to the limit, and above the limit of the bin before."""

    limit: float
    samples: int


@dataclass(frozen=True)
class Fix:
    """A fix is the best policy that the search found. `error` comes from running it."""

    policy: Policy
    kept: tuple[str, ...]  # what the search added to `policy.keep_dtype`
    error: float
    ok: bool
    narrow_flops: float | None  # the share of the products' work that has 16-bit operands
    also_sets: tuple[str, ...] = ()  # The search has changed these fields besides `keep_dtype`.
    found_on: tuple[str, ...] = ()  # The search saw only these samples. With none, it saw all.
    checked_on: int = 0  # `error` is over this many samples.
    modules: tuple[str, ...] = ()  # Of a PyTorch model, these hold the kept ops.
    pytorch: str = ""  # This code applies the fix to such a model, which it calls `model`.

    def __str__(self) -> str:
        if not (self.kept or self.also_sets) or self.checked_on < 2:
            return self._about_changes()
        return f"{self._about_changes()} {self._about_samples()}"

    def _about_samples(self) -> str:
        if not 0 < len(self.found_on) < self.checked_on:
            return f"It was found on all {self.checked_on:,} samples, so no others have checked it."
        others = self.checked_on - len(self.found_on)
        return (
            f"It was found on {counted(len(self.found_on), 'sample')} that did worst "
            f"({first_few(self.found_on)}), and checked on those and on the other {others:,}."
        )

    def _about_changes(self) -> str:
        if not self.also_sets:
            return self._about_kept_ops()
        fields = " and ".join(self.also_sets)
        if not self.kept:
            return f"Setting {fields} gives an error of {number(self.error)}."
        return f"{self._about_kept_ops()} That takes the policy's {fields} too."

    def _about_kept_ops(self) -> str:
        if self.ok and not self.kept:
            return "The policy needs no fix."
        if not self.kept:
            return "No set of ops meets the tolerance: keeping ops in their dtype does not help."
        kept = counted(len(self.kept), "op")
        if self.modules and set(self.modules) <= set(self.policy.keep_dtype):
            others = len(set(self.kept).intersection(self.policy.keep_dtype))
            kept = f"{counted(len(self.modules), 'module')} ({first_few(self.modules)})"
            kept += f" and {counted(others, 'op')}" if others else ""
        result = f"{kept} in float32 gives an error of {number(self.error)}"
        if not self.ok:
            return f"No set of ops meets the tolerance. At best, keeping {result}."
        if not self.narrow_flops:
            return f"Keeping {result}."
        share = math.floor(1000 * self.narrow_flops) / 10
        return f"Keeping {result}, with {share:g}% of the matmul FLOPs still in 16 bits."
