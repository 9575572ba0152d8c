"""Builds a loop or a branch as one program, in which each op still runs in a format of its own.

Stepping a long loop from Python would take minutes. So its node comes in, with a function that
builds one op, and a graph goes out that does in native code what `stepping` does op by op.

The graph has several runs in lockstep, and the first decides the branches and the trip counts. It
takes each operand once for every run. It returns a record for each op, and then each result once
for every run. A record is a vector that is passed through all the steps, such as a count.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from npujit.analysis.precision import widening
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.ops.control import PREDICATE
from npujit.lowering.precision.decide import TRANSPARENT
from npujit.runtime.base.dtypes import TensorType

CONTROL_FLOW = (ops.switch, ops.while_loop, ops.scan)

MostSteps = Callable[[Node], float]
_Versions = Sequence[Node]  # one value, as each run has it
_Records = dict[Node, Node]


class Plan(NamedTuple):
    rounds: Sequence[bool]  # It says for each run whether the 16-bit carries are rounded.
    # It takes the builder, an op, its operands in each run and its record, if it has one. It
    # returns the op's results in each run, and the new record.
    build_op: Callable[[Builder, Node, list[list[Node]], Node], tuple[list[list[Node]], Node]]
    record: TensorType
    # A `while_loop` has a record too, which counts its steps. It is stopped past this many.
    most_steps: MostSteps


def inner_ops(node: Node) -> list[Node]:
    """Returns all that has a record: the ops within a loop or a branch, and its `while_loop`s."""
    found = [node] if node.op is ops.while_loop else []
    for body in node.bodies():
        for inner in body.nodes:
            if inner.op in CONTROL_FLOW:
                found += inner_ops(inner)
            elif inner.args and inner.op not in (*TRANSPARENT, ops.result):
                found.append(inner)
    return [*dict.fromkeys(found)]


def as_one_program(node: Node, plan: Plan) -> Graph:
    build = Builder()
    build.origin = node.origin
    operands = [_parameters(build, arg.type, plan) for arg in node.args]
    records = {op: build.full(plan.record, 0) for op in inner_ops(node)}
    results = _control_flow(build, node, operands, records, plan)
    return build.finish([*records.values(), *_flat(results)])


def _parameters(build: Builder, type: TensorType, plan: Plan) -> _Versions:
    wide = TensorType(type.shape, widening.wide_dtype(type.dtype))
    return [build.parameter(wide) for _ in plan.rounds]


def _flat(values: Sequence[_Versions]) -> list[Node]:
    return [version for value in values for version in value]


def _control_flow(
    build: Builder, node: Node, operands: Sequence[_Versions], records: _Records, plan: Plan
) -> list[_Versions]:
    """Builds the node with its ops' records as its first carries, and updates `records`."""
    recorded = inner_ops(node)
    builder = {ops.switch: _switch, ops.scan: _scan, ops.while_loop: _while_loop}[node.op]
    results = builder(build, node, operands, {op: records[op] for op in recorded}, plan)
    records.update(zip(recorded, results, strict=False))
    runs = len(plan.rounds)
    return [results[start : start + runs] for start in range(len(recorded), len(results), runs)]


def _switch(
    build: Builder, node: Node, operands: Sequence[_Versions], records: _Records, plan: Plan
) -> list[Node]:
    index, *others = operands
    branches = tuple(_body(branch, 0, [*records], plan) for branch in node.attrs["branches"])
    switch = build.like(node, [index[0], *records.values(), *_flat(others)], branches=branches)
    return build.results(switch)


def _scan(
    build: Builder, node: Node, operands: Sequence[_Versions], records: _Records, plan: Plan
) -> list[Node]:
    fixed, runs = node.attrs["fixed"], len(plan.rounds)
    scan = build.like(
        node,
        [*_flat(operands[:fixed]), *records.values(), *_flat(operands[fixed:])],
        body=_body(node.attrs["body"], fixed, [*records], plan),
        fixed=fixed * runs,
        carried=len(records) + node.attrs["carried"] * runs,
    )
    return build.results(scan)


def _body(graph: Graph, fixed: int, recorded: Sequence[Node], plan: Plan) -> Graph:
    build = Builder()
    inputs, records = _inputs(build, graph, fixed, recorded, plan)
    outputs = _inlined(build, graph, inputs, records, plan)
    return build.finish([*records.values(), *_flat(outputs)])


def _inputs(
    build: Builder, graph: Graph, fixed: int, recorded: Sequence[Node], plan: Plan
) -> tuple[list[_Versions], _Records]:
    inputs = [_parameters(build, type, plan) for type in graph.input_types[:fixed]]
    records = {op: build.parameter(plan.record) for op in recorded}
    inputs += [_parameters(build, type, plan) for type in graph.input_types[fixed:]]
    return inputs, records


def _while_loop(
    build: Builder, node: Node, operands: Sequence[_Versions], records: _Records, plan: Plan
) -> list[Node]:
    """A condition can return no records. So the body ends with it, and carries its answer."""
    fixed, body = node.attrs["fixed"], node.attrs["body"]

    def goes_on(build: Builder, values: Sequence[_Versions], records: _Records) -> Node:
        (answer,) = _inlined(build, node.attrs["condition"], values, records, plan)
        steps = build.reshape(build.slice(records[node], 0, range(1)), ())
        is_patient = build(ops.less_equal, steps, build.full(steps.type, plan.most_steps(node)))
        return build(ops.select, is_patient, answer[0], is_patient)

    step = Builder()
    step.origin = node.origin
    inputs, stepped = _inputs(step, body, fixed, [*records], plan)
    answer = step.parameter(PREDICATE)
    condition = step.finish([answer])
    carry = _inlined(step, body, inputs, stepped, plan)
    stepped[node] = step(ops.add, stepped[node], step.full(plan.record, 1))
    answer = goes_on(step, [*inputs[:fixed], *carry], stepped)

    first_answer = goes_on(build, operands, records)
    loop = build.like(
        node,
        [*_flat(operands[:fixed]), *records.values(), *_flat(operands[fixed:]), first_answer],
        condition=condition,
        body=step.finish([*stepped.values(), *_flat(carry), answer]),
        fixed=fixed * len(plan.rounds),
    )
    return build.results(loop)[:-1]


def _inlined(
    build: Builder, graph: Graph, inputs: Sequence[_Versions], records: _Records, plan: Plan
) -> list[_Versions]:
    """Builds the ops of a body, updates `records`, and returns the outputs."""
    values = {node: [value] for node, value in zip(graph.inputs, inputs, strict=True)}

    def as_traced(node: Node) -> _Versions:
        wide = widening.wide_dtype(node.dtype)
        versions = zip(values[node][0], plan.rounds, strict=True)
        return [
            build.cast(build.cast(x, node.dtype) if rounds else x, wide) for x, rounds in versions
        ]

    for node in graph.nodes[len(inputs) :]:
        build.origin = node.origin
        if node.op is ops.result:
            values[node] = [values[node.args[0]][node.attrs["position"]]]
            continue
        by_run = [[values[arg][0][run] for arg in node.args] for run in range(len(plan.rounds))]
        if node.op in CONTROL_FLOW:
            values[node] = _control_flow(build, node, [*map(as_traced, node.args)], records, plan)
        elif node in records:
            results, records[node] = plan.build_op(build, node, by_run, records[node])
            values[node] = [*zip(*results, strict=True)]
        else:  # It is a constant or a view.
            values[node] = [[build.like(node, operands) for operands in by_run]]
    return [*map(as_traced, graph.outputs)]
