"""Walking, replaying and nesting graphs. All of it runs under a trace."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from npujit.lowering import ops
from npujit.lowering.builder import with_bodies
from npujit.lowering.graph.nodes import Graph, Kind, Node, Op
from npujit.runtime.dtypes import TensorType
from npujit.tracing.bind import Signature, Traced, bind_many, graph_reads, trace_function
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Trace, Tracer, active_trace

Mask: TypeAlias = Sequence[bool]
Function: TypeAlias = Callable[..., Sequence[Tensor]]


def _first(*operands: Any, results: int, **_: Any) -> list[Any]:
    return [*operands[:results]]


# Marks a call of a custom_vjp function, and is gone once no derivative remains to be taken. Its
# operands are the call's `results`, which it hands on, its `arguments`, the values that it
# `closed_over`, and residuals. `backward` maps cotangents and residuals to the arguments' own.
custom_gradient = Op("custom_gradient", Kind.CONTROL, "Identity", _first, _first)


def current_trace() -> Trace:
    trace = active_trace.get()
    assert trace is not None
    return trace


def trace(function: Function, types: Iterable[TensorType]) -> Traced:
    return trace_function(function, [*map(Signature, types)], current_trace().function_name)


def steps(graph: Graph) -> Iterator[tuple[Node, list[Node]]]:
    """Each op, with a node for every one of its results, read or not."""
    read = {(n.args[0], n.attrs["position"]): n for n in graph.nodes if n.op is ops.result}
    for node in graph.nodes[len(graph.inputs) :]:
        if len(node.types) != 1:
            yield (
                node,
                [
                    read.get((node, place)) or Node(ops.result, (node,), {}, (type,), node.origin)
                    for place, type in enumerate(node.types)
                ],
            )
        elif node.op is not ops.result:
            yield node, [node]


def descendants(graph: Graph, roots: Iterable[Node]) -> set[Node]:
    found = set(roots)
    found.update(node for node in graph.nodes if not found.isdisjoint(node.args))
    return found


def contains(graphs: Iterable[Graph], *wanted: Op) -> bool:
    return any(node.op in wanted for graph in graphs for node in graph.walk())


def repeat(node: Node, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """Records `node` again, as it is."""
    current = current_trace()
    if node.op.kind is Kind.CONTROL and not current.derivatives:
        if node.op is custom_gradient:
            return _first(*operands, **node.attrs)
        if contains(node.bodies(), custom_gradient):
            node = with_bodies(node, _retraced)
    return current.repeat(node, operands)


def _retraced(graph: Graph) -> Graph:
    return trace(lambda *inputs: replay(graph, inputs), graph.input_types).graph


def replay(
    graph: Graph, inputs: Sequence[Tensor], known: Mapping[Node, Tensor] | None = None
) -> list[Tensor]:
    """Records the graph's ops again. `known` values stand in for those of their nodes."""
    values = {**dict(zip(graph.inputs, inputs, strict=True)), **(known or {})}
    for node, results in steps(graph):
        repeated = repeat(node, [values[arg] for arg in node.args])
        for result, value in zip(results, repeated, strict=True):
            values.setdefault(result, value)
    return [values[node] for node in graph.outputs]


def compute(
    graph: Graph, wanted: Sequence[Node], inputs: Mapping[Node, Tensor]
) -> dict[Node, Tensor]:
    """Records only what the `wanted` nodes need, which is no input but those given."""
    part = Graph.pruned(graph.nodes, [*inputs], wanted)
    return dict(zip(wanted, replay(part, [*inputs.values()]), strict=True))


def share_captures(bodies: Sequence[Traced]) -> tuple[list[Graph], list[Tracer]]:
    """Graphs that take all that any of them captured, and then their own arguments."""
    captured = {tracer.node: tracer for body in bodies for tracer in body.captured}

    def widened(graph: Graph, own: Sequence[Tracer]) -> Graph:
        count = len(graph.inputs) - len(own)
        inputs = dict(zip([tracer.node for tracer in own], graph.inputs[count:], strict=True))
        shared = [
            inputs.get(node)
            or Node(ops.parameter, (), {"type": node.type}, node.types, node.origin)
            for node in captured
        ]
        return Graph.pruned(graph.nodes, [*shared, *graph.inputs[:count]], graph.outputs)

    return [widened(*body) for body in bodies], [*captured.values()]


def bind_named(op_type: str, function: Function, operands: Sequence[Tensor]) -> list[Tensor]:
    """One named op, which takes only the operands that `function` reads."""
    body, _ = trace(function, [x.type for x in operands])
    used = graph_reads(body)
    kept = {node: x for node, x in zip(body.inputs, operands, strict=True) if node in used}
    body = Graph.pruned(body.nodes, [*kept], body.outputs)
    return bind_many(ops.named, *kept.values(), body=body, op_type=op_type)


def bind_switch(index: Tensor, branches: Sequence[Callable[[], Sequence[Tensor]]]) -> list[Tensor]:
    graphs, operands = share_captures([trace(branch, []) for branch in branches])
    return bind_many(ops.switch, index, *operands, branches=tuple(graphs))


def bind_while(condition: Function, step: Function, carry: Sequence[Tensor]) -> list[Tensor]:
    types = [x.type for x in carry]
    (test, body), fixed = share_captures([trace(condition, types), trace(step, types)])
    return bind_many(ops.while_loop, *fixed, *carry, condition=test, body=body, fixed=len(fixed))


def row_type(x: Tensor) -> TensorType:
    return TensorType(x.shape[1:], x.dtype)


def bind_scan(
    step: Function, carry: Sequence[Tensor], scanned: Sequence[Tensor], length: int, reverse: bool
) -> list[Tensor]:
    """`step` takes the carry and rows, and returns the carry and rows.

    What is the same at every step is computed before the loop. Its gradient then accumulates in
    place, and no step saves it as a residual.
    """
    graph, captured = trace(step, [*(x.type for x in carry), *map(row_type, scanned)])
    count = len(carry) + len(scanned)
    changing = [k for k in range(len(carry)) if graph.outputs[k] is not graph.inputs[k]]
    moving = [*(graph.inputs[k] for k in changing), *graph.inputs[len(carry) : count]]
    given = dict(zip(graph.inputs, [*carry, *scanned, *captured], strict=True))
    steady = {node: value for node, value in given.items() if node not in moving}
    # What depends only on constants stays inside, where it folds. A loop of no steps runs nothing.
    invariant = descendants(graph, steady) - descendants(graph, moving) if length else set()
    values = [node for node in graph.nodes if node in invariant and len(node.types) == 1]
    hoisted = compute(graph, values, steady)

    def remainder(*arguments: Tensor) -> list[Tensor]:
        inputs = steady | dict(zip(moving, arguments, strict=True))
        outputs = replay(graph, [inputs[node] for node in graph.inputs], hoisted)
        return [*(outputs[k] for k in changing), *outputs[len(carry) :]]

    (body,), fixed = share_captures([trace(remainder, [node.type for node in moving])])
    scan = functools.partial(bind_many, ops.scan, body=body, length=length, reverse=reverse)
    results = scan(
        *fixed, *(given[node] for node in moving), fixed=len(fixed), carried=len(changing)
    )
    final = dict(zip(changing, results, strict=False))
    return [*(final.get(k, x) for k, x in enumerate(carry)), *results[len(changing) :]]
