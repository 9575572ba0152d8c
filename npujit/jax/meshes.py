"""JAX's helpers around meshes and `pmap`. Devices come in, and grids or stacked arrays go out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit import tree
from npujit.dispatch.transfer import device_put
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.runtime.devices import Device
from npujit.sharding import Mesh, NamedSharding, P, Sharding, make_mesh

__all__ = [
    "create_device_mesh",
    "device_put_replicated",
    "device_put_sharded",
    "make_array_from_callback",
    "make_array_from_process_local_data",
    "make_array_from_single_device_arrays",
]


def create_device_mesh(mesh_shape: Sequence[int], devices: Sequence[Device] | None = None) -> Any:
    names = [str(axis) for axis in range(len(mesh_shape))]
    return make_mesh(mesh_shape, names, devices=devices).devices


def device_put_sharded(shards: Sequence[Any], devices: Sequence[Device]) -> Any:
    stacks = tree.map(lambda *parts: np.stack(parts), *shards)
    return device_put(stacks, NamedSharding(Mesh(devices, ["devices"]), P("devices")))


def device_put_replicated(x: Any, devices: Sequence[Device]) -> Any:
    return device_put_sharded([x] * len(devices), devices)


def make_array_from_callback(
    shape: Sequence[int], sharding: Sharding, data_callback: Callable[[tuple[slice, ...]], Any]
) -> Any:
    indices = sharding.devices_indices_map(shape).values()
    return _assembled(shape, sharding, [*map(data_callback, indices)])


def make_array_from_single_device_arrays(
    shape: Sequence[int], sharding: Sharding, arrays: Sequence[Any]
) -> Any:
    by_device = {getattr(x, "device", None): x for x in arrays}
    if by_device.keys() != sharding.device_set or len(arrays) > len(by_device):
        raise ArgumentError(f"arrays must hold one array on each device of {sharding}.")
    return _assembled(shape, sharding, [by_device[x] for x in sharding.devices_indices_map(shape)])


def make_array_from_process_local_data(sharding: Any, local_data: Any) -> Any:
    """There is one process, so its data is the whole array."""
    return device_put(local_data, sharding)


def _assembled(shape: Sequence[int], sharding: Sharding, parts: Sequence[Any]) -> Any:
    whole = np.empty(shape, np.asarray(parts[0]).dtype)
    for index, part in zip(sharding.devices_indices_map(shape).values(), parts, strict=True):
        if np.shape(part) != whole[index].shape:
            raise ShapeError(
                f"{sharding} cuts an array of shape {whole.shape} into parts of shape "
                f"{whole[index].shape}, not {np.shape(part)}."
            )
        whole[index] = part
    return device_put(whole, sharding)
