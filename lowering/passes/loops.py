"""Lowers scan and while_loop to the one loop that native code runs."""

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
    condition, fixed = node.attrs["condition"], node.attrs["fixed"]
    step = Builder()
    step.origin = node.origin
    step.parameter(INDEX)
    invariants = [step.parameter(arg.type) for arg in node.args[:fixed]]
    step.parameter(PREDICATE)
    carry = [step.parameter(arg.type) for arg in node.args[fixed:]]
    carry = step.inline(node.attrs["body"], invariants + carry)
    body = step.finish(step.inline(condition, invariants + carry) + carry)

    operands = [*node.args[:fixed], *build.inline(condition, node.args), *node.args[fixed:]]
    return build.results(build(ops.loop, *operands, body=body, fixed=fixed, count=None))[1:]


def _lower_scan(node: Node, build: Builder) -> list[Node]:
    """Scanned arrays become invariants that are sliced, and stacks carries that are updated."""
    fixed, carried, length = (node.attrs[name] for name in ("fixed", "carried", "length"))
    initial, scanned = [*node.args[fixed : fixed + carried]], node.args[fixed + carried :]
    initial += [build(ops.uninitialised, type=type) for type in node.types[carried:]]
    if length == 0:
        return initial

    step = Builder()
    step.origin = node.origin
    position, zero = step.parameter(INDEX), step.constant(0, INDEX.dtype)
    if node.attrs["reverse"]:
        position = step(ops.subtract, step.constant(length - 1, INDEX.dtype), position)

    def row_of(x: Node) -> Node:
        rest = x.shape[1:]
        row = step(ops.dynamic_slice, x, position, *[zero] * len(rest), sizes=(1, *rest))
        return step.reshape(row, rest)

    def with_row(stack: Node, row: Node) -> Node:
        update, starts = step.reshape(row, (1, *row.shape)), [zero] * len(row.shape)
        return step(ops.dynamic_update_slice, stack, update, position, *starts)

    invariants = [step.parameter(arg.type) for arg in node.args[:fixed]]
    rows = [row_of(step.parameter(arg.type)) for arg in scanned]
    carry = [step.parameter(value.type) for value in initial]
    results = step.inline(node.attrs["body"], invariants + carry[:carried] + rows)
    body = step.finish([*results[:carried], *map(with_row, carry[carried:], results[carried:])])

    operands = [*node.args[:fixed], *scanned, *initial]
    fixed += len(scanned)
    return build.results(build(ops.loop, *operands, body=body, fixed=fixed, count=length))
