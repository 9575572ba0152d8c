"""Runs a graph one op at a time, each op as a compiled program of its own.

So any op can be watched, or run in another format, without compiling the graph again. A graph, its
inputs and a function that computes one op come in, and the outputs go out. Each value is dropped
after its last use. Floats pass between ops as float32, which holds every format exactly.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit.analysis.precision import loops, native, widening
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Kind, Node, Precision
from npujit.lowering.ir.ops.control import Evaluator
from npujit.lowering.precision.assign import as_decided
from npujit.lowering.precision.decide import TRANSPARENT, Decision
from npujit.lowering.precision.formats import is_under_policy
from npujit.runtime.base.dtypes import FLOAT32, DType, NDArray, Shape, TensorType

# The reference runs an op that was written in 16 bits under this decision.
WIDENED = Decision(Precision("float32", "float32", "the reference", implementation="widened"))


class Versions:
    """One value, as each of several runs has it. The runs go through the graph in lockstep.

    It has the methods of an array that loops and branches use. Those follow the first run.
    """

    def __init__(self, *arrays: NDArray) -> None:
        self.arrays = arrays

    def __bool__(self) -> bool:
        return bool(self.arrays[0])

    def __int__(self) -> int:
        return int(self.arrays[0])

    def __getitem__(self, index: Any) -> Versions:
        return Versions(*(array[index] for array in self.arrays))

    def __setitem__(self, index: int, row: Versions) -> None:
        for array, values in zip(self.arrays, row.arrays, strict=True):
            array[index] = values


# It computes an op from the values of its `operands`. It is also offered each loop and branch, with
# the values of all its arguments, and returns None to have that one stepped through.
Visit = Callable[[Node, list[Versions]], list[Versions] | None]
# It builds what a small program computes from these operands.
_Definition = Callable[[Builder, list[Node]], list[Node]]


def source(node: Node) -> Node:
    """Returns what `node` is a reshape or a broadcast of. Those are part of their readers."""
    while node.op in TRANSPARENT:
        node = node.args[0]
    return node


def operands(nodes: Sequence[Node]) -> list[Node]:
    """Returns the run-time values behind `nodes`. Constants are compiled into their readers."""
    return [node for node in map(source, nodes) if _is_run_time_value(node)]


def _is_run_time_value(node: Node) -> bool:
    return bool(node.args) or node.op is ops.parameter


def as_stepped(build: Builder, node: Node, decision: Decision, given: list[Node]) -> list[Node]:
    """Builds one op as it was decided, on operands and with results that are wide."""
    if decision is WIDENED:
        wide = [build.cast(x, widening.wide_dtype(x.dtype)) for x in given]
        return build.results(widening.wide_op(build, node, wide))
    args = tuple(build.cast(x, arg.dtype) for x, arg in zip(given, node.args, strict=True))
    as_traced = Node(node.op, args, node.attrs, node.types, node.origin)
    results = as_decided(build, as_traced, given, decision)
    return [build.cast(x, FLOAT32) if is_under_policy(x.dtype) else x for x in results]


class _Step(NamedTuple):
    node: Node
    operands: list[Node]
    last_uses: list[Node]  # No later step reads these.


class Stepper:
    """Keeps the small programs, which all the runs of one report share."""

    def __init__(self) -> None:
        self._steps: weakref.WeakKeyDictionary[Graph, list[_Step]] = weakref.WeakKeyDictionary()
        self._programs_by_use: dict[Hashable, native.Compiled] = {}
        self._programs_by_structure: dict[Hashable, native.Compiled] = {}

    def run(self, node: Node, decision: Decision, arrays: Sequence[NDArray]) -> list[NDArray]:
        """Runs one op as it was decided, on the values of its `operands`."""

        def define(build: Builder, given: list[Node]) -> list[Node]:
            return as_stepped(build, node, decision, given)

        return self._run_program((node, decision), node, node.args, define, arrays)

    def run_loop(
        self, node: Node, plan: loops.Plan, args: Sequence[Versions]
    ) -> tuple[list[Versions], dict[Node, NDArray]]:
        """Runs a loop or a branch as one program. It returns the results, and each op's record."""
        run = self._compiled(loops.as_one_program(node, plan))
        outputs = run([np.asarray(x, order="C") for arg in args for x in arg.arrays])
        records = dict(zip(loops.inner_ops(node), outputs, strict=False))
        runs = len(plan.rounds)
        starts = range(len(records), len(outputs), runs)
        return [Versions(*outputs[start : start + runs]) for start in starts], records

    def walk(
        self, graph: Graph, inputs: Sequence[Versions], visit: Visit, rounds: Sequence[bool]
    ) -> list[Versions]:
        """Returns the graph's outputs.

        `rounds` says for each run whether the outputs and carries that have 16 bits are rounded.
        """
        values = self.last_values(graph, inputs, visit, rounds)
        return [self._as_traced(node, values, rounds) for node in graph.outputs]

    def last_values(
        self, graph: Graph, inputs: Sequence[Versions], visit: Visit, rounds: Sequence[bool]
    ) -> dict[Node, list[Versions]]:
        """Returns the values behind the outputs, as the ops that made them left them."""

        def evaluate(body: Graph, arguments: Sequence[Versions]) -> list[Versions]:
            return self.walk(body, arguments, visit, rounds)

        def empty(shape: Shape, dtype: DType) -> Versions:
            return Versions(*(np.empty(shape, widening.wide_dtype(dtype)) for _ in rounds))

        if graph not in self._steps:
            self._steps[graph] = _steps(graph)
        values = {node: [value] for node, value in zip(graph.inputs, inputs, strict=True)}
        for node, read, last_uses in self._steps[graph]:
            if node.op is ops.result:
                values[node] = [values[read[0]][node.attrs["position"]]]
            elif node.op in loops.CONTROL_FLOW:
                args = [self._as_traced(arg, values, rounds) for arg in node.args]
                step = functools.partial(node.op.reference, evaluator=Evaluator(evaluate, empty))
                values[node] = visit(node, args) or step(*args, **node.attrs)
            else:
                values[node] = visit(node, [values[operand][0] for operand in read]) or []
            for operand in last_uses:
                del values[operand]
        return values

    def _as_traced(
        self, node: Node, values: dict[Node, list[Versions]], rounds: Sequence[bool]
    ) -> Versions:
        """Returns an output, or an operand of a loop or branch, in its traced shape."""
        behind = [values[operand][0] for operand in operands([node])]  # A constant has none.
        arrays = []
        for run, is_rounded in enumerate(rounds):
            given = [value.arrays[run] for value in behind]
            arrays.append(self._converted(node, given, is_rounded))
        return Versions(*arrays)

    def _converted(self, node: Node, arrays: Sequence[NDArray], is_rounded: bool) -> NDArray:
        wide = widening.wide_dtype(node.dtype)
        format = node.dtype if is_rounded else wide
        if arrays and format == wide and (arrays[0].shape, arrays[0].dtype) == (node.shape, wide):
            return arrays[0]

        def define(build: Builder, given: list[Node]) -> list[Node]:
            return [build.cast(build.cast(given[0], format), wide)]

        return self._run_program((node, format), node, [node], define, arrays)[0]

    def _run_program(
        self,
        use: Hashable,
        node: Node,
        args: Sequence[Node],
        define: _Definition,
        arrays: Sequence[NDArray],
    ) -> list[NDArray]:
        key = (use, *(array.dtype for array in arrays))
        if key not in self._programs_by_use:
            build = Builder()
            build.origin = node.origin
            parameters = [build.parameter(TensorType(x.shape, x.dtype)) for x in arrays]
            given = [_rebuilt(arg, build, parameters) for arg in args]
            self._programs_by_use[key] = self._compiled(build.finish(define(build, given)))
        return self._programs_by_use[key](arrays)

    def _compiled(self, graph: Graph) -> native.Compiled:
        structure = _structure(graph)
        if structure not in self._programs_by_structure:
            self._programs_by_structure[structure] = native.compiled(graph)
        return self._programs_by_structure[structure]


def _steps(graph: Graph) -> list[_Step]:
    nodes = graph.nodes[len(graph.inputs) :]
    kernels = [node for node in nodes if node.args and node.op not in TRANSPARENT]
    steps = [_Step(node, operands(node.args), []) for node in kernels]
    last_readers = {operand: step for step in steps for operand in step.operands}
    outputs = set(operands(graph.outputs))
    for operand, step in last_readers.items():
        if operand not in outputs:
            step.last_uses.append(operand)
    return steps


def _rebuilt(node: Node, build: Builder, parameters: list[Node]) -> Node:
    """Builds `node` from its source, which is a constant or else the next of `parameters`."""
    views = []
    while node.op in TRANSPARENT:
        views.append(node)
        node = node.args[0]
    is_constant = node.op.kind is Kind.SOURCE and node.op is not ops.parameter
    value = build.like(node, []) if is_constant else parameters.pop(0)
    for view in reversed(views):
        value = build.like(view, [value])
    return value


def _structure(value: Any) -> Any:
    """Returns a key that is equal for graphs that compute the same, whatever their ops' names."""
    if type(value) is tuple:
        return tuple(map(_structure, value))
    if type(value) is not Graph:
        return value
    position = {node: number for number, node in enumerate(value.nodes)}
    nodes = tuple(
        (node.op, tuple(position[arg] for arg in node.args), _structure(tuple(node.attrs.items())))
        for node in value.nodes
    )
    return nodes, tuple(position[node] for node in value.outputs)
