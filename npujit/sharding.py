"""Meshes of devices, and how an array is cut over one. The names are those of `jax.sharding`."""

from __future__ import annotations

import abc
import collections
import dataclasses
import enum
import math
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from npujit.lowering.ir.meshes import Layout, Spec
from npujit.runtime import devices as visible
from npujit.runtime.base.dtypes import Shape
from npujit.runtime.base.errors import (
    ACL_INVALID_DEVICE,
    ArgumentError,
    ArgumentTypeError,
    DeviceError,
    ShapeError,
)
from npujit.runtime.devices import Device, DeviceLike

__all__ = [
    "AxisType",
    "Mesh",
    "NamedSharding",
    "P",
    "PartitionSpec",
    "Sharding",
    "SingleDeviceSharding",
    "make_mesh",
    "set_mesh",
]

_entered: ContextVar[tuple[Mesh, ...]] = ContextVar("npujit_meshes", default=())


class AxisType(enum.Enum):
    """In JAX this says who partitions the ops outside `shard_map`. Here nobody does."""

    Auto = enum.auto()
    Explicit = enum.auto()


class Mesh:
    """A mesh is an array of devices, with a name for each of its axes."""

    def __init__(
        self,
        devices: Any,
        axis_names: str | Sequence[str],
        axis_types: Sequence[AxisType] | None = None,
    ) -> None:
        grid = np.array(devices, dtype=object)
        names = tuple(axis_names) if isinstance(axis_names, tuple | list) else (axis_names,)
        if not all(isinstance(name, str) for name in names):
            raise ArgumentTypeError(f"The names of a mesh's axes are strings, not {axis_names!r}.")
        if len(set(names)) != len(names) or len(names) != grid.ndim:
            raise ArgumentError(
                f"axis_names={names} must have a name of its own for each axis of a mesh of shape "
                f"{grid.shape}."
            )
        self.flat: tuple[Device, ...] = tuple(map(visible.resolve, grid.flat))
        if len(set(self.flat)) < grid.size or len({each.kind for each in self.flat}) != 1:
            raise ArgumentError(
                "devices must hold at least one device, all of one kind and each once, not "
                f"[{', '.join(map(str, self.flat))}]."
            )
        self.devices = np.array(self.flat, dtype=object).reshape(grid.shape)
        self.devices.flags.writeable = False
        self.axis_names, self.axis_sizes, self.size = names, grid.shape, grid.size
        self.axis_types = tuple(axis_types or [AxisType.Auto] * grid.ndim)
        self.layout = Layout(names, grid.shape, tuple(map(str, self.flat)))

    @property
    def shape(self) -> collections.OrderedDict[str, int]:
        return collections.OrderedDict(zip(self.axis_names, self.axis_sizes, strict=True))

    @property
    def device_ids(self) -> Any:
        return np.array([each.id for each in self.flat]).reshape(self.axis_sizes)

    def __enter__(self) -> Mesh:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self.layout == other.layout

    def __hash__(self) -> int:
        return hash(self.layout)

    def __repr__(self) -> str:
        return f"Mesh({', '.join(f'{name!r}: {size}' for name, size in self.shape.items())})"


def make_mesh(
    axis_shapes: Sequence[int],
    axis_names: Sequence[str],
    axis_types: Sequence[AxisType] | None = None,
    *,
    devices: Sequence[DeviceLike] | None = None,
) -> Mesh:
    """Returns a mesh of the first of `devices`, which are by default all the visible ones."""
    shape = tuple(axis_shapes) if isinstance(axis_shapes, Sequence) else (axis_shapes,)
    if not all(isinstance(size, int | np.integer) and size > 0 for size in shape):
        raise ArgumentError(f"axis_shapes holds positive integers, not {axis_shapes!r}.")
    found = visible.devices() if devices is None else [*np.array(devices, dtype=object).flat]
    if (count := math.prod(shape)) > len(found):
        raise MeshTooLarge(
            f"axis_shapes={shape} needs {count} devices, and there are only {len(found)}. Use a "
            "smaller mesh, or see ASCEND_RT_VISIBLE_DEVICES and NPUJIT_DEVICE_COUNT.",
            ACL_INVALID_DEVICE,
        )
    return Mesh(np.array(found[:count], dtype=object).reshape(shape), axis_names, axis_types)


class MeshTooLarge(DeviceError, ArgumentError):
    """More devices were asked for than there are. As in JAX, it is a `ValueError`."""


class set_mesh:
    """Makes a mesh the one that `shard_map` takes by default, from now on or in a `with` block."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh.__enter__()

    def __enter__(self) -> Mesh:
        return self._mesh

    def __exit__(self, *_: object) -> None:
        self._mesh.__exit__()


def current_mesh() -> Mesh | None:
    return next(reversed(_entered.get()), None)


class PartitionSpec:
    """For each axis of an array, this has the mesh axis or axes that cut it, or None."""

    def __init__(self, *entries: str | Sequence[str] | None) -> None:
        self._entries = tuple(tuple(x) if isinstance(x, list) else x for x in entries)

    def axes(self) -> Spec:
        return tuple(x if isinstance(x, tuple) else () if x is None else (str(x),) for x in self)

    def on_current_mesh(self) -> NamedSharding:
        if (mesh := current_mesh()) is None:
            raise ArgumentError(f"{self} needs a mesh. Pass a NamedSharding, or call set_mesh.")
        return NamedSharding(mesh, self)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        return self._entries[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PartitionSpec) and self._cuts() == other._cuts()

    def __hash__(self) -> int:
        return hash(self._cuts())

    def _cuts(self) -> tuple[tuple[int, tuple[str, ...]], ...]:
        """Returns the axes that are cut, since a None at the end of a spec says nothing."""
        return tuple((axis, names) for axis, names in enumerate(self.axes()) if names)

    def __repr__(self) -> str:
        return f"P({', '.join(map(repr, self))})"


P = PartitionSpec


def check_names(spec: Any, mesh: Mesh, argument: str) -> None:
    if not isinstance(spec, PartitionSpec):
        raise ArgumentTypeError(f"{argument} takes specs such as P('x') or P(), not {spec!r}.")
    names = [name for axes in spec.axes() for name in axes]
    for name in names:
        if name not in mesh.axis_names:
            raise ArgumentError(
                f"{argument} has {spec}, but {name!r} is not an axis of the mesh. Use one of: "
                f"{', '.join(map(repr, mesh.axis_names))}."
            )
        if names.count(name) > 1:
            raise ArgumentError(f"{argument} has {spec}, which names {name!r} twice.")


def padded(spec: PartitionSpec, shape: Shape, argument: str, what: str) -> Spec:
    """Returns the mesh axes for every axis of an array."""
    if len(spec) > len(shape):
        raise ShapeError(
            f"{argument} has {spec} for {what}, whose shape {shape} has fewer axes. "
            "Shorten the spec, or give the array another axis."
        )
    return spec.axes() + ((),) * (len(shape) - len(spec))


def dividing(spec: PartitionSpec, mesh: Mesh, shape: Shape, argument: str, what: str) -> Spec:
    """Works like `padded`, for a whole array that must be cut into equal parts."""
    found = padded(spec, shape, argument, what)
    for axis, (length, axes) in enumerate(zip(shape, found, strict=True)):
        if length % (count := mesh.layout.size_of(axes)):
            raise ShapeError(
                f"{argument} has {spec} for {what}, of shape {shape}, but {count} devices do not "
                f"divide its axis {axis} of length {length}. Pad that axis, or change the spec."
            )
    return found


class Shard(NamedTuple):
    device: Device
    index: tuple[slice, ...]  # type: ignore[assignment]  # JAX has this name.
    data: Any


class Sharding(abc.ABC):
    """This says which part of an array each of some devices has."""

    @abc.abstractmethod
    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, tuple[slice, ...]]:
        """Returns the index of each device's part."""

    def is_equivalent_to(self, other: Sharding, ndim: int) -> bool:
        shape = (len(self.device_set) * len(other.device_set),) * ndim  # Both can cut it.
        return self.devices_indices_map(shape) == other.devices_indices_map(shape)

    @property
    @abc.abstractmethod
    def device_set(self) -> set[Device]: ...


@dataclasses.dataclass(frozen=True)
class SingleDeviceSharding(Sharding):
    """A plain array has this. `device_put` takes it for its device."""

    device: Device
    num_devices = 1
    is_fully_replicated = True

    @property
    def device_set(self) -> set[Device]:
        return {self.device}

    def shard_shape(self, global_shape: Sequence[int]) -> Shape:
        return tuple(global_shape)

    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, tuple[slice, ...]]:
        return {self.device: (slice(None),) * len(global_shape)}


@dataclasses.dataclass(frozen=True)
class NamedSharding(Sharding):
    """This cuts an array over a mesh."""

    mesh: Mesh
    spec: PartitionSpec

    def __post_init__(self) -> None:
        if not isinstance(self.mesh, Mesh):
            raise ArgumentTypeError(f"NamedSharding's mesh is a Mesh, not {self.mesh!r}.")
        check_names(self.spec, self.mesh, "NamedSharding's spec")

    @property
    def device_set(self) -> set[Device]:
        return set(self.mesh.flat)

    @property
    def num_devices(self) -> int:
        return self.mesh.size

    @property
    def is_fully_replicated(self) -> bool:
        return all(self.mesh.layout.size_of(axes) == 1 for axes in self.spec.axes())

    def cuts(self, shape: Shape) -> Spec:
        return dividing(self.spec, self.mesh, shape, "The sharding", "an array")

    def shard_shape(self, global_shape: Sequence[int]) -> Shape:
        return self.mesh.layout.part_shape(tuple(global_shape), self.cuts(tuple(global_shape)))

    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, tuple[slice, ...]]:
        cuts, part = self.cuts(tuple(global_shape)), self.shard_shape(global_shape)
        ranks = enumerate(self.mesh.flat)
        return {device: self.mesh.layout.slices_of(rank, cuts, part) for rank, device in ranks}
