"""LLVM text to object code. No IR pipeline runs: the text is already vectorised SSA."""

from __future__ import annotations

import contextlib
import functools
import platform
from collections.abc import Iterator
from typing import Any, NamedTuple

import cachetools
import xxhash

from npujit.runtime import memory
from npujit.runtime.base import collector, locks
from npujit.runtime.base.errors import CompileError, UnsupportedError
from npujit.runtime.cache import store

# LLVM's state is process-wide, and a child must not inherit it in the middle of a compile.
_lock = locks.held_across_fork()
# Programs share kernels through this even where there is no disk cache.
_recent: cachetools.LRUCache[str, bytes] = cachetools.LRUCache(32 * 2**20, getsizeof=len)

_LIBRARY_BYTES = 256 * 2**20
# LLVM ends the process if it runs out of memory, so this much must be free before it starts.
_WORKING_BYTES = 16 * 2**20
_WORKING_BYTES_PER_CHARACTER = 64

_ARCHITECTURES = {"x86_64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_PORTABLE_CPUS = {"x86_64": "x86-64", "aarch64": "generic"}


class Target(NamedTuple):
    architecture: str
    cpu: str
    features: str  # LLVM's spelling: "+avx2,-avx512f"
    level: int = 2  # of code generation


class ObjectCode(NamedTuple):
    code: bytes
    was_compiled: bool  # rather than found in a cache


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    """Surrounds each use of LLVM.

    Ctrl-C waits, since llvmlite would lose it in a finaliser, or keep its own lock for good.
    """
    with locks.ctrl_c_deferred(), _lock:
        yield


@functools.cache
@collector.paused()
def llvm() -> Any:
    try:
        import llvmlite.binding  # on first use, to keep `import npujit` quick
    except OSError:
        memory.require_address_space(_LIBRARY_BYTES)  # llvmlite's message would not name this cause
        raise

    llvmlite.binding.initialize_native_target()
    llvmlite.binding.initialize_native_asmprinter()
    return llvmlite.binding


def host_architecture() -> str:
    if platform.machine() not in _ARCHITECTURES:
        raise UnsupportedError(f"npujit runs on x86-64 and AArch64, not on {platform.machine()}.")
    return _ARCHITECTURES[platform.machine()]


@functools.cache
@exclusive()
def host_target() -> Target:
    features = llvm().get_host_cpu_features().flatten()
    return Target(host_architecture(), llvm().get_host_cpu_name(), features)


def portable_target() -> Target:
    return Target(host_architecture(), _PORTABLE_CPUS[host_architecture()], "")


@functools.cache
def _machine(target: Target) -> Any:
    if target.architecture == host_architecture():
        triple = llvm().get_process_triple()
    else:
        triple = f"{target.architecture}-unknown-linux-gnu"
        llvm().initialize_all_targets()  # It brings in 10 MiB that native code has no use for.
        llvm().initialize_all_asmprinters()
    return (
        llvm()
        .Target.from_triple(triple)
        .create_target_machine(
            target.cpu, target.features, opt=target.level, reloc="pic", codemodel="small"
        )
    )


def _emit(text: str, target: Target, method: str) -> Any:
    memory.require_address_space(_WORKING_BYTES + _WORKING_BYTES_PER_CHARACTER * len(text))
    with llvm().create_context() as context:
        machine = _machine(target)
        header = (
            f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        )
        try:
            with llvm().parse_assembly(header + text, context) as module:
                module.verify()  # code generation aborts the process on malformed IR
                return getattr(machine, method)(module)
        except RuntimeError as error:
            raise CompileError(
                f"npujit generated invalid code; please report it. {error}"
            ) from None


@exclusive()
def assembly(text: str, target: Target) -> str:
    return str(_emit(text, target, "emit_assembly"))


def _entry_name(text: str, target: Target) -> str:
    identity = f"{target} {platform.system()} {llvm().llvm_version_info}\n{text}"
    return f"{xxhash.xxh3_128_hexdigest(identity.encode())}.kernel"


@exclusive()
def object_code(text: str, target: Target) -> ObjectCode:
    """Compiles a module, unless this process or the disk cache has its code."""
    name = _entry_name(text, target)
    code = _recent.get(name) or store.CODE.read(name)
    was_compiled = code is None
    if code is None:
        code = _emit(text, target, "emit_object")
        store.CODE.write(name, code)
    if len(code) <= _recent.maxsize:
        _recent[name] = code
    return ObjectCode(code, was_compiled)


@exclusive()
def forget_recent() -> None:
    _recent.clear()
