"""Walks and replays graphs. A graph comes in, and its ops are recorded in the active trace."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite, with_bodies
from npujit.lowering.ir.graph import Graph, Kind, Node, Op, Origin
from npujit.runtime.base.dtypes import TensorType
from npujit.tracing.bind import Traced, trace_function
from npujit.tracing.tensor import Signature, Tensor
from npujit.tracing.trace import Trace
from npujit.tracing.trace_context import active_trace

Mask: TypeAlias = Sequence[bool]
Function: TypeAlias = Callable[..., Sequence[Tensor]]


def _first(*operands: Any, results: int, **_: Any) -> list[Any]:
    return [*operands[:results]]


# Marks a call of a function with a custom derivative, for as long as one remains to be taken. Its
# operands are the call's `results`, which it hands on, its `arguments`, the values that it
# `closed_over`, and residuals. `backward` maps cotangents and residuals to the arguments' own.
# A derivative with respect to a value that it closed over raises its `refusal`.
custom_gradient = Op("custom_gradient", Kind.CONTROL, "Identity", _first, _first)


def current_trace() -> Trace:
    trace = active_trace.get()
    assert trace is not None
    return trace


def trace(function: Function, types: Iterable[TensorType], derivatives: int = 0) -> Traced:
    name = current_trace().function_name
    return trace_function(function, [*map(Signature, types)], name, derivatives=derivatives)


def steps(graph: Graph) -> Iterator[tuple[Node, list[Node]]]:
    """Yields each op, with a node for every one of its results, read or not."""
    read = {(n.args[0], n.attrs["position"]): n for n in graph.nodes if n.op is ops.result}
    for node in graph.nodes[len(graph.inputs) :]:
        if len(node.types) != 1:
            results = [
                read.get((node, place)) or Node(ops.result, (node,), {}, (type,), node.origin)
                for place, type in enumerate(node.types)
            ]
            yield node, results
        elif node.op is not ops.result:
            yield node, [node]


def descendants(graph: Graph, roots: Iterable[Node]) -> set[Node]:
    """Tracing cannot ask `Analysis` for this, since a warm start must not import networkx."""
    found = set(roots)
    found.update(node for node in graph.nodes if not found.isdisjoint(node.args))
    return found


def contains(graphs: Iterable[Graph], *wanted: Op) -> bool:
    return any(node.op in wanted for graph in graphs for node in graph.walk())


def with_origins(graph: Graph, change: Callable[[Origin], Origin]) -> Graph:
    """Returns the graph with `change` applied to each op's origin, in loops and branches too."""

    def rule(node: Node, build: Builder) -> Node:
        return build.append(dataclasses.replace(node, origin=change(node.origin)))

    return rewrite(graph, rule)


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
    # An output may be an input, and a later assignment to one must not reach the other.
    return [values[node].__copy__() for node in graph.outputs]


def compute(
    graph: Graph, wanted: Sequence[Node], inputs: Mapping[Node, Tensor]
) -> dict[Node, Tensor]:
    """Records only what the `wanted` nodes need, which is no input but those given."""
    part = Graph.pruned(graph.nodes, [*inputs], wanted)
    return dict(zip(wanted, replay(part, [*inputs.values()]), strict=True))
