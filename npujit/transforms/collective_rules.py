"""Holds the rules of the collectives and of `shard_map`, for gradients and for `vmap`.

The `vmap` that binds a collective's axis turns it into ordinary ops on the batch. Any other `vmap`
passes through it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from npujit.lowering.ir import collectives, ops
from npujit.lowering.ir.collectives import (
    all_gather,
    all_reduce,
    all_to_all,
    combine_ranks,
    permute,
    reduce_scatter,
    vary,
)
from npujit.lowering.ir.graph import Graph, Node, Op
from npujit.lowering.ir.meshes import Layout, Spec, axes_of, shard_map
from npujit.tracing.bind import bind, bind_many, tensor
from npujit.tracing.tensor import Tensor
from npujit.transforms.batching import BATCH_CONTROL
from npujit.transforms.batching_control import batched_graph
from npujit.transforms.dependence import Step
from npujit.transforms.graphs import Mask, replay, trace
from npujit.transforms.primitives import broadcast, cast, move_axis, pad, reshape, take, where
from npujit.transforms.reverse import LINEARISE, Linearised, split
from npujit.transforms.rules import BATCHING, VJP, Mapped
from npujit.transforms.variation import NO_AXES, Axes, Variation, made_explicit


def _all_reduce(
    g: Tensor, y: Tensor, x: Tensor, *index: Tensor, combine: str, **group: Any
) -> list[Tensor]:
    def summed(x: Tensor) -> Tensor:
        return bind(all_reduce, x, *index, combine="sum", **group)

    # The result of a subgroup counts as each rank's own, so no `vary` has summed its cotangent.
    spread = summed if "subgroups" in group else lambda x: bind(vary, x, *index, **group)
    if combine == "sum":
        return [spread(g)]
    # The ranks that have the extreme share its cotangent evenly.
    is_extreme = cast(x == y, g.dtype)
    ties = summed(is_extreme)
    return [is_extreme * spread(g / where(ties == 0, 1, ties))]


def _by(op: Op, **changed: Any) -> Any:
    """Returns the rule of a linear collective whose transpose is `op`."""

    def rule(g: Tensor, y: Tensor, x: Tensor, *index: Tensor, **attrs: Any) -> list[Tensor]:
        attrs.pop("combine", None)
        return [bind(op, g, *index, **attrs, **changed)]

    return rule


def _permute(g: Tensor, *operands: Tensor, pairs: Any, **group: Any) -> list[Tensor]:
    backwards = tuple((target, source) for source, target in pairs)
    return [bind(permute, g, *operands[2:], pairs=backwards, **group)]


def _combine_ranks(g: Tensor, y: Tensor, *parts: Tensor, combine: str) -> list[Tensor]:
    if combine == "sum":
        return [g] * len(parts)
    are_extreme = [cast(x == y, g.dtype) for x in parts]
    ties = functools.reduce(operator.add, are_extreme)
    return [each * g / where(ties == 0, 1, ties) for each in are_extreme]


VJP |= {
    all_reduce: _all_reduce,
    vary: _by(all_reduce, combine="sum"),
    all_gather: _by(reduce_scatter, combine="sum"),
    reduce_scatter: _by(all_gather),
    all_to_all: _by(all_to_all),
    permute: _permute,
    # An exported mesh has these two in place of its collectives.
    combine_ranks: _combine_ranks,
    ops.materialise: lambda g, y, x: [g],
}


def _combined(x: Tensor, combine: str) -> Tensor:
    """Reduces the first axis in HCCL's strict order, one round at a time."""
    while (count := int(x.shape[0])) > 1:
        kept = collectives.kept_by_a_round(count)
        low, high = take(x, {0: range(count - kept)}), take(x, {0: range(kept, count)})
        sums = bind(collectives.COMBINERS[combine], low, high)
        rest = [take(x, {0: range(count - kept, kept)})] if count < 2 * kept else []
        x = bind(ops.concatenate, sums, *rest, axis=0) if rest else sums
    return reshape(x, x.shape[1:])


def _over_examples(op: Op, x: Tensor, attrs: dict[str, Any]) -> Tensor:
    size = x.shape[0]
    if op is all_reduce:
        return broadcast(_combined(x, attrs["combine"]), x.shape)
    if op is reduce_scatter:
        return _combined(x, attrs["combine"])
    if op is all_gather:
        return broadcast(x, (size, *x.shape))
    if op is all_to_all:
        return move_axis(x, 0, 1)
    if op is permute:
        sources = np.full(size, size)  # The row after the last holds zeros.
        for source, target in attrs["pairs"]:
            sources[target] = source
        return bind(ops.gather, pad(x, {0: (0, 1)}), tensor(sources))
    return x


def _batch(op: Op, x: Mapped, *index: Mapped, **attrs: Any) -> Tensor:
    if any(each.is_batched for each in index):
        return _over_examples(op, x.spread(), attrs)
    # An axis of ranks stays in front of the batch.
    operand = move_axis(x.value, 0, 1) if op in (reduce_scatter, all_to_all) else x.value
    result = bind(op, operand, *(each.value for each in index), **attrs)
    return move_axis(result, 0, 1) if op in (all_gather, all_to_all) else result


BATCHING |= {op: functools.partial(_batch, op) for op in (*collectives.EXCHANGES, vary)}


def _batch_combine_ranks(*parts: Mapped, **attrs: Any) -> Tensor:
    return bind(combine_ranks, *(x.spread() for x in parts), **attrs)


BATCHING[combine_ranks] = _batch_combine_ranks


def _batch_shard_map(node: Node, operands: Sequence[Mapped], results: Mask) -> Sequence[Tensor]:
    def widened(specs: Sequence[Spec], mask: Mask) -> tuple[Spec, ...]:
        return tuple(((), *spec) if has else spec for spec, has in zip(specs, mask, strict=True))

    attrs, mask = node.attrs, [x.is_batched for x in operands]
    return bind_many(
        shard_map,
        *(x.value for x in operands),
        body=batched_graph(attrs["body"], operands[0].size, mask, results),
        mesh=attrs["mesh"],
        in_specs=widened(attrs["in_specs"], mask),
        out_specs=widened(attrs["out_specs"], results),
    )


def _stacking(node: Node, axes: Axes, mesh: Layout) -> Spec:
    """Returns the spec of a residual. The ranks' values lie along a new first axis."""
    return (mesh.in_order(axes), *[()] * len(node.shape))


def _linearise_shard_map(step: Step, operands: Sequence[Tensor]) -> Linearised:
    """The backward pass is a `shard_map` too, and each residual stays on its device."""
    attrs, count = step.node.attrs, len(step.results)
    mesh, in_specs, out_specs = attrs["mesh"], attrs["in_specs"], attrs["out_specs"]
    inputs, declared = [*map(axes_of, in_specs)], [*map(axes_of, out_specs)]
    body = made_explicit(attrs["body"], mesh, inputs, declared)
    forward, backward = split(body, step.varied, step.useful)
    found = Variation().of_graph(forward, inputs)
    residuals = forward.outputs[count:]
    saved = [node for node in residuals if node not in forward.inputs]
    saved_specs = [_stacking(node, found[node][0], mesh) for node in saved]

    def run_forward(*arguments: Tensor) -> list[Tensor]:
        values = dict(zip(forward.outputs, replay(forward, arguments), strict=True))
        stacked = [reshape(values[node], (1, *node.shape)) for node in saved]
        return [*(values[node] for node in forward.outputs[:count]), *stacked]

    results = bind_many(
        shard_map,
        *operands,
        body=trace(run_forward, forward.input_types).graph,
        mesh=mesh,
        in_specs=in_specs,
        out_specs=(*out_specs, *saved_specs),
    )
    sources = zip([*operands, *results[count:]], [*in_specs, *saved_specs], strict=True)
    kept = dict(zip([*forward.inputs, *saved], sources, strict=True))
    # Where ranks only happen to agree on a result, each gets an equal share of its cotangent.
    surplus = [found[x][0] - axes for x, axes in zip(forward.outputs, declared, strict=False)]
    return results[:count], functools.partial(
        _pull_back, step, backward, [kept[node] for node in residuals], surplus
    )


def _pull_back(
    step: Step,
    backward: Graph,
    residuals: Sequence[tuple[Tensor, Spec]],
    surplus: Sequence[Axes],
    cotangents: Sequence[Tensor],
) -> list[Tensor]:
    attrs = step.node.attrs
    mesh: Layout = attrs["mesh"]
    operands = [*cotangents, *(x for x, _ in residuals)]
    specs = (*compress(attrs["out_specs"], step.useful), *(spec for _, spec in residuals))
    shared_by = [*compress(surplus, step.useful), *[NO_AXES] * len(residuals)]

    def run_backward(*arguments: Tensor) -> list[Tensor]:
        values = []
        for x, node, axes in zip(arguments, backward.inputs, shared_by, strict=True):
            if names := mesh.in_order(axes):
                size = mesh.size_of(names)
                x = bind(vary, x / size, axes=names, size=size)
            values.append(reshape(x, node.shape))
        return replay(backward, values)

    pairs = zip(operands, specs, strict=True)
    types = [x.type._replace(shape=mesh.part_shape(x.shape, spec)) for x, spec in pairs]
    return bind_many(
        shard_map,
        *operands,
        body=trace(run_backward, types).graph,
        mesh=mesh,
        in_specs=specs,
        out_specs=tuple(compress(attrs["in_specs"], step.varied)),
    )


BATCH_CONTROL[shard_map] = _batch_shard_map
LINEARISE[shard_map] = _linearise_shard_map
