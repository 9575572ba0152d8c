"""Launches a function that is compiled for one kind of call.

Buffers come in, and `Array`s go out.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from npujit import tree
from npujit.dispatch import leaves, transfer
from npujit.dispatch.function import Compilation
from npujit.runtime import stream as streams
from npujit.runtime import timeout
from npujit.runtime.base import clock, sizes
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import OutOfMemoryError
from npujit.runtime.devices import Device
from npujit.runtime.executable import Executable
from npujit.runtime.profiler import recording
from npujit.runtime.profiler.recording import HostSpan, Lane, Recording
from npujit.runtime.stream import Stream, entered_streams
from npujit.tracing import trace_context
from npujit.tracing.array import Array, WeakArray

_UNSEEN = contextlib.nullcontext()
# How a call runs in the calling thread, and what makes each of its outputs.
_Inline = tuple[Callable[..., int | None], tuple[Callable[[], NDArray], ...]]


class Program:
    def __init__(self, name: str, compilation: Compilation) -> None:
        artifact, result_structure, conditions = compilation
        # This may run LLVM, so it comes before linking gives LLVM's pages back.
        self._launch = leaves.load().launch
        self.name, self.executable = name, Executable(artifact)
        self.was_compiled = artifact.was_compiled
        self.watch, self._check_inputs, self.causes, weak_results, self._epilogue = conditions
        self._guards = tuple(dict.fromkeys([*self.causes, *artifact.guards]))
        self._details: dict[str, float] = {}
        self._nest = nesting(result_structure, weak_results)
        self._inline: dict[Device, _Inline] = {}

    @classmethod
    def compiled(cls, name: str, compile: Callable[[], Compilation | None]) -> Program | None:
        """Compiles and links a program, which a profile shows."""
        started = clock.now()
        with recording.span(f"compile {name}", "compile", {}):
            compilation = compile()
            has_epilogue = compilation and compilation.conditions.epilogue
            program = compilation and (_WithEpilogue if has_epilogue else cls)(name, compilation)
        if program:
            program._details[recording.COMPILE_TIME] = (clock.now() - started) / 1000
        return program

    @property
    def is_sized(self) -> bool:
        return self.executable.is_sized

    def serves(self, values: Sequence[int]) -> bool:
        """Returns whether it is right for a call whose symbols have these values."""
        return sizes.all_hold(self._guards, values)

    def at(self, values: Sequence[int]) -> Program:
        """Returns the program as it is launched for these values of its symbols."""
        if not values:
            return self
        sized = copy.copy(self)
        sized.executable, sized._inline = self.executable.at(values), {}
        return sized

    def is_current(self) -> bool:
        """Returns whether the captured values are as they were when the function was traced."""
        return self.watch is None or self.watch.first_change() is None

    def load_onto(self, device: Device) -> None:
        """Counts its weights against the device's memory. It comes before any launch there."""
        device.memory.hold(self.executable.constants)
        executable, memory = self.executable, device.memory

        def run(*buffers: NDArray) -> None:
            executable.run(buffers, (), memory, timeout.seconds)

        allocators = tuple(map(memory.allocator, executable.outputs))
        self._inline[device] = executable.attempt or run, allocators

    def launch(self, inputs: tuple[NDArray, ...], arrays: Sequence[Array], device: Device) -> Any:
        """`arrays` are the inputs that live on a device. With no stream, all are only borrowed."""
        if self._check_inputs:
            self._check_inputs(inputs, arrays)
        if not (entered_streams() or recording.current):
            for array in arrays:
                if array.producer:
                    array.block_until_ready()
            run, allocators = self._inline[device]
            if (results := self._launch(inputs, run, allocators, device)) is not None:
                return self._nest(results)
        return self._nest(self._launch_in_full(inputs, arrays, device))

    def _launch_in_full(
        self, inputs: Sequence[NDArray], arrays: Sequence[Array], device: Device
    ) -> list[Array]:
        stream, profile = streams.current(device), recording.current
        with profile.span(self.name, "cpu_op", self._details) if profile else _UNSEEN as span:
            run = functools.partial(self._run, device, stream, timeout.seconds, profile, span)
            if stream:
                return self._queue(run, inputs, arrays, stream)
            transfer.block_until_ready(arrays)
            outputs = self.executable.allocate_outputs(device.memory)
            run(inputs, outputs)
            return [Array(output, device) for output in outputs]

    def _queue(
        self,
        run: Callable[..., None],
        inputs: Sequence[NDArray],
        arrays: Sequence[Array],
        stream: Stream,
    ) -> list[Array]:
        """The caller is free to change its host arrays afterwards, so they are copied first."""
        device, immutable = stream.device, {id(array.buffer) for array in arrays}
        size = sum(spec.nbytes for spec in self.executable.outputs)
        size += sum(x.nbytes for x in inputs if id(x) not in immutable)

        def work_and_outputs() -> tuple[Callable[[], None], list[NDArray]]:
            copies = [x if id(x) in immutable else transfer.copy_to(device, x) for x in inputs]
            outputs = self.executable.allocate_outputs(device.memory)
            return functools.partial(run, copies, outputs), outputs

        stream.wait_for_room(size)
        try:
            prepared = work_and_outputs()
        except OutOfMemoryError:
            streams.drain(device)  # queued calls may be what fills the device
            prepared = None
        work, outputs = prepared or work_and_outputs()
        needs = [producer for array in arrays if (producer := array.producer)]
        task = stream.submit(work, needs, size, trace_context.calling_line())
        return [Array(output, device, task) for output in outputs]

    def _run(
        self,
        device: Device,
        stream: Stream | None,
        timeout_seconds: int,
        profile: Recording | None,
        span: HostSpan | None,
        inputs: Sequence[NDArray],
        outputs: list[NDArray],
    ) -> None:
        executable, lane = self.executable, Lane(device, stream.id if stream else 0)
        cancelled = stream.cancelled if stream else None
        with profile.stamping(executable, span, lane) if profile and span else _UNSEEN as stamps:
            executable.run(inputs, outputs, device.memory, timeout_seconds, cancelled, stamps)


class _WithEpilogue(Program):
    """It is a class of its own, so that other calls pay nothing for it."""

    def launch(self, inputs: tuple[NDArray, ...], arrays: Sequence[Array], device: Device) -> Any:
        assert self._epilogue is not None
        return self._epilogue(super().launch(inputs, arrays, device), inputs, arrays)


def _with_weak(places: frozenset[int], nest: Callable[..., Any], results: Sequence[Array]) -> Any:
    arrays = [*results]
    for place in places:
        array = arrays[place]
        arrays[place] = WeakArray(array.buffer, array.device, array.producer)
    return nest(arrays)


def nesting(structure: tree.TreeDef, weak: Sequence[int] = ()) -> Callable[[Sequence[Array]], Any]:
    if weak:
        return functools.partial(_with_weak, frozenset(weak), nesting(structure))
    if structure.container is None:
        return operator.itemgetter(0)
    is_flat = structure.container is tuple and not any(c.container for c in structure.children)
    return tuple if is_flat else structure.unflatten
