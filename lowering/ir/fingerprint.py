"""Names a graph by all that can change its compiled program. A graph goes in, a hash comes out.

The hash covers ops, edges, attributes, types and the content of constants. It also covers origins,
since op names and precision blocks change the numerics, and errors and profiles show the lines.
"""

from __future__ import annotations

import functools
from typing import Any

import xxhash

from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph
from npujit.runtime.cache.records import spell


def fingerprint(graph: Graph, *, covers_origins: bool = True) -> str:
    """Returns a hash that is the same in every process."""
    # Many nodes share an origin, a type or a body.
    spell_once = functools.cache(spell)

    def of_attribute(value: Any) -> str:
        if isinstance(value, Graph):
            return of_graph(value)
        if isinstance(value, Constant):
            return value.key
        if type(value) is tuple:
            return f"({','.join(map(of_attribute, value))})"
        return spell(value)

    @functools.cache
    def of_graph(graph: Graph) -> str:
        position = {node: number for number, node in enumerate(graph.nodes)}
        digest = xxhash.xxh3_128()
        for node in graph.nodes:
            operands = [position[arg] for arg in node.args]
            attributes = {name: of_attribute(value) for name, value in node.attrs.items()}
            # An input's line is that of the call, and one program serves calls from any line.
            is_input = position[node] < len(graph.inputs)
            place = node.origin._replace(source=None) if is_input else node.origin
            origin = spell_once(place) if covers_origins else ""
            types = spell_once(node.types)
            digest.update(f"{node.op.name} {operands} {attributes} {types} {origin}\n".encode())
        inputs = [position[node] for node in graph.inputs]
        outputs = [position[node] for node in graph.outputs]
        digest.update(f"{inputs} -> {outputs}".encode())
        return digest.hexdigest()

    return of_graph(graph)
