"""Puts other sizes into a graph. A graph with symbols comes in, and a copy goes out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph, Node
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import INT64
from npujit.runtime.base.sizes import Size
from npujit.runtime.base.sizes.polynomials import Atom, Polynomial


def at_sizes(graph: Graph, values: Sequence[int]) -> Graph:
    """Returns the static graph of one call. Its sizes must pass the guards of the trace."""
    return _mapped(graph, functools.partial(sizes.evaluate, values=values)) if values else graph


def last_position(polynomial: Polynomial) -> int:
    """Returns the position of the symbol that is the last of its own to get a value."""
    return max((symbol.position for symbol in polynomial.symbols()), default=-1)


def substituted(graph: Graph, replacements: Mapping[Atom, Polynomial]) -> Graph:
    if not replacements:
        return graph
    return _mapped(graph, functools.partial(sizes.substitute, replacements=replacements))


def sizes_in(graph: Graph) -> list[Size]:
    """Returns each distinct symbolic size in the graph's types and attributes."""
    found = (sizes.found_in((node.types, *node.attrs.values())) for node in graph.walk())
    return [*{size.cache_key: size for each in found for size in each}.values()]


def _mapped(graph: Graph, replace: Callable[[Any], Any]) -> Graph:
    def of_attribute(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(of_attribute, value))
        return of_graph(value) if isinstance(value, Graph) else replace(value)

    @functools.cache
    def of_graph(graph: Graph) -> Graph:
        copies: dict[Node, Node] = {}
        for node in graph.nodes:
            op, attrs = node.op, {name: of_attribute(each) for name, each in node.attrs.items()}
            if op is ops.size and not sizes.is_symbolic(attrs["value"]):
                op, attrs = ops.constant, {"value": Constant.of(np.array(attrs["value"], INT64))}
            args = tuple(copies[arg] for arg in node.args)
            copies[node] = Node(op, args, attrs, replace(node.types), node.origin)
        inputs = tuple(copies[node] for node in graph.inputs)
        return Graph(tuple(copies.values()), inputs, tuple(copies[n] for n in graph.outputs))

    return of_graph(graph)
