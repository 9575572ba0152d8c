"""Takes out of loops the work that is the same in every step, such as rounding and packing weights.

Tracing has done so for a scan's own ops; this pass also sees what precision and named ops add.
A constant operand moves the other way, into the body, where it folds and is packed once for good.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from npujit.lowering.cpus import Cpu
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.passes.dead_results import drop_dead_results
from npujit.lowering.passes.packing import packed
from npujit.lowering.passes.simplify import is_widening, simplify

# None of these can fail, so running them for a loop of no steps changes nothing.
_MOVABLE = (Kind.ELEMENTWISE, Kind.VIEW, Kind.REDUCTION, Kind.CONTRACTION)
_FEWEST_ROWS = 4  # a thinner product reads any layout at the speed of memory
_SMALLEST_PACKED = 2**10  # elements


def move_invariants(graph: Graph, cpu: Cpu) -> Graph:
    if all(node.op is not ops.loop for node in graph.walk()):
        return graph
    return drop_dead_results(
        rewrite(_sink(graph), lambda node, build: _hoist(node, cpu, build), ops.loop)
    )


def _sink(graph: Graph) -> Graph:
    def rule(node: Node, build: Builder) -> list[Node] | None:
        body, fixed = node.attrs["body"], node.args[: node.attrs["fixed"]]
        if all(arg.op is not ops.constant for arg in fixed):
            return None
        inner = Builder()
        inner.inputs, inner.origin = [*body.inputs], node.origin
        args = [*body.inputs]
        for place, arg in enumerate(fixed, 1):  # input 0 is the step's number
            if arg.op is ops.constant:
                args[place] = inner.like(arg, [])
        body = _sink(simplify(inner.finish(inner.inline(body, args))))
        return build.results(build.like(node, node.args, body=body))

    return rewrite(graph, rule, ops.loop)


def _hoist(node: Node, cpu: Cpu, build: Builder) -> list[Node] | None:
    fixed = node.attrs["fixed"]
    body = _with_packed_operands(node.attrs["body"], fixed, cpu)
    if not (hoisted := _worth_hoisting(body, _invariants(body, fixed))):
        return None
    before = Graph.pruned(body.nodes, body.inputs[1 : 1 + fixed], hoisted)
    values = build.inline(before, node.args[:fixed])
    parameters = {value: Builder().parameter(value.type) for value in hoisted}
    body = rewrite(body, lambda _, inner: parameters.get(inner.original))
    inputs = [body.inputs[0], *parameters.values(), *body.inputs[1:]]
    body = Graph.pruned(body.nodes, inputs, body.outputs)
    return build.results(
        build.like(node, [*values, *node.args], body=body, fixed=len(values) + fixed)
    )


def _invariants(body: Graph, fixed: int) -> dict[Node, int]:
    """Each with the size of the largest operand of the loop that it is made from."""
    found = {node: node.type.size for node in body.inputs[1 : 1 + fixed]}
    for node in body.nodes:
        is_movable = node.op.kind in _MOVABLE or node.op in (ops.constant, ops.iota, ops.pad)
        if is_movable and all(arg in found for arg in node.args):
            found[node] = max((found[arg] for arg in node.args), default=0)
    return found


def _is_read_in_place(node: Node) -> bool:
    if node.op is ops.cast:
        return is_widening(node.args[0].dtype, node.dtype)
    return node.op.kind in (Kind.SOURCE, Kind.VIEW)


def _worth_hoisting(body: Graph, invariants: Mapping[Node, int]) -> Sequence[Node]:
    """The last invariants before the work that varies, but none that only fusion keeps small."""
    wanted = {*body.outputs}
    hoisted = []
    for node in reversed(body.nodes):
        if node not in wanted:
            continue
        is_compact = node.op is ops.materialise or node.type.size <= invariants.get(node, -1)
        if invariants.get(node) and is_compact and not _is_read_in_place(node):
            hoisted.append(node)
        else:
            wanted.update(node.args)
    return hoisted


def _with_packed_operands(body: Graph, fixed: int, cpu: Cpu) -> Graph:
    invariants = _invariants(body, fixed)

    def rule(node: Node, build: Builder) -> Node | None:
        (a, b), source_size = node.args, invariants.get(build.original.args[1], 0)
        rows = math.prod(a.shape[:-1]) // math.prod(b.shape[:-2])
        is_wide = b.shape[-1] >= cpu.panel_width(b.dtype.itemsize)
        is_large = _SMALLEST_PACKED <= b.type.size <= source_size
        if build.original in invariants or not (is_wide and is_large and rows >= _FEWEST_ROWS):
            return None
        return build(ops.matmul, a, packed(b, cpu, build))

    return rewrite(body, rule, ops.matmul)
