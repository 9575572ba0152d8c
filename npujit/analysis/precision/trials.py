"""One call, and how far its outputs move when it runs in other formats."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence

from npujit.analysis.precision import native
from npujit.analysis.precision.statistics import Tally
from npujit.analysis.precision.stepping import Lanes, Stepper, Visit
from npujit.dispatch.lowered import TracedCall
from npujit.lowering import ops
from npujit.lowering.graph.nodes import Node
from npujit.lowering.passes.fold import fold_constants
from npujit.lowering.precision import assign
from npujit.lowering.precision.decide import TRANSPARENT, Decision
from npujit.lowering.precision.formats import is_governed
from npujit.lowering.precision.policy import Policy
from npujit.runtime import dtypes, locks
from npujit.runtime.chips import HOST
from npujit.runtime.dtypes import NDArray
from npujit.runtime.errors import ArgumentError, IndexingError, IntegerOverflowError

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
    def __init__(self, call: TracedCall) -> None:
        self.call, self.chip = call, call.options.chip
        self.graph = fold_constants(call.graph)
        self.stepper = Stepper()
        self.exact = assign.decisions(self.graph, Policy(), HOST, False)
        self.ops = [
            node
            for node in self.exact
            if node.op not in TRANSPARENT and any(map(dtypes.is_float, dtypes_of(node)))
        ]
        self.reference = native.compiled(call.graph)(call.inputs)

    def obstacle(self) -> str | None:
        """Why a comparison would say nothing."""
        if self.chip is HOST:
            return 'no policy applies on the "cpu" device. Use an "ascend" device'
        if not all(x.size for x in self.call.inputs):
            return "a sample input is empty. Pass samples of real data"
        if not any(x.size for x in self.reference):
            return "there is no output with any element to compare"
        if count := sum(Tally().add(x, x).counts[-1] for x in self.reference):
            return (
                f"the reference itself is not finite, with {count:,} inf or NaN in its outputs at "
                "full precision. Check the sample inputs and the model"
            )
        if not self.ops:
            return "there is no floating-point op, and no policy changes integers or constants"
        if not any(is_governed(dtype) for node in self.ops for dtype in dtypes_of(node)):
            return "every float is a float64, which no policy narrows. Pass float32 inputs"
        return None

    def decisions(self, policy: Policy) -> Decisions:
        saturates = self.call.options.saturates_by_default
        return assign.decisions(self.graph, policy, self.chip, saturates)

    def verified(self, policy: Policy) -> list[Tally]:
        """Each output, from the very program that `jit` makes under the policy."""
        if any(node.op is ops.while_loop for node in self.graph.walk()):
            self._stepped(self.decisions(policy))  # native code could not be stopped
        run = native.compiled(
            self.call.graph, dataclasses.replace(self.call.options, policy=policy)
        )
        try:
            return _compared(self.reference, run(self.call.inputs))
        except BAD_VALUES as error:
            raise DerailedError(f"the run fails ({error.args[0]})") from None

    def error(self, decisions: Decisions) -> float:
        """The worst output's, op by op. Ops with no decision run as in the reference."""
        try:
            return worst(_compared(self._stepped_reference[0], self._stepped(decisions)))
        except DerailedError:
            return math.inf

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

        return self._walk(visit), runs

    def _stepped(self, decisions: Decisions) -> list[NDArray]:
        remaining = _PATIENCE * self.runs.total() + _GRACE

        def visit(node: Node, operands: list[Lanes]) -> list[Lanes]:
            nonlocal remaining
            if (remaining := remaining - 1) < 0:
                raise DerailedError(f"a loop does not end in {_PATIENCE} times its usual steps")
            return self._run(node, decisions.get(node) or self.exact[node], operands)

        try:
            return self._walk(visit)
        except BAD_VALUES as error:
            raise DerailedError(f"the run fails ({error.args[0]})") from None

    def _run(self, node: Node, decision: Decision, operands: list[Lanes]) -> list[Lanes]:
        return [(x,) for x in self.stepper.run(node, decision, [x for (x,) in operands])]

    def _walk(self, visit: Visit) -> list[NDArray]:
        inputs = [(x,) for x in self.call.inputs]
        return [x for (x,) in self.stepper.walk(self.graph, inputs, visit, lanes=1)]


def dtypes_of(node: Node) -> list[dtypes.DType]:
    return [*(arg.dtype for arg in node.args), *(type.dtype for type in node.types)]


def _compared(references: Sequence[NDArray], outputs: Sequence[NDArray]) -> list[Tally]:
    return [Tally().add(*pair) for pair in zip(references, outputs, strict=True)]


def worst(tallies: Sequence[Tally]) -> float:
    return max(tally.error for tally in tallies)
