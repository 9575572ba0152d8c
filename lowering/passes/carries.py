"""Takes out of a loop's steps the work that only serves to carry values.

A graph with `loop` ops comes in. In the one that goes out, counters are computed from the step's
number, and a carry that a policy narrows at each step's start and widens at its end stays narrow.
"""

from __future__ import annotations

from npujit.lowering.ir import ops
from npujit.lowering.ir.analysis import Analysis
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.ops.control import INDEX
from npujit.lowering.passes.simplify import is_widening
from npujit.runtime.base import dtypes, sizes


def lighten_carries(graph: Graph) -> Graph:
    if all(node.op is not ops.loop for node in graph.walk()):
        return graph
    return rewrite(rewrite(graph, _derive_counters, ops.loop), _keep_narrow, ops.loop)


def _derive_counters(loop: Node, build: Builder) -> list[Node] | None:
    """A counter stays a carry for the sake of its last value, and dies if nothing reads that."""
    body = loop.attrs["body"]
    carry = ops.split_operands(loop, body.inputs[1:]).carried
    increments = {
        position: new.args[1].attrs["value"]
        for position, (old, new) in enumerate(zip(carry, body.outputs, strict=True))
        if new.op is ops.add and new.args[0] is old and new.args[1].op is ops.constant
        if old.shape == () and dtypes.info(old.dtype).kind == "i" and not dtypes.is_small(old.dtype)
    }
    if not increments:
        return None
    step = Builder()
    step.origin = loop.origin
    number = step.parameter(INDEX)
    starts = [step.parameter(carry[position].type) for position in increments]
    inputs = [step.parameter(node.type) for node in body.inputs[1:]]
    for start, (position, increment) in zip(starts, increments.items(), strict=True):
        moved = step.cast(number, start.dtype)
        if increment.value() != 1:
            moved = step(ops.multiply, moved, step(ops.constant, value=increment))
        inputs[loop.attrs["fixed"] + position] = step(ops.add, start, moved)
    body = step.finish(step.inline(body, [number, *inputs]))
    initial = ops.split_operands(loop, loop.args).carried
    operands = [*(initial[position] for position in increments), *loop.args]
    fixed = loop.attrs["fixed"] + len(increments)
    return build.results(build.like(loop, operands, body=body, fixed=fixed))


def _keep_narrow(loop: Node, build: Builder) -> list[Node] | None:
    body, count = loop.attrs["body"], loop.attrs["count"]
    carry = ops.split_operands(loop, body.inputs[1:]).carried
    users = Analysis(body).users

    def is_only_held_wide(old: Node, new: Node) -> bool:
        if new.op is not ops.cast or not is_widening(new.args[0].dtype, new.dtype):
            return False
        narrows = (user.op is ops.cast and user.dtype == new.args[0].dtype for user in users(old))
        return all(narrows) and old not in body.outputs

    held_as = [
        new.args[0].dtype if is_only_held_wide(old, new) else old.dtype
        for old, new in zip(carry, body.outputs, strict=True)
    ]
    if held_as == [old.dtype for old in carry] or not (count is None or sizes.at_most(1, count)):
        return None
    fixed, initial, _ = ops.split_operands(loop, loop.args)
    narrow = list(map(build.cast, initial, held_as))
    step = Builder()
    step.origin = loop.origin
    step.parameter(INDEX)
    for operand in [*fixed, *narrow]:
        step.parameter(operand.type)
    inputs = map(step.cast, step.inputs, [node.dtype for node in body.inputs])
    body = step.finish(list(map(step.cast, step.inline(body, list(inputs)), held_as)))

    def widened(last: Node, first: Node) -> Node:
        wide = build.cast(last, first.dtype)
        if count is not None or wide is last:
            return wide
        has_run = build.broadcast(initial[0], first.shape)  # With no step, nothing is rounded.
        return build(ops.select, has_run, wide, first)

    results = build.results(build.like(loop, [*fixed, *narrow], body=body))
    return list(map(widened, results, initial))
