"""Finds the mesh axes along which each value of a `shard_map` differs between ranks.

A body and the axes of its inputs come in. Out come the axes of its values, or the body with a
`vary` wherever a shared value meets a rank's own. The gradient of `vary` sums over the ranks.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

from npujit.lowering.ir import collectives, ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.ir.meshes import Layout
from npujit.runtime.base import dtypes
from npujit.transforms.graphs import custom_gradient

Axes: TypeAlias = frozenset[str]
NO_AXES: Axes = frozenset()


def union(sets: Sequence[Axes]) -> Axes:
    return NO_AXES.union(*sets)


class Variation:
    """By default it follows JAX's types, which decide the gradients.

    With `of_values` it says whether the values can really differ, which those of an `all_gather`
    or of a `vary` cannot.
    """

    def __init__(self, *, of_values: bool = False) -> None:
        self._of_values = of_values

    def of_graph(self, graph: Graph, inputs: Sequence[Axes]) -> dict[Node, list[Axes]]:
        """Returns the axes of each result of each node."""
        found = {node: [axes] for node, axes in zip(graph.inputs, inputs, strict=True)}
        for node in graph.nodes[len(inputs) :]:
            found[node] = self.of_node(node, found)
        return found

    def of_outputs(self, graph: Graph, inputs: Sequence[Axes]) -> list[Axes]:
        found = self.of_graph(graph, inputs)
        return [found[node][0] for node in graph.outputs]

    def of_node(self, node: Node, found: dict[Node, list[Axes]]) -> list[Axes]:
        if node.op is ops.result:
            return [found[node.args[0]][node.attrs["position"]]]
        operands = [found[arg][0] for arg in node.args]
        if node.op.kind is Kind.COLLECTIVE:
            return [self._of_collective(node, operands[0])]
        if node.op is custom_gradient:
            return operands[: len(node.types)]
        if node.op is ops.switch:
            index, *inputs = operands
            arms = [self.of_outputs(branch, inputs) for branch in node.attrs["branches"]]
            return [union([index, *result]) for result in zip(*arms, strict=True)]
        if node.op in (ops.scan, ops.while_loop):
            settled = self.in_loop(node, operands)
            carry = ops.split_operands(node, settled).carried
            return [*carry, *self.of_outputs(node.attrs["body"], settled)[len(carry) :]]
        return [union(operands)] * len(node.types)

    def _of_collective(self, node: Node, operand: Axes) -> Axes:
        axes = frozenset(node.attrs["axes"])
        if node.op is collectives.vary and self._of_values:
            return operand
        if "subgroups" in node.attrs:
            return operand | axes
        is_gathered = node.op is collectives.all_gather and self._of_values
        return (
            operand - axes if is_gathered or node.op is collectives.all_reduce else operand | axes
        )

    def in_loop(self, node: Node, operands: Sequence[Axes]) -> list[Axes]:
        """Returns the axes of a loop's operands, once its carry has stopped gaining any."""
        fixed, carry, scanned = ops.split_operands(node, operands)
        while True:
            inputs = [*fixed, *carry, *scanned]
            test = node.attrs.get("condition")
            steering = union(self.of_outputs(test, inputs)) if test else NO_AXES
            returned = self.of_outputs(node.attrs["body"], inputs)
            grown = [old | new | steering for old, new in zip(carry, returned, strict=False)]
            if grown == [*carry]:
                return inputs
            carry = grown


def made_explicit(
    graph: Graph, mesh: Layout, inputs: Sequence[Axes], outputs: Sequence[Axes] = ()
) -> Graph:
    """Returns the graph in which all operands of an op vary alike, and outputs along `outputs`."""
    types, build = Variation(), Builder()
    found = types.of_graph(graph, inputs)
    build.inputs = [*graph.inputs]
    copies = {node: node for node in graph.inputs}

    @functools.cache
    def varied(old: Node, wanted: Axes) -> Node:
        """A view is made anew, so that the gradient sums over the ranks where it is smallest."""
        missing = mesh.in_order(wanted - found[old][0])
        if not missing or len(old.types) != 1 or not dtypes.is_inexact(old.dtype):
            return copies[old]
        if old.op.kind is Kind.VIEW:
            source = varied(old.args[0], wanted)
            return build.append(Node(old.op, (source,), old.attrs, old.types, old.origin))
        return build(collectives.vary, copies[old], axes=missing, size=mesh.size_of(missing))

    for node in graph.nodes[len(inputs) :]:
        build.origin, attrs = node.origin, dict(node.attrs)
        operands = [found[arg][0] if found[arg] else NO_AXES for arg in node.args]
        if node.op is collectives.vary and len(node.args) == 1:
            copies[node] = varied(node.args[0], found[node][0])
            continue
        if node.op.kind is Kind.COLLECTIVE:
            wanted = [frozenset(attrs["axes"])] * len(operands)
        elif node.op is custom_gradient:
            wanted = _of_custom_operands(node, operands)
        elif node.op is ops.switch:
            wanted = [operands[0] | axes for axes in operands]
            arms = [made_explicit(arm, mesh, wanted[1:], found[node]) for arm in attrs["branches"]]
            attrs["branches"] = tuple(arms)
        elif node.op in (ops.scan, ops.while_loop):
            wanted = types.in_loop(node, operands)
            attrs["body"] = made_explicit(attrs["body"], mesh, wanted, found[node])
        else:
            wanted = [union(operands)] * len(operands)
        args = tuple(map(varied, node.args, wanted))
        copies[node] = build.append(Node(node.op, args, attrs, node.types, node.origin))
    ends = [*outputs, *[NO_AXES] * (len(graph.outputs) - len(outputs))]
    return build.finish([*map(varied, graph.outputs, ends)])


def _of_custom_operands(node: Node, operands: Sequence[Axes]) -> list[Axes]:
    """An argument varies as the cotangent does that the user's rule returns for it."""
    count = node.attrs["results"]
    end = count + node.attrs["arguments"]
    given = [*operands[:count], *operands[end + node.attrs["closed_over"] :]]
    cotangents = Variation().of_outputs(node.attrs["backward"], given)
    return [*operands[:count], *cotangents, *operands[end:]]
