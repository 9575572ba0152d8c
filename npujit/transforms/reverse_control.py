"""Takes reverse mode through branches and loops.

A control op and its operands come in. Its results and their pull-back go out.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import compress

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Node
from npujit.runtime.base.errors import UnsupportedError
from npujit.tracing.bind import bind_many
from npujit.tracing.tensor import Tensor
from npujit.transforms.dependence import Step
from npujit.transforms.graphs import compute, descendants, replay
from npujit.transforms.nesting import bind_scan, bind_switch
from npujit.transforms.primitives import zeros
from npujit.transforms.reverse import LINEARISE, Linearised, Split, split


def _switch(step: Step, operands: Sequence[Tensor]) -> Linearised:
    """Every branch returns the residuals of all, with zeros for those of the others."""
    (index, *inputs), count = operands, len(step.results)
    splits = [split(branch, step.varied[1:], step.useful) for branch in step.node.attrs["branches"]]
    saved = [r for forward, _ in splits for r in forward.outputs[count:] if r not in forward.inputs]

    def forward(branch: Split) -> list[Tensor]:
        results = replay(branch.forward, inputs)
        own = dict(zip(branch.forward.outputs, results, strict=True))
        return [*results[:count], *(own[r] if r in own else zeros(r.type) for r in saved)]

    results = bind_switch(index, [functools.partial(forward, branch) for branch in splits])

    def backward(branch: Split, cotangents: Sequence[Tensor]) -> list[Tensor]:
        values = dict(zip([*branch.forward.inputs, *saved], inputs + results[count:], strict=True))
        residuals = [values[node] for node in branch.forward.outputs[count:]]
        return replay(branch.backward, [*cotangents, *residuals])

    def pull_back(cotangents: Sequence[Tensor]) -> list[Tensor]:
        return bind_switch(index, [functools.partial(backward, b, cotangents) for b in splits])

    return results[:count], pull_back


def _scan(step: Step, operands: Sequence[Tensor]) -> Linearised:
    """Stacks the residuals that change, and scans back over them."""
    attrs, count = step.node.attrs, len(step.results)
    given = ops.split_operands(step.node, operands)
    carried = len(given.carried)
    totals = [*compress(given.fixed, step.varied)]
    forward, backward = split(attrs["body"], step.varied, step.useful, len(totals))
    residuals, rows = forward.outputs[count:], forward.outputs[carried:count]

    inputs = ops.split_operands(step.node, forward.inputs)
    moving = descendants(forward, [*inputs.carried, *inputs.scanned])
    invariants = dict(zip(inputs.fixed, given.fixed, strict=True))
    steady = compute(forward, [node for node in residuals if node not in moving], invariants)
    stacks = dict(zip(inputs.scanned, given.scanned, strict=True))
    extra = [node for node in residuals if node in moving and node not in (*stacks, *rows)]
    body = Graph.pruned(forward.nodes, forward.inputs, [*forward.outputs[:count], *extra])
    results = bind_many(ops.scan, *operands, **{**attrs, "body": body})
    stacks.update(zip(body.outputs[carried:], results[carried:], strict=True))
    stacked = [node for node in residuals if node in moving]

    def step_back(*arguments: Tensor) -> list[Tensor]:
        split_at = len(arguments) - len(stacked)
        values: dict[Node, Tensor] = steady | dict(zip(stacked, arguments[split_at:], strict=True))
        return replay(backward, [*arguments[:split_at], *(values[node] for node in residuals)])

    def pull_back(cotangents: Sequence[Tensor]) -> list[Tensor]:
        live = sum(step.useful[:carried])
        carry = [*(zeros(x.type) for x in totals), *cotangents[:live]]
        scanned = [*cotangents[live:], *(stacks[node] for node in stacked)]
        return bind_scan(step_back, carry, scanned, attrs["length"], not attrs["reverse"])

    return results[:count], pull_back


def _while(step: Step, operands: Sequence[Tensor]) -> Linearised:
    error = UnsupportedError(
        "Reverse-mode derivatives cannot pass through a while_loop, or a fori_loop with traced "
        "bounds: the number of steps to save is unknown. Use lax.scan or static bounds, or take "
        "the derivative with jvp or jacfwd."
    )
    error.source = step.node.origin.source
    raise error


LINEARISE |= {ops.switch: _switch, ops.scan: _scan, ops.while_loop: _while}
