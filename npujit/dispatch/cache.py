"""Keeps one jitted function's programs. A call and options come in, and a program goes out."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple

from npujit.dispatch import guards
from npujit.dispatch.arguments import Call
from npujit.dispatch.function import Function
from npujit.dispatch.program import Program
from npujit.dispatch.recompiles import RecompileWatch
from npujit.lowering.options import Options
from npujit.runtime import memory
from npujit.runtime.base import locks
from npujit.runtime.native import loader, toolchain

MOST_VARIANTS = 256  # the oldest that is not in recent use is dropped
_MOST_PROGRAMS = 32  # of one variant, which differ in their options
_MOST_SHORTCUTS = 256
_MOST_GUARDS = 8  # failing one takes about a fiftieth of the time of inspecting a call


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    compiles: int  # programs for which LLVM ran
    currsize: int


class Variant:
    """The calls that trace alike."""

    def __init__(self, call: Call) -> None:
        self.guard = guards.write(call)
        self.programs: dict[Options, Program] = {}
        # In front of `programs`, keyed on what is quick to hash and needs no resolving.
        self.shortcuts: dict[Hashable, Program] = {}

    def add_shortcut(self, shortcut: Hashable, program: Program) -> None:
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
        self._unbuilt: set[Hashable] = set()
        self.recent: tuple[Variant, ...] = ()  # whose guards a call tries first
        self.recompiles = RecompileWatch(self._function)
        self.hits = self._misses = self._compiles = 0

    def info(self) -> CacheInfo:
        size = sum(len(variant.programs) for variant in [*self._variants.values()])
        return CacheInfo(self.hits, self._misses, self._compiles, size)

    def find(self, call: Call) -> Variant | None:
        """It takes no lock, so that a cached call never waits for another thread's compile."""
        variant = self._variants.get(call.key)
        if variant and variant not in self.recent:
            self.recent = (variant, *self.recent[: _MOST_GUARDS - 1])
        return variant

    def is_built(self, call: Call, options: Options) -> bool:
        """The disk is asked once, since asking may take a trace."""
        variant = self.find(call)
        if variant and options in variant.programs:
            return True
        if (call.key, options) not in self._unbuilt and self._function.is_on_disk(call, options):
            return True
        self._unbuilt.add((call.key, options))
        return False

    def program(
        self, call: Call, options: Options, compile: Callable[[], Program]
    ) -> tuple[Program, bool]:
        """Returns the program, and whether it is new. Other threads that want a new one wait."""
        with self._lock:
            variant = self._variants.get(call.key) or Variant(call)
            program = variant.programs.get(options)
            if program and program.is_current():
                self.hits += 1
                return program, False
            if program and program.watch:
                self.recompiles.note_change(program.watch)
                del program  # its old weights go before the new ones come
                for each in self._variants.values():
                    each.drop_stale()
            self._misses += 1
            program = variant.programs[options] = compile()
            self._compiles += program.was_compiled
            self._variants[call.key] = variant
            if len(variant.programs) > _MOST_PROGRAMS:
                del variant.programs[next(iter(variant.programs))]
                variant.shortcuts.clear()
            if len(self._variants) > MOST_VARIANTS:
                del self._variants[
                    next(k for k, v in self._variants.items() if v not in self.recent)
                ]
            return program, True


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
