"""Records the ops that carry graphs.

Python functions come in, which may close over traced values. Those become operands of the op.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Node
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.sizes import counted
from npujit.tracing.bind import Traced, bind, bind_many
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Tracer
from npujit.transforms.graphs import Function, compute, descendants, replay, trace
from npujit.transforms.primitives import reshape, take


def _share_captures(bodies: Sequence[Traced]) -> tuple[list[Graph], list[Tracer]]:
    """Graphs that take all that any of them captured, and then their own arguments."""
    captured = {tracer.node: tracer for body in bodies for tracer in body.captured}

    def widened(graph: Graph, own: Sequence[Tracer]) -> Graph:
        count = len(graph.inputs) - len(own)
        inputs = dict(zip([tracer.node for tracer in own], graph.inputs[count:], strict=True))
        shared = [
            inputs.get(node)
            or Node(ops.parameter, (), {"type": node.type}, node.types, node.origin)
            for node in captured
        ]
        return Graph.pruned(graph.nodes, [*shared, *graph.inputs[:count]], graph.outputs)

    return [widened(*body) for body in bodies], [*captured.values()]


def bind_named(op_type: str, function: Function, operands: Sequence[Tensor]) -> list[Tensor]:
    """Records one named op, which takes only the operands that `function` reads."""
    body, _ = trace(function, [x.type for x in operands])
    used = body.nodes_read()
    kept = {node: x for node, x in zip(body.inputs, operands, strict=True) if node in used}
    body = Graph.pruned(body.nodes, [*kept], body.outputs)
    return bind_many(ops.named, *kept.values(), body=body, op_type=op_type)


def bind_switch(index: Tensor, branches: Sequence[Callable[[], Sequence[Tensor]]]) -> list[Tensor]:
    graphs, operands = _share_captures([trace(branch, []) for branch in branches])
    return bind_many(ops.switch, index, *operands, branches=tuple(graphs))


def bind_while(condition: Function, step: Function, carry: Sequence[Tensor]) -> list[Tensor]:
    types = [x.type for x in carry]
    (test, body), fixed = _share_captures([trace(condition, types), trace(step, types)])
    return bind_many(ops.while_loop, *fixed, *carry, condition=test, body=body, fixed=len(fixed))


def row_type(x: Tensor) -> TensorType:
    return TensorType(x.shape[1:], x.dtype)


def bind_scan(
    step: Function, carry: Sequence[Tensor], scanned: Sequence[Tensor], length: int, reverse: bool
) -> list[Tensor]:
    """`step` takes the carry and rows, and returns the carry and rows.

    What is the same at every step is computed before the loop. Its gradient then accumulates in
    place, and no step saves it as a residual.
    """
    graph, captured = trace(step, [*(x.type for x in carry), *map(row_type, scanned)])
    count = len(carry) + len(scanned)
    changing = [k for k in range(len(carry)) if graph.outputs[k] is not graph.inputs[k]]
    moving = [*(graph.inputs[k] for k in changing), *graph.inputs[len(carry) : count]]
    given = dict(zip(graph.inputs, [*carry, *scanned, *captured], strict=True))
    steady = {node: value for node, value in given.items() if node not in moving}
    # What depends only on constants stays inside, where it folds. A loop of no steps runs nothing.
    invariant = descendants(graph, steady) - descendants(graph, moving) if length else set()
    values = [node for node in graph.nodes if node in invariant and len(node.types) == 1]
    hoisted = compute(graph, values, steady)

    def remainder(*arguments: Tensor) -> list[Tensor]:
        inputs = steady | dict(zip(moving, arguments, strict=True))
        outputs = replay(graph, [inputs[node] for node in graph.inputs], hoisted)
        return [*(outputs[k] for k in changing), *outputs[len(carry) :]]

    (body,), fixed = _share_captures([trace(remainder, [node.type for node in moving])])
    attrs = {"fixed": len(fixed), "carried": len(changing), "length": length, "reverse": reverse}
    results = bind_many(ops.scan, *fixed, *(given[node] for node in moving), body=body, **attrs)
    final = dict(zip(changing, results, strict=False))
    return [*(final.get(k, x) for k, x in enumerate(carry)), *results[len(changing) :]]


def bind_unrolled_scan(
    step: Function,
    carry: Sequence[Tensor],
    scanned: Sequence[Tensor],
    length: int,
    reverse: bool,
    unroll: int,
) -> list[Tensor]:
    """Records a scan that takes `unroll` steps a trip, and a plain one for the steps left over."""
    count, (trips, left) = len(carry), divmod(length, unroll)
    if unroll == 1 or not trips:
        return bind_scan(step, carry, scanned, length, reverse)
    order = slice(None, None, -1 if reverse else 1)

    def joined(parts: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        return [bind(ops.concatenate, *each, axis=0) for each in zip(*parts[order], strict=True)]

    def trip(*arguments: Tensor) -> list[Tensor]:
        state, blocks, stacks = arguments[:count], arguments[count:], []
        for n in range(unroll)[order]:
            rows = [reshape(take(x, {0: range(n, n + 1)}), x.shape[1:]) for x in blocks]
            results = step(*state, *rows)
            state = (*results[:count],)
            stacks.append([reshape(y, (1, *y.shape)) for y in results[count:]])
        return [*state, *joined(stacks)]

    most = counted(left if reverse else 0, trips * unroll)
    rest = counted(0 if reverse else trips * unroll, left)
    blocks = [reshape(take(x, {0: most}), (trips, unroll, *x.shape[1:])) for x in scanned]
    results = bind_scan(trip, carry, blocks, trips, reverse)
    stacks = [reshape(y, (trips * unroll, *y.shape[2:])) for y in results[count:]]
    if not left:
        return results[:count] + stacks
    results = bind_scan(step, results[:count], [take(x, {0: rest}) for x in scanned], left, reverse)
    return results[:count] + joined([stacks, results[count:]])
