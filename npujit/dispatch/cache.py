"""Keeps one jitted function's programs. A call and options come in, and a program goes out."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple

from npujit.dispatch import recognisers
from npujit.dispatch.arguments import Call
from npujit.dispatch.function import Function, Stages
from npujit.dispatch.recompiles import RecompileWatch
from npujit.dispatch.segmented import AnyProgram
from npujit.lowering.options import Options
from npujit.runtime import memory
from npujit.runtime.base import locks
from npujit.runtime.native import loader, toolchain

MOST_VARIANTS = 256  # the oldest that is not in recent use is dropped
_MOST_PROGRAMS = 32  # of one variant, which differ in their options
_MOST_SHORTCUTS = 256
_MOST_RECENT = 8  # failing one takes about a fiftieth of the time of inspecting a call


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    compiles: int  # programs for which LLVM ran
    currsize: int


class Variant:
    """The calls that trace alike."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.recognise: recognisers.Recogniser  # It is written once the call has come again.
        self.programs: dict[Options, AnyProgram] = {}
        # In front of `programs`, keyed on what is quick to hash and needs no resolving.
        self.shortcuts: dict[Hashable, AnyProgram] = {}

    def write_recogniser(self) -> None:
        if not hasattr(self, "recognise"):
            self.recognise = recognisers.write(self._call)

    def add_shortcut(self, shortcut: Hashable, program: AnyProgram) -> None:
        if len(self.shortcuts) >= _MOST_SHORTCUTS:
            self.shortcuts.clear()
        self.shortcuts[shortcut] = program

    def drop_stale(self) -> None:
        current = {key: program for key, program in self.programs.items() if program.is_current()}
        if len(current) < len(self.programs):
            self.programs, self.shortcuts = current, {}


class ProgramCache:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._lock = locks.Lock()
        self.clear()
        _caches.add(self)

    def clear(self) -> None:
        self._variants: dict[Hashable, Variant] = {}
        # The programs that have symbols, newest first, by their call's key and their options.
        self._dynamic: list[tuple[Hashable, AnyProgram]] = []
        self._unbuilt: set[Hashable] = set()
        self.recent: tuple[Variant, ...] = ()  # whose recognisers a call tries first
        self.recompiles = RecompileWatch(self._function)
        self.hits = self._misses = self._compiles = 0

    def info(self) -> CacheInfo:
        programs = [each for v in [*self._variants.values()] for each in [*v.programs.values()]]
        size = len(self._dynamic) + sum(not each.is_sized for each in programs)
        return CacheInfo(self.hits, self._misses, self._compiles, size)

    def find(self, call: Call) -> Variant | None:
        """It takes no lock, so that a cached call never waits for another thread's compile."""
        variant = self._variants.get(call.key)
        if variant and variant not in self.recent:
            variant.write_recogniser()
            self.recent = (variant, *self.recent[: _MOST_RECENT - 1])
        return variant

    def add_shortcut(self, call: Call, shortcut: Hashable, program: AnyProgram) -> None:
        # Most sizes of a dynamic program never come again, and so repay no recogniser.
        variant = self._variants.get(call.key) if program.is_sized else self.find(call)
        if variant:
            variant.add_shortcut(shortcut, program)

    def is_built(self, stages: Stages) -> bool:
        """The disk is asked once, since asking may take a trace."""
        call, options = stages.concrete_call, stages.options
        variant = self.find(call)
        if (variant and options in variant.programs) or self._serving(stages):
            return True
        if (call.key, options) not in self._unbuilt and self._function.is_on_disk(stages):
            return True
        self._unbuilt.add((call.key, options))
        return False

    def _serving(self, stages: Stages) -> AnyProgram | None:
        """Returns the program with symbols that is right for the call's sizes, if there is one."""
        key, values = (stages.call.key, stages.options), stages.call.sizes
        found = (each for its_key, each in self._dynamic if its_key == key and each.serves(values))
        return next(found, None) if values else None

    def program(self, stages: Stages, compile: Callable[[], AnyProgram]) -> tuple[AnyProgram, bool]:
        """Returns the program, and whether it is new. Other threads that want a new one wait."""
        call, options, values = stages.concrete_call, stages.options, stages.call.sizes
        with self._lock:
            variant = self._variants.get(call.key) or Variant(call)
            program = variant.programs.get(options)
            if program and program.is_current():
                self.hits += 1
                return program, False
            program = program or self._serving(stages)
            if program and program.watch and not program.is_current():
                self.recompiles.note_change(program.watch)
                program = None  # Its old weights go before the new ones come.
                self._drop_stale()
            is_new = program is None
            if program is None:
                self._misses += 1
                program = compile()
                self._compiles += program.was_compiled
                if values:
                    entry = (stages.call.key, options), program
                    self._dynamic = [entry, *self._dynamic[: MOST_VARIANTS - 1]]
            else:
                self.hits += 1
            program = variant.programs[options] = program.at(values)
            self._variants[call.key] = variant
            if len(variant.programs) > _MOST_PROGRAMS:
                del variant.programs[next(iter(variant.programs))]
                variant.shortcuts.clear()
            if len(self._variants) > MOST_VARIANTS:
                del self._variants[
                    next(k for k, v in self._variants.items() if v not in self.recent)
                ]
            return program, is_new

    def note_late_build(self, is_first_call: bool, was_compiled: bool) -> None:
        """Counts a call that had to build segments, which it only found out while it ran."""
        if not is_first_call:
            self.hits -= 1
            self._misses += 1
        self._compiles += was_compiled

    def _drop_stale(self) -> None:
        self._dynamic = [(key, each) for key, each in self._dynamic if each.is_current()]
        for variant in self._variants.values():
            variant.drop_stale()


_caches: weakref.WeakSet[ProgramCache] = weakref.WeakSet()


def clear_caches() -> None:
    """Drops all compiled programs and idle memory. The disk cache stays."""
    from npujit.lowering import pipeline  # on first use, to keep `import npujit` quick

    for cache in list(_caches):
        cache.clear()
    pipeline.clear_caches()
    with toolchain.exclusive():
        loader.unload_dropped()
        toolchain.forget_recent()
    memory.release_idle()


def _replace_locks() -> None:
    """A thread that was tracing at the fork does not exist in the child."""
    for cache in _caches:
        cache._lock = locks.Lock()


os.register_at_fork(after_in_child=_replace_locks)
