"""Runs a Python function on tracers. A call goes in, and its graph comes out.

Only this part of dispatch imports the tracer and the ops, so a model that finds its program in the
disk cache loads neither.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npujit import tree
from npujit.dispatch import lost_updates
from npujit.dispatch.arguments import Call
from npujit.dispatch.statics import with_statics
from npujit.dispatch.traces import Conditions, Reading, Traced
from npujit.dispatch.write_back import Assigned, WriteBack
from npujit.lowering.ir import specialising
from npujit.lowering.ir.fingerprint import fingerprint
from npujit.lowering.ir.graph import Graph
from npujit.lowering.ir.stops import Action, Stop
from npujit.runtime.base import sizes
from npujit.runtime.base.errors import ArgumentTypeError, LeakedTracerError, ShapeError
from npujit.runtime.base.sizes.polynomials import Atom, Polynomial
from npujit.tracing import promotion, semantics, size_reads, trace_context
from npujit.tracing.bind import trace_function
from npujit.tracing.size_reads import Reads
from npujit.tracing.tensor import Operand, Tensor
from npujit.tracing.trace import Trace, Tracer
from npujit.tracing.trace_context import active_trace

if TYPE_CHECKING:
    from npujit.dispatch.captures.watch import Watch


class _Run(NamedTuple):
    """What one run of the Python function on traced values leaves."""

    graph: Graph
    result_structure: tree.TreeDef
    parameters: list[Tracer]
    stored: dict[str, Any]  # what it put into its caller's objects, by where it put it
    weak_results: tuple[int, ...]
    stops: tuple[Stop, ...]
    write_back: WriteBack | None
    effects: list[tuple[Callable[..., None], int]]  # Each takes so many of the last outputs.

    @property
    def is_partial(self) -> bool:
        return bool(self.stops) and self.stops[-1].action is not Action.RETURN


def _with_fixed_sizes(structure: tree.TreeDef) -> tree.TreeDef:
    """A dict's keys and a class's static fields go back to the caller, who must get plain ints."""
    children = tuple(map(_with_fixed_sizes, structure.children))
    return structure._replace(data=sizes.map_sizes(structure.data, int), children=children)


@contextlib.contextmanager
def _naming_sizes(call: Call, values: Sequence[int]) -> Iterator[None]:
    """Adds to a `ShapeError` the value of each symbol that it mentions."""
    try:
        yield
    except ShapeError as error:
        given = sizes.found_in(tuple(type.shape for type in call.types)) if call.sizes else ()
        known: dict[str, int] = {str(size): sizes.evaluate(size, values) for size in given}
        known |= {f"u{number}": n for number, n in enumerate(values[len(call.sizes) :])}
        mentioned = [
            f"{name} is {value}"
            for name, value in known.items()
            if re.search(rf"(?<![\w']){re.escape(name)}(?!\w)", error.args[0])
        ]
        if mentioned:
            error.args = (f"{error.args[0]} In this call, {' and '.join(mentioned)}.",)
        raise


class Tracing:
    """One function, as `jit` traces it. Only one of the user's has captured values to watch."""

    def __init__(
        self, name: str, python: Callable[..., Any], is_users: bool, reading: Reading | None = None
    ) -> None:
        self.name, self.python, self._is_users, self._reading = name, python, is_users, reading

    def trace(self, call: Call, keeps_meshes: bool = False) -> Traced:
        """A `shard_map` is unrolled into the ops of all its ranks, unless it is to be kept."""
        reading = self._reading or Reading(call.sizes, len(call.sizes))
        guards = sizes.Guards(reading.values, trace_context.calling_line, promotion.traced_on_sizes)
        self.guards = guards  # They are of use even if the function fails.
        # A call without symbols may be part of an outer trace's work, and have that one's sizes.
        with (
            _naming_sizes(call, guards.values),
            sizes.recording(guards) if call.sizes or self._reading else contextlib.nullcontext(),
        ):
            run, watch = self._run_surveyed(call) if self._is_users else (self._run(call), None)
        if not call.semantics.is_jax:  # A JAX program expects its side effects to be lost.
            lost_updates.refuse_unused(self.name, run.stored, run.graph)
        updated = lost_updates.unreturned(run.parameters, run.graph)
        checks: list[Callable[..., None]] = []
        if updated:
            checks.append(functools.partial(lost_updates.refuse_on_host, self.name, updated))
        if run.write_back:
            checks.append(run.write_back.check)
        has_epilogue = reading.is_launched and (run.write_back or run.effects)
        graph = specialising.substituted(run.graph, _equalities(guards, run.stops))
        conditions = Conditions(
            watch,
            functools.partial(_check_all, checks) if checks else None,
            guards.recorded,
            run.weak_results,
            functools.partial(_epilogue, run.write_back, run.effects) if has_epilogue else None,
        )
        reading = reading._replace(values=tuple(guards.values), inputs=())
        if has_mesh := any(node.op.name == "shard_map" for node in graph.walk()):
            from npujit.lowering.ir import meshes  # A function for one device never imports it.

            graph = meshes.without_marks(graph)
            if run.stops or not keeps_meshes:
                graph, has_mesh = meshes.unrolled(graph), False
        return Traced(graph, run.result_structure, conditions, run.stops, reading, has_mesh)

    def _run_surveyed(self, call: Call) -> tuple[_Run, Watch | None]:
        """Runs the function, and compares what it captures before and after."""
        from npujit.dispatch.captures.watch import Survey  # A model's start has no need of it.

        survey = Survey(self.name, self._roots(call))
        with survey.entropy.noticed():
            run = self._run(call)
        if survey.entropy.was_taken:
            survey.entropy.refuse_if_drawn(run.graph, self._run(call).graph)
        watch = survey.finish()
        if not run.is_partial:
            run.stored.update(survey.stored)
        if survey.carried and not call.semantics.is_jax:
            self._refuse_if_carried(call, run, survey.carried)
            watch = survey.finish()
        if run.write_back:
            run = run._replace(write_back=run.write_back._replace(captured=survey.arrays()))
        return run, watch

    def _refuse_if_carried(self, call: Call, first: _Run, places: set[str]) -> None:
        """Runs the function again, to learn whether it computes with the state that it left."""
        lost_updates.refuse_unused(self.name, first.stored, first.graph)
        try:
            second = self._run(call)
        except LeakedTracerError as error:
            raise lost_updates.carried(self.name, places, error.source) from None
        # A counter may only number the scopes or ranges, which changes no value.
        if len({fingerprint(run.graph, covers_origins=False) for run in (first, second)}) > 1:
            raise lost_updates.carried(self.name, places, None)

    def _run(self, call: Call) -> _Run:
        result_structure = tree.LEAF
        parameters: list[Tracer] = []
        stored: dict[str, Any] = {}
        weak_results: list[int] = []
        write_back = None
        effects: list[tuple[Callable[..., None], int]] = []

        reads = None
        if self._reading:
            _, known, inputs, unrolls, _ = self._reading
            reads = Reads(self.guards, len(call.sizes), known, inputs, unrolls)

        def flat(*tracers: Tracer) -> list[Operand]:
            nonlocal result_structure, write_back
            args, kwargs = call.structure.unflatten(tracers)
            returned = with_statics(self.python, args, kwargs, call.static)
            results, result_structure = tree.flatten(returned)
            if self.guards.values:
                result_structure = _with_fixed_sizes(result_structure)
            parameters.extend(tracers)
            for position, leaf in enumerate(tree.leaves((args, kwargs))):
                is_given = any(leaf is tracer for tracer in tracers[position : position + 1])
                if isinstance(leaf, Tracer) and not is_given and leaf.node.args:
                    stored[f"an argument (leaf {position})"] = leaf
            if call.semantics.is_jax:
                weak_results.extend(n for n, x in enumerate(results) if promotion.is_weak(x))
            outputs = [self._as_result(result) for result in results]
            trace = active_trace.get()
            assert trace is not None
            write_back = self._write_back(trace, tracers, outputs)
            if not (self._reading and self._reading.is_launched):
                lost_updates.refuse_unread(write_back)
            elif write_back or trace.effects:
                assigned = write_back.assigned if write_back else ()
                written = [Tracer(trace, tracers[each.position].node) for each in assigned]
                observed = [x for effect in trace.effects for x in effect.operands]
                effects.extend((effect.run, len(effect.operands)) for effect in trace.effects)
                extras = map(tree.structure, [written, observed])
                result_structure = tree.tuple_of(result_structure, *extras)
                outputs += [*written, *observed]
            return outputs

        # What surrounds the call is no part of the graph. A copy needs no restoring, which Ctrl-C
        # could cut short.
        context = contextvars.copy_context()
        for stack in trace_context.STACKS:
            context.run(stack.set, ())
        context.run(active_trace.set, None)
        context.run(semantics.block.set, call.semantics)
        context.run(trace_context.records_lines.set, self._is_users)
        context.run(size_reads.active.set, reads)
        function = functools.partial(reads.run, flat) if reads else flat
        graph, _ = context.run(trace_function, function, call.signatures, self.name)
        stops = tuple(reads.stops) if reads else ()
        if reads and reads.states:
            graph = Graph.pruned(graph.nodes, [*graph.inputs, *reads.states], graph.outputs)
        weak = tuple(weak_results)
        return _Run(graph, result_structure, parameters, stored, weak, stops, write_back, effects)

    def _write_back(
        self, trace: Trace, parameters: Sequence[Tracer], results: Sequence[Operand]
    ) -> WriteBack | None:
        if not trace.history.assigns:
            return None
        assigned, ordered = Assigned.among(parameters, results), trace.history.in_c_order
        in_c_order = [n for n, x in enumerate(parameters) if x.shared_view().first in ordered]
        if not assigned and not in_c_order:
            return None
        return WriteBack(self.name, assigned, tuple(in_c_order))

    def _roots(self, call: Call) -> dict[str, object]:
        """Returns the objects that tracing is given, through which it can reach captured values."""
        roots: dict[str, object] = {self.name: self.python}
        roots |= {f"<argument {place}>": value for place, value in call.static.items()}
        nodes = [call.structure]
        for number, node in enumerate(nodes):  # the list grows as it is read
            nodes += node.children
            if node.container not in (None, tuple, list, dict):
                roots[node.container.__qualname__] = node.container
                roots[f"<static data {number}>"] = node.data
        return roots

    def _as_result(self, result: Any) -> Operand:
        if not isinstance(result, Tensor | int | float | complex) and not hasattr(
            result, "__array__"
        ):
            raise ArgumentTypeError(
                f"{self.name}() returned a {type(result).__name__}. A jitted function returns "
                "arrays, numbers, and tuples, lists, dicts or registered pytrees of them."
            )
        x = promotion.operand(result)
        return promotion.cast(x, semantics.in_force().narrowed(x.dtype))


def _check_all(checks: Sequence[Callable[..., None]], *inputs: Any) -> None:
    for check in checks:
        check(*inputs)


def _epilogue(
    write_back: WriteBack | None,
    effects: Sequence[tuple[Callable[..., None], int]],
    outputs: Any,
    *inputs: Any,
) -> Any:
    results, written, observed = outputs
    if write_back:
        write_back.write(written, *inputs)
    values = map(np.asarray, observed)
    for run, count in effects:
        run(*itertools.islice(values, count))
    return results


def _equalities(guards: sizes.Guards, stops: Sequence[Stop]) -> dict[Atom, Polynomial]:
    """A size is only replaced through guards that are tested before any op can have that size."""
    if not stops:
        return guards.equalities()
    found: dict[Atom, Polynomial] = {}
    last = specialising.last_position
    for start, known in itertools.pairwise([0, *(stop.known for stop in stops)]):
        tested = sizes.Guards(())
        tested.recorded = {g: c for g, c in guards.recorded.items() if last(g.polynomial) < known}
        solved = tested.equalities().items()
        found |= {atom: each for atom, each in solved if last(atom.polynomial) >= start}
    return found
