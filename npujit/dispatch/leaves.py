"""Builds leaves.ll, which checks a cached call's arguments and makes its results in native code."""

from __future__ import annotations

import ctypes
import functools
import pathlib
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.base.errors import UnsupportedError
from npujit.runtime.devices import Device
from npujit.runtime.native import builtins, toolchain
from npujit.tracing.array import Array

_WORD = ctypes.sizeof(ctypes.c_void_p)

# Each leaf's values, the leaves that are `Array`s, and the device that those live on.
Matched = tuple[tuple[NDArray, ...], list[Array], Device | None]


class Builtins(NamedTuple):
    match: Callable[..., Matched | None]
    launch: Callable[..., tuple[Array, ...] | None]
    unchanged: Callable[[NDArray], bool]
    same_entries: Callable[[tuple[object, ...], Iterable[object]], bool]


def example(type: TensorType) -> NDArray:
    """Returns an array for `match` to compare a leaf with. It takes no memory."""
    return np.broadcast_to(np.empty((), type.dtype), type.shape)


def _slot_offsets() -> dict[str, int]:
    """Returns where this Python keeps the attributes of an `Array`, in bytes from its start.

    A cached call reads two of them for each argument and writes three for each result. Through
    Python's attribute functions, a call with a model's hundred parameters would take microseconds
    longer. No offset is assumed: each is found by looking for a marker in a probe, so a Python that
    lays objects out otherwise gets the right offsets or an error, and never a stray access.
    """
    markers = {name: object() for name in ("buffer", "device", "producer")}
    probe = Array(**markers)  # type: ignore[arg-type]
    words: list[int] = []
    if sys.implementation.name == "cpython":  # Elsewhere, `id` is no address.
        count = Array.__basicsize__ // _WORD
        words = [*(ctypes.c_size_t * count).from_address(id(probe))]
    if any(words.count(id(marker)) != 1 for marker in markers.values()):
        raise UnsupportedError(
            f"npujit cannot find an object's slots in this Python ({sys.implementation.name} "
            f"{sys.version.split()[0]}). Use a CPython release that npujit supports."
        )
    return {f"{name}_offset": _WORD * words.index(id(marker)) for name, marker in markers.items()}


@functools.cache
@toolchain.exclusive()
def load() -> Builtins:
    names = [f"npujit_{name}" for name in Builtins._fields]
    library = builtins.build(pathlib.Path(__file__).with_suffix(".ll"), names, _slot_offsets())
    return Builtins(*(builtins.function(library, name, (Array, None)) for name in names))
