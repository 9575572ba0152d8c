"""Keeps a function as the graphs that it traced to, so that it needs no Python to run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType

import numpy as np

from npujit.lowering.ir import interpreter
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Origin
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.saved import graphs as graph_format
from npujit.tracing import trace_context
from npujit.tracing.bind import tensor
from npujit.tracing.tensor import Operand, Tensor
from npujit.tracing.trace import Tracer
from npujit.tracing.trace_context import active_trace
from npujit.transforms.custom import without_derivative
from npujit.transforms.graphs import with_origins

_NOT_DIFFERENTIABLE = "DataWithoutGradient"  # the op type of such a graph's inputs, which is saved
_RULES_ARE_LOST = (
    "This model cannot be differentiated: it was exported from a function that uses custom_vjp or "
    "custom_jvp, and a model holds no such rules. Differentiate the function itself, or export its "
    "gradient."
)


class TracedGraphs:
    """There is one graph for each declared batch size. They share their weights."""

    kind = "traced"
    constants: Mapping[str, NDArray] = MappingProxyType({})
    static_inputs: frozenset[str] = frozenset()
    defaults: frozenset[str] = frozenset()
    is_random = False

    def __init__(self, graphs: Iterable[Graph]) -> None:
        self.graphs = {tuple(graph.input_types): graph for graph in graphs}

    @property
    def node_count(self) -> int:
        return max(len(graph.nodes) for graph in self.graphs.values())

    def ops(self) -> Iterator[Origin]:
        for graph in self.graphs.values():
            yield from (node.origin for node in graph.walk() if node.args)

    def split(self) -> tuple[bytes, dict[str, NDArray]]:
        return graph_format.encode([*self.graphs.values()])

    @classmethod
    def join(cls, text: bytes, weights: dict[str, NDArray]) -> TracedGraphs:
        return cls(graph_format.decode(text, weights))

    def __call__(self, *inputs: Operand, draw: None = None) -> tuple[Tensor, ...]:
        graph = self.graphs[tuple(TensorType(x.shape, x.dtype) for x in inputs)]
        trace = active_trace.get()
        if trace is None:
            return tuple(map(tensor, interpreter.evaluate(graph, [*map(np.asarray, inputs)])))
        operands = [*map(trace.node_of, inputs)]
        nodes = trace.builder.inline(with_origins(graph, _surrounded), operands)
        results = [Tracer(trace, node) for node in nodes]
        if any(node.origin.op_type == _NOT_DIFFERENTIABLE for node in graph.inputs):
            return tuple(without_derivative(results, inputs, _RULES_ARE_LOST))
        return tuple(results)


def not_differentiable(graph: Graph) -> Graph:
    """Marks a graph whose function had custom derivative rules, which a model does not hold."""
    build = Builder()
    for node in graph.inputs:
        build.origin = node.origin._replace(op_type=_NOT_DIFFERENTIABLE)
        build.parameter(node.type)
    return build.finish(build.inline(graph, build.inputs))


def _surrounded(origin: Origin) -> Origin:
    """Returns the origin as if it were traced here, inside the open scopes, blocks and ranges."""
    return origin._replace(
        name="/".join([*trace_context.scopes.get(), origin.name]),
        precision_blocks=(*trace_context.precision_blocks.get(), *origin.precision_blocks),
        ranges=(*trace_context.ranges.get(), *origin.ranges),
    )
