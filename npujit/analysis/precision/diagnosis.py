"""Does the costly part of a report: it measures each op, and finds the culprits and a fix.

The outcome of a policy comes in. A single call is studied whole. Of a data set, only the worst
samples are, and a fix that is found on those is then checked on all.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple

from npujit.analysis.precision import culprits, pytorch, search, skipping
from npujit.analysis.precision.constants import NamedConstants
from npujit.analysis.precision.data_sets import DataSet, Outcome
from npujit.analysis.precision.expectation import CannotJudgeError
from npujit.analysis.precision.metrics import METRICS
from npujit.analysis.precision.records import Fix, OpRow, written_name
from npujit.analysis.precision.runs import with_policy
from npujit.analysis.precision.survey import survey
from npujit.analysis.precision.tally import MOST_WORST
from npujit.analysis.precision.trials import Trials
from npujit.lowering.ir.graph import Node
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base import locks

_WORST_SAMPLES = 8  # A share needs more, and takes all that the tally has kept.
# A fix that fails on other samples is extended on the worst of those, each time with this share of
# their tolerance. The last round keeps all that helps.
_LATER_ROUNDS = (1, 1, 0.5, 0.1, 0)


class Blamed(NamedTuple):
    culprits: tuple[OpRow, ...] = ()
    remark: str = ""  # It replaces the first culprit in the verdict.


class Diagnosis:
    def __init__(
        self, trials: Trials, outcome: Outcome, data: DataSet | None, constants: NamedConstants
    ) -> None:
        self._whole, self._outcome, self._data = trials, outcome, data
        self._constants = constants

    @locks.cached_property
    def trials(self) -> Trials:
        if self._data is None:
            return self._whole
        return self._on_worst(self._data, self._outcome, self._whole.policy, 1)

    @locks.cached_property
    def rows(self) -> dict[Node, OpRow]:
        return self._surveyed(self.trials)

    def _surveyed(self, trials: Trials) -> dict[Node, OpRow]:
        return survey(trials, trials.decisions(trials.policy), self._constants)

    def blame(self) -> Blamed:
        """Finds the culprits, and marks them in `rows`."""
        trials, rows = self.trials, self.rows
        if trials.expectation.is_of_another_model and trials.effect({}) > trials.tolerance:
            return Blamed(
                remark="and it differs that much from the reference at full precision too"
            )
        decisions, remark = trials.decisions(trials.policy), ""
        blames = culprits.alone(trials, decisions, _own_errors(rows))
        if not blames:
            kept = self.layers_to_skip(1) if trials.originals else self.fix.kept
            blames = culprits.together(trials, decisions, kept, _own_errors(rows))
            remark = "as the errors of several ops add up" if blames else ""
        for node, effect, followers, alike in blames:
            rows[node] = dataclasses.replace(
                rows[node],
                effect=effect,
                followers=tuple(written_name(each.origin) for each in followers),
                alike=tuple(written_name(each.origin) for each in alike),
            )
        return Blamed(tuple(rows[blame.node] for blame in blames), remark)

    def layers_to_skip(self, share: float) -> list[str]:
        """Returns the quantised layers that take the error above this share of the tolerance."""
        return skipping.fewest(self.trials, _own_errors(self.rows), share * self.trials.tolerance)

    @locks.cached_property
    def fix(self) -> Fix:
        outcome, whole = self._outcome, self._whole
        count = outcome.tally.spread.count if outcome.tally else 0
        as_given = dataclasses.replace(search.as_given(whole, outcome.error), checked_on=count)
        if as_given.ok:
            return as_given
        fix = search.search(self.trials, _own_errors(self.rows))
        if self._data is None:
            fix = dataclasses.replace(fix, checked_on=count)
        else:
            fix = self._for_all_samples(self._data, as_given, fix)
        return pytorch.with_code(fix, whole.ops)

    def _for_all_samples(self, data: DataSet, as_given: Fix, step: Fix) -> Fix:
        """`step` is what the search has found on the worst samples."""
        best = so_far = as_given
        trials, outcome, rounds = self.trials, self._outcome, [*_LATER_ROUNDS]
        while True:
            if step.kept or step.also_sets:
                try:
                    outcome = data.judge(step.policy, trials.stepper, is_a_fix=True)
                except CannotJudgeError:
                    return best
                so_far = _extended(so_far, step, trials, outcome, self._whole.tolerance)
                best = min(best, so_far, key=lambda fix: fix.error)
            if best.ok or not rounds:
                return best
            trials = self._on_worst(data, outcome, so_far.policy, rounds.pop(0))
            step = search.search(trials, _own_errors(self._surveyed(trials)))

    def _on_worst(self, data: DataSet, outcome: Outcome, policy: Policy, share: float) -> Trials:
        """Returns trials on the worst samples. If the data set fails, they fail too."""
        criteria = data.criteria
        is_share = isinstance(criteria.metric, str) and METRICS[criteria.metric].is_share
        case = data.worst_case(outcome, MOST_WORST if is_share else _WORST_SAMPLES)
        trials = Trials(with_policy(case.traced, policy), self._whole.stepper, case.expectation)
        if outcome.error <= criteria.tolerance:
            return trials
        error, tolerance = trials.error(trials.decisions(policy)), criteria.tolerance * share
        if is_share and math.isfinite(outcome.error + error):
            tolerance *= error / outcome.error  # They need to improve only as much as the whole.
        if error > tolerance and share:
            return trials.judged_by(dataclasses.replace(criteria, tolerance=tolerance))
        # They do not fail by themselves, as when each was in order with samples that are not here.
        trials = trials.judged_by(dataclasses.replace(criteria, metric="max_abs"))
        error = trials.error(trials.decisions(policy))
        tolerance = error / 2 * share if math.isfinite(error) else 0
        return trials.judged_by(
            dataclasses.replace(criteria, metric="max_abs", tolerance=tolerance)
        )


def _own_errors(rows: Mapping[Node, OpRow]) -> dict[Node, float]:
    return {node: row.own_error for node, row in rows.items()}


def _extended(fix: Fix, step: Fix, trials: Trials, outcome: Outcome, tolerance: float) -> Fix:
    names = [label.name for label in trials.expectation.labels or ()]
    return dataclasses.replace(
        step,
        kept=(*fix.kept, *step.kept),
        error=outcome.error,
        ok=outcome.error <= tolerance,
        also_sets=tuple(dict.fromkeys([*fix.also_sets, *step.also_sets])),
        found_on=tuple(dict.fromkeys([*fix.found_on, *names])),
        checked_on=outcome.tally.spread.count if outcome.tally else 0,
    )
