"""Measures how far the outputs of one call move when its ops run in other formats.

A traced call and its expectation come in. For each policy, or each set of decisions, an error in
the chosen metric goes out.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math

from npujit.analysis.precision import originals
from npujit.analysis.precision.criteria import Criteria
from npujit.analysis.precision.expectation import CannotJudgeError, Expectation
from npujit.analysis.precision.runs import Checkpoint, Decisions, RunFailedError, Runs, with_policy
from npujit.analysis.precision.stepping import Stepper
from npujit.analysis.precision.tally import Tally
from npujit.dispatch.lowered import TracedCall
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base import locks


class Trials(Runs):
    """A trial that fails to run, or whose outputs the metric cannot take, has an error of inf."""

    def __init__(self, call: TracedCall, stepper: Stepper, expectation: Expectation) -> None:
        super().__init__(call, stepper)
        self.expectation = expectation
        self.tolerance = expectation.criteria.tolerance
        self.originals = originals.decisions(self.graph, expectation.reference_graph)
        self.exact |= self.originals
        self._verified: dict[Policy, float] = {}

    def under(self, policy: Policy) -> Trials:
        """Returns the trials for any other policy. They share the reference and compiled ops."""
        return Trials(with_policy(self.call, policy), self.stepper, self.expectation)

    def judged_by(self, criteria: Criteria) -> Trials:
        other = copy.copy(self)
        other.expectation = dataclasses.replace(self.expectation, criteria=criteria)
        other.tolerance, other._verified = criteria.tolerance, {}
        vars(other).pop("_stepped_expectation", None)
        return other

    def tally(self) -> Tally:
        """Judges the whole program under the call's own policy."""
        results = self.whole(self.policy)
        self._programs.clear()  # It holds a rounded copy of the weights.
        tally = Tally(self.expectation.criteria).add(self.expectation, results).finish()
        self._verified[self.policy] = tally.error
        return tally

    def verified(self, policy: Policy) -> float:
        """Returns the error of the very program that `jit` makes under the policy."""
        if policy not in self._verified:
            self._verified[policy] = math.inf
            with contextlib.suppress(RunFailedError, CannotJudgeError):
                tally = Tally(self.expectation.criteria, is_brief=True)
                tally.add(self.expectation, self.whole(policy))
                self._verified[policy] = tally.finish().error
            self._programs.clear()
        return self._verified[policy]

    def error(
        self, decisions: Decisions, start: Checkpoint | None = None, enough: float = math.inf
    ) -> float:
        """Returns the error that the verdict would give, from running the ops one by one.

        A result above `enough` may be less than the error, which spares judging every output.
        """
        tally = self._tally(decisions, start, enough, rounds=True)
        return tally.error if tally else math.inf

    def effect(
        self, decisions: Decisions, start: Checkpoint | None = None, enough: float = math.inf
    ) -> float:
        """Returns the harm that the decided ops do, while all others run as in the reference.

        It breaks the tolerance where `error` would. But it is inf for a ruined sample only where
        the overall error hides that, so that ops which ruin the same samples can be ranked.
        """
        if (tally := self._tally(decisions, start, enough, rounds=False)) is None:
            return math.inf
        return tally.overall_error if tally.overall_error > self.tolerance else tally.error

    def _tally(
        self, decisions: Decisions, start: Checkpoint | None, enough: float, *, rounds: bool
    ) -> Tally | None:
        try:
            results = self.stepped(decisions, start or self.start, rounds=rounds)
            tally = Tally(self.expectation.criteria, is_brief=True)
            return tally.add(self._stepped_expectation, results).finish(enough)
        except (RunFailedError, CannotJudgeError):
            return None

    @locks.cached_property
    def _stepped_expectation(self) -> Expectation:
        """Ops that run alone sum in another order, which is no error of any op's."""
        if self.expectation.is_of_another_model:
            return self.expectation
        return self.expectation.of_run(self._reference.outputs)
