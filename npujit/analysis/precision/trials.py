"""Measures how far the outputs of one call move when its ops run in other formats.

A traced call comes in. For each policy, or each set of decisions, an error goes out.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from npujit.analysis.precision import native, stepping, widening
from npujit.analysis.precision.comparison import Comparison, compare, worst
from npujit.analysis.precision.samples import Samples
from npujit.analysis.precision.stepping import WIDENED, Stepper, Versions, Visit
from npujit.dispatch.lowered import TracedCall
from npujit.lowering import compiler
from npujit.lowering.ir import ops
from npujit.lowering.ir.analysis import Analysis
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.options import Options
from npujit.lowering.precision.decide import TRANSPARENT, Decision
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base import dtypes, locks
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentError, IndexingError, IntegerOverflowError

Decisions = Mapping[Node, Decision]

# Bad values raise these as they run, such as an index that was computed from NaN.
BAD_VALUES = (IndexingError, IntegerOverflowError, ArgumentError)
# A run is given up after this many times the reference's ops, and this many more.
_PATIENCE = 10
_SPARE_OPS = 2000


class RunFailedError(Exception):
    """A run gave no outputs, although the reference does."""


class Checkpoint(NamedTuple):
    """A run starts here. `graph` is what is left to run, and its inputs have these values."""

    graph: Graph
    values: list[Versions]


class _Reference(NamedTuple):
    outputs: list[NDArray]
    runs: collections.Counter[Node]


def numerics(decision: Decision) -> Hashable:
    """Returns the part of a decision that can change a result."""
    precision = decision.precision
    formats = precision.operand_format, precision.result_format
    return formats, precision.implementation, decision.kernel, decision.saturates


def dtypes_of(node: Node) -> list[dtypes.DType]:
    return [*(arg.dtype for arg in node.args), *(type.dtype for type in node.types)]


class Trials:
    """The graph is the one that the call's toolchain makes for its chip.

    So a policy that is tried may differ from the call's only in the dtypes and kernels of its ops.
    """

    def __init__(
        self,
        call: TracedCall,
        reference: list[NDArray],
        samples: Sequence[Samples],
        tolerance: float,
        stepper: Stepper,
    ) -> None:
        """`reference` has the outputs of the function as it is written, at full precision."""
        self.call = call
        self.policy = call.options.policy
        self.chip = call.options.chip
        self.tolerance = tolerance
        self.graph = compiler.before_precision(call.graph, call.options)
        self.stepper = stepper
        self.start = Checkpoint(self.graph, [Versions(x) for x in call.inputs])
        self.exact = {
            node: WIDENED if widening.has_16_bits(node) else decision
            for node, decision in compiler.decisions(self.graph, native.host_options()).items()
        }
        self.ops = [
            node
            for node in self.exact
            if node.op not in TRANSPARENT and any(map(dtypes.is_float, dtypes_of(node)))
        ]
        self.reference = reference
        self._samples = samples
        self._analysis = Analysis(self.graph)

    def under(self, policy: Policy) -> Trials:
        """Returns the trials for any other policy. They share the reference and compiled ops."""
        chip = Overlay.of(policy).chip_on(self.chip)
        options = dataclasses.replace(self.call.options, policy=policy, chip=chip)
        call = self.call._replace(options=options)
        return Trials(call, self.reference, self._samples, self.tolerance, self.stepper)

    def decisions(self, policy: Policy) -> Decisions:
        return compiler.decisions(self.graph, self._options(policy))

    def verified(self, policy: Policy) -> list[Comparison]:
        """Compares each output of the very program that `jit` makes under the policy."""
        if any(node.op is ops.while_loop for node in self.graph.walk()):
            # A loop that no longer ends shows here. In native code it could not be stopped.
            self._step(self.decisions(policy), self.start, rounds=True)
        run = native.compiled(self.call.graph, self._options(policy))
        with _failing_on_bad_values():
            return self._compared(self.reference, run(self.call.inputs))

    def error(self, decisions: Decisions, start: Checkpoint | None = None) -> float:
        """Returns the error that the verdict would give, from running the ops one by one."""
        try:
            outputs = self._step(decisions, start or self.start, rounds=True)
        except RunFailedError:
            return math.inf
        return worst(self._compared(self._stepped_reference.outputs, outputs))

    def effect(self, decisions: Decisions, start: Checkpoint | None = None) -> float:
        """Returns the harm that the decided ops do, while all others run as in the reference.

        It breaks the tolerance where `error` would. But it is inf for a ruined sample only where
        the overall error hides that, so that ops which ruin the same samples can be ranked.
        """
        try:
            outputs = self._step(decisions, start or self.start, rounds=False)
        except RunFailedError:
            return math.inf
        comparisons = self._compared(self._stepped_reference.outputs, outputs)
        overall = max(comparison.overall for comparison in comparisons)
        return overall if overall > self.tolerance else worst(comparisons)

    def checkpoint(
        self, group: set[Node], decisions: Decisions, start: Checkpoint, *, rounds: bool
    ) -> Checkpoint:
        """Runs all that the ops in `group` cannot affect, so that trials of them need not.

        It keeps only the cut: the values that cross into the descendants of those ops.
        """
        graph = start.graph
        nodes = graph.nodes[len(graph.inputs) :]
        roots = [node for node in nodes if _is_or_holds_any(node, group)]
        affected = self._analysis.descendants(roots)
        crossing = self._analysis.cut(set(self.graph.nodes) - affected)
        cut = list(dict.fromkeys(stepping.operands(list(crossing))))
        unaffected = [node for node in nodes if node not in affected]
        before = Graph((*graph.inputs, *unaffected), graph.inputs, tuple(cut))
        try:
            with _failing_on_bad_values():
                visit = self._visit(decisions)
                values = self.stepper.last_values(before, start.values, visit, [rounds])
        except RunFailedError:  # Each trial will fail in the same way.
            return start
        rest = [node for node in nodes if node in affected]
        after = Graph((*cut, *rest), tuple(cut), graph.outputs)
        return Checkpoint(after, [values[node][0] for node in cut])

    @property
    def runs(self) -> collections.Counter[Node]:
        """Says how often the reference runs each op."""
        return self._stepped_reference.runs

    @locks.cached_property
    def _stepped_reference(self) -> _Reference:
        """It may differ from `reference` in its last bits, by the order of summation."""
        runs: collections.Counter[Node] = collections.Counter()

        def visit(node: Node, operands: list[Versions]) -> list[Versions]:
            runs[node] += 1
            return self._run_op(node, self.exact[node], operands)

        outputs = self.stepper.walk(self.graph, self.start.values, visit, [False])
        return _Reference([output.arrays[0] for output in outputs], runs)

    def _options(self, policy: Policy) -> Options:
        return dataclasses.replace(self.call.options, policy=policy)

    def _compared(
        self, references: Sequence[NDArray], outputs: Sequence[NDArray]
    ) -> list[Comparison]:
        return [
            compare(reference, output, samples, self.tolerance)
            for reference, output, samples in zip(references, outputs, self._samples, strict=True)
        ]

    def _step(self, decisions: Decisions, start: Checkpoint, *, rounds: bool) -> list[NDArray]:
        visit = self._visit(decisions)
        with _failing_on_bad_values():
            outputs = self.stepper.walk(start.graph, start.values, visit, [rounds])
        return [output.arrays[0] for output in outputs]

    def _visit(self, decisions: Decisions) -> Visit:
        """Returns how one run computes each op. An op with no decision runs as in the reference."""
        remaining = _PATIENCE * self.runs.total() + _SPARE_OPS

        def visit(node: Node, operands: list[Versions]) -> list[Versions]:
            nonlocal remaining
            remaining -= 1
            if remaining < 0:
                raise RunFailedError(f"a loop does not end in {_PATIENCE} times its usual steps")
            return self._run_op(node, decisions.get(node) or self.exact[node], operands)

        return visit

    def _run_op(self, node: Node, decision: Decision, operands: list[Versions]) -> list[Versions]:
        results = self.stepper.run(node, decision, [operand.arrays[0] for operand in operands])
        return [Versions(result) for result in results]


def _is_or_holds_any(node: Node, group: set[Node]) -> bool:
    if node.op is ops.named:
        return node in group
    return node in group or any(not group.isdisjoint(body.walk()) for body in node.bodies())


@contextlib.contextmanager
def _failing_on_bad_values() -> Iterator[None]:
    try:
        yield
    except BAD_VALUES as error:
        raise RunFailedError(f"the run fails ({error.args[0]})") from None
