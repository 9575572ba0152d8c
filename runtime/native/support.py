"""Builds support.ll and gives Python its entry points."""

from __future__ import annotations

import ctypes
import functools
import importlib.resources
import os
import string
from collections.abc import Callable

from npujit.runtime import clock
from npujit.runtime.native import abi, loader, toolchain
from npujit.runtime.native.workers import Workers

_PAUSE = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.hint(i32 1)",
}
_METH_FASTCALL = 0x80
_FOR_PROGRAMS = ("npujit_launch", "npujit_poll", "npujit_fail")


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Support:
    def __init__(self) -> None:
        target = toolchain.portable_target()
        code = toolchain.object_code(_text(target.architecture), target).code
        library = loader.link([code], ["npujit_call", "npujit_work", *_FOR_PROGRAMS], {})
        self.symbols = {name: library[name] for name in _FOR_PROGRAMS}
        self.workers = Workers(library["npujit_work"])
        definition = _MethodDefinition(b"npujit_call", library["npujit_call"], _METH_FASTCALL, None)
        new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
            ("PyCFunction_NewEx", ctypes.pythonapi)
        )
        self.call: Callable[..., int] = new_builtin(ctypes.addressof(definition), None, None)
        self.idle_contexts: list[abi.Context] = []  # each running call has one to itself
        loader.keep_forever(library, definition, self)
        os.register_at_fork(after_in_child=self.workers.restart)


def _text(architecture: str) -> str:
    template = importlib.resources.files(__package__).joinpath("support.ll").read_text("utf-8")
    return string.Template(template).substitute(
        context_fields=abi.Context.field_pointers("context"),
        pool_fields=abi.Pool.field_pointers("pool"),
        stamps_fields=abi.Stamps.field_pointers("stamps"),
        worker_fields=abi.Worker.field_pointers("worker"),
        monotonic_clock=clock.ID,
        object_header_bytes=object.__basicsize__,
        pause=_PAUSE[architecture],
        arena=abi.ARENA,
        timed_out=abi.Status.TIMED_OUT.value,
        interrupted=abi.Status.INTERRUPTED.value,
    )


@toolchain.exclusive()
def load() -> Support:
    return _load_once()


_load_once = functools.cache(Support)
