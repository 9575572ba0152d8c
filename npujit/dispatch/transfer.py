"""Moves arrays to a device, and waits for them. A pytree comes in, and one of `Array`s goes out."""

from __future__ import annotations

import contextlib
from typing import Any, TypeVar

import numpy as np

from npujit import tree as trees
from npujit.dispatch.arguments import as_buffer, is_sharded
from npujit.dispatch.placement import choose_device
from npujit.runtime import devices
from npujit.runtime import stream as streams
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.devices import Device
from npujit.runtime.profiler import recording
from npujit.tracing import trace_context
from npujit.tracing.array import Array
from npujit.tracing.semantics import in_force
from npujit.tracing.trace_context import active_trace

_Tree = TypeVar("_Tree")


def block_until_ready(tree: _Tree) -> _Tree:
    """Waits for every `Array` in a pytree, and raises a failure in computing one."""
    for leaf in trees.leaves(tree):
        if isinstance(leaf, Array):
            leaf.block_until_ready()
    return tree


def device_get(tree: Any) -> Any:
    """Returns the pytree with a NumPy array in place of each `Array`."""
    return trees.map(lambda leaf: np.array(leaf) if isinstance(leaf, Array) else leaf, tree)


def device_put(tree: Any, device: Any = None) -> Any:
    """Returns a pytree of `Array`s on `device`. Later writes to a host array leave its copy be.

    With no device, `Array`s stay where they are and the rest go where a call would run. A
    `NamedSharding` cuts each array over its mesh. A pytree of places gives one to each subtree.
    """
    if active_trace.get() is not None:  # a program runs on one device
        return tree
    if hasattr(device, "on_current_mesh"):
        device = device.on_current_mesh()
    if hasattr(device, "mesh"):
        return trees.map(lambda leaf: _cut(leaf, device), tree)
    places, structure = trees.flatten(device, lambda place: place is None)
    if structure.container and any(hasattr(place, "device_set") for place in places):
        return structure.unflatten(map(device_put, structure.flatten_up_to(tree), places))
    target = None if device is None else devices.resolve(getattr(device, "device", device))
    return trees.map(lambda leaf: _put(leaf, target), tree)


def _cut(leaf: Any, sharding: Any) -> Array:
    from npujit.dispatch.sharded import distributed  # Only a program with a mesh needs it.

    x = leaf if isinstance(leaf, Array) else as_buffer(leaf, in_force())
    return distributed(x, sharding.mesh.layout, sharding.cuts(x.shape))


def _put(leaf: Any, target: Device | None) -> Array:
    if target and is_sharded(leaf):
        whole: Array = leaf.gathered(target)
        return whole
    if isinstance(leaf, Array):
        return leaf if target in (None, leaf.device) else _move(leaf, target or leaf.device)
    target = choose_device(target, ())
    return Array(copy_to(target, as_buffer(leaf, in_force())), target)


def _move(array: Array, target: Device) -> Array:
    copy = target.memory.allocate(array.shape, array.dtype)

    def fill() -> None:
        with _recorded(array.device, target, copy):
            np.copyto(copy, array.buffer)

    stream, producer = streams.current(), array.producer
    if stream and producer:  # the caller need not wait for it
        task = stream.submit(fill, [producer], copy.nbytes, trace_context.calling_line())
        return Array(copy, target, task)
    array.block_until_ready()
    fill()
    return Array(copy, target)


def copy_to(device: Device, host_array: NDArray) -> NDArray:
    with _recorded(None, device, host_array):
        return device.memory.copy_of(host_array)


def _recorded(
    source: Device | None, target: Device, array: NDArray
) -> contextlib.AbstractContextManager[object]:
    if recording.current is None:
        return contextlib.nullcontext()
    operation = f"{'device' if source else 'host'} to device"
    places = {"from": source.describe() if source else "host", "to": target.describe()}
    details = {"operation": operation, "size(B)": array.nbytes, **places}
    return recording.span(f"Memcpy {operation}", "copy", details)
