"""Defines `precision_report` and `find_policy`.

A function or a model comes in with sample inputs, and a report or a policy goes out.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npujit import tree
from npujit.analysis.precision import batches, culprits, native, obstacles, verdict, widening
from npujit.analysis.precision.assumptions import assumptions
from npujit.analysis.precision.comparison import Comparison
from npujit.analysis.precision.records import OutputRow, written_name
from npujit.analysis.precision.report import PrecisionReport
from npujit.analysis.precision.samples import OneBatch, Samples
from npujit.analysis.precision.search import search
from npujit.analysis.precision.stepping import Stepper
from npujit.analysis.precision.survey import survey
from npujit.analysis.precision.trials import RunFailedError, Trials, dtypes_of
from npujit.dispatch.jit import jit
from npujit.dispatch.lowered import Staged, TracedCall
from npujit.importers import full_precision
from npujit.inference import sizes_from_data
from npujit.inference.model import Model
from npujit.lowering.ir.constants import Constant
from npujit.lowering.precision import blocks
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, DType, NDArray, Shape
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, NpujitError
from npujit.tracing.tensor import Tensor


def precision_report(
    fn_or_model: Callable[..., Any],
    /,
    *args: Any,
    policy: Policy | str | None,
    tolerance: float = 1e-2,
    **kwargs: Any,
) -> PrecisionReport:
    """Runs `fn_or_model(*args, **kwargs)` under `policy`, and compares it with full precision.

    It passes if no output's error is above `tolerance`, and no sample is ruined. `policy` wins over
    the function's or model's own, and None leaves that as it is.
    """
    study = Study(fn_or_model, args, kwargs, tolerance)
    return study.report(study.policy(policy))


def find_policy(
    fn_or_model: Callable[..., Any],
    /,
    *args: Any,
    policy: Policy | str | None = "force_fp16",
    tolerance: float = 1e-2,
    **kwargs: Any,
) -> Policy:
    """Returns `policy` with the fewest more ops in `keep_dtype` that meet `tolerance`.

    The answer holds for these inputs and for the chip that it names, and is checked by running it.
    If no set of ops will do, it raises an ArgumentError.
    """
    study = Study(fn_or_model, args, kwargs, tolerance)
    trials = study.trials.under(study.policy(policy))
    if obstacle := study.obstacle(trials):
        raise ArgumentError(f"No policy can be checked: {obstacle}.")
    fix = search(trials)
    if not fix.ok:
        raise ArgumentError(
            f"{fix} Choose another mode or chip, or a looser tolerance. The best policy that "
            "fails is precision_report(...).find_fix().policy."
        )
    return fix.policy


class Study:
    """A study is of one call. Reports on several policies share its reference and compiled ops."""

    def __init__(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], tolerance: float
    ) -> None:
        if not isinstance(tolerance, int | float | np.floating) or not 0 <= tolerance < math.inf:
            raise ArgumentError(f"tolerance must be a number such as 1e-2, not {tolerance!r}.")
        if not callable(function):
            raise ArgumentTypeError(
                f"Expected a function or a model, not {type(function).__name__}. "
                "Open a model's file with npujit.load."
            )
        with full_precision.recording() as self._evaluated_at_import:
            call, samples = _traced(function, args, kwargs)
        # The search may run long after the caller has reused its arrays.
        call = call._replace(inputs=[x.copy() for x in call.inputs])
        wide = _in_float32(function, args, kwargs, call)
        reference = native.compiled(widening.widened(wide.graph))(wide.inputs)
        self.trials = Trials(call, reference, samples, float(tolerance), Stepper())
        self._output_names = [f"output {number}" for number in range(len(call.graph.outputs))]
        self._is_onnx = False
        self._constants: Mapping[str, NDArray | Constant] = {}
        if isinstance(function, Model):
            self._output_names = [each.name for each in function.outputs]
            self._is_onnx = function.definition.source.kind == "onnx"
            self._constants = function.definition.source.constants

    def policy(self, asked: Policy | str | None) -> Policy:
        return Overlay.of(asked).applied_to(self.trials.policy)

    def obstacle(self, trials: Trials) -> str | None:
        """Returns why the call cannot be judged, or None if it can."""
        if self._evaluated_at_import:
            cause = sizes_from_data.cause(self._evaluated_at_import[0])
            return f"{cause}, and no policy applies to it. {sizes_from_data.CUT_THE_MODEL}"
        return obstacles.obstacle(trials, trials.policy, promotes=not self._is_onnx)

    def report(self, policy: Policy) -> PrecisionReport:
        trials = self.trials.under(policy)
        chip, tolerance = trials.chip, trials.tolerance
        toolchain = blocks.toolchain_of((x.origin for x in trials.ops), policy, chip).name
        about = functools.partial(
            PrecisionReport, trials.call.name, chip.name, toolchain, policy, tolerance
        )
        if obstacle := self.obstacle(trials):
            return about(verdict.refusal(obstacle, chip, toolchain), math.inf, is_conclusive=False)
        try:
            comparisons = trials.verified(policy)
            outputs = tuple(map(_output_row, self._output_names, trials.reference, comparisons))
            error, symptom = max(row.error for row in outputs), verdict.symptom(outputs, tolerance)
        except RunFailedError as failure:
            outputs, error, symptom = (), math.inf, str(failure)

        decisions = trials.decisions(policy)
        rows, blames = survey(trials, decisions, self._constants), []
        fix = functools.cache(functools.partial(search, trials))
        if error > tolerance:
            blames = culprits.alone(trials, decisions)
        is_joint = False
        if error > tolerance and not blames:
            blames = culprits.together(trials, decisions, fix().kept)
            is_joint = bool(blames)
        for node, effect, followers in blames:
            names = tuple(written_name(follower.origin) for follower in followers)
            rows[node] = dataclasses.replace(rows[node], effect=effect, followers=names)
        blamed = tuple(rows[blame.node] for blame in blames)
        outcome = verdict.sentence(policy, chip, error <= tolerance, symptom, blamed, is_joint)
        return about(
            f"{outcome} {verdict.toolchain_sentence(toolchain)}",
            error,
            outputs=outputs,
            ops=tuple(rows.values()),
            culprits=blamed,
            notes=tuple(verdict.notes([*map(dtypes_of, trials.ops)], rows.values())),
            assumptions=tuple(assumptions(rows, decisions, policy)),
            _search=fix,
        )


def _traced(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[TracedCall, list[Samples]]:
    if isinstance(function, Model):
        return batches.traced(function, args, kwargs)
    is_staged = isinstance(function, Staged) and hasattr(function, "trace")
    call: TracedCall = (function if is_staged else jit(function)).trace(*args, **kwargs)
    return call, [OneBatch(call.inputs)] * len(call.graph.outputs)


def _in_float32(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], call: TracedCall
) -> TracedCall:
    """Traces a function of 16-bit arrays again, on their float32 values.

    Widening its graph is not enough: in `x / 100_000`, tracing has already made the number inf.
    """
    if isinstance(function, Model) or not any(dtypes.is_narrow_float(x.dtype) for x in call.inputs):
        return call

    def widened(leaf: Any) -> Any:
        is_array = isinstance(leaf, np.ndarray | np.generic | Tensor)
        return (
            np.asarray(leaf, FLOAT32) if is_array and dtypes.is_narrow_float(leaf.dtype) else leaf
        )

    def wide_outputs(traced: TracedCall) -> list[tuple[Shape, DType]]:
        return [(x.shape, widening.wide_dtype(x.dtype)) for x in traced.graph.outputs]

    try:
        wide, _ = _traced(function, *tree.map(widened, (args, kwargs)))
    except (NpujitError, AssertionError, TypeError, ValueError):  # it insists on 16 bits
        return call
    return wide if wide_outputs(wide) == wide_outputs(call) else call


def _output_row(name: str, reference: NDArray, comparison: Comparison) -> OutputRow:
    differences = comparison.differences
    overflows, nans, *_ = differences.counts
    return OutputRow(
        name=name,
        error=comparison.error,
        cosine=differences.cosine,
        max_abs_error=differences.max_abs_error,
        overflows=overflows,
        nans=nans,
        is_all_zeros=differences.is_all_zeros,
        is_discrete=not dtypes.is_float(reference.dtype),
        overall_error=comparison.overall,
        ruined=comparison.ruined.indices,
        ruined_axis=comparison.ruined.axis,
    )
