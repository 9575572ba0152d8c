"""Implements reverse mode. A graph comes in, and a forward graph and a backward one go out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple, TypeAlias

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Node, Op
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import UnsupportedError
from npujit.tracing.bind import as_part_of
from npujit.tracing.tensor import Tensor
from npujit.transforms.dependence import Step, activity
from npujit.transforms.graphs import Function, Mask, custom_gradient, repeat, replay, trace
from npujit.transforms.linearity import require_linear
from npujit.transforms.nesting import bind_named
from npujit.transforms.primitives import zeros
from npujit.transforms.rules import NAMED_VJP, VJP, Cotangent, added

# From the cotangents of a step's useful results to those of its varied operands.
PullBack: TypeAlias = Callable[[Sequence[Tensor]], Sequence[Cotangent | None]]
Linearised: TypeAlias = tuple[Sequence[Tensor], PullBack]

# For ops that need more than a vjp rule: each records the op, and whatever it has to save.
LINEARISE: dict[Op, Callable[[Step, Sequence[Tensor]], Linearised]] = {}


class Split(NamedTuple):
    forward: Graph  # from the inputs to the outputs, then the residuals
    backward: Graph  # from totals, cotangents and residuals to the varied inputs' cotangents


def split(graph: Graph, varied: Mask, useful: Mask, totals: int = 0) -> Split:
    """The cotangents of the first `totals` varied inputs are added to totals that are passed in."""
    inputs, outputs = [*compress(graph.inputs, varied)], [*compress(graph.outputs, useful)]
    tape: list[tuple[Step, PullBack]] = []
    traced: list[Graph] = []

    def forward(*arguments: Tensor) -> list[Tensor]:
        values = dict(zip(graph.inputs, arguments, strict=True))
        for step in activity(graph, varied, useful):
            operands = [values[arg] for arg in step.node.args]
            if any(step.useful):
                with as_part_of(step.node.origin):
                    results, pull_back = linearise(step, operands)
                tape.append((step, pull_back))
            else:
                results = repeat(step.node, operands)
            values.update(zip(step.results, results, strict=True))
        # The residuals are just what a trace of the backward pass captures from this one.
        pulled, residuals = trace(backward, [node.type for node in inputs[:totals] + outputs])
        traced.append(pulled)
        return [*(values[node] for node in graph.outputs), *residuals]

    def backward(*given: Tensor) -> list[Tensor]:
        sums: dict[Node, Tensor] = {}

        def add(nodes: Sequence[Node], parts: Sequence[Cotangent | None]) -> None:
            for node, part in zip(nodes, parts, strict=True):
                if part is not None:
                    sums[node] = added(sums.get(node), part, node.type)

        def total(node: Node) -> Tensor:
            return sums[node] if node in sums else zeros(node.type)

        add(inputs[:totals] + outputs, given)
        for step, pull_back in reversed(tape):
            with as_part_of(step.node.origin):
                parts = pull_back([*map(total, compress(step.results, step.useful))])
                add([*compress(step.node.args, step.varied)], parts)
        return [*map(total, inputs)]

    return Split(trace(forward, graph.input_types).graph, *traced)


def apply_transposed(
    linear: Function,
    types: Sequence[TensorType],
    cotangents: Sequence[Tensor],
    *,
    keeps_rules: bool = False,
    refusal: str | None = None,
) -> list[Tensor]:
    """Applies the transpose of a linear function of `types`. That is its vjp at any point.

    With `keeps_rules`, it follows the custom rules in the graphs that `linear` replays. A function
    of the user's comes with a `refusal`, which is raised if it is not linear.
    """
    graph, captured = trace(linear, types, derivatives=int(keeps_rules))
    varied = [True] * len(types) + [False] * len(captured)
    if refusal:
        require_linear(graph, varied, refusal)
    forward, backward = split(graph, varied, [True] * len(cotangents))
    residuals = replay(forward, [*map(zeros, types), *captured])[len(cotangents) :]
    return replay(backward, [*cotangents, *residuals])


def has_vjp_rule(node: Node) -> bool:
    return node.op in VJP or (node.op is ops.named and node.attrs["op_type"] in NAMED_VJP)


def linearise(step: Step, operands: Sequence[Tensor]) -> Linearised:
    node = step.node
    if not has_vjp_rule(node):
        return LINEARISE[node.op](step, operands)
    (result,) = repeat(node, operands)

    def pull_back(cotangents: Sequence[Tensor]) -> list[Cotangent | None]:
        if node.op is ops.named:
            parts = NAMED_VJP[node.attrs["op_type"]](*cotangents, result, *operands)
        else:
            parts = VJP[node.op](*cotangents, result, *operands, **node.attrs)
        return [*compress(parts, step.varied)]

    return [result], pull_back


def gradient_type(node: Node) -> str:
    return f"{node.attrs['op_type'].removesuffix('V2')}Grad"


def _named(step: Step, operands: Sequence[Tensor]) -> Linearised:
    """The gradient op repeats what it needs of the body. After inlining, the copies merge."""
    forward, backward = split(step.node.attrs["body"], step.varied, step.useful)
    count = sum(step.useful)

    def gradient(*arguments: Tensor) -> list[Tensor]:
        residuals = replay(forward, arguments[count:])[len(step.results) :]
        return replay(backward, [*arguments[:count], *residuals])

    def pull_back(cotangents: Sequence[Tensor]) -> list[Tensor]:
        return bind_named(gradient_type(step.node), gradient, [*cotangents, *operands])

    return repeat(step.node, operands), pull_back


def _custom(step: Step, operands: Sequence[Tensor]) -> Linearised:
    attrs = step.node.attrs
    count, end = attrs["results"], attrs["results"] + attrs["arguments"]
    if any(step.varied[end:]):
        error = UnsupportedError(attrs["refusal"])
        error.source = step.node.origin.source
        raise error

    def pull_back(cotangents: Sequence[Tensor]) -> list[Tensor]:
        given = iter(cotangents)
        every = [
            next(given) if is_useful else zeros(type)
            for type, is_useful in zip(step.node.types, step.useful, strict=True)
        ]
        parts = replay(attrs["backward"], [*every, *operands[end + attrs["closed_over"] :]])
        return [*compress(parts, step.varied[count:end])]

    return operands[:count], pull_back


LINEARISE |= {ops.named: _named, custom_gradient: _custom}
