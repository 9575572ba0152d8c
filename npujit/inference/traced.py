"""Keeps a function as the graphs that it traced to, so that it needs no Python to run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType

import numpy as np

from npujit.lowering.ir import interpreter, ops, specialising
from npujit.lowering.ir.graph import Graph, Node, Origin
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.base.errors import ShapeError
from npujit.runtime.base.sizes import Guard
from npujit.runtime.base.sizes.polynomials import Atom, Polynomial
from npujit.runtime.base.sizes.size import of, polynomial_of
from npujit.saved import graphs as graph_format
from npujit.saved.domains import Axes, Domain, symbols_of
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
    """There is one graph for each declared batch size or, with `axes`, for each domain of sizes.

    They share their weights.
    """

    kind = "traced"
    constants: Mapping[str, NDArray] = MappingProxyType({})
    static_inputs: frozenset[str] = frozenset()
    defaults: frozenset[str] = frozenset()
    is_random = False

    def __init__(
        self, graphs: Iterable[Graph], axes: Axes = (), domains: Sequence[Domain] = ()
    ) -> None:
        self.graphs, self.axes, self.domains = [*graphs], axes, domains

    @property
    def node_count(self) -> int:
        return max(len(graph.nodes) for graph in self.graphs)

    def ops(self) -> Iterator[Origin]:
        for graph in self.graphs:
            yield from (node.origin for node in graph.walk() if node.args)

    def split(self) -> tuple[bytes, dict[str, NDArray]]:
        return graph_format.encode(self.graphs, self.axes, self.domains)

    @classmethod
    def join(cls, text: bytes, weights: dict[str, NDArray]) -> TracedGraphs:
        return cls(*graph_format.decode(text, weights))

    def __call__(self, *inputs: Operand, draw: None = None) -> tuple[Tensor, ...]:
        types = [TensorType(x.shape, x.dtype) for x in inputs]
        candidates = [self._at_sizes_of(types)] if self.axes else self.graphs
        graph = next((each for each in candidates if each.input_types == types), None)
        if graph is None:
            raise ShapeError(f"This model was not exported for ({', '.join(map(str, types))}).")
        trace = active_trace.get()
        if trace is None:
            return tuple(map(tensor, interpreter.evaluate(graph, [*map(np.asarray, inputs)])))
        operands = [*map(trace.node_of, inputs)]
        nodes = trace.builder.inline(with_origins(graph, _surrounded), operands)
        results = [Tracer(trace, node) for node in nodes]
        if any(node.origin.op_type == _NOT_DIFFERENTIABLE for node in graph.inputs):
            return tuple(without_derivative(results, inputs, _RULES_ARE_LOST))
        return tuple(results)

    def _at_sizes_of(self, types: Sequence[TensorType]) -> Graph:
        """Returns the graph that serves these inputs, in terms of their own sizes or symbols."""
        given: dict[str | None, int] = {}
        for names, type in zip(self.axes, types, strict=True):
            given = dict(zip(names, type.shape, strict=False)) | given
        symbols = symbols_of(self.axes)
        replacements: dict[Atom, Polynomial] = {s: polynomial_of(given[s.name]) for s in symbols}

        def holds(guard: Guard) -> bool:
            size = of(guard.polynomial.substitute(replacements))
            return size >= 0 if guard.relation == ">=" else (size == 0) == (guard.relation == "==")

        failures = []
        for graph, domain in zip(self.graphs, self.domains, strict=True):
            numbered = enumerate(domain.conditions(symbols))
            failure = next(((number, g) for number, g in numbered if not holds(g)), None)
            if failure is None:
                return specialising.substituted(graph, replacements)
            failures.append(failure)
        _, guard = max(failures, key=lambda failure: failure[0])
        present = sizes.guards.active.get()
        extents = tuple(given[symbol.name] for symbol in symbols)
        extents = sizes.evaluate(extents, present.values) if present else extents
        listed = ", ".join(f"{s} = {n}" for s, n in zip(symbols, extents, strict=True))
        raise ShapeError(
            f"This model has no graph for {listed}: the nearest one needs {guard}. Either the "
            "function fails at these sizes, or export did not try them. If they are right, export "
            "it with examples of these sizes."
        )


def not_differentiable(graph: Graph) -> Graph:
    """Marks a graph whose function had custom derivative rules, which a model does not hold."""
    copies: dict[Node, Node] = {}
    for node in graph.nodes:
        origin = node.origin
        if node.op is ops.parameter:
            origin = origin._replace(op_type=_NOT_DIFFERENTIABLE)
        copies[node] = Node(
            node.op, tuple(copies[x] for x in node.args), node.attrs, node.types, origin
        )
    inputs, outputs = ([copies[node] for node in part] for part in (graph.inputs, graph.outputs))
    return Graph.pruned([*copies.values()], inputs, outputs)


def _surrounded(origin: Origin) -> Origin:
    """Returns the origin as if it were traced here, inside the open scopes, blocks and ranges."""
    return origin._replace(
        name="/".join([*trace_context.scopes.get(), origin.name]),
        precision_blocks=(*trace_context.precision_blocks.get(), *origin.precision_blocks),
        ranges=(*trace_context.ranges.get(), *origin.ranges),
    )
