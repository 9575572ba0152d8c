"""Runs a graph on NumPy. A graph and arrays come in, and arrays go out.

Eager mode, constant folding and the tests use it. A jitted call never does.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npujit.lowering.ir.graph import Graph, Node, Op
from npujit.runtime.base.dtypes import NDArray


def apply(op: Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    """Returns the op's one result as an array, or any other number of results as a list."""
    with np.errstate(all="ignore"):
        result = op.reference(*operands, **attrs)
    if isinstance(result, list):
        return result[0] if len(result) == 1 else result
    return np.asarray(result)


def evaluate(graph: Graph, arguments: Sequence[NDArray]) -> list[NDArray]:
    values: dict[Node, Any] = dict(zip(graph.inputs, arguments, strict=True))
    last_user = {arg: node for node in graph.nodes for arg in node.args}
    outputs = set(graph.outputs)
    for node in graph.nodes[len(graph.inputs) :]:
        values[node] = apply(node.op, [values[arg] for arg in node.args], node.attrs)
        for arg in set(node.args) - outputs:
            if last_user[arg] is node:
                del values[arg]
    return [values[node] for node in graph.outputs]
