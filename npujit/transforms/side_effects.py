"""Carries a traced function's side effects out to the trace around it.

They are its assignments to its arguments, and its `debug` callbacks. The values that they need are
the outputs of a graph of their own, so no transform's rules have to know of them.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from npujit.dispatch.write_back import Assigned
from npujit.lowering.ir.graph import Graph
from npujit.runtime.base.errors import UnsupportedError, warn
from npujit.tracing.bind import Traced
from npujit.tracing.in_place import lost
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Effect, Trace, Tracer
from npujit.tracing.views import Update, View
from npujit.transforms.graphs import current_trace, replay

_ASSIGN_TO_A_COPY = "Assign to x.copy(), or return the array and use that."


class SideEffects(NamedTuple):
    """The graph has the function's inputs. It gives the assigned arguments, then the operands."""

    traced: Traced
    assigned: tuple[Assigned, ...]
    callbacks: tuple[tuple[Callable[..., None], int], ...]  # Each takes so many operands.
    rebound: dict[int, Update]  # by position, the arguments that a plain `x += y` updated
    closed_over: Sequence[View]
    in_c_order: tuple[int, ...]

    def replay(self, *arguments: Tensor) -> list[Tensor]:
        return replay(self.traced.graph, [*arguments, *self.traced.captured])

    def operands(self, *arguments: Tensor) -> list[Tensor]:
        """Records what the callbacks need."""
        return self.replay(*arguments)[len(self.assigned) :] if self.callbacks else []

    def call(self, *operands: Any) -> None:
        values = iter(operands)
        for run, count in self.callbacks:
            run(*itertools.islice(values, count))

    def apply(self, arguments: Sequence[Tensor]) -> None:
        """Makes them happen in the active trace, as in a plain call with these arguments."""
        values = self.replay(*arguments)
        operands = iter(values[len(self.assigned) :])
        for run, count in self.callbacks:
            emit(run, [*itertools.islice(operands, count)])
        self.write_back(arguments, values)

    def write_back(self, arguments: Sequence[Tensor], values: Sequence[Tensor]) -> None:
        trace = current_trace()
        for each, value in zip(self.assigned, values, strict=False):
            x = arguments[each.position]
            assert isinstance(x, Tracer)
            if x.shared_view().why_read_only(trace):
                _leave_unchanged(x, each)
                continue
            self._refuse_aliases(each, arguments)
            x[...] = value
            x.shared_view().assigned_at = each.source
            if each.is_read:
                trace.history.read.add(x.shared_view().settled()[0].node)
        for position, update in self.rebound.items():
            if isinstance(x := arguments[position], Tracer):
                x.shared_view().note(update._replace(target=x.shared_view(), result=None))

    def leave_unchanged(self, arguments: Sequence[Tensor]) -> None:
        """The body of a loop or a branch works on values of its own."""
        for each in self.assigned:
            is_given = each.position < len(arguments)
            _leave_unchanged(arguments[each.position] if is_given else None, each)

    def _refuse_aliases(self, assigned: Assigned, arguments: Sequence[Tensor]) -> None:
        views = [x.shared_view() for x in arguments if isinstance(x, Tracer)]
        view = views.pop(assigned.position)
        if any(map(view.shares_memory, [*views, *self.closed_over])):
            raise lost(
                "the function assigns to an argument, and has the same array under another name, "
                "which would not see the change",
                "Pass x.copy().",
                assigned.source,
            )


def _leave_unchanged(x: Tensor | None, assigned: Assigned) -> None:
    cause = "the function assigns to its own copy of an array, and "
    if not assigned.is_read:
        raise lost(cause + "no result uses that", _ASSIGN_TO_A_COPY, assigned.source)
    if isinstance(x, Tracer):
        view, cause = x.shared_view(), cause + "the original is read later"
        view.note(Update(view, None, cause, _ASSIGN_TO_A_COPY, assigned.source, False, False))


class Collector:
    """Takes the side effects out of a trace, as its function returns."""

    def __init__(self, trace: Trace, parameters: Sequence[Tracer], results: Sequence[Any]) -> None:
        self._trace = trace
        self._assigned = Assigned.among(parameters, results)
        views = [*enumerate(x.shared_view() for x in parameters)] if trace.history.assigns else []
        updates = [(n, update) for n, view in views for update in view.updates]
        self._rebound = {n: update for n, update in updates if update.concerns_caller}
        self._in_c_order = tuple(n for n, view in views if view.first in trace.history.in_c_order)
        self.outputs: list[Tensor] = [
            *(Tracer(trace, parameters[each.position].node) for each in self._assigned),
            *(x for effect in trace.effects for x in effect.operands),
        ]

    def split(self, both: Traced) -> tuple[Traced, SideEffects | None]:
        """`both` has the function's results, and then `outputs`."""
        effects = self._trace.effects
        if not (self._assigned or effects or self._rebound or self._in_c_order):
            return both, None
        count = len(both.graph.outputs) - len(self.outputs)
        side = SideEffects(
            _part(both, slice(count, None)),
            self._assigned,
            tuple((effect.run, len(effect.operands)) for effect in effects),
            self._rebound,
            self._trace.closed_over,
            self._in_c_order,
        )
        return _part(both, slice(count)), side


def _part(both: Traced, outputs: slice) -> Traced:
    graph, captured = both
    count = len(graph.inputs) - len(captured)
    used = Graph.pruned(graph.nodes, graph.inputs, graph.outputs[outputs]).nodes_read()
    pairs = zip(graph.inputs[count:], captured, strict=True)
    kept = {node: tracer for node, tracer in pairs if node in used}
    inputs = [*graph.inputs[:count], *kept]
    return Traced(Graph.pruned(graph.nodes, inputs, graph.outputs[outputs]), [*kept.values()])


def emit(run: Callable[..., None], operands: Sequence[Tensor]) -> None:
    current_trace().effects.append(Effect(run, [x.__copy__() for x in operands]))


def emit_rows(
    run: Callable[..., None], count: Tensor, stacks: Sequence[Tensor], *, reverse: bool = False
) -> None:
    """Calls `run` for each of a loop's `count` steps, with that step's row of each stack."""
    emit(functools.partial(_each_row, run, reverse), [count, *stacks])


def _each_row(run: Callable[..., None], reverse: bool, count: Any, *stacks: Any) -> None:
    kept = min([int(count), *map(len, stacks)])
    for step in range(kept)[:: -1 if reverse else 1]:
        run(*(stack[step, ...] for stack in stacks))
    if kept < count:
        warn(
            f"A while_loop took {count} steps, and its debug callbacks ran for the first {kept}. "
            "A scan, or a fori_loop with static bounds, has no such limit."
        )


def refuse(side: SideEffects | None, where: str, *, allows_callbacks: bool = False) -> None:
    if side and side.assigned:
        cause = f"{where} cannot assign to its arguments"
        raise lost(cause, "Assign to x.copy().", side.assigned[0].source)
    if side and side.callbacks and not allows_callbacks:
        raise UnsupportedError(f"{where} cannot hold debug.print or debug.callback.")
