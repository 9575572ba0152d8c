"""The programs of one jitted function."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple

from npujit import tree
from npujit.dispatch.function import Call
from npujit.dispatch.program import Program
from npujit.lowering import pipeline
from npujit.lowering.options import Options
from npujit.runtime import clock, memory
from npujit.runtime.errors import warn
from npujit.runtime.native import object_cache, toolchain
from npujit.runtime.profiler import recording

MOST_PROGRAMS = 256  # the least recently compiled is dropped
_MOST_SHORTCUTS = 8 * MOST_PROGRAMS


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    compiles: int  # programs for which LLVM ran
    currsize: int


class ProgramCache:
    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.RLock()
        self.clear()
        _caches.add(self)

    def clear(self) -> None:
        self._programs: dict[tuple[Hashable, Options], Program] = {}
        # In front of `_programs`, keyed on what is quick to hash and needs no resolving.
        self.shortcuts: dict[Hashable, Program] = {}
        self.hits = self._misses = self._compiles = 0
        self._has_warned = False

    def info(self) -> CacheInfo:
        return CacheInfo(self.hits, self._misses, self._compiles, len(self._programs))

    def program(
        self,
        call: Call,
        options: Options,
        lower: Callable[[], tuple[pipeline.Lowering, tree.TreeDef]],
    ) -> Program:
        """Compiles it if it is new. Other threads that want it wait."""
        with self._lock:
            if program := self._programs.get((call.key, options)):
                self.hits += 1
                return program
            self._misses += 1
            started = clock.now()
            with recording.span(f"compile {self._name}", "compile", {}):
                lowering, structure = lower()
                executable, was_compiled = lowering.executable()
            program = Program(self._name, call, executable, structure, clock.now() - started)
            self._compiles += was_compiled
            self._programs[call.key, options] = program
            if len(self._programs) > MOST_PROGRAMS:
                self._drop_oldest(call)
            return program

    def add_shortcut(self, shortcut: Hashable, program: Program) -> None:
        if len(self.shortcuts) >= _MOST_SHORTCUTS:
            self.shortcuts.clear()
        self.shortcuts[shortcut] = program

    def _drop_oldest(self, newest: Call) -> None:
        oldest = self._programs.pop(next(iter(self._programs))).call
        self.shortcuts.clear()
        if not self._has_warned:
            self._has_warned = True
            before, now = oldest.describe(), newest.describe()
            changes = [
                f"argument {place} was {before.get(place, 'absent')} and is now {value}"
                for place, value in now.items()
                if before.get(place) != value
            ]
            warn(
                f"{self._name} has been compiled over {MOST_PROGRAMS} times, so old programs are "
                f"dropped: {'; '.join(changes) or 'a static object or a setting keeps changing'}. "
                "Pad arrays to a few shapes, and make static only what takes few values."
            )


_caches: weakref.WeakSet[ProgramCache] = weakref.WeakSet()


def clear_caches() -> None:
    """Drops all compiled programs and idle memory. The disk cache stays."""
    for cache in list(_caches):
        cache.clear()
    pipeline.clear_caches()
    with toolchain.lock:
        object_cache.forget_recent()
    memory.release_idle()


def _replace_locks() -> None:
    """A thread that was tracing at the fork does not exist in the child."""
    for cache in _caches:
        cache._lock = threading.RLock()


os.register_at_fork(after_in_child=_replace_locks)
