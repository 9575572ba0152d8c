"""One call, and how far its outputs move when it runs in other formats."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence

from npujit.analysis.precision import native, widening
from npujit.analysis.precision.comparison import Comparison, compare, worst
from npujit.analysis.precision.samples import Samples
from npujit.analysis.precision.stepping import WIDENED, Lanes, Stepper, Visit
from npujit.dispatch.lowered import TracedCall
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Node
from npujit.lowering.passes.fold import fold_constants
from npujit.lowering.precision import assign
from npujit.lowering.precision.decide import TRANSPARENT, Decision
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base import dtypes, locks
from npujit.runtime.base.chips import HOST
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentError, IndexingError, IntegerOverflowError

Decisions = Mapping[Node, Decision]

# What bad values raise as they run, such as an index that was computed from NaN.
BAD_VALUES = (IndexingError, IntegerOverflowError, ArgumentError)
# A run is given up after this many times the reference's ops, and this many more.
_PATIENCE, _GRACE = 10, 2000


class DerailedError(Exception):
    """A run had no outputs, where the reference has."""


def numerics(decision: Decision) -> tuple[str, str, str, bool]:
    operands, result, _, _, implementation = decision.precision
    return operands, result, implementation, decision.saturates


class Trials:
    def __init__(
        self,
        call: TracedCall,
        reference_call: TracedCall,
        samples: Sequence[Samples],
        tolerance: float,
    ) -> None:
        """`reference_call` is `call`, or the same function traced on float32 arguments."""
        self.call, self.chip = call, call.options.chip
        self.tolerance, self._samples = tolerance, samples
        self.graph = fold_constants(call.graph)
        self.stepper = Stepper()
        self.exact = {
            node: WIDENED if widening.has_16_bits(node) else decision
            for node, decision in assign.decisions(self.graph, Policy(), HOST, False).items()
        }
        self.ops = [
            node
            for node in self.exact
            if node.op not in TRANSPARENT and any(map(dtypes.is_float, dtypes_of(node)))
        ]
        run = native.compiled(widening.widened(reference_call.graph))
        self.reference = run(reference_call.inputs)

    def decisions(self, policy: Policy) -> Decisions:
        saturates = self.call.options.saturates_by_default
        return assign.decisions(self.graph, policy, self.chip, saturates)

    def verified(self, policy: Policy) -> list[Comparison]:
        """Each output, from the very program that `jit` makes under the policy."""
        if any(node.op is ops.while_loop for node in self.graph.walk()):
            self._stepped(self.decisions(policy), rounds=True)  # native code could not be stopped
        run = native.compiled(
            self.call.graph, dataclasses.replace(self.call.options, policy=policy)
        )
        try:
            return self._compared(self.reference, run(self.call.inputs))
        except BAD_VALUES as error:
            raise DerailedError(f"the run fails ({error.args[0]})") from None

    def error(self, decisions: Decisions) -> float:
        """Returns the error that the verdict would give, from running the ops one by one."""
        try:
            return worst(self._stepped_comparisons(decisions, rounds=True))
        except DerailedError:
            return math.inf

    def effect(self, decisions: Decisions) -> float:
        """Returns the harm that the decided ops do, while all others run as in the reference.

        It breaks the tolerance where `error` would. But it is inf for a ruined sample only where
        the overall error hides that, so that ops which ruin the same samples can be ranked.
        """
        try:
            comparisons = self._stepped_comparisons(decisions, rounds=False)
        except DerailedError:
            return math.inf
        overall = max(comparison.overall for comparison in comparisons)
        return overall if overall > self.tolerance else worst(comparisons)

    def _stepped_comparisons(self, decisions: Decisions, *, rounds: bool) -> list[Comparison]:
        return self._compared(self._stepped_reference[0], self._stepped(decisions, rounds=rounds))

    def _compared(
        self, references: Sequence[NDArray], outputs: Sequence[NDArray]
    ) -> list[Comparison]:
        return [
            compare(reference, output, samples, self.tolerance)
            for reference, output, samples in zip(references, outputs, self._samples, strict=True)
        ]

    @property
    def runs(self) -> collections.Counter[Node]:
        """How often the reference runs each op."""
        return self._stepped_reference[1]

    @locks.cached_property
    def _stepped_reference(self) -> tuple[list[NDArray], collections.Counter[Node]]:
        """It may differ from `reference` in its last bits, by the order of summation."""
        runs: collections.Counter[Node] = collections.Counter()

        def visit(node: Node, operands: list[Lanes]) -> list[Lanes]:
            runs[node] += 1
            return self._run(node, self.exact[node], operands)

        return self._walk(visit, rounds=False), runs

    def _stepped(self, decisions: Decisions, *, rounds: bool) -> list[NDArray]:
        remaining = _PATIENCE * self.runs.total() + _GRACE

        def visit(node: Node, operands: list[Lanes]) -> list[Lanes]:
            nonlocal remaining
            if (remaining := remaining - 1) < 0:
                raise DerailedError(f"a loop does not end in {_PATIENCE} times its usual steps")
            return self._run(node, decisions.get(node) or self.exact[node], operands)

        try:
            return self._walk(visit, rounds=rounds)
        except BAD_VALUES as error:
            raise DerailedError(f"the run fails ({error.args[0]})") from None

    def _run(self, node: Node, decision: Decision, operands: list[Lanes]) -> list[Lanes]:
        return [(x,) for x in self.stepper.run(node, decision, [x for (x,) in operands])]

    def _walk(self, visit: Visit, *, rounds: bool) -> list[NDArray]:
        inputs = [(x,) for x in self.call.inputs]
        return [x for (x,) in self.stepper.walk(self.graph, inputs, visit, [rounds])]


def dtypes_of(node: Node) -> list[dtypes.DType]:
    return [*(arg.dtype for arg in node.args), *(type.dtype for type in node.types)]
