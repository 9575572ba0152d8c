"""JAX's helpers around meshes and `pmap`. Devices come in, and grids or stacked arrays go out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from npujit import tree
from npujit.dispatch.transfer import device_put
from npujit.runtime.devices import Device
from npujit.sharding import Mesh, NamedSharding, P, make_mesh

__all__ = ["create_device_mesh", "device_put_replicated", "device_put_sharded"]


def create_device_mesh(mesh_shape: Sequence[int], devices: Sequence[Device] | None = None) -> Any:
    names = [str(axis) for axis in range(len(mesh_shape))]
    return make_mesh(mesh_shape, names, devices=devices).devices


def device_put_sharded(shards: Sequence[Any], devices: Sequence[Device]) -> Any:
    stacks = tree.map(lambda *parts: np.stack(parts), *shards)
    return device_put(stacks, NamedSharding(Mesh(devices, ["devices"]), P("devices")))


def device_put_replicated(x: Any, devices: Sequence[Device]) -> Any:
    return device_put_sharded([x] * len(devices), devices)
