"""Writes a program's one native entry, which has its launches and its control flow.

The steps and the memory plan go in, and LLVM text that holds no address comes out.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from npujit.lowering.cpus import Cpu
from npujit.lowering.llvm.sizes import SizeWriter
from npujit.lowering.llvm.writer import Writer
from npujit.lowering.program import steps
from npujit.lowering.program.memory import MemoryPlan
from npujit.lowering.program.steps import (
    Argument,
    Body,
    Buffer,
    Launch,
    Loop,
    Program,
    Step,
    Switch,
)
from npujit.runtime.base import sizes
from npujit.runtime.executable import ENTRY
from npujit.runtime.native import abi

_STEPS_PER_POLL = 64


class Callee(NamedTuple):
    symbol: str
    chunks: int
    is_checked: bool
    can_fail: bool
    needs_no_launch: bool  # It is one short chunk.


class Entry(NamedTuple):
    text: str
    launch_sizes: tuple[int, ...]  # The caller computes these for it.


def to_llvm(
    program: Program,
    memory: MemoryPlan,
    callees: Mapping[Launch, Callee],
    step_numbers: Mapping[Step, int],
    cpu: Cpu,
) -> Entry:
    emitter = _Emitter(program, memory, callees, step_numbers, Writer(cpu))
    out = emitter.out
    out.definitions["runtime"] = abi.FUNCTIONS
    emitter.body(program.main, is_top_level=True)
    out.emit("ret i64 0")
    out.start("failed")
    out.emit("ret i64 1")
    header = f"define i64 @{ENTRY}(ptr %buffers, ptr %arena, ptr %context) nounwind"
    return Entry(out.module(out.function(header)), tuple(emitter.launch_sizes))


class _Emitter:
    def __init__(
        self,
        program: Program,
        memory: MemoryPlan,
        callees: Mapping[Launch, Callee],
        step_numbers: Mapping[Step, int],
        out: Writer,
    ) -> None:
        table = [*program.constants.values(), *program.inputs, *program.outputs]
        self._positions = {buffer: position for position, buffer in enumerate(table)}
        self._offsets, self._callees, self._numbers = memory.offsets, callees, step_numbers
        self.out = out
        self.launch_sizes: dict[int, int] = {}  # It has the position of each.
        self._table = "%buffers"
        self._swapped: dict[Buffer, int] = {}  # The open loops' buffers, with their positions.
        self._extend_table(program)
        self._sizes = SizeWriter(out)
        self._prologue = out.placeholder()
        out.emit(abi.Context.field_pointers("context"))
        self._scratch = out.let("load ptr, ptr %context.scratch")
        self._is_profiled = out.let(f"icmp ne ptr {out.let('load ptr, ptr %context.stamps')}, null")

    def _extend_table(self, program: Program) -> None:
        """Swapped buffers are found through positions after those of the caller's table."""
        loops = [step for step in steps.walk(program.main.steps) if isinstance(step, Loop)]
        if swapped := sum(len(loop.swapped) for loop in loops):
            given = len(self._positions)
            self._table = self.out.let(f"alloca ptr, i64 {given + swapped}")
            arguments = f"ptr {self._table}, ptr %buffers, i64 {8 * given}, i1 false"
            self.out.emit(f"call void @llvm.memcpy({arguments})")

    def body(self, body: Body, *, is_top_level: bool = False) -> None:
        """A timeout is charged to top-level steps, so only they restart the clock."""
        for step in body.steps:
            if isinstance(step, Launch):
                if self._callees[step].needs_no_launch and not is_top_level:
                    self._call_directly(step)
                else:
                    self._launch(step, is_top_level)
                continue
            self._poll(step, is_top_level)
            if isinstance(step, Loop):
                self._loop(step)
            else:
                self._switch(step)

    def _word(self, size: int) -> int:
        """Returns what stands for an int or a `Size` in a launch table."""
        if not sizes.is_symbolic(size):
            return size
        return abi.launch_size(self.launch_sizes.setdefault(size, len(self.launch_sizes)))

    def _place(self, argument: Argument) -> tuple[int, int]:
        storage = argument.buffer.storage()
        if storage in self._swapped:
            return self._swapped[storage], argument.offset
        if storage in self._positions:
            return self._positions[storage], argument.offset
        return abi.ARENA, self._offsets[storage] + argument.offset

    def _slot(self, position: int) -> str:
        return self.out.let(f"getelementptr ptr, ptr {self._table}, i64 {position}")

    def _address(self, argument: Argument) -> str:
        (position, offset), base = self._place(argument), "%arena"
        if position != abi.ARENA:
            base = self.out.let(f"load ptr, ptr {self._slot(position)}")
        return self.out.let(f"getelementptr i8, ptr {base}, {self._sizes.value(offset)}")

    def _call(self, function: str, arguments: str) -> None:
        self._stop_unless_zero(self.out.let(f"call i64 @{function}(ptr %context, {arguments})"))

    def _stop_unless_zero(self, status: str) -> None:
        out, fine = self.out, self.out.fresh("fine")
        out.emit(f"br i1 {out.let(f'icmp eq i64 {status}, 0')}, label %{fine}, label %failed")
        out.start(fine)

    def _poll(self, step: Step, starts_op: bool = False) -> None:
        self._call("npujit_poll", f"i64 {self._numbers[step]}, i64 {starts_op:d}")

    def _launch(self, launch: Launch, starts_op: bool) -> None:
        (symbol, chunks, is_checked, *_), number = self._callees[launch], self._numbers[launch]
        arguments = [
            Argument(buffer, place)
            for buffer, offset in launch.arguments
            for place in ((offset, 0, buffer.type.nbytes) if is_checked else (offset,))
        ]
        words = [number, int(starts_op), chunks, len(arguments)]
        words += [word for argument in arguments for word in self._place(argument)]
        table, listed = f"@launch.{number}", ", ".join(f"i64 {self._word(word)}" for word in words)
        self.out.definitions[table] = f"{table} = private constant [{len(words)} x i64] [{listed}]"
        self.out.definitions[symbol] = f"declare void @{symbol}(ptr, i64, ptr, ptr)"
        self._call("npujit_launch", f"ptr @{symbol}, ptr {table}, ptr {self._table}, ptr %arena")

    def _call_directly(self, launch: Launch) -> None:
        """In a loop, a launch's clock reading and look-ups take longer than a short kernel."""
        out, here = self.out, self.out.lines
        out.lines = self._prologue
        table = out.let(f"alloca ptr, i64 {len(launch.arguments)}")
        for position, argument in enumerate(launch.arguments):
            out.lines = here if argument.buffer.storage() in self._swapped else self._prologue
            slot = out.let(f"getelementptr ptr, ptr {table}, i64 {position}")
            out.emit(f"store ptr {self._address(argument)}, ptr {slot}")
        out.lines = here
        callee = self._callees[launch]

        def call() -> None:
            arguments = f"ptr {table}, i64 0, ptr {self._scratch}, ptr %context"
            out.emit(f"call void @{callee.symbol}({arguments})")
            if callee.can_fail:
                out.emit(f"store i64 {self._numbers[launch]}, ptr %context.failed_step")
                self._stop_unless_zero(out.let("load i64, ptr %context.status"))

        self._choose(self._is_profiled, lambda: self._launch(launch, starts_op=False), call)

    def _choose(self, condition: str, yes: Callable[[], None], no: Callable[[], None]) -> None:
        out = self.out
        first, second, after = (out.fresh(stem) for stem in ("yes", "no", "after"))
        out.emit(f"br i1 {condition}, label %{first}, label %{second}")
        for label, write in [(first, yes), (second, no)]:
            out.start(label)
            write()
            out.emit(f"br label %{after}")
        out.start(after)

    def _loop(self, loop: Loop) -> None:
        out = self.out
        test, body, after = (out.fresh(stem) for stem in ("test", "body", "after"))
        for buffer in loop.swapped:
            home = self._address(Argument(buffer))
            self._swapped[buffer] = len(self._positions) + len(self._swapped)
            out.emit(f"store ptr {home}, ptr {self._slot(self._swapped[buffer])}")
        counter = self._address(Argument(loop.counter))
        out.emit(f"store i64 0, ptr {counter}")
        out.emit(f"br label %{test}")
        out.start(test)
        number = out.let(f"load i64, ptr {counter}")
        if loop.condition:
            flag = out.let(f"load i8, ptr {self._address(Argument(loop.condition))}")
            goes_on = out.let(f"icmp ne i8 {flag}, 0")
        else:
            goes_on = out.let(f"icmp ult i64 {number}, {self._sizes.value(loop.count or 0).text}")
        out.emit(f"br i1 {goes_on}, label %{body}, label %{after}")
        out.start(body)
        self.body(loop.body)
        for pair in loop.swaps:
            self._swap(*pair)
        is_due = out.let(f"icmp eq i64 {out.let(f'urem i64 {number}, {_STEPS_PER_POLL}')}, 0")
        self._choose(is_due, lambda: self._poll(loop), lambda: None)
        out.emit(f"store i64 {out.let(f'add i64 {number}, 1')}, ptr {counter}")
        out.emit(f"br label %{test}")
        out.start(after)
        self.body(loop.epilogue)
        for buffer in loop.swapped:
            del self._swapped[buffer]

    def _swap(self, first: Buffer, second: Buffer) -> None:
        slots = [self._slot(self._swapped[buffer]) for buffer in (first, second)]
        addresses = [self.out.let(f"load ptr, ptr {slot}") for slot in slots]
        for slot, address in zip(slots, reversed(addresses), strict=True):
            self.out.emit(f"store ptr {address}, ptr {slot}")

    def _switch(self, switch: Switch) -> None:
        out, after = self.out, self.out.fresh("after")
        labels = [out.fresh("branch") for _ in switch.branches]
        selector = out.let(f"load i64, ptr {self._address(Argument(switch.selector))}, align 1")
        clamped = out.let(f"call i64 @llvm.smax.i64(i64 {selector}, i64 0)")
        cases = " ".join(
            f"i64 {number}, label %{label}" for number, label in enumerate(labels[:-1])
        )
        out.emit(f"switch i64 {clamped}, label %{labels[-1]} [{cases}]")
        for label, branch in zip(labels, switch.branches, strict=True):
            out.start(label)
            self.body(branch)
            out.emit(f"br label %{after}")
        out.start(after)
