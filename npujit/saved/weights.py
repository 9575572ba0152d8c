"""Weights as safetensors files, small enough that no step holds a second copy of them all.

A weight of a small format is stored as a row of bytes, and the file's metadata has its type under
"types". A byte holds as many whole elements as fit, the first in its lowest bits, as in ONNX.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping

import numpy as np

from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import DType, NDArray, TensorType
from npujit.runtime.base.errors import ModelError
from npujit.runtime.memory import aligned_empty
from npujit.saved import values

_SHARD_BYTES = 16 * 2**20
_TYPES_KEY = "types"  # There is one key, since safetensors writes several in any order.
_DTYPE_NAMES = {code: name for name, code in values.DTYPES.items()}


def shards(weights: Mapping[str, NDArray]) -> Iterator[bytes]:
    import safetensors.numpy

    groups: list[list[str]] = []
    room = 0
    for name, weight in weights.items():
        if not groups or weight.nbytes > room:
            groups.append([])
            room = _SHARD_BYTES
        groups[-1].append(name)
        room -= weight.nbytes
    for names in groups:
        arrays = {name: np.asarray(weights[name], order="C") for name in names}
        small = {name: x for name, x in arrays.items() if x.dtype.name not in values.DTYPES}
        types = {name: values.TYPE.encode(x) for name, x in small.items()}
        arrays |= {name: _packed(x) for name, x in small.items()}
        yield safetensors.numpy.save(arrays, {_TYPES_KEY: json.dumps(types)} if types else None)


def read(shard: bytes) -> dict[str, NDArray]:
    """Aligned as kernels need them, so that the graph can keep them without a copy."""
    import safetensors

    try:
        entries = safetensors.deserialize(shard)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ModelError(f"its weights cannot be read ({error}).") from None
    small_types = _small_types(shard)
    del shard
    weights = {}
    while entries:
        name, entry = entries.pop()
        if name in small_types:
            weights[name] = _unpacked(entry["data"], values.TYPE.decode(small_types[name]))
            continue
        dtype = _DTYPE_NAMES.get(entry["dtype"], entry["dtype"])
        type = values.TYPE.decode({"dtype": dtype, "shape": entry["shape"]})
        weights[name] = aligned_empty(*type)
        weights[name][...] = np.frombuffer(entry["data"], type.dtype).reshape(type.shape)
    return weights


def _small_types(shard: bytes) -> dict[str, object]:
    """safetensors has checked the header, but gives its metadata only for a file on disk."""
    header = json.loads(shard[8 : 8 + int.from_bytes(shard[:8], "little")])
    types = values.parse((header.get("__metadata__") or {}).get(_TYPES_KEY, "{}"))
    values.require(type(types) is dict, "the types of the packed weights", types)
    return dict(types)


def _shifts(dtype: DType) -> range:
    """Returns where each element of a byte starts."""
    bits = dtypes.info(dtype).bits
    return range(0, 8 - bits + 1, bits)


def _mask(dtype: DType) -> int:
    return (1 << dtypes.info(dtype).bits) - 1


def _packed(x: NDArray) -> NDArray:
    """safetensors lacks these dtypes, so they are stored as bytes."""
    if dtypes.is_complex(x.dtype):
        return x.reshape(-1).view(np.uint8)
    codes, shifts = x.reshape(-1).view(np.uint8), _shifts(x.dtype)
    packed = np.zeros(-(-x.size // len(shifts)), np.uint8)
    for place, shift in enumerate(shifts):
        part = codes[place :: len(shifts)]
        packed[: part.size] |= (part & _mask(x.dtype)) << shift
    return packed


def _unpacked(data: bytes, type: TensorType) -> NDArray:
    if dtypes.is_complex(type.dtype):
        values.require(len(data) == type.nbytes, f"the bytes of {type}", f"{len(data)} bytes")
        weight = aligned_empty(*type)
        weight[...] = np.frombuffer(data, type.dtype).reshape(type.shape)
        return weight
    packed, shifts = np.frombuffer(data, np.uint8), _shifts(type.dtype)
    fits = dtypes.is_small(type.dtype) and packed.size == -(-type.size // len(shifts))
    values.require(fits, f"the packed bytes of {type}", f"{packed.size} bytes")
    weight = aligned_empty(*type)
    codes = weight.reshape(-1).view(np.uint8)
    for place, shift in enumerate(shifts):
        part = codes[place :: len(shifts)]
        part[...] = (packed[: part.size] >> shift) & _mask(type.dtype)
    return weight
