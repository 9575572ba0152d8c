"""Drops the results of loops and branches that nothing reads, with the work that only they need.

A graph comes in, and one whose loops and branches have fewer operands and results goes out.
Derivatives leave many: a loss ignores most of what a scan stacks, and a gradient ignores the loss.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Node


class _Kept(NamedTuple):
    """The positions of what remains of a loop or a branch, and its changed attributes."""

    operands: Sequence[int]
    results: Sequence[int]
    attrs: dict[str, Any]


def drop_dead_results(graph: Graph) -> Graph:
    has_any = any(node.op in _TRIM for node in graph.nodes)
    return _for_outputs(graph, range(len(graph.outputs))) if has_any else graph


def _for_outputs(graph: Graph, places: Iterable[int]) -> Graph:
    """Returns the graph with only those outputs, and all of its inputs."""
    outputs = [graph.outputs[place] for place in places]
    live, kept = set(outputs), {}
    read: dict[Node, set[int]] = collections.defaultdict(set)
    for node in reversed(graph.nodes):
        if node in live and node.op in _TRIM:
            kept[node] = _TRIM[node.op](node, read[node] or {0})
            live.update(node.args[place] for place in kept[node].operands)
        elif node in live:
            live.update(node.args)
            if node.op is ops.result:
                read[node.args[0]].add(node.attrs["position"])

    build, values = Builder(), {node: node for node in graph.inputs}
    build.inputs = [*graph.inputs]
    results: dict[Node, dict[int, Node]] = {}
    for node in graph.nodes:
        if node in values or node not in live:
            continue
        build.origin = node.origin
        if node in kept:
            operands, places, attrs = kept[node]
            new = build.like(node, [values[node.args[place]] for place in operands], **attrs)
            values[node], results[node] = new, dict(zip(places, build.results(new), strict=True))
        elif node.op is ops.result and node.args[0] in kept:
            values[node] = results[node.args[0]][node.attrs["position"]]
        else:
            values[node] = build.like(node, [values[arg] for arg in node.args])
    return build.finish([values[node] for node in outputs])


def _inputs_read(graph: Graph) -> set[int]:
    read = graph.nodes_read()
    return {place for place, node in enumerate(graph.inputs) if node in read}


def _with_inputs(graph: Graph, places: Iterable[int]) -> Graph:
    return Graph.pruned(graph.nodes, [graph.inputs[place] for place in places], graph.outputs)


def _trim_switch(node: Node, wanted: set[int]) -> _Kept:
    branches = [_for_outputs(branch, sorted(wanted)) for branch in node.attrs["branches"]]
    inputs = sorted(set().union(*map(_inputs_read, branches)))
    attrs = {"branches": tuple(_with_inputs(branch, inputs) for branch in branches)}
    return _Kept([0, *(place + 1 for place in inputs)], sorted(wanted), attrs)


def _trim_loop(node: Node, wanted: set[int]) -> _Kept:
    """A carry that a needed one reads is needed too, as is the condition where there is one."""
    fixed, carries, _ = ops.split_operands(node, range(len(node.args)))
    needed = wanted if node.attrs["count"] is not None else wanted | {0}
    while True:
        body = _for_outputs(node.attrs["body"], sorted(needed))
        read = {place - 1 for place in _inputs_read(body)}  # input 0 is the step's number
        carries_read = {number for number, place in enumerate(carries) if place in read}
        if carries_read <= needed:
            break
        needed |= carries_read
    invariants = [place for place in fixed if place in read]
    operands = [*invariants, *(carries[number] for number in sorted(needed))]
    body = _with_inputs(body, [0, *(place + 1 for place in operands)])
    return _Kept(operands, sorted(needed), {"body": body, "fixed": len(invariants)})


_TRIM = {ops.switch: _trim_switch, ops.loop: _trim_loop}
