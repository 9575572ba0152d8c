"""Runs a graph one op at a time, each op as a compiled program of its own.

So any op can be watched, or run in another format, without compiling the graph again. Values are
dropped after their last use. Floats pass between ops as float32, which holds every format exactly.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit.analysis.precision import native, widening
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Kind, Node, Precision
from npujit.lowering.precision.assign import as_decided
from npujit.lowering.precision.decide import TRANSPARENT, Decision
from npujit.lowering.precision.formats import is_under_policy
from npujit.runtime.base.dtypes import FLOAT32, NDArray, TensorType

# One value, as each of several runs in lockstep has it. Loops and branches follow the first run.
Lanes = tuple[NDArray, ...]
# Computes an op from the values of its `operands`.
Visit = Callable[[Node, list[Lanes]], list[Lanes]]
# How the reference runs an op that was written in 16 bits.
WIDENED = Decision(Precision("float32", "float32", "the reference", implementation="widened"))


def source(node: Node) -> Node:
    """What `node` is a reshape or a broadcast of. Those are part of the ops that read them."""
    while node.op in TRANSPARENT:
        node = node.args[0]
    return node


def operands(nodes: Sequence[Node]) -> list[Node]:
    """The run-time values behind `nodes`. Constants are compiled in."""
    return [x for x in map(source, nodes) if x.args or x.op is ops.parameter]


class _Step(NamedTuple):
    node: Node
    operands: list[Node]
    dropped: list[Node]


class Stepper:
    def __init__(self) -> None:
        self._steps = functools.cache(_steps)
        self._by_use: dict[Hashable, native.Compiled] = {}
        self._by_structure: dict[Hashable, native.Compiled] = {}

    def run(self, node: Node, decision: Decision, arrays: Sequence[NDArray]) -> list[NDArray]:
        """The op as it was decided, on the values of its `operands`."""

        def define(build: Builder, held: list[Node]) -> list[Node]:
            if decision is WIDENED:
                wide = [build.cast(x, widening.wide_dtype(x.dtype)) for x in held]
                return build.results(widening.wide_op(build, node, wide))
            args = tuple(build.cast(x, arg.dtype) for x, arg in zip(held, node.args, strict=True))
            results = as_decided(
                build, Node(node.op, args, node.attrs, node.types, node.origin), held, decision
            )
            return [build.cast(x, FLOAT32) if is_under_policy(x.dtype) else x for x in results]

        return self._run((node, decision), node, node.args, define, arrays)

    def walk(
        self, graph: Graph, inputs: Sequence[Lanes], visit: Visit, rounds: Sequence[bool]
    ) -> list[Lanes]:
        """`rounds` says for each lane whether outputs and carries that have 16 bits are rounded."""
        values = {node: [value] for node, value in zip(graph.inputs, inputs, strict=True)}

        def as_traced(node: Node) -> Lanes:
            given = [values[x][0] for x in operands([node])]
            return tuple(
                self._as_traced(node, [x[lane] for x in given], is_rounded)
                for lane, is_rounded in enumerate(rounds)
            )

        walk = functools.partial(self.walk, visit=visit, rounds=rounds)
        for node, read, dropped in self._steps(graph):
            if node.op is ops.result:
                values[node] = [values[read[0]][node.attrs["position"]]]
            elif control := _CONTROL.get(node.op):
                args = [*map(as_traced, node.args)]
                values[node] = control(walk, args, len(rounds), **node.attrs)
            else:
                values[node] = visit(node, [values[x][0] for x in read])
            for x in dropped:
                del values[x]
        return [*map(as_traced, graph.outputs)]

    def _as_traced(self, node: Node, arrays: Sequence[NDArray], is_rounded: bool) -> NDArray:
        """Returns an output, or an operand of a loop or branch, in its traced shape."""
        wide = widening.wide_dtype(node.dtype)
        format = node.dtype if is_rounded else wide
        if arrays and format == wide and (arrays[0].shape, arrays[0].dtype) == (node.shape, wide):
            return arrays[0]

        def define(build: Builder, held: list[Node]) -> list[Node]:
            return [build.cast(build.cast(held[0], format), wide)]

        return self._run((node, format), node, [node], define, arrays)[0]

    def _run(
        self,
        use: Hashable,
        node: Node,
        args: Sequence[Node],
        define: Callable[[Builder, list[Node]], list[Node]],
        arrays: Sequence[NDArray],
    ) -> list[NDArray]:
        key = use, *(x.dtype for x in arrays)
        if key not in self._by_use:
            build = Builder()
            build.origin = node.origin
            parameters = [build.parameter(TensorType(x.shape, x.dtype)) for x in arrays]
            graph = build.finish(define(build, [_rebuilt(x, build, parameters) for x in args]))
            structure = _structure(graph)
            if structure not in self._by_structure:
                self._by_structure[structure] = native.compiled(graph)
            self._by_use[key] = self._by_structure[structure]
        return self._by_use[key](arrays)


def _steps(graph: Graph) -> list[_Step]:
    nodes = [node for node in graph.nodes if node.args and node.op not in TRANSPARENT]
    steps = {node: _Step(node, operands(node.args), []) for node in nodes}
    last_reader = {x: step for step in steps.values() for x in step.operands}
    outputs = set(operands(graph.outputs))
    for x, step in last_reader.items():
        step.dropped.extend([] if x in outputs else [x])
    return [*steps.values()]


def _rebuilt(node: Node, build: Builder, parameters: list[Node]) -> Node:
    """`node` from its source: a constant, or else the next of `parameters`."""
    views = []
    while node.op in TRANSPARENT:
        views.append(node)
        node = node.args[0]
    is_fixed = node.op.kind is Kind.SOURCE and node.op is not ops.parameter
    value = build.like(node, []) if is_fixed else parameters.pop(0)
    for view in reversed(views):
        value = build.like(view, [value])
    return value


def _structure(value: Any) -> Hashable:
    """Equal for graphs that compute the same, whatever their ops are named."""
    if type(value) is tuple:
        return tuple(map(_structure, value))
    if type(value) is not Graph:
        return value  # type: ignore[no-any-return]
    number = {node: position for position, node in enumerate(value.nodes)}.get
    nodes = [(n.op, *map(number, n.args), _structure((*n.attrs.items(),))) for n in value.nodes]
    return *nodes, *map(number, value.outputs)


_Walk = Callable[[Graph, Sequence[Lanes]], list[Lanes]]


def _switch(walk: _Walk, args: list[Lanes], _: int, branches: tuple[Graph, ...]) -> list[Lanes]:
    return walk(branches[min(max(int(args[0][0]), 0), len(branches) - 1)], args[1:])


def _while(
    walk: _Walk, args: list[Lanes], _: int, condition: Graph, body: Graph, fixed: int
) -> list[Lanes]:
    while walk(condition, args)[0][0]:
        args[fixed:] = walk(body, args)
    return args[fixed:]


def _scan(
    walk: _Walk,
    args: list[Lanes],
    lanes: int,
    body: Graph,
    fixed: int,
    carried: int,
    length: int,
    reverse: bool,
) -> list[Lanes]:
    state, scanned = args[: fixed + carried], args[fixed + carried :]
    stacks = [
        tuple(np.empty((length, *row.shape), widening.wide_dtype(row.dtype)) for _ in range(lanes))
        for row in body.outputs[carried:]
    ]
    for step in reversed(range(length)) if reverse else range(length):
        results = walk(body, state + [tuple(x[step, ...] for x in value) for value in scanned])
        state[fixed:] = results[:carried]
        for stack, row in zip(stacks, results[carried:], strict=True):
            for lane in range(lanes):
                stack[lane][step] = row[lane]
    return state[fixed:] + stacks


_CONTROL: dict[Any, Callable[..., list[Lanes]]] = {
    ops.switch: _switch,
    ops.while_loop: _while,
    ops.scan: _scan,
}
