"""Keeps the axis names that `shard_map`, `pmap` and `vmap` bind while they trace.

A name comes in, and the `Binder` that has it goes out.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from npujit.lowering.ir import collectives, ops
from npujit.lowering.ir.graph import Graph, Node, Op
from npujit.lowering.ir.meshes import Layout
from npujit.runtime.base.errors import ArgumentError
from npujit.tracing import trace_context
from npujit.tracing.bind import bind
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Trace, Tracer
from npujit.transforms.graphs import current_trace
from npujit.transforms.variation import NO_AXES, Axes, Variation, made_explicit


class UnboundAxis(ArgumentError, NameError):
    """No transform has bound an axis of that name. As in JAX, it is a `NameError`."""


@dataclasses.dataclass(eq=False)
class Binder:
    layout: Layout  # A vmap has one axis, and no devices.
    indices: Mapping[str, Tensor]  # These have each rank's position along the axes.
    # With types, a gradient is summed over the ranks that share its argument. JAX calls it VMA.
    has_types: bool = False
    trace: Trace = dataclasses.field(default_factory=current_trace)
    found: dict[Node, list[Axes]] = dataclasses.field(default_factory=dict)

    def apply(self, op: Op, x: Tensor, axes: Sequence[str], **attrs: Any) -> Tensor:
        index = () if self.layout.devices else self.indices.values()
        attrs.setdefault("size", self.layout.size_of(axes))
        return bind(op, x, *index, axes=tuple(axes), **attrs)

    def axes_of(self, value: Any) -> Axes:
        """Returns the axes along which a value varies, by its type."""
        if not isinstance(value, Tracer) or self.trace not in _with_parents(value.owner):
            return NO_AXES
        for node in () if value.node in self.found else value.ancestors():
            if node in self.found:
                continue
            if node.op is not ops.parameter:
                self.found[node] = Variation().of_node(node, self.found)
            elif (outer := value.owner.stands_for(node)) is not None:
                self.found[node] = [self.axes_of(outer)]
            else:
                self.found[node] = [frozenset(self.layout.names)]
        return self.found[value.node][0]

    def note(self, parameters: Sequence[Any], axes: Sequence[Axes]) -> None:
        for parameter, each in zip(parameters, axes, strict=False):
            self.found[parameter.node] = [each]


_binders: ContextVar[tuple[Binder, ...]] = ContextVar("npujit_axes", default=())


def _with_parents(trace: Trace | None) -> Iterator[Trace]:
    while trace:
        yield trace
        trace = trace.parent


def _open_binders() -> list[Binder]:
    """The innermost comes first. A trace that starts afresh does not see those around it."""
    if not (binders := _binders.get()):
        return []
    traces = [*_with_parents(trace_context.active_trace.get())]
    return [binder for binder in reversed(binders) if binder.trace in traces]


@contextlib.contextmanager
def binding(binder: Binder) -> Iterator[None]:
    token = trace_context.types_ranks.set(binder.has_types or trace_context.types_ranks.get())
    try:
        with trace_context.pushed(_binders, binder):
            yield
    finally:
        trace_context.types_ranks.reset(token)


def binder_of(name: Any, op: str) -> Binder:
    binders = _open_binders()
    for binder in binders:
        if name in binder.layout.names:
            return binder
    bound = ", ".join(repr(each) for binder in binders for each in binder.layout.names)
    way_out = f"Use one of: {bound}." if bound else "Call it under shard_map, pmap or vmap."
    raise UnboundAxis(f"{op}: axis_name has {name!r}, which is an unbound axis name. {way_out}")


def open_mesh() -> Binder | None:
    return next((binder for binder in _open_binders() if binder.layout.devices), None)


def start_like(parameters: Sequence[Any], values: Sequence[Any]) -> None:
    """The parameters of a loop, a branch or a vmap vary as the values that they start from."""
    if (mesh := open_mesh()) and mesh.has_types:
        mesh.note(parameters, [*map(mesh.axes_of, values)])


def settled(carry: Sequence[Any], step: Graph, others: Sequence[Any]) -> list[Any] | None:
    """Returns values that vary as a loop's carry does after a step, or None if it gains no axis.

    `step` takes the carry and then `others`.
    """
    if not (mesh := open_mesh()) or not mesh.has_types:
        return None
    before = [*map(mesh.axes_of, [*carry, *others])]
    after = Variation().of_outputs(step, before)
    gains = [new - old for old, new in zip(before[: len(carry)], after, strict=False)]
    if not any(gains):
        return None
    return [*map(varying_along, carry, gains)]


def for_gradient(graph: Graph, inputs: Sequence[Tensor]) -> Graph:
    """Returns the graph whose gradient is that of a function which is traced in a `shard_map`."""
    if (mesh := open_mesh()) and mesh.has_types:
        return made_explicit(graph, mesh.layout, [*map(mesh.axes_of, inputs)])
    return graph


def axes_of_ends(graph: Graph, inputs: Sequence[Tensor]) -> tuple[list[Axes], list[Axes]]:
    """Returns the axes along which a graph's inputs vary, and those of its outputs."""
    if not (mesh := open_mesh()) or not mesh.has_types:
        return [], []
    given = [*map(mesh.axes_of, inputs)]
    return given, Variation().of_outputs(graph, given)


def varying_along(x: Tensor, axes: Axes) -> Tensor:
    """Returns `x` as each rank's own along `axes`."""
    if axes and (mesh := open_mesh()) and (missing := mesh.layout.in_order(axes - mesh.axes_of(x))):
        return mesh.apply(collectives.vary, x, missing)
    return x


def is_same_for_all(graph: Graph, name: str, mapped: int) -> list[bool]:
    """Says which outputs are equal for all examples, where the first `mapped` inputs are not."""
    inputs = [frozenset([name] if n < mapped else []) for n in range(len(graph.inputs))]
    if not collectives.has_exchange(graph):
        return [False] * len(graph.outputs)
    return [name not in axes for axes in Variation(of_values=True).of_outputs(graph, inputs)]
