"""Weights as safetensors files, small enough that no step holds a second copy of them all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ModelError
from npujit.runtime.memory import aligned_empty
from npujit.saved import values

_SHARD_BYTES = 16 * 2**20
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
        yield safetensors.numpy.save({name: np.asarray(weights[name], order="C") for name in names})


def read(shard: bytes) -> dict[str, NDArray]:
    """Aligned as kernels need them, so that the graph can keep them without a copy."""
    import safetensors

    try:
        entries = safetensors.deserialize(shard)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ModelError(f"its weights cannot be read ({error}).") from None
    del shard
    weights = {}
    while entries:
        name, entry = entries.pop()
        dtype = _DTYPE_NAMES.get(entry["dtype"], entry["dtype"])
        type = values.TYPE.decode({"dtype": dtype, "shape": entry["shape"]})
        weights[name] = aligned_empty(*type)
        weights[name][...] = np.frombuffer(entry["data"], type.dtype).reshape(type.shape)
    return weights
