"""Keeps the result of slow work on disk: plain data goes in, and a later process takes it out.

A record is a pickle, which is as trusted as the machine code beside it. The `Weight`s in it go to
the weights' store, and a record whose weights have left that store is a miss.
"""

from __future__ import annotations

import dataclasses
import enum
import io
import pathlib
import pickle
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import numpy as np
import xxhash

from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.cache import store, version, weights
from npujit.runtime.cache.weights import Weight

_Value = TypeVar("_Value")

_SPELLED_BY_REPR = (bool, int, float, str, bytes, range, np.dtype, enum.Enum, pathlib.PurePath)


class _WeightMissing(Exception):
    """The store has lost a weight."""


def spell(value: Any) -> str:
    """Returns text that is the same in every process, and differs for values that differ."""
    if hasattr(value, "cache_key"):  # More of it matters than its type and its text show.
        return spell(value.cache_key)
    if value is None or isinstance(value, _SPELLED_BY_REPR):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic):
        return weights.content_key(np.asarray(value))
    if isinstance(value, tuple | list):
        parts = [spell(item) for item in value]
    elif isinstance(value, set | frozenset):
        parts = sorted(spell(item) for item in value)
    elif isinstance(value, Mapping):
        parts = [spell(item) for item in value.items()]
    elif dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value) if field.compare]
        parts = [spell(getattr(value, field)) for field in fields]
    else:
        raise TypeError(f"A {type(value).__name__} cannot be part of a cache key.")
    return f"{type(value).__name__}({','.join(parts)})"


def remembered(kind: str, key: object, compute: Callable[[], _Value]) -> _Value:
    """Returns the record of `key`, or else computes and keeps it."""
    record: tuple[_Value] | None = read(kind, key)
    if record is None:
        record = (compute(),)  # The tuple tells a result of None from a miss.
        write(kind, key, record)
    return record[0]


def read(kind: str, key: object, *, checks_weights: bool = True) -> Any:
    """Returns None for a miss. `key` must cover all that the record depends on.

    Without `checks_weights`, the caller must call `weights.are_intact` before it uses them.
    """
    name = _entry_name(kind, key)
    content = store.CODE.read(name) if name else None
    if content is None:
        return None
    unpickler = _Unpickler(content)
    try:
        record = unpickler.load()
    except _WeightMissing:
        return None
    if checks_weights:
        if not weights.are_intact(unpickler.arrays.values()):
            return None
        for weight_key, array in unpickler.arrays.items():
            weights.shared.setdefault(weight_key, array)
    return record


def write(kind: str, key: object, record: object, unstored: Collection[str] = ()) -> None:
    """`unstored` has the keys of the weights that any reader will already have in memory."""
    if not (name := _entry_name(kind, key)):
        return
    content = io.BytesIO()
    pickler = _Pickler(content)
    pickler.dump(record)
    stored = [weight for weight in pickler.weights.values() if weight.key not in unstored]
    # A record that is larger than the store would only push out everything else, and then itself.
    if sum(weight.values.nbytes for weight in stored) > store.WEIGHTS.limit():
        return
    if all(map(weights.save, stored)):
        store.CODE.write(name, content.getbuffer())


def _entry_name(kind: str, key: object) -> str | None:
    if not (code := version.current()):
        return None
    return f"{xxhash.xxh3_128_hexdigest(spell((code, key)).encode())}.{kind}"


class _Pickler(pickle.Pickler):
    """Writes a reference in place of each large weight, and collects those weights."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.weights: dict[str, Weight] = {}

    def persistent_id(self, value: object) -> tuple[str, TensorType] | None:
        if type(value) is not Weight or value.values.nbytes <= weights.SMALL_BYTES:
            return None
        self.weights[value.key] = value
        return value.key, TensorType(value.values.shape, value.values.dtype)


class _Unpickler(pickle.Unpickler):
    """Finds each weight in memory, or else maps it from the store without checking it."""

    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content))
        self.arrays: dict[str, NDArray] = {}

    def persistent_load(self, reference: tuple[str, TensorType]) -> Weight:
        key, type = reference
        values = self.arrays.get(key, weights.shared.get(key))
        if values is None:
            values = weights.map_unchecked(key, type)
        if values is None:
            raise _WeightMissing
        self.arrays[key] = values
        return Weight(key, values)
