"""A function, kept as the graphs that it traced to, so that it needs no Python to run."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from npujit import tree
from npujit.dispatch.arguments import Call
from npujit.dispatch.function import Function
from npujit.inference.saved import graphs as graph_format
from npujit.lowering.builder import Builder, rewrite
from npujit.lowering.graph import interpreter
from npujit.lowering.graph.nodes import Graph, Node
from npujit.runtime.dtypes import NDArray, TensorType
from npujit.tracing import surroundings
from npujit.tracing.bind import Operand, Signature, tensor
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Tracer, active_trace


class TracedGraphs:
    """One graph for each declared batch size. They share their weights."""

    static_inputs: frozenset[str] = frozenset()

    def __init__(self, graphs: Iterable[Graph]) -> None:
        self.graphs = {tuple(graph.input_types): graph for graph in graphs}

    @property
    def node_count(self) -> int:
        return max(len(graph.nodes) for graph in self.graphs.values())

    def split(self) -> tuple[bytes, dict[str, NDArray]]:
        return graph_format.encode([*self.graphs.values()])

    @classmethod
    def join(cls, text: bytes, weights: dict[str, NDArray]) -> TracedGraphs:
        return cls(graph_format.decode(text, weights))

    def __call__(self, *inputs: Operand) -> tuple[Tensor, ...]:
        graph = self.graphs[tuple(TensorType(x.shape, x.dtype) for x in inputs)]
        trace = active_trace.get()
        if trace is None:
            return tuple(map(tensor, interpreter.evaluate(graph, [*map(np.asarray, inputs)])))
        results = trace.builder.inline(rewrite(graph, _surrounded), [*map(trace.node_of, inputs)])
        return tuple(Tracer(trace, node) for node in results)


def _surrounded(node: Node, build: Builder) -> Node:
    """The node as if it were traced here, inside the scopes, blocks and ranges that are open."""
    origin = node.origin._replace(
        name="/".join([*surroundings.scopes.get(), node.origin.name]),
        precision_blocks=(*surroundings.precision_blocks.get(), *node.origin.precision_blocks),
        ranges=(*surroundings.ranges.get(), *node.origin.ranges),
    )
    return build.append(dataclasses.replace(node, origin=origin))


def trace_alone(function: Callable[..., Sequence[Operand]], types: Sequence[TensorType]) -> Graph:
    """As `jit` would trace it: what surrounds the call is no part of the graph."""
    structure = tree.structure(([0] * len(types), {}))
    call = Call(structure, tuple(map(Signature, types)), static={}, static_keys={}, key=None)
    return Function(function, None).trace(call)[0]
