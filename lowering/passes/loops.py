"""Lowers loops. A graph with `scan` and `while_loop` comes in, and one with `loop` goes out."""

from __future__ import annotations

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.ops.control import INDEX, PREDICATE


def lower_loops(graph: Graph) -> Graph:
    rules = {ops.scan: _lower_scan, ops.while_loop: _lower_while}
    return rewrite(
        graph, lambda node, build: rules[node.op](node, build) if node.op in rules else None
    )


def _lower_while(node: Node, build: Builder) -> list[Node]:
    """The condition becomes the first carry: tested once before the loop, then after each step."""
    condition = node.attrs["condition"]
    fixed, initial, _ = ops.split_operands(node, node.args)
    step = Builder()
    step.origin = node.origin
    step.parameter(INDEX)
    invariants = [step.parameter(arg.type) for arg in fixed]
    step.parameter(PREDICATE)
    carry = [step.parameter(arg.type) for arg in initial]
    carry = step.inline(node.attrs["body"], invariants + carry)
    body = step.finish(step.inline(condition, invariants + carry) + carry)

    operands = [*fixed, *build.inline(condition, node.args), *initial]
    return build.results(build(ops.loop, *operands, body=body, fixed=len(fixed), count=None))[1:]


def _lower_scan(node: Node, build: Builder) -> list[Node]:
    """Scanned arrays become invariants that are sliced. Stacked results become carries."""
    fixed, carries, scanned = ops.split_operands(node, node.args)
    carried, length = len(carries), node.attrs["length"]
    stacks = [build(ops.uninitialised, type=type) for type in node.types[carried:]]
    initial = [*carries, *stacks]
    if length == 0:
        return initial

    step = Builder()
    step.origin = node.origin
    position, zero = step.parameter(INDEX), step.constant(0, INDEX.dtype)
    if node.attrs["reverse"]:
        position = step(ops.subtract, step.size(length - 1), position)

    def row_of(x: Node) -> Node:
        rest = x.shape[1:]
        row = step(ops.dynamic_slice, x, position, *[zero] * len(rest), sizes=(1, *rest))
        return step.reshape(row, rest)

    def with_row(stack: Node, row: Node) -> Node:
        update, starts = step.reshape(row, (1, *row.shape)), [zero] * len(row.shape)
        return step(ops.dynamic_update_slice, stack, update, position, *starts)

    invariants = [step.parameter(arg.type) for arg in fixed]
    rows = [row_of(step.parameter(arg.type)) for arg in scanned]
    carry = [step.parameter(value.type) for value in initial]
    results = step.inline(node.attrs["body"], invariants + carry[:carried] + rows)
    body = step.finish([*results[:carried], *map(with_row, carry[carried:], results[carried:])])

    fixed = [*fixed, *scanned]
    loop = build(ops.loop, *fixed, *initial, body=body, fixed=len(fixed), count=length)
    return build.results(loop)
