"""Builds leaves.ll, which checks a cached call's arguments and makes its results in native code."""

from __future__ import annotations

import ctypes
import functools
import pathlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.devices import Device
from npujit.runtime.native import builtins, toolchain
from npujit.tracing.array import Array

# Each leaf's values, the leaves that are `Array`s, and the device that those live on.
Matched = tuple[tuple[NDArray, ...], list[Array], Device | None]


class Builtins(NamedTuple):
    match: Callable[..., Matched | None]
    launch: Callable[..., tuple[Array, ...] | None]
    unchanged: Callable[[NDArray], bool]


def example(type: TensorType) -> NDArray:
    """What `match` compares a leaf with. It takes no memory."""
    return np.broadcast_to(np.empty((), type.dtype), type.shape)


def _slot_offsets() -> dict[str, int]:
    """Where this Python keeps an `Array`'s attributes, found by looking at one."""
    values = {name: object() for name in ("buffer", "device", "producer")}
    probe, word = Array(**values), ctypes.sizeof(ctypes.c_void_p)  # type: ignore[arg-type]
    words = [*(ctypes.c_void_p * (Array.__basicsize__ // word)).from_address(id(probe))]
    return {f"{name}_offset": word * words.index(id(value)) for name, value in values.items()}


@functools.cache
@toolchain.exclusive()
def load() -> Builtins:
    names = [f"npujit_{name}" for name in Builtins._fields]
    library = builtins.build(pathlib.Path(__file__).with_suffix(".ll"), names, _slot_offsets())
    return Builtins(*(builtins.function(library, name, (Array, None)) for name in names))
