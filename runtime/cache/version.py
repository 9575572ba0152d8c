"""Names the code that this process runs, so that no other code's cache entries are taken."""

from __future__ import annotations

import functools
import importlib.util
import os
import pathlib
import sys
from collections.abc import Iterator

import xxhash

from npujit import runtime

# Each can change a program: by its code generator, its folded constants or its op definitions.
_LIBRARIES = ("llvmlite", "ml_dtypes", "networkx", "numpy", "onnx")
_PACKAGES = ("npujit", "npujit.lowering", "npujit.runtime")


def current() -> str | None:
    """Returns a hash of npujit's source and of the versions of its libraries.

    It is None once the source has been edited under this process. The process may then run a
    mixture of old and new modules, which no hash names. It is also None where the source is not
    there to read, as in a zip file or a frozen application.

    The hash is of the source, and trusts Python to run that. Python runs its old bytecode after an
    edit that keeps a file's size and its time to the second. Then run `npujit cache clear` too.
    """
    try:
        digest = _digest()
        return (
            digest
            if _source_files() and _is_unedited(_own_module_count(len(sys.modules)))
            else None
        )
    except OSError:
        return None


@functools.cache
def _source_files() -> list[tuple[str, str]]:
    """Lists each file's name within its package, and its path."""
    found = []
    for package in _PACKAGES:
        top = importlib.import_module(package).__path__[0]
        found += [(path.removeprefix(top), path) for path in sorted(_files_under(top))]
    return found


def _files_under(top: str) -> Iterator[str]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = {*subfolders} - {"__pycache__", "lowering", "runtime"}
        yield from (f"{folder}/{name}" for name in names if name.endswith((".py", ".ll", ".tsv")))


@functools.cache
def _digest() -> str:
    digest = xxhash.xxh3_128(repr([sys.version, *map(_installed_as, _LIBRARIES)]).encode())
    for name, path in _source_files():
        digest.update(os.fsencode(name) + b"\0" + _content(path))
    return digest.hexdigest()


def _content(path: str) -> bytes:
    """It makes half the system calls that `open` would, which counts over hundreds of files."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        content = b""
        while part := os.read(descriptor, 2**16):
            content += part
        return content
    finally:
        os.close(descriptor)


def _installed_as(library: str) -> list[str]:
    """Reads a version from the installer's folder name, since an import takes 0.1 s or more."""
    spec = importlib.util.find_spec(library)
    if spec is None or spec.origin is None:
        return []
    names = _listing(pathlib.Path(spec.origin).parents[1])
    return [name for name in names if name.startswith((f"{library}-", f"{library}_"))]


@functools.cache
def _listing(folder: pathlib.Path) -> list[str]:
    return sorted(os.listdir(folder))


@functools.lru_cache(maxsize=1)
def _own_module_count(module_count: int) -> int:
    return sum(name.startswith("npujit.") for name in [*sys.modules])


@functools.lru_cache(maxsize=1)
def _is_unedited(own_module_count: int) -> bool:
    """An edit reaches the process only through an import, so the answer holds until the next."""
    return all(os.stat(path).st_ctime_ns < runtime.IMPORTED_AT_NS for _, path in _source_files())
