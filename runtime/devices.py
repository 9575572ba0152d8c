"""The emulated devices that this process sees, and which of them is the default."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TypeAlias

from npujit.runtime import chips, environment, visibility
from npujit.runtime.errors import (
    ACL_INVALID_DEVICE,
    ACL_NO_DEVICE,
    ArgumentError,
    ArgumentTypeError,
    DeviceError,
)
from npujit.runtime.memory import Memory

KINDS = ("ascend", "gpu", "cpu")


class Device:
    """`index` is how this process numbers the device, `id` how the visibility list names it."""

    def __init__(self, chip: chips.Chip, index: int, device_id: int, memory_bytes: int) -> None:
        self.kind = chip.kind
        self.index = index
        self.id = device_id
        self.chip = chip
        self.memory = Memory(str(self), memory_bytes)

    def memory_stats(self) -> dict[str, int]:
        return self.memory.stats()

    def __str__(self) -> str:
        return f"{self.kind}:{self.index}"

    def __repr__(self) -> str:
        return f"Device({self}, id={self.id}, chip={self.chip.name})"


DeviceLike: TypeAlias = Device | int | str


@functools.cache
def _visible(kind: str) -> tuple[Device, ...]:
    """Reads the environment at first use, since launchers set it after the import."""
    if kind == "cpu":
        return (Device(chips.HOST, 0, 0, chips.HOST.memory_bytes),)
    if kind == "gpu":
        chip, ids = chips.GPU, tuple(range(environment.integer("NPUJIT_GPU_COUNT", 1, 0, 64)))
    else:
        chip = chips.selected_ascend_chip()
        ids, problem = visibility.visible_ascend(
            environment.integer("NPUJIT_DEVICE_COUNT", 8, 0, 64)
        )
        if not ids:
            raise DeviceError(
                f"{visibility.ASCEND_VARIABLE} leaves no device: {problem}.", ACL_NO_DEVICE
            )
    memory_bytes = environment.integer("NPUJIT_DEVICE_MEMORY", chip.memory_bytes, 1, 2**60)
    return tuple(
        Device(chip, index, device_id, memory_bytes) for index, device_id in enumerate(ids)
    )


def devices(kind: str = "ascend") -> list[Device]:
    """The visible devices of one kind: "ascend", "gpu" (both emulated) or "cpu"."""
    if kind not in KINDS:
        raise ArgumentError(f"{kind!r} is not a device kind. Use one of: {', '.join(KINDS)}.")
    return list(_visible(kind))


def resolve(device: DeviceLike) -> Device:
    """A `Device` from one, from a visible index, or from a name such as "ascend:1" or "gpu"."""
    if isinstance(device, Device):
        return device
    if isinstance(device, bool) or not isinstance(device, int | str):
        raise ArgumentTypeError(f'device must be a Device, an index or "ascend:1", not {device!r}.')
    kind, _, index = (
        ("ascend", "", str(device)) if isinstance(device, int) else device.partition(":")
    )
    visible = devices(kind)
    for candidate in visible:
        if str(candidate.index) == (index or "0"):
            return candidate
    raise DeviceError(
        f"There is no {kind}:{index}; {len(visible)} are visible.", ACL_INVALID_DEVICE
    )


_process_default: Device | None = None
_block_default: ContextVar[Device | None] = ContextVar("npujit_device", default=None)


def default_device() -> Device:
    """Where a call runs when neither it, its stream nor its arguments name a device."""
    return _block_default.get() or _process_default or _visible("ascend")[0]


def set_device(device: DeviceLike) -> None:
    """Sets the default device of the whole process."""
    global _process_default
    _process_default = resolve(device)


@contextlib.contextmanager
def on_device(device: DeviceLike) -> Iterator[Device]:
    """Sets the default device inside a block, for this thread or asyncio task."""
    chosen = resolve(device)
    token = _block_default.set(chosen)
    try:
        yield chosen
    finally:
        _block_default.reset(token)
