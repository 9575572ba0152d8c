"""Loads object code with ORC, which reports an unresolved symbol where MCJIT would crash."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from npujit.runtime.errors import CompileError
from npujit.runtime.native import toolchain

_library_numbers = itertools.count()


class Library(Protocol):
    """Addresses by exported name. The code is unmapped when this is dropped."""

    def __getitem__(self, name: str, /) -> int: ...


def keep_forever(*objects: object) -> None:
    """Native threads outlive Python's shutdown, so what they touch is never freed."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))


@functools.cache
def _engine() -> Any:
    engine = toolchain.llvm().create_lljit_compiler(use_jit_link=True, suppress_errors=True)
    keep_forever(engine)
    return engine


def link(objects: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int]) -> Library:
    with toolchain.lock:
        builder = toolchain.llvm().JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        try:
            library: Library = builder.link(_engine(), f"library{next(_library_numbers)}")
        except RuntimeError as error:
            raise CompileError(f"npujit could not load its generated code: {error}") from None
        return library
