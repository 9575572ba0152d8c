"""Loads object code with ORC, which reports an unresolved symbol where MCJIT would crash."""

from __future__ import annotations

import collections
import ctypes
import functools
import itertools
import mmap
import pathlib
import re
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from npujit.runtime import memory
from npujit.runtime.base.errors import CompileError
from npujit.runtime.native import toolchain

# An engine keeps some 9 KB for each library that it ever held, until it is itself dropped.
_LIBRARIES_PER_ENGINE = 128
_LINKING_BYTES = 8 * 2**20  # LLVM ends the process if it runs out of memory
_LLVM_MAPPING = rb"(?s)/libllvmlite\.so\n.*?\nAnonymous: +(\d+).*?\nSwap: +(\d+)"


class Library:
    """Once this is dropped, the next `link` unmaps its code."""

    def __init__(self, addresses: dict[str, int]) -> None:
        self._addresses = addresses

    def __getitem__(self, name: str) -> int:
        return self._addresses[name]


_library_numbers = itertools.count()
# llvmlite's handles are held here, so that their finalisers never run in the garbage collector.
_handles: dict[weakref.ref[Library], tuple[Any, Any]] = {}
_dropped: collections.deque[weakref.ref[Library]] = collections.deque()


def keep_forever(*objects: object) -> None:
    """Native threads outlive Python's shutdown, so what they touch is never freed."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))


keep_forever(_handles)


@functools.lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    return toolchain.llvm().create_lljit_compiler(use_jit_link=True, suppress_errors=True)


@toolchain.exclusive()
def link(objects: Iterable[bytes], exports: Sequence[str], imports: Mapping[str, int]) -> Library:
    unload_dropped()
    memory.require_address_space(_LINKING_BYTES)
    builder = toolchain.llvm().JITLibraryBuilder().add_current_process()
    for code in objects:
        builder.add_object_img(code)
    for name in exports:
        builder.export_symbol(name)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    number = next(_library_numbers)
    engine = _engine(number // _LIBRARIES_PER_ENGINE)
    try:
        handle = builder.link(engine, f"library{number}")
    except RuntimeError as error:
        raise CompileError(f"npujit could not load its generated code: {error}") from None
    library = Library({name: handle[name] for name in exports})
    _handles[weakref.ref(library, _dropped.append)] = handle, engine
    return library


def release_llvm_pages() -> None:
    """Takes LLVM's code and tables, some 40 MiB, and the heap that it freed out of resident memory.

    Its pages are unchanged parts of a file, so its next use brings them back from the page cache.
    """
    try:
        mappings = pathlib.Path("/proc/self/smaps").read_bytes()
    except OSError:  # Only Linux lists them.
        return
    libc = ctypes.CDLL(None)
    for found in re.finditer(_LLVM_MAPPING, mappings):
        line = mappings[mappings.rfind(b"\n", 0, found.start()) + 1 : found.start()]
        span, permissions, *_ = line.split()
        start, end = (int(address, 16) for address in span.split(b"-"))
        # The dynamic linker has written to some read-only pages, which are anonymous or in swap.
        if b"w" not in permissions and found.groups() == (b"0", b"0"):
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
    memory.release_free_heap()


def unload_dropped() -> None:
    while _dropped:
        handle, _its_engine = _handles.pop(_dropped.popleft())  # which must outlive it
        handle.close()
