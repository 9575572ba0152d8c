"""Finds which results depend on which operands, also through branches and around loops.

A node or a graph comes in, and a set of operand positions goes out for each result.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import NamedTuple, TypeAlias

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.meshes import shard_map
from npujit.runtime.base import dtypes
from npujit.transforms.graphs import Mask, custom_gradient, steps
from npujit.transforms.rules import NO_DERIVATIVE

Sources: TypeAlias = frozenset[int]  # positions among the operands or inputs


class Flow(enum.Enum):
    VALUES = enum.auto()
    DERIVATIVES = enum.auto()


_known: weakref.WeakKeyDictionary[Graph, dict[Flow, list[Sources]]] = weakref.WeakKeyDictionary()


def _union(sets: Iterable[Sources]) -> Sources:
    return frozenset().union(*sets)


def of_outputs(graph: Graph, flow: Flow) -> list[Sources]:
    known = _known.setdefault(graph, {})
    if flow not in known:
        sources = {node: frozenset([place]) for place, node in enumerate(graph.inputs)}
        for node, results in steps(graph):
            for result, operands in zip(results, of_results(node, flow), strict=True):
                sources[result] = _union(sources[node.args[place]] for place in operands)
        known[flow] = [sources[node] for node in graph.outputs]
    return known[flow]


def of_results(node: Node, flow: Flow) -> list[Sources]:
    if flow is Flow.VALUES:
        return _through(node, flow)
    return [
        sources if dtypes.is_inexact(type.dtype) and node.op not in NO_DERIVATIVE else frozenset()
        for sources, type in zip(_through(node, flow), node.types, strict=True)
    ]


def _through(node: Node, flow: Flow) -> list[Sources]:
    attrs, operands = node.attrs, range(len(node.args))
    if node.op in (ops.named, shard_map):
        return of_outputs(attrs["body"], flow)
    if node.op is ops.switch:
        by_result = zip(*(of_outputs(branch, flow) for branch in attrs["branches"]), strict=True)
        return [frozenset([0, *(place + 1 for place in _union(each))]) for each in by_result]
    if node.op in (ops.scan, ops.while_loop):
        return _around_loop(node, flow)
    if node.op is custom_gradient and flow is Flow.DERIVATIVES:
        operands = operands[attrs["results"] :][: attrs["arguments"] + attrs["closed_over"]]
    return [frozenset(operands)] * len(node.types)


def carry_places(node: Node) -> Sequence[int]:
    """Returns where a loop's carry stands among its operands. Other ops have none."""
    if node.op not in (ops.scan, ops.while_loop):
        return ()
    return ops.split_operands(node, range(len(node.args))).carried


def _around_loop(node: Node, flow: Flow) -> list[Sources]:
    one_step, carry = of_outputs(node.attrs["body"], flow), carry_places(node)
    # How often a while_loop runs bears on all of its results.
    always = _union(of_outputs(node.attrs["condition"], flow) if "condition" in node.attrs else [])

    def closed(sources: Sources) -> Sources:
        found, new = sources, sources
        while new:
            new = _union(one_step[carry.index(place)] for place in new if place in carry) - found
            found |= new
        return found

    starts = [*(frozenset([place]) for place in carry), *one_step[len(carry) :]]
    return [closed(start | always) for start in starts]


def reached(sources: Sequence[Sources], marked: Mask) -> list[bool]:
    return [any(marked[place] for place in each) for each in sources]


class Step(NamedTuple):
    """An op of a graph that is being differentiated.

    The masks pick the operands and results that lie on a path from a varied input to a useful
    output. A loop's carry that is on one is picked on both sides.
    """

    node: Node
    results: list[Node]
    varied: Mask
    useful: Mask


def activity(graph: Graph, varied_inputs: Mask, useful_outputs: Mask) -> list[Step]:
    varied, walked = set(compress(graph.inputs, varied_inputs)), []
    for node, results in steps(graph):
        marked = [arg in varied for arg in node.args]
        sources = (
            of_results(node, Flow.DERIVATIVES) if any(marked) else [frozenset()] * len(results)
        )
        varied.update(compress(results, reached(sources, marked)))
        walked.append((node, results, sources))

    active, found = varied.intersection(compress(graph.outputs, useful_outputs)), []
    for node, results, sources in reversed(walked):
        useful = [result in active for result in results]
        needed = _union(compress(sources, useful))
        operands = [place in needed and arg in varied for place, arg in enumerate(node.args)]
        active.update(compress(node.args, operands))
        for k, place in enumerate(carry_places(node)):
            operands[place] = useful[k] = place in needed and results[k] in varied
        found.append(Step(node, results, operands, useful))
    return found[::-1]
