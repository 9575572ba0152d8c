"""Groups the ops that play the same part in the repeated layers of a model.

A graph and some of its ops come in, and lists of the ops that are alike go out. Names are no guide,
since many exporters only number the ops. Two ops are alike if their neighbourhoods are.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Mapping

from npujit.lowering.ir.analysis import Analysis
from npujit.lowering.ir.graph import Graph, Node

# A wider neighbourhood tells more parts apart, but also sets the first and last layers apart.
_RADIUS = 2


def labels(graph: Graph, analysis: Analysis) -> dict[Node, int]:
    """Returns a number for each node, by Weisfeiler and Lehman's refinement."""
    users = {node: analysis.users(node) for node in graph.walk()}
    label = _numbered({node: (node.op, node.origin.op_type, node.types) for node in users})
    for _ in range(_RADIUS):
        neighbourhoods: dict[Node, Hashable] = {}
        for node, readers in users.items():
            operands = tuple(label[operand] for operand in node.args)
            neighbourhoods[node] = label[node], operands, frozenset(label[x] for x in readers)
        label = _numbered(neighbourhoods)
    return label


def _numbered(keys: Mapping[Node, Hashable]) -> dict[Node, int]:
    numbers: dict[Hashable, int] = {}
    return {node: numbers.setdefault(key, len(numbers)) for node, key in keys.items()}


def grouped(nodes: Iterable[Node], label: Mapping[Node, int]) -> list[list[Node]]:
    kinds = collections.defaultdict(list)
    for node in nodes:
        kinds[label[node]].append(node)
    return [*kinds.values()]
