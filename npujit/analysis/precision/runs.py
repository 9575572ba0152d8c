"""Runs one traced call, as a whole program or op by op, with its ops in any formats.

A traced call comes in. For each policy, or each set of decisions, the outputs go out.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import cachetools

from npujit.analysis.precision import kinds, loops, native, stepping, widening
from npujit.analysis.precision.stepping import WIDENED, Stepper, Versions, Visit
from npujit.dispatch.lowered import TracedCall
from npujit.lowering import compiler
from npujit.lowering.ir import ops
from npujit.lowering.ir.analysis import Analysis
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.options import Options
from npujit.lowering.precision.decide import TRANSPARENT, Decision
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base import dtypes, locks
from npujit.runtime.base.dtypes import FLOAT64, NDArray, TensorType
from npujit.runtime.base.errors import ArgumentError, IndexingError, IntegerOverflowError

Decisions = Mapping[Node, Decision]

# Bad values raise these as they run, such as an index that was computed from NaN.
BAD_VALUES = (IndexingError, IntegerOverflowError, ArgumentError)
# A run is given up after this many times the reference's steps, and this many more.
_PATIENCE = 10
_SPARE_STEPS = 2000
_ENDLESS = f"a loop does not end in {_PATIENCE} times its usual steps"
# Stepping an op this often from Python takes about as long as compiling it.
_MOST_PYTHON_STEPS = 256
_COUNT = TensorType((1,), FLOAT64)


class RunFailedError(Exception):
    """A run gave no outputs, although the reference does."""


class Checkpoint(NamedTuple):
    """A run starts here. `graph` is what is left to run, and its inputs have these values."""

    graph: Graph
    values: list[Versions]


class _Reference(NamedTuple):
    outputs: list[NDArray]
    counts: collections.Counter[Node]
    stepped: int  # This many ops ran from Python.


def numerics(decision: Decision) -> Hashable:
    """Returns the part of a decision that can change a result."""
    precision = decision.precision
    formats = precision.operand_format, precision.result_format
    return formats, precision.implementation, decision.kernel, decision.saturates


def dtypes_of(node: Node) -> list[dtypes.DType]:
    return [*(arg.dtype for arg in node.args), *(type.dtype for type in node.types)]


def with_policy(call: TracedCall, policy: Policy) -> TracedCall:
    chip = Overlay.of(policy).chip_on(call.options.chip)
    return call._replace(options=dataclasses.replace(call.options, policy=policy, chip=chip))


class Runs:
    """The graph is the one that the call's toolchain makes for its chip.

    So a policy that is tried may differ from the call's only in the dtypes and kernels of its ops.
    """

    def __init__(self, call: TracedCall, stepper: Stepper) -> None:
        self.call = call
        self.policy = call.options.policy
        self.chip = call.options.chip
        self.graph = compiler.before_precision(call.graph, call.options)
        self.stepper = stepper
        self.exact = {
            node: WIDENED if widening.has_16_bits(node) else decision
            for node, decision in compiler.decisions(self.graph, native.host_options()).items()
        }
        self.ops = [
            node
            for node in self.exact
            if node.op not in TRANSPARENT and any(map(dtypes.is_float, dtypes_of(node)))
        ]
        self.has_while_loop = any(node.op is ops.while_loop for node in self.graph.walk())
        self._analysis = Analysis(self.graph)
        self._programs = cachetools.LRUCache[Policy, native.Compiled](1)
        self._decisions = cachetools.LRUCache[Policy, Decisions](4)

    def on(self, inputs: Sequence[NDArray]) -> Self:
        """Returns the runs of the same programs on other inputs of the same types."""
        other = copy.copy(self)
        other.call = self.call._replace(inputs=inputs)
        vars(other).pop("_reference", None)
        return other

    @property
    def start(self) -> Checkpoint:
        return Checkpoint(self.graph, [Versions(x) for x in self.call.inputs])

    @locks.cached_property
    def kind_of(self) -> Mapping[Node, int]:
        return kinds.labels(self.graph, self._analysis)

    def decisions(self, policy: Policy) -> Decisions:
        if policy not in self._decisions:
            self._decisions[policy] = compiler.decisions(self.graph, self._options(policy))
        return self._decisions[policy]

    def whole(self, policy: Policy) -> list[NDArray]:
        """Returns the outputs of the very program that `jit` makes under the policy."""
        if self.has_while_loop:
            # A loop that no longer ends shows here. In that program it could not be stopped.
            self.stepped(self.decisions(policy), self.start, rounds=True)
        if policy not in self._programs:
            self._programs[policy] = native.compiled(self.call.graph, self._options(policy))
        with failing_on_bad_values():
            return self._programs[policy](self.call.inputs)

    def stepped(self, decisions: Decisions, start: Checkpoint, *, rounds: bool) -> list[NDArray]:
        """Runs the ops one by one. An op with no decision runs as in the reference."""
        visit = self._visit(decisions, rounds)
        with failing_on_bad_values():
            outputs = self.stepper.walk(start.graph, start.values, visit, [rounds])
        return [output.arrays[0] for output in outputs]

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
            with failing_on_bad_values():
                visit = self._visit(decisions, rounds)
                values = self.stepper.last_values(before, start.values, visit, [rounds])
        except RunFailedError:  # Each trial will fail in the same way.
            return start
        rest = [node for node in nodes if node in affected]
        after = Graph((*cut, *rest), tuple(cut), graph.outputs)
        return Checkpoint(after, [values[node][0] for node in cut])

    @property
    def counts(self) -> collections.Counter[Node]:
        """Says how often the reference runs each op."""
        return self._reference.counts

    def is_long(self, loop: Node) -> bool:
        """Says whether a loop or a branch has too many steps to take them from Python."""
        return any(self.counts[op] > _MOST_PYTHON_STEPS for op in loops.inner_ops(loop))

    @locks.cached_property
    def _reference(self) -> _Reference:
        """Its outputs may differ from the whole program's in their last bits."""
        counts: collections.Counter[Node] = collections.Counter()
        stepped = 0
        outermost = set(self.graph.nodes)

        def visit(node: Node, operands: list[Versions]) -> list[Versions] | None:
            nonlocal stepped
            if node.op not in loops.CONTROL_FLOW:
                stepped += 1
                counts[node] += node in outermost
                return self._run_op(node, self.exact[node], operands)
            if node not in outermost:
                return None
            results, inner = self._run_loop(node, {}, operands, False, lambda _: float("inf"))
            counts.update(inner)
            return results if max(inner.values(), default=0) > _MOST_PYTHON_STEPS else None

        outputs = self.stepper.walk(self.graph, self.start.values, visit, [False])
        return _Reference([output.arrays[0] for output in outputs], counts, stepped)

    def _options(self, policy: Policy) -> Options:
        return dataclasses.replace(self.call.options, policy=policy)

    def _visit(self, decisions: Decisions, rounds: bool) -> Visit:
        """Returns how one run computes each op."""
        remaining = _PATIENCE * self._reference.stepped + _SPARE_STEPS

        def most_steps(loop: Node) -> float:
            """It is a power of two, so that the batches of a data set share their programs."""
            return 2.0 ** (_PATIENCE * self.counts[loop] + _SPARE_STEPS).bit_length()

        def visit(node: Node, operands: list[Versions]) -> list[Versions] | None:
            nonlocal remaining
            remaining -= 1
            if remaining < 0:
                raise RunFailedError(_ENDLESS)
            if node.op not in loops.CONTROL_FLOW:
                return self._run_op(node, decisions.get(node) or self.exact[node], operands)
            if not self.is_long(node):
                return None
            results, counts = self._run_loop(node, decisions, operands, rounds, most_steps)
            if any(x.op is ops.while_loop and counts[x] > most_steps(x) for x in counts):
                raise RunFailedError(_ENDLESS)
            return results

        return visit

    def _run_op(self, node: Node, decision: Decision, operands: list[Versions]) -> list[Versions]:
        results = self.stepper.run(node, decision, [operand.arrays[0] for operand in operands])
        return [Versions(result) for result in results]

    def _run_loop(
        self,
        loop: Node,
        decisions: Decisions,
        operands: list[Versions],
        rounds: bool,
        most_steps: loops.MostSteps,
    ) -> tuple[list[Versions], dict[Node, int]]:
        """Runs a loop or a branch in native code, and also returns how often each op ran."""

        def build_op(
            build: Builder, node: Node, given: list[list[Node]], count: Node
        ) -> tuple[list[list[Node]], Node]:
            decision = decisions.get(node) or self.exact[node]
            results = stepping.as_stepped(build, node, decision, given[0])
            return [results], build(ops.add, count, build.full(_COUNT, 1))

        plan = loops.Plan([rounds], build_op, _COUNT, most_steps)
        results, counts = self.stepper.run_loop(loop, plan, operands)
        return results, {node: int(count[0]) for node, count in counts.items()}


def _is_or_holds_any(node: Node, group: set[Node]) -> bool:
    if node.op is ops.named:
        return node in group
    return node in group or any(not group.isdisjoint(body.walk()) for body in node.bodies())


@contextlib.contextmanager
def failing_on_bad_values() -> Iterator[None]:
    try:
        yield
    except BAD_VALUES as error:
        raise RunFailedError(f"the run fails ({error.args[0].rstrip('.')})") from None
