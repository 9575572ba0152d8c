"""A `Study` gives the reports on one call or one data set, which share their compiled ops.

The samples come in as a `Case` or a `DataSet`. For each policy, a report or a fix goes out.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from npujit.analysis.check import ChipCheck, checker, subjects
from npujit.analysis.precision import atc, obstacles, search, verdict
from npujit.analysis.precision.assumptions import assumptions
from npujit.analysis.precision.calls import Case
from npujit.analysis.precision.constants import NamedConstants
from npujit.analysis.precision.data_sets import DataSet, Outcome
from npujit.analysis.precision.diagnosis import Blamed, Diagnosis
from npujit.analysis.precision.expectation import CannotJudgeError
from npujit.analysis.precision.records import Fix, OpRow
from npujit.analysis.precision.report import PrecisionReport, Reports
from npujit.analysis.precision.runs import RunFailedError, with_policy
from npujit.analysis.precision.stepping import Stepper
from npujit.analysis.precision.trials import Trials
from npujit.inference.model import Model
from npujit.lowering.precision import blocks
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base.dtypes import Shape
from npujit.runtime.base.errors import UnsupportedError

_WORST_SHOWN = 10


class Study:
    def __init__(self, function: Any, samples: Case | DataSet) -> None:
        self._data = samples if isinstance(samples, DataSet) else None
        self._case = samples.first if isinstance(samples, DataSet) else samples
        self._criteria = self._case.expectation.criteria
        self._model = function if isinstance(function, Model) else None
        self._stepper = Stepper()
        self.name = (
            "model" if self._model else getattr(function, "__name__", self._case.traced.name)
        )

    def policy(self, asked: Policy | str | None) -> Policy:
        return Overlay.of(asked).applied_to(self._case.traced.options.policy)

    def trials(self, policy: Policy) -> Trials:
        """Of a data set, these are on the first batch."""
        case = self._case
        return Trials(with_policy(case.traced, policy), self._stepper, case.expectation)

    def fix(self, policy: Policy) -> Fix:
        """Searches without looking for the culprits. It may raise `CannotJudgeError`."""
        trials = self.trials(policy)
        return self._diagnosis(trials, self._outcome(trials)).fix

    def layers_to_skip(self, share: float | None) -> tuple[float, list[str]]:
        """Returns a quantised model's error, and the layers that break its tolerance.

        The search aims at a `share` of the tolerance. With None, there is no search.
        """
        trials = self.trials(self.policy(None))
        outcome = self._outcome(trials)
        if share is None or outcome.error <= trials.tolerance:
            return outcome.error, []
        return outcome.error, self._diagnosis(trials, outcome).layers_to_skip(share)

    def reports(self, policies: Iterable[Policy]) -> Reports:
        """A chip that refuses a policy is one of the answers, and does not end the study."""
        reports = Reports()
        for policy in policies:
            try:
                reports.append(self.report(policy))
            except UnsupportedError as refusal:
                trials = self.trials(policy)
                cause = f"the chip cannot run this. {refusal.args[0].rstrip('.')}"
                reports.append(self._unjudged(trials, cause))
                reports[-1].is_refused = True
        return reports

    def report(self, policy: Policy) -> PrecisionReport:
        trials = self.trials(policy)
        try:
            outcome = self._outcome(trials)
        except CannotJudgeError as cause:
            return self._unjudged(trials, str(cause))
        tally, is_ok = outcome.tally, outcome.error <= trials.tolerance
        diagnosis = self._diagnosis(trials, outcome)
        blamed = Blamed() if is_ok else diagnosis.blame()
        outputs = tally.rows() if tally else ()
        spread = tally.spread if tally else None
        symptom = outcome.failure or verdict.symptom(outputs, self._criteria, outcome.error)
        sentences = [
            verdict.sentence(policy, trials.chip, is_ok, symptom, *blamed),
            verdict.worst_sample(spread.worst, spread.count) if spread else "",
            verdict.toolchain_sentence(_toolchain(trials)),
        ]
        report = self._about(trials)(
            " ".join(filter(None, sentences)),
            outcome.error,
            outputs=outputs,
            culprits=blamed.culprits,
            samples=spread.count if spread else 0,
            worst_samples=spread.worst[:_WORST_SHOWN] if spread else (),
            spread=spread.bins if spread else (),
            notes=tuple(verdict.dtype_notes(trials.ops)),
            assumptions=tuple(assumptions(trials.ops, trials.decisions(policy), policy)),
            _recipe=atc.recipe(self._model, self._shapes(), trials, search.to_save(policy, trials)),
            _export=self._model.definition.export if self._model else None,
            _measure=functools.partial(_measured, diagnosis),
            _search=lambda: diagnosis.fix,
        )
        # For a data set that passes, measuring each op could take longer than all the rest.
        if self._data is None or not is_ok:
            report.measure_ops()
        return report

    def _outcome(self, trials: Trials) -> Outcome:
        is_imported = self._model is not None and self._model.definition.source.kind != "traced"
        obstacle = obstacles.obstacle(trials, promotes=not is_imported)
        if obstacle:
            raise CannotJudgeError(obstacle)
        trials.decisions(trials.policy)  # A chip's refusal comes before any long run.
        if self._data:
            return self._data.judge(trials.policy, self._stepper)
        if trials.expectation.is_all_padding:
            raise CannotJudgeError(trials.expectation.all_padding())
        try:
            return Outcome(trials.tally())
        except RunFailedError as failure:
            return Outcome(None, str(failure))

    def _diagnosis(self, trials: Trials, outcome: Outcome) -> Diagnosis:
        constants: NamedConstants = self._model.definition.source.constants if self._model else {}
        return Diagnosis(trials, outcome, self._data, constants)

    def _shapes(self) -> Mapping[str, Iterable[Shape]]:
        if self._data is None:
            return {name: [shape] for name, shape in self._case.shapes.items()}
        names = (input.name for input in self._data.model.inputs)
        return dict(zip(names, self._data.shapes, strict=True))

    def _unjudged(self, trials: Trials, cause: str) -> PrecisionReport:
        refusal = verdict.refusal(cause, trials.chip, _toolchain(trials))
        return self._about(trials)(refusal, math.inf, is_conclusive=False)

    def _about(self, trials: Trials) -> functools.partial[PrecisionReport]:
        judged = self.name, trials.chip.name, _toolchain(trials), trials.policy, trials.tolerance
        metric, check = self._criteria.metric_name, self._check(trials.policy)
        return functools.partial(PrecisionReport, *judged, metric=metric, check=check)

    def _check(self, policy: Policy) -> ChipCheck | None:
        """A data set is checked at the sizes of its first batch."""
        call = with_policy(self._case.traced, policy)
        if call.options.chip.kind != "ascend":
            return None
        subject = subjects.of_traced(call, self._model, self._case.shapes)
        return checker.checked(subject._replace(name=self.name))


def _toolchain(trials: Trials) -> str:
    return blocks.toolchain_of((x.origin for x in trials.ops), trials.policy, trials.chip).name


def _measured(diagnosis: Diagnosis) -> tuple[tuple[OpRow, ...], tuple[str, ...]]:
    """Returns the rows of the ops, and the notes on them."""
    rows = tuple(diagnosis.rows.values())
    labels = diagnosis.trials.expectation.labels or ()
    return rows, tuple(verdict.op_notes(rows, [label.name for label in labels]))
