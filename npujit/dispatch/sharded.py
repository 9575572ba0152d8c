"""Defines `ShardedArray`. An array and a sharding come in, and a part on each device goes out.

Arrays are immutable, so devices whose parts are equal share the host's memory for them. Each device
still counts the part against its own limit.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from npujit.lowering.ir.meshes import Layout, Spec
from npujit.runtime import devices
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.devices import Device
from npujit.sharding import Mesh, NamedSharding, P, Shard
from npujit.tracing.array import Array


class ShardedArray(Array):
    """Whatever takes a plain `Array` gathers this one. Its `device` is the first of its mesh."""

    __slots__ = ("cuts", "layout", "parts")
    parts: tuple[Array, ...]  # These are by rank.
    layout: Layout
    cuts: Spec

    def __init__(self, parts: Sequence[Array], layout: Layout, cuts: Spec) -> None:
        fields = {"parts": tuple(parts), "layout": layout, "cuts": cuts, "producer": None}
        for name, value in {**fields, "device": parts[0].device}.items():
            object.__setattr__(self, name, value)

    @property
    def type(self) -> TensorType:
        part = self.parts[0]
        return TensorType(self.layout.whole_shape(part.shape, self.cuts), part.dtype)

    @property
    def buffer(self) -> NDArray:  # type: ignore[override]
        """Returns the whole array in the host's memory."""
        if any(self.cuts):
            return self._filled(np.empty(*self.type))
        return self.parts[0].block_until_ready().buffer

    @property
    def sharding(self) -> NamedSharding:
        entries = [axes[0] if len(axes) == 1 else axes or None for axes in self.cuts]
        while entries and entries[-1] is None:
            entries.pop()
        return NamedSharding(mesh_of(self.layout), P(*entries))

    @property
    def addressable_shards(self) -> list[Shard]:
        return [
            Shard(part.device, self.layout.slices_of(rank, self.cuts, part.shape), part)
            for rank, part in enumerate(self.parts)
        ]

    @property
    def is_fully_replicated(self) -> bool:
        return self.shape == self.parts[0].shape

    def devices(self) -> set[Device]:
        return {part.device for part in self.parts}

    def gathered(self, device: Device) -> Array:
        """Returns the whole array on one device."""
        if not self.is_fully_replicated:
            return Array(self._filled(device.memory.allocate(*self.type)), device)
        own = [part for part in self.parts if part.device is device]
        return own[0] if own else shared(self.parts[0], device)

    def _filled(self, whole: NDArray) -> NDArray:
        done = set()
        for rank, (_, index, part) in enumerate(self.addressable_shards):
            if (block := self.layout.block_of(rank, self.cuts)) not in done:
                whole[index] = part.block_until_ready().buffer
                done.add(block)
        return whole

    def __repr__(self) -> str:
        values = np.array2string(np.asarray(self), separator=", ", prefix="Array(")
        return f"Array({values}, dtype={self.dtype}, sharding={self.sharding})"


@functools.lru_cache(maxsize=64)
def mesh_of(layout: Layout) -> Mesh:
    grid = np.array([*map(devices.resolve, layout.devices)], dtype=object)
    return Mesh(grid.reshape(layout.sizes), layout.names)


def shared(array: Array, device: Device) -> Array:
    """Returns the same values as an array of `device`, with no copy."""
    if array.device is device:
        return array
    view = array.buffer.view()
    device.memory.hold([view])
    return Array(view, device, array.producer)


def distributed(x: Any, layout: Layout, cuts: Spec) -> ShardedArray:
    """Cuts an `Array` or a NumPy array. The parts of a NumPy array are copies."""
    if isinstance(x, ShardedArray) and _is_cut_alike(x, layout, cuts):
        return ShardedArray(x.parts, layout, cuts)
    targets = mesh_of(layout).flat
    if isinstance(x, Array) and not any(cuts):
        whole = x.gathered(targets[0]) if isinstance(x, ShardedArray) else x
        return ShardedArray([shared(whole, device) for device in targets], layout, cuts)

    values, shape = np.asarray(x), layout.part_shape(x.shape, cuts)
    copies: dict[tuple[int, ...], Array] = {}
    parts = []
    for rank, device in enumerate(targets):
        if (block := layout.block_of(rank, cuts)) not in copies:
            part = np.asarray(values[layout.slices_of(rank, cuts, shape)])
            copies[block] = Array(device.memory.copy_of(part), device)
        parts.append(shared(copies[block], device))
    return ShardedArray(parts, layout, cuts)


def _is_cut_alike(x: ShardedArray, layout: Layout, cuts: Spec) -> bool:
    """Another mesh of the same devices may name its axes otherwise."""
    if (x.layout, x.cuts) == (layout, cuts):
        return True
    return x.layout.devices == layout.devices and all(
        x.layout.block_of(rank, x.cuts) == layout.block_of(rank, cuts) for rank in layout.ranks
    )
