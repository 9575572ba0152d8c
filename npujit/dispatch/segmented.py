"""Runs a call in segments. Buffers come in, and `Array`s go out.

That is for a call whose sizes depend on its data, and for a model that is split over devices.

The call follows a plan, segment by segment, and reads sizes at each stop. When they fail the plan's
guards, it changes to a plan that they pass, and traces one if there is none. It then starts again
from the top, where every segment that has already run on the same arrays gives its outputs at once.
A step of a loop that the host drives starts from the top in the same way.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import os
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from npujit import settings, tree
from npujit.dispatch import transfer
from npujit.dispatch.arguments import Call
from npujit.dispatch.function import Compilation, Function, Stages, as_one_program
from npujit.dispatch.program import Program, nesting
from npujit.dispatch.traces import Conditions, Reading, Traced
from npujit.lowering import compiler
from npujit.lowering.ir.graph import Graph
from npujit.lowering.ir.stops import Action, Stop
from npujit.lowering.options import Options
from npujit.lowering.plans import Holder, Plan, Segment, Slot
from npujit.runtime import devices, timeout
from npujit.runtime.base import errors, locks, sizes
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ACL_AICORE_TIMEOUT, CompileError, ExecutionTimeoutError
from npujit.runtime.devices import Device
from npujit.runtime.profiler import recording
from npujit.runtime.stream import Stream, entered_streams
from npujit.tracing.array import Array

if TYPE_CHECKING:
    from npujit.dispatch.captures.watch import Watch
    from npujit.dispatch.mesh_program import MeshProgram

_MOST_PLANS = 256
_MOST_SIZED_SEGMENTS = 256


class _Known:
    """A plan, with what its trace gave. One from the disk cache is traced only if it must be."""

    def __init__(self, plan: Plan, traced: Traced | None = None) -> None:
        self.plan = plan
        self.graphs: dict[str, Graph] = {}
        self.conditions = traced.conditions if traced else Conditions(None, None)
        weak = self.conditions.weak_results
        self.nest = nesting(traced.result_structure, weak) if traced else tuple


class _Plans:
    """The plans and the compiled segments of one kind of call. All its sizes share them."""

    def __init__(
        self, function: Function, call: Call, options: Options, unrolls: bool = False
    ) -> None:
        self.function, self.call, self.options = function, call, options
        self.known: list[_Known] = []
        self.latest: list[_Known] = []  # The next call is likely to take the same way as the last.
        self.builds = self.compiles = 0
        self._unrolls = unrolls
        self.split = () if unrolls else function.split
        self.streams = {device: Stream(device) for device in self.split}
        self._name = None if unrolls else self.function.lasting_name(self.call)
        self._programs: dict[str, list[Program]] = {}
        self._sized: dict[Hashable, Program] = {}
        self._lock = locks.Lock()
        _all_plans.add(self)
        if self._name:
            self.known += map(_Known, compiler.find_plans(self._name, self.options))
        for message in {message: None for each in self.known for message in each.plan.warnings}:
            errors.warn(message)

    def find(self, number: int, values: Sequence[int]) -> _Known | None:
        found = (each for each in (*self.latest, *self.known) if each.plan.reaches(number, values))
        first = next(found, None)
        if first is None or first.plan.is_complete:
            return first
        return next((each for each in found if each.plan.is_complete), first)

    def reaching(self, number: int, values: Sequence[int], inputs: Sequence[NDArray]) -> _Known:
        """Returns a plan that can run the segment with that number, at the sizes read so far."""
        if known := self.find(number, values):
            return known
        with self._lock, recording.span(f"compile {self.function.name}", "compile", {}):
            return self.find(number, values) or self.add(self.trace(values, len(values), inputs))

    def trace(self, values: Sequence[int], known: int, inputs: Sequence[NDArray] = ()) -> Traced:
        call = self.call._replace(sizes=tuple(values[: len(self.call.sizes)]))
        reading = Reading(tuple(values), known, inputs, self._unrolls, not self._unrolls)
        return self.function.trace(call, reading)

    def add(self, traced: Traced) -> _Known:
        plan, graphs = self._planned(traced)
        known = _Known(plan, traced)
        known.graphs = graphs
        self.known = [known, *self.known[: _MOST_PLANS - 1]]
        self.builds += 1
        if self._name:
            compiler.keep_plan(self._name, self.options, plan)
        return known

    def _planned(self, traced: Traced) -> tuple[Plan, dict[str, Graph]]:
        graph, _, conditions, stops, reading, _ = traced
        stops = stops or (Stop(Action.RETURN, (*range(len(graph.outputs)),), reading.known),)
        guards, count = conditions.guards, len(self.split) or 1
        return compiler.plan(
            graph, self.options, stops, guards, reading.values, reading.known, count
        )

    def program(self, known: _Known, name: str, values: tuple[int, ...], device: Device) -> Program:
        """Returns a segment's program, ready to launch at these values of its own symbols."""
        if sized := self._sized.get((name, values, device)):
            return sized
        with self._lock:
            programs = self._programs.setdefault(name, [])
            program = next((each for each in programs if each.serves(values)), None)
            if program is None:
                programs.append(program := self._compile(known, name, values))
            sized = program.at(values)
            sized.load_onto(device)
            if len(self._sized) >= _MOST_SIZED_SEGMENTS:
                self._sized.clear()
            self._sized[name, values, device] = sized
            return sized

    def _compile(self, known: _Known, name: str, values: tuple[int, ...]) -> Program:
        def graph() -> Graph:
            if name not in known.graphs:
                _, known.graphs = self._planned(self.trace(known.plan.values, known.plan.known))
            return known.graphs[name]

        def compile() -> Compilation:
            artifact = compiler.compile_segment(name, self.options, values, graph)
            results = tree.structure((0,) * len(artifact.outputs))
            return Compilation(artifact, results, Conditions(None, None))

        program = Program.compiled(self.function.name, compile)
        assert program is not None
        self.builds += 1
        self.compiles += program.was_compiled
        return program


_all_plans: weakref.WeakSet[_Plans] = weakref.WeakSet()


def _replace_locks() -> None:
    """A thread that was compiling at the fork does not exist in the child."""
    for plans in _all_plans:
        plans._lock = locks.Lock()


os.register_at_fork(after_in_child=_replace_locks)


class SegmentedProgram:
    """This stands wherever a `Program` does. It compiles each segment when a call first gets there.

    After a call for which it did, it tells `on_build` whether that was the first, and whether LLVM
    ran.
    """

    was_compiled = False

    def __init__(self, stages: Stages, on_build: Callable[[bool, bool], None]) -> None:
        self.name = stages.function.name
        self._plans = plans = _Plans(stages.function, stages.call, stages.options)
        self._values: Sequence[int] = stages.call.sizes
        self._on_build, self._launches = on_build, itertools.count()
        known = plans.find(0, self._values) or plans.add(stages.traced)
        self.causes = known.conditions.guards

    @property
    def is_sized(self) -> bool:
        return bool(self._values)

    @property
    def watch(self) -> Watch | None:
        """Each trace may have captured other values. This is a watch that has seen one change."""
        watches = (each.conditions.watch for each in self._plans.known)
        return next((each for each in watches if each and each.first_change() is not None), None)

    def is_current(self) -> bool:
        return self.watch is None

    def serves(self, values: Sequence[int]) -> bool:
        return self._plans.find(0, values) is not None

    def at(self, values: Sequence[int]) -> SegmentedProgram:
        sized = copy.copy(self)
        sized._values = values
        return sized

    def load_onto(self, device: Device) -> None:
        """Loads a split model's stages, as far as their sizes are known. Others load at launch."""
        plans = self._plans
        if not plans.split or (known := plans.find(0, self._values)) is None:
            return
        with self._counting_builds(is_first=True):
            for segment in known.plan.segments:
                if segment.name:
                    values = tuple(self._values[position] for position in segment.symbols)
                    plans.program(known, segment.name, values, plans.split[segment.stage])
                if segment.stop.action is Action.READ:
                    return

    @contextlib.contextmanager
    def _counting_builds(self, is_first: bool) -> Iterator[None]:
        plans = self._plans
        builds, compiles = plans.builds, plans.compiles
        try:
            yield
        finally:
            if plans.builds > builds:
                self._on_build(is_first, plans.compiles > compiles)

    def launch(self, inputs: tuple[NDArray, ...], arrays: Sequence[Array], device: Device) -> Any:
        run = _Run(self._plans, inputs, arrays, device)
        with self._counting_builds(is_first=not next(self._launches)):
            results = run.finish(self._values)
        nested, epilogue = run.known.nest(results), run.known.conditions.epilogue
        return epilogue(nested, inputs, arrays) if epilogue else nested


AnyProgram: TypeAlias = "Program | SegmentedProgram | MeshProgram"

# While it is set, `static_graph` runs nothing, and sizes that depend on data keep their guesses.
keeps_guesses: ContextVar[bool] = ContextVar("npujit_keeps_guesses", default=False)


def static_graph(
    function: Function, call: Call, inputs: tuple[NDArray, ...], keeps_written: bool = False
) -> tuple[Graph, int, Graph | None]:
    """Returns the `graph`, the `size_checks` and the `on_mesh` of a `TracedCall`.

    Sizes that depend on data are found by running the call on the "cpu" device.
    """
    is_guessed = keeps_guesses.get()
    reading = Reading(inputs=() if is_guessed else inputs, unrolls=True, is_launched=keeps_written)
    traced = function.trace(call, reading, keeps_meshes=True)
    if not traced.stops:
        return as_one_program(traced), 0, traced.graph if traced.has_mesh else None
    from npujit.lowering import segments  # A warm start of a model cuts nothing.

    values: Sequence[int] = traced.reading.values
    if not (is_guessed and traced.stops[-1].action is Action.RETURN):  # A guess may end a trace.
        host = devices.resolve("cpu")
        plans = _Plans(function, call, settings.resolve(settings.current, (), host), unrolls=True)
        plans.add(traced)
        run = _Run(plans, inputs, (), host)
        run.finish((), runs_last=False)
        values = run.values
        traced = plans.trace(values, len(values))
    checked = segments.with_checks(traced.graph, traced.stops, values)
    return checked, len(traced.stops) - 1, None


class _Outputs(NamedTuple):
    key: Hashable
    inputs: list[Any]  # They are kept, so that no other array gets the id of one.
    arrays: Sequence[Array]


class _Run:
    """One call on its way through the segments."""

    def __init__(
        self, plans: _Plans, inputs: tuple[NDArray, ...], arrays: Sequence[Array], device: Device
    ) -> None:
        self._plans, self._inputs, self._arrays, self._device = plans, inputs, arrays, device
        self._outputs: dict[int, _Outputs] = {}  # Both are by the segment's number.
        self._states: dict[int, list[Any]] = {}
        self._deadline = time.monotonic() + (timeout.seconds or float("inf"))
        self.known: _Known
        self.values: list[int] = []

    def finish(self, given: Sequence[int], runs_last: bool = True) -> list[Array]:
        plans = self._plans
        self._change_plan(0, given)
        left: set[Hashable] = set()  # The plans that this step has left, each with its sizes.
        number, self.values = 0, [*given]
        while True:
            segments = self.known.plan.segments
            segment = segments[number] if number < len(segments) else None
            if segment is None or not sizes.all_hold(segment.guards, self.values):
                self._leave(left)
                self._change_plan(number, self.values)
                number, self.values = 0, [*given]
                continue

            action = segment.stop.action
            if action is Action.RETURN and not runs_last:
                return []
            operands = self._run(number, segment)
            if action is Action.RETURN:
                plans.latest = [self.known]
                return self._delivered(operands) if plans.split else operands
            if action is Action.READ:
                self.values += map(int, self._host_values(*operands).ravel().tolist())
            elif action is Action.ENTER:
                state = self._states.setdefault(number, operands)
                self.values += (extent for x in state for extent in x.shape)
            elif action is Action.REPEAT:
                self._repeat(segment, operands)
                left.clear()
                number, self.values = -1, [*given]
            number += 1

    def _change_plan(self, number: int, values: Sequence[int]) -> None:
        self.known = self._plans.reaching(number, values, self._inputs)
        if check_inputs := self.known.conditions.check_inputs:
            check_inputs(self._inputs, self._arrays)

    def _leave(self, left: set[Hashable]) -> None:
        """Two plans may fuse a sum differently, and each then find the other's size."""
        if (place := (self.known, *self.values)) in left:
            raise CompileError(
                f"A size in {self._plans.function.name} depends on a value so close to a threshold "
                "that the order of summation decides it. Round that value before it is compared."
            )
        left.add(place)

    def _run(self, number: int, segment: Segment) -> list[Any]:
        """Returns the operands of the segment's stop."""
        if segment.name:
            inputs = [*map(self._array, segment.inputs)]
            values = tuple(self.values[position] for position in segment.symbols)
            key = segment.name, values, *map(id, inputs)
            if number not in self._outputs or self._outputs[number].key != key:
                device = self._plans.split[segment.stage] if self._plans.split else self._device
                program = self._plans.program(self.known, segment.name, values, device)
                outputs = self._launch(program, inputs, device)
                self._outputs[number] = _Outputs(key, inputs, outputs)
        return [*map(self._array, segment.operands)]

    def _launch(self, program: Program, inputs: Sequence[Any], device: Device) -> Sequence[Array]:
        if self._plans.split:
            inputs = [self._moved(x, device) if type(x) is Array else x for x in inputs]
        buffers = tuple(x.buffer if type(x) is Array else x for x in inputs)
        arrays = [*self._arrays, *(x for x in inputs if type(x) is Array)]
        outputs: Sequence[Array] = self._in_stage(device, program.launch, buffers, arrays, device)
        return outputs

    def _in_stage(self, device: Device, function: Callable[..., Any], *args: Any) -> Any:
        """A queued call of a split model has a stream for each stage, so that calls overlap."""
        is_queued = self._plans.split and entered_streams()
        return self._plans.streams[device].call(function, *args) if is_queued else function(*args)

    def _moved(self, x: Array, device: Device) -> Any:
        return self._in_stage(device, transfer.device_put, x, device)

    def _delivered(self, results: list[Array]) -> list[Array]:
        """A split model's results are on its last device. The caller's stream waits for them."""
        results = [self._moved(x, self._plans.split[-1]) for x in results]
        for stream in entered_streams()[-1:]:
            stream.submit(lambda: None, [task for x in results if (task := x.producer)])
        return results

    def _array(self, slot: Slot) -> Any:
        holder, number, position = slot
        if holder is Holder.CALL:
            return self._inputs[position]
        arrays = self._outputs[number].arrays if holder is Holder.SEGMENT else self._states[number]
        return arrays[position]

    def _host_values(self, x: Array | NDArray) -> NDArray:
        """Waits for the values. Those of an input may still be on their way too."""
        transfer.block_until_ready([x] if isinstance(x, Array) else self._arrays)
        return np.asarray(x)

    def _repeat(self, segment: Segment, state: list[Any]) -> None:
        loop = segment.stop.loop
        self._states = {number: each for number, each in self._states.items() if number < loop}
        self._states[loop] = state
        if time.monotonic() > self._deadline:
            raise ExecutionTimeoutError(
                f"{segment.stop.op_name} ran for longer than the execute timeout of "
                f"{timeout.seconds} s and was stopped. If it needs longer, call "
                "device_context.ascend.op_debug.execute_timeout.",
                ACL_AICORE_TIMEOUT,
            )
