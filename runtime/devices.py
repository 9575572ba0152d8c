"""Keeps the emulated devices that this process sees, and which of them is the default.

A name such as "ascend:1" or an index goes into `resolve`, and a `Device` comes out.
"""

from __future__ import annotations

import contextlib
import functools
import numbers
import os
import re
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from npujit.runtime import visibility
from npujit.runtime.base import chips, environment, locks
from npujit.runtime.base.errors import (
    ACL_INVALID_DEVICE,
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
        self._chip = chip
        self.memory = Memory(self.describe(), memory_bytes)

    @property
    def chip(self) -> chips.Chip:
        return self._chip

    @property
    def platform(self) -> str:
        """JAX has this name for `kind`."""
        return self.kind

    @property
    def device_kind(self) -> str:
        """JAX has this name for the chip's."""
        return self.chip.name

    def memory_stats(self) -> dict[str, int]:
        return self.memory.stats()

    def describe(self) -> str:
        return f"{self} (id {self.id})"

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve, (str(self),)

    def __str__(self) -> str:
        return f"{self.kind}:{self.index}"

    def __repr__(self) -> str:
        return f"Device({self}, id={self.id}, chip={self.chip.name})"


class _AscendDevice(Device):
    """Holds the chip that NPUJIT_SOC names now. Its arrays and streams outlive a change of chip."""

    @property
    def chip(self) -> chips.Chip:
        self._follow_selection()
        return self._chip

    def memory_stats(self) -> dict[str, int]:
        self._follow_selection()
        return super().memory_stats()

    def _follow_selection(self) -> None:
        selected = chips.selected_ascend_chip()
        if selected is not self._chip:
            self.memory.limit = _memory_bytes(selected)
            self._chip = selected


def _memory_bytes(chip: chips.Chip) -> int:
    return environment.integer("NPUJIT_DEVICE_MEMORY", chip.memory_bytes, 1, 2**60)


class Split(tuple[Device, ...]):
    """These devices hold the stages of a model. Where one device is wanted, it means the first."""


DeviceLike: TypeAlias = Device | Split | int | str


class _Visible(NamedTuple):
    """Holds the visible devices of one kind, and the setting that messages quote for them."""

    devices: tuple[Device, ...]
    setting: str

    def at(self, index: str, asked: str) -> Device:
        if re.fullmatch(r"\s*[0-9]{1,9}", index) and int(index) < len(self.devices):
            return self.devices[int(index)]
        mapping = ", ".join(device.describe() for device in self.devices)
        raise DeviceError(
            f"{asked} is not the index of a visible device. {self.setting}, which gives "
            f"{mapping}. Use one of those indices.",
            ACL_INVALID_DEVICE,
        )


_lock = locks.held_across_fork()  # devices are compared by identity, so each is made once


@functools.cache
def _discover(kind: str) -> _Visible:
    """Reads the environment at first use, since launchers set it after the import."""
    if kind == "cpu":
        return _Visible((Device(chips.HOST, 0, 0, chips.HOST.memory_bytes),), "There is one host")
    chip = chips.GPU if kind == "gpu" else chips.selected_ascend_chip()
    make = Device if kind == "gpu" else _AscendDevice
    memory_bytes = _memory_bytes(chip)
    ids, setting = visibility.read(kind)
    found = (make(chip, index, device_id, memory_bytes) for index, device_id in enumerate(ids))
    return _Visible(tuple(found), setting)


def _visible(kind: str) -> _Visible:
    if kind not in KINDS:
        raise ArgumentError(f"{kind!r} is not a device kind. Use one of: {', '.join(KINDS)}.")
    with _lock:
        return _discover(kind)


def devices(kind: str = "ascend") -> list[Device]:
    """Returns the visible devices of one kind: "ascend", "gpu" (both emulated) or "cpu"."""
    return list(_visible(str(kind).strip().lower()).devices)


def resolve(device: DeviceLike) -> Device:
    """Returns the `Device` for a visible index, or for a name such as "ascend:1" or "gpu"."""
    if isinstance(device, Device):
        return device
    if isinstance(device, Split):
        return device[0]
    if isinstance(device, bool) or not isinstance(device, numbers.Integral | str):
        raise ArgumentTypeError(f'device must be a Device, an index or "ascend:1", not {device!r}.')
    name = str(device).strip().lower()
    if name.lstrip("-").isdigit():
        name = f"ascend:{name}"
    kind, colon, index = name.partition(":")
    return _visible(kind.strip()).at(index if colon else "0", f"Device {device!r}")


def one_or_split(device: DeviceLike | Sequence[DeviceLike] | None) -> DeviceLike | None:
    """Returns a list of several devices as a `Split`, and any other choice as it is."""
    if device is None or isinstance(device, str) or not isinstance(device, Sequence):
        return device
    chosen = Split(map(resolve, device))
    if len(set(chosen)) < len(chosen) or len({each.kind for each in chosen}) != 1:
        raise ArgumentError(
            "A split needs at least one device, all of one kind and each once, not "
            f"device=[{', '.join(map(str, chosen))}]."
        )
    return chosen if len(chosen) > 1 else chosen[0]


@functools.cache
def _initial_default() -> Device:
    index = os.environ.get("ASCEND_DEVICE_ID", "").strip() or "0"
    return _visible("ascend").at(index, f"ASCEND_DEVICE_ID={index!r}")


_process_default: Device | None = None
_block_default: ContextVar[Device | None] = ContextVar("npujit_device", default=None)


def default_device() -> Device:
    """Returns where a call runs when neither it, its stream nor its arguments name a device."""
    return _block_default.get() or _process_default or _initial_default()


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
