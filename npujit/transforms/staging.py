"""Runs a transform, as part of the active trace or else on its own.

On its own it runs on NumPy, like any code outside jit. It is compiled if it has a loop or a
mesh, or a policy to follow: that of a `precision` block, or of a jitted function that it calls.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import cachetools
import numpy as np

from npujit import settings, tree
from npujit.dispatch import lost_updates
from npujit.dispatch.arguments import Buffers
from npujit.dispatch.jit import Jitted, jit
from npujit.dispatch.placement import choose_device
from npujit.dispatch.transfer import device_put
from npujit.dispatch.write_back import WriteBack
from npujit.lowering.ir import interpreter, ops
from npujit.lowering.ir.graph import Graph
from npujit.lowering.ir.meshes import shard_map
from npujit.lowering.precision.policy import Overlay
from npujit.runtime.base import chips, locks
from npujit.tracing import eager_precision, nans, trace_context
from npujit.tracing.array import Array
from npujit.tracing.bind import trace_function
from npujit.tracing.semantics import semantics
from npujit.tracing.tensor import Operand, Signature, Tensor
from npujit.tracing.trace_context import active_trace
from npujit.transforms.functions import (
    as_operand,
    at_users_line,
    signature_of,
    trace_tree,
    with_weakness,
)
from npujit.transforms.graphs import contains, replay, with_origins
from npujit.transforms.side_effects import SideEffects

# Ops in this block have the numerics of the "cpu" device, wherever they run.
_AS_NUMPY = Overlay(device="cpu", device_chip=chips.HOST)
_MOST_PROGRAMS = 64


def staged(name: str, function: Callable[..., Any], *args: Any) -> Any:
    """Calls `function`, which needs a trace, on pytrees of arrays."""
    with at_users_line():
        if active_trace.get():
            return function(*args)
        leaves, structure = tree.flatten(args)
        what = f"The arguments of {name}"
        values = [as_operand(leaf, what) for leaf in leaves]
        signatures = [signature_of(leaf, what) for leaf in leaves]
        with trace_context.replaced(trace_context.precision_blocks, ()):
            traced = trace_tree(function, signatures, structure, name, values)
        with semantics("numpy"):  # The graph is explicit, and its 64-bit inputs must stay so.
            side = traced.side_effects
            if side:
                results = _run_with_side_effects(name, traced.graph, side, leaves, values)
            else:
                results = _run(name, traced.graph, values)
        return traced.structure.unflatten(with_weakness(results, traced.signatures))


def _run_with_side_effects(
    name: str, graph: Graph, side: SideEffects, leaves: list[Any], values: Sequence[Operand]
) -> list[Tensor]:
    given = Buffers()
    given.leaves = leaves
    write_back = WriteBack(name, side.assigned, side.in_c_order)
    lost_updates.refuse_on_host(name, side.rebound, given, ())
    write_back.check(given, ())

    def both(*inputs: Tensor) -> list[Tensor]:
        return [*replay(graph, inputs), *side.replay(*inputs)]

    joined = trace_function(both, [*map(Signature, graph.input_types)], name).graph
    outputs = iter(_run(name, joined, values))
    results = [*itertools.islice(outputs, len(graph.outputs))]
    write_back.write([*itertools.islice(outputs, len(side.assigned))], given, ())
    side.call(*map(np.asarray, outputs))
    return results


def _run(name: str, graph: Graph, values: Sequence[Operand]) -> list[Tensor]:
    # A jitted function that is called under a trace leaves its policy and device on its nodes.
    stacks = {node.origin.precision_blocks for node in graph.walk()}
    has_policy = any(stacks) or eager_precision.applies()
    if not has_policy and not contains([graph], ops.scan, ops.while_loop, shard_map):
        return _interpret(graph, values)
    # Captured arrays become arguments, so that the next batch of data finds the same program.
    data = [node for node in graph.nodes if node.op is ops.constant and node.type.size > 1]
    graph = Graph.pruned(graph.nodes, [*graph.inputs, *data], graph.outputs)
    pinned = _only_pinned_device(stacks)
    # The "cpu" device would take the policy from the ops around the pinned function too.
    is_on_cpu = pinned is not None and pinned.startswith("cpu")
    program = _compiled(name, graph, has_policy, None if is_on_cpu else pinned)
    results: list[Tensor] = program(*values, *(node.attrs["value"].value() for node in data))
    return device_put(results, pinned) if is_on_cpu else results


def _only_pinned_device(stacks: Iterable[tuple[Any, ...]]) -> str | None:
    """Returns the `device=` of the jitted functions that were called, if they agree on one."""
    pins = ([block.device for block in blocks if block.device] for blocks in stacks)
    outermost = {devices[0] for devices in pins if devices}
    return outermost.pop() if len(outermost) == 1 else None


def _interpret(graph: Graph, values: Sequence[Operand]) -> list[Tensor]:
    device = choose_device(None, [x for x in values if isinstance(x, Array)])
    inputs = [*map(np.asarray, values)]
    results = interpreter.evaluate(graph, inputs)
    if settings.current.debugs_nans and nans.has_nan(results):
        nans.explain("the transform", [graph], inputs)
    return [Array(np.array(result, order="C"), device) for result in results]


def _outline(value: Any) -> Hashable:
    """Returns a key that is equal for graphs, or attributes with graphs, that compute alike."""
    if not isinstance(value, Graph):
        return tuple(map(_outline, value)) if type(value) is tuple else value
    place = {node: number for number, node in enumerate(value.nodes)}
    nodes = [
        (node.op, node.origin, *map(place.get, node.args), _outline((*node.attrs.items(),)))
        for node in value.nodes[len(value.inputs) :]
    ]
    return (*value.input_types, *nodes, *map(place.get, value.outputs))


@cachetools.cached(
    cachetools.LRUCache(_MOST_PROGRAMS),
    key=lambda *args: _outline(args),
    lock=locks.held_across_fork(),
)
def _compiled(name: str, graph: Graph, has_policy: bool, device: str | None) -> Jitted:
    signatures = [*map(Signature, graph.input_types)]
    bare = trace_function(lambda *inputs: replay(graph, inputs), signatures, name).graph  # no data
    if not has_policy:
        bare = with_origins(bare, lambda origin: origin._replace(precision_blocks=(_AS_NUMPY,)))

    def function(*inputs: Tensor) -> list[Tensor]:
        is_jit_disabled = active_trace.get() is None
        return _interpret(bare, inputs) if is_jit_disabled else replay(bare, inputs)

    function.__name__ = name
    return jit(function, device=device)
