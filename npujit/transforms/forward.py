"""Implements forward mode. A graph comes in, and one that also carries tangents goes out.

Control ops have rules of their own. Every other op's rule is derived from its vjp.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, TypeVar

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.meshes import shard_map
from npujit.tracing.bind import as_part_of, bind_many
from npujit.tracing.tensor import Tensor
from npujit.transforms.dependence import Step, activity
from npujit.transforms.graphs import Mask, custom_gradient, repeat, replay, trace
from npujit.transforms.nesting import bind_named
from npujit.transforms.primitives import zeros
from npujit.transforms.reverse import (
    PullBack,
    apply_transposed,
    gradient_type,
    has_vjp_rule,
    linearise,
)
from npujit.transforms.rules import JVP, added

_Item = TypeVar("_Item")
_Pushed = tuple[Sequence[Tensor], Sequence[Tensor]]  # results, and the useful ones' tangents
_NOT_LINEAR = (
    "Forward mode transposes a custom_vjp's backward rule, and this one is not linear in its "
    "cotangent, since it applies {op}. Use grad, vjp or jacrev, or give the function a custom_jvp."
)


def interleave(primals: Iterable[_Item], tangents: Iterable[_Item], mask: Mask) -> list[_Item]:
    """Puts each tangent straight after its primal, so that a loop's operand groups stay whole."""
    rest = iter(tangents)
    pairs = zip(primals, mask, strict=True)
    return [x for primal, has in pairs for x in ([primal, next(rest)] if has else [primal])]


def separate(values: Iterable[Tensor], mask: Mask) -> tuple[list[Tensor], list[Tensor]]:
    rest, primals, tangents = iter(values), [], []
    for has_tangent in mask:
        primals.append(next(rest))
        if has_tangent:
            tangents.append(next(rest))
    return primals, tangents


def push_forward(graph: Graph, varied: Mask, useful: Mask) -> Graph:
    """Returns the graph with tangents interleaved among its varied inputs and useful outputs."""

    def pushed(*arguments: Tensor) -> list[Tensor]:
        primals, given = separate(arguments, varied)
        values = dict(zip(graph.inputs, primals, strict=True))
        tangents = dict(zip(compress(graph.inputs, varied), given, strict=True))

        def tangents_of(nodes: Iterable[Node], mask: Mask) -> list[Tensor]:
            return [tangents[n] if n in tangents else zeros(n.type) for n in compress(nodes, mask)]

        for step in activity(graph, varied, useful):
            operands = [values[arg] for arg in step.node.args]
            if any(step.useful):
                with as_part_of(step.node.origin):
                    results, new = _push(step, operands, tangents_of(step.node.args, step.varied))
                tangents.update(zip(compress(step.results, step.useful), new, strict=True))
            else:
                results = repeat(step.node, operands)
            values.update(zip(step.results, results, strict=True))
        outputs = [values[node] for node in graph.outputs]
        return interleave(outputs, tangents_of(graph.outputs, useful), useful)

    types = graph.input_types
    return trace(pushed, interleave(types, compress(types, varied), varied)).graph


def _push(step: Step, operands: Sequence[Tensor], tangents: Sequence[Tensor]) -> _Pushed:
    node = step.node
    if node.op in JVP:
        results = repeat(node, operands)
        return results, [*compress(JVP[node.op](*tangents, *results, **node.attrs), step.useful)]
    if node.op is custom_gradient or has_vjp_rule(node):
        results, pull_back = linearise(step, operands)
        is_symmetric = node.op in ops.ELEMENTWISE and node.op is not ops.cast
        return results, (_symmetric if is_symmetric else _transposed)(step, pull_back, tangents)
    both = interleave(operands, tangents, step.varied)
    if node.op is ops.named:
        return repeat(node, operands), _named(step, both)
    return separate(bind_many(node.op, *both, **_pushed_attrs(step)), step.useful)


def _symmetric(step: Step, pull_back: PullBack, tangents: Sequence[Tensor]) -> list[Tensor]:
    """An elementwise op's Jacobians are diagonal, and so their own transposes."""
    total = None
    for place, tangent in enumerate(tangents):
        if (part := pull_back([tangent])[place]) is not None:
            total = added(total, part, tangent.type)
    return [zeros(step.node.type) if total is None else total]


def _transposed(step: Step, pull_back: PullBack, tangents: Sequence[Tensor]) -> list[Tensor]:
    """A vjp is linear in its cotangent, so its own vjp is the jvp."""

    def linear(*cotangents: Tensor) -> list[Tensor]:
        parts = zip(pull_back(cotangents), tangents, strict=True)
        return [zeros(x.type) if part is None else added(None, part, x.type) for part, x in parts]

    types = [*compress(step.node.types, step.useful)]
    if step.node.op is custom_gradient:
        return apply_transposed(linear, types, tangents, keeps_rules=True, refusal=_NOT_LINEAR)
    return apply_transposed(linear, types, tangents)


def _named(step: Step, both: Sequence[Tensor]) -> list[Tensor]:
    body = push_forward(step.node.attrs["body"], step.varied, step.useful)

    def tangents(*arguments: Tensor) -> list[Tensor]:
        return separate(replay(body, arguments), step.useful)[1]

    return bind_named(gradient_type(step.node), tangents, both)


def _pushed_attrs(step: Step) -> dict[str, Any]:
    """Returns the attributes of the same control op, with tangents carried alongside."""
    attrs, varied, useful = dict(step.node.attrs), step.varied, step.useful
    if step.node.op is ops.switch:
        return {"branches": tuple(push_forward(b, varied[1:], useful) for b in attrs["branches"])}
    attrs["body"] = push_forward(attrs["body"], varied, useful)
    if step.node.op is shard_map:
        for name, mask in (("in_specs", varied), ("out_specs", useful)):
            attrs[name] = tuple(interleave(attrs[name], compress(attrs[name], mask), mask))
        return attrs
    tangents = ops.split_operands(step.node, varied)
    attrs["fixed"] += sum(tangents.fixed)
    if step.node.op is ops.scan:
        attrs["carried"] += sum(tangents.carried)
    else:
        attrs["condition"] = push_forward(attrs["condition"], varied, [False])
    return attrs
