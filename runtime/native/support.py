"""Builds support.ll and gives Python its entry points."""

from __future__ import annotations

import functools
import os
import pathlib
from collections.abc import Callable

from npujit.runtime import threads
from npujit.runtime.base import clock
from npujit.runtime.native import abi, builtins, loader, toolchain
from npujit.runtime.native.workers import Workers

_SOURCE = pathlib.Path(__file__).with_suffix(".ll")
_PAUSE = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.hint(i32 1)",
}
_FOR_PROGRAMS = ("npujit_launch", "npujit_poll", "npujit_fail")


class Support:
    def __init__(self) -> None:
        exports = ["npujit_call", "npujit_work", *_FOR_PROGRAMS]
        library = builtins.build(_SOURCE, exports, _placeholders())
        self.symbols = {name: library[name] for name in _FOR_PROGRAMS}
        loader.keep_forever(self)  # before any worker runs, in case a later step fails
        self.workers = Workers(library["npujit_work"])
        self.call: Callable[..., int] = builtins.function(library, "npujit_call")
        self.idle_contexts: list[abi.Context] = []  # each running call has one to itself
        self.gil_context = abi.Context(self.workers.pool)  # of calls that keep the GIL
        os.register_at_fork(after_in_child=self.workers.restart)


def _placeholders() -> dict[str, object]:
    return {
        "context_fields": abi.Context.field_pointers("context"),
        "pool_fields": abi.Pool.field_pointers("pool"),
        "stamps_fields": abi.Stamps.field_pointers("stamps"),
        "worker_fields": abi.Worker.field_pointers("worker"),
        "monotonic_clock": clock.ID,
        "pause": _PAUSE[toolchain.host_architecture()],
        "arena": abi.ARENA,
        "run_time": abi.RUN_TIME,
        "timed_out": abi.Status.TIMED_OUT.value,
        "interrupted": abi.Status.INTERRUPTED.value,
    }


@functools.cache
def compile_ahead() -> None:
    """Lets LLVM compile this library on another core, while the caller lowers its first program."""
    threads.run_ahead(lambda: builtins.object_code(_SOURCE, _placeholders()))


@toolchain.exclusive()
def load() -> Support:
    return _load_once()


_load_once = functools.cache(Support)
