"""Takes out of loops the work that is the same in every step, such as rounding and packing weights.

Tracing has done so for a scan's own ops; this pass also sees what precision and named ops add.
A constant operand moves the other way, into the body, where it folds and is packed once for good.
A graph comes in, and one with the same loops and lighter bodies goes out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from npujit.lowering.cpus import Cpu
from npujit.lowering.ir import ops
from npujit.lowering.ir.analysis import Analysis
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.ir.ops import narrow
from npujit.lowering.passes.dead_results import drop_dead_results
from npujit.lowering.passes.packing import packed
from npujit.lowering.passes.simplify import is_widening, simplify
from npujit.lowering.passes.sinking import sink_constants
from npujit.runtime.base import sizes

# None of these can fail, so running them for a loop of no steps changes nothing.
_MOVABLE = (Kind.ELEMENTWISE, Kind.VIEW, Kind.REDUCTION, Kind.CONTRACTION)
_MOVABLE_OPS = (ops.constant, ops.iota, ops.size, ops.pad, narrow.words)
_FEWEST_ROWS = 4  # a thinner product reads any layout at the speed of memory
_SMALLEST_PACKED = 2**10  # elements


def move_invariants(graph: Graph, cpu: Cpu) -> Graph:
    if all(node.op is not ops.loop for node in graph.walk()):
        return graph
    graph = sink_constants(graph, simplify)
    return drop_dead_results(rewrite(graph, lambda node, build: _hoist(node, cpu, build), ops.loop))


def _hoist(node: Node, cpu: Cpu, build: Builder) -> list[Node] | None:
    """Computes a loop's invariants before it, and passes them in as further fixed operands."""
    step_number, *inputs = node.attrs["body"].inputs
    fixed_inputs = ops.split_operands(node, inputs).fixed
    body = _with_packed_operands(node.attrs["body"], fixed_inputs, cpu)
    hoisted = _worth_hoisting(body, fixed_inputs)
    if not hoisted:
        return None
    before = Graph.pruned(body.nodes, fixed_inputs, hoisted)
    values = build.inline(before, ops.split_operands(node, node.args).fixed)
    parameters = {value: Builder().parameter(value.type) for value in hoisted}
    body = rewrite(body, lambda _, inner: parameters.get(inner.original))
    body = Graph.pruned(body.nodes, [step_number, *parameters.values(), *inputs], body.outputs)
    fixed = len(values) + len(fixed_inputs)
    return build.results(build.like(node, [*values, *node.args], body=body, fixed=fixed))


def _invariants(body: Graph, fixed_inputs: Sequence[Node], analysis: Analysis) -> dict[Node, int]:
    """Maps each invariant to the size of the largest operand of the loop that it is made from."""
    largest = {node: sizes.hint(node.type.size) for node in fixed_inputs}
    pinned = [node for node in body.nodes if node not in largest and not _is_movable(node)]
    varying = analysis.descendants(pinned)
    for node in body.nodes[len(body.inputs) :]:
        if node not in varying:
            largest[node] = max((largest[arg] for arg in node.args), default=0)
    return largest


def _is_movable(node: Node) -> bool:
    return node.op.kind in _MOVABLE or node.op in _MOVABLE_OPS


def _is_read_in_place(node: Node) -> bool:
    if node.op is ops.cast:
        return is_widening(node.args[0].dtype, node.dtype)
    return node.op.kind in (Kind.SOURCE, Kind.VIEW) or node.op is narrow.words


def _worth_hoisting(body: Graph, fixed_inputs: Sequence[Node]) -> list[Node]:
    """Returns the last invariants before the work that varies.

    One that is larger than its sources stays in the loop, where fusion never stores it.
    """
    analysis = Analysis(body)
    candidates = set()
    for node, source_size in _invariants(body, fixed_inputs, analysis).items():
        is_compact = node.op is ops.materialise or sizes.hint(node.type.size) <= source_size
        if source_size and is_compact and not _is_read_in_place(node):
            candidates.add(node)
    hoisted = candidates & analysis.ancestors(body.outputs, stopping_at=candidates)
    return [node for node in reversed(body.nodes) if node in hoisted]


def _with_packed_operands(body: Graph, fixed_inputs: Sequence[Node], cpu: Cpu) -> Graph:
    """Packs the invariant right operands of products, so that the packing can be hoisted."""
    invariants = _invariants(body, fixed_inputs, Analysis(body))

    def rule(node: Node, build: Builder) -> Node | None:
        a, b = node.args
        source_size = invariants.get(build.original.args[1], 0)
        rows = sizes.hint(math.prod(a.shape[:-1]) // math.prod(b.shape[:-2]))
        is_wide = sizes.hint(b.shape[-1]) >= cpu.panel_width(b.dtype.itemsize)
        is_large = _SMALLEST_PACKED <= sizes.hint(b.type.size) <= source_size
        if build.original in invariants or not (is_wide and is_large and rows >= _FEWEST_ROWS):
            return None
        return build(ops.matmul, a, packed(b, cpu, build))

    return rewrite(body, rule, ops.matmul)
