"""Batches the ops that carry graphs. A node and mapped operands come in, and results go out.

Where examples take different paths, a body runs on all of them and the results are selected. An
example that is not on that path gets the inputs of one that is. So it meets no bad index, endless
loop or NaN of its own, and bodies need no mask.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Node
from npujit.runtime.base.dtypes import INT64
from npujit.tracing.bind import bind, bind_many
from npujit.tracing.tensor import Tensor
from npujit.transforms.batching import BATCH_CONTROL, batched_type, replay_batched
from npujit.transforms.dependence import Flow, carry_places, of_outputs, reached
from npujit.transforms.graphs import (
    Mask,
    contains,
    current_trace,
    custom_gradient,
    replay,
    trace,
)
from npujit.transforms.nesting import bind_switch, bind_while
from npujit.transforms.primitives import (
    cast,
    clamp,
    move_axis,
    positions,
    reshape,
    scalar,
    total,
    where,
    zeros,
)
from npujit.transforms.rules import Mapped

_CAN_FAIL = (ops.check, ops.gather, ops.scatter, ops.while_loop)


def _widened(values: Sequence[Mapped], mask: Mask) -> list[Tensor]:
    return [x.spread() if wanted else x.value for x, wanted in zip(values, mask, strict=True)]


def batched_graph(graph: Graph, size: int, inputs: Mask, outputs: Mask) -> Graph:
    def function(*arguments: Tensor) -> list[Tensor]:
        mapped = [Mapped(x, has, size) for x, has in zip(arguments, inputs, strict=True)]
        return _widened(replay_batched(graph, mapped, size), outputs)

    pairs = zip(graph.input_types, inputs, strict=True)
    return trace(function, [batched_type(type, size, has) for type, has in pairs]).graph


def _operand_mask(node: Node, operands: Sequence[Mapped], results: Mask) -> list[bool]:
    """A carry is batched from the start if it is at the end."""
    mask = [x.is_batched for x in operands]
    for place, is_batched in zip(carry_places(node), results, strict=False):
        mask[place] = is_batched
    return mask


def _any(chosen: Tensor) -> Tensor:
    return bind(ops.reduce_max, chosen, axes=(0,))


def _choose(chosen: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    return where(reshape(chosen, chosen.shape + (1,) * (yes.ndim - 1)), yes, no)


def _choose_each(chosen: Tensor, yes: Sequence[Tensor], no: Sequence[Tensor]) -> list[Tensor]:
    return [_choose(chosen, a, b) for a, b in zip(yes, no, strict=True)]


def _with_stand_ins(chosen: Tensor, operands: Sequence[Mapped]) -> list[Mapped]:
    """Examples that are not chosen become copies of one that is, which no gradient reaches."""
    which = bind(ops.reduce_max, where(chosen, positions(chosen.shape, 0), 0), axes=(0,))

    def filled(x: Mapped) -> Mapped:
        starts = [which, *[scalar(0, INT64)] * len(x.shape)]
        source = bind(ops.stop_gradient, x.value)
        stand_in = x._replace(value=bind(ops.dynamic_slice, source, *starts, sizes=(1, *x.shape)))
        return x._replace(value=_choose(chosen, x.value, stand_in.spread()))

    return [filled(x) if x.is_batched else x for x in operands]


def _named(node: Node, operands: Sequence[Mapped], results: Mask) -> Sequence[Tensor]:
    mask = _operand_mask(node, operands, results)
    body = batched_graph(node.attrs["body"], operands[0].size, mask, results)
    return bind_many(ops.named, *_widened(operands, mask), **{**node.attrs, "body": body})


def _switch(node: Node, operands: Sequence[Mapped], results: Mask) -> Sequence[Tensor]:
    (index, *inputs), branches = operands, node.attrs["branches"]

    def run(branch: Graph, inputs: Sequence[Mapped]) -> list[Tensor]:
        return _widened(replay_batched(branch, inputs, index.size), results)

    def run_for(branch: Graph, chosen: Tensor) -> list[Tensor]:
        if not current_trace().derivatives and not contains([branch], *_CAN_FAIL):
            return run(branch, inputs)  # nothing can come of the results that are dropped
        paths = [lambda: blanks, lambda: run(branch, _with_stand_ins(chosen, inputs))]
        return bind_switch(cast(_any(chosen), INT64), paths)

    if not index.is_batched:
        return bind_switch(index.value, [functools.partial(run, b, inputs) for b in branches])
    clamped = clamp(index.value, len(branches) - 1)
    merged = blanks = [zeros(batched_type(type, index.size, True)) for type in node.types]
    for number, branch in enumerate(branches):
        chosen = clamped == number
        new = run_for(branch, chosen)
        merged = _choose_each(chosen, new, merged) if number else new
    return merged


def _while(node: Node, operands: Sequence[Mapped], results: Mask) -> Sequence[Tensor]:
    condition, body = node.attrs["condition"], node.attrs["body"]
    size, mask = operands[0].size, _operand_mask(node, operands, results)
    fixed = ops.split_operands(node, operands).fixed
    carry = list(ops.split_operands(node, _widened(operands, mask)).carried)
    (diverges,) = reached(of_outputs(condition, Flow.VALUES), mask)

    def inputs(carry: Sequence[Tensor]) -> list[Mapped]:
        return [*fixed, *map(Mapped, carry, results, [size] * len(carry))]

    def goes_on(*carry: Tensor) -> list[Tensor]:
        return [replay_batched(condition, inputs(carry), size)[0].value]

    def step(*carry: Tensor) -> list[Tensor]:
        return _widened(replay_batched(body, inputs(carry), size), results)

    def step_some(running: Tensor, *carry: Tensor) -> list[Tensor]:
        safe = inputs(carry)
        safe = _with_stand_ins(running, safe) if contains([body], *_CAN_FAIL) else safe
        new = _widened(replay_batched(body, safe, size), results)
        merged = _choose_each(running, new, carry)
        return goes_on(*merged) + merged

    if not diverges:
        return bind_while(goes_on, step, carry)
    return bind_while(lambda running, *_: [_any(running)], step_some, goes_on(*carry) + carry)[1:]


def _scan(node: Node, operands: Sequence[Mapped], results: Mask) -> Sequence[Tensor]:
    mask = _operand_mask(node, operands, results)
    fixed, carry, _ = ops.split_operands(node, operands)

    def swapped(values: Sequence[Tensor], mask: Mask, start: int) -> list[Tensor]:
        """The loop's own axis comes before the batch in what it scans and stacks."""
        return [move_axis(x, 0, 1) if mask[k] and k >= start else x for k, x in enumerate(values)]

    body = batched_graph(node.attrs["body"], operands[0].size, mask, results)
    arrays = swapped(_widened(operands, mask), mask, len(fixed) + len(carry))
    return swapped(
        bind_many(ops.scan, *arrays, **{**node.attrs, "body": body}), results, len(carry)
    )


def _custom(node: Node, operands: Sequence[Mapped], results: Mask) -> Sequence[Tensor]:
    count, end = len(results), len(results) + node.attrs["arguments"]
    mask = [*results, *(x.is_batched for x in operands[count:])]
    inputs = [*results, *mask[end + node.attrs["closed_over"] :]]
    each = batched_graph(node.attrs["backward"], operands[0].size, inputs, [True] * (end - count))

    def backward(*arguments: Tensor) -> list[Tensor]:
        """An argument that the examples share gets the sum of their cotangents."""
        pairs = zip(replay(each, arguments), mask[count:end], strict=True)
        return [x if is_batched else total(x, [0]) for x, is_batched in pairs]

    attrs = {**node.attrs, "backward": trace(backward, each.input_types).graph}
    return bind_many(custom_gradient, *_widened(operands, mask), **attrs)


BATCH_CONTROL |= {
    ops.named: _named,
    ops.switch: _switch,
    ops.while_loop: _while,
    ops.scan: _scan,
    custom_gradient: _custom,
}
