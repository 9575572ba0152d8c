"""Reads ASCEND_RT_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES, which no other module does.

A kind of device goes into `read`, and the ids that this process sees come out.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from npujit.runtime.base import environment
from npujit.runtime.base.errors import ACL_NO_DEVICE, DeviceError, warn

_MOST_DEVICES = 64
_ASCEND_CHARACTERS_READ = 128
_ASCEND_LIST = re.compile(r"[0-9]+(,[0-9]+)*")
_CUDA_ID = re.compile(r"\s*[0-9]{1,9}\s*")


class Visibility(NamedTuple):
    ids: tuple[int, ...]
    problem: str | None = None  # why the list is empty, or shorter than what was written


def _cut_short(ids: list[int], dropped: str, why: str) -> Visibility:
    return Visibility(tuple(ids), f"{dropped!r:.200} was dropped, because {why}")


def _not_installed(device_id: int, installed: int) -> str:
    return f"id {device_id} is out of range: the ids here are 0 to {installed - 1}"


def parse_ascend(text: str, installed: int) -> Visibility:
    """Follows the vendor: ids are read up to the first oddity, and must ascend or none counts."""
    match = _ASCEND_LIST.match(text[:_ASCEND_CHARACTERS_READ])
    if match is None:
        return Visibility((), "the list must begin with a digit" if text else "the list is empty")
    ids: list[int] = []
    for entry in re.finditer("[0-9]+", match.group()):
        device_id, rest = int(entry.group()), text[entry.start() :]
        if len(ids) == installed:
            return _cut_short(ids, rest, f"all {installed} devices come before it")
        if device_id >= installed:
            return _cut_short(ids, rest, _not_installed(device_id, installed))
        if device_id in ids:
            return Visibility((), f"ids must ascend without repeats, and {device_id} is repeated")
        if ids and device_id < ids[-1]:
            return Visibility((), f"ids must ascend, and {device_id} follows {ids[-1]}")
        ids.append(device_id)
    rest = text[match.end() :]
    if not rest.strip(", \t\r\n"):
        return Visibility(tuple(ids))
    if match.end() >= _ASCEND_CHARACTERS_READ - 1:
        return _cut_short(ids, rest, f"only {_ASCEND_CHARACTERS_READ} characters are read")
    return _cut_short(ids, rest, "reading stops at anything but digits and single commas")


def parse_cuda(text: str, installed: int) -> Visibility:
    """Follows CUDA: ids come in any order, up to the first invalid one. A repeat voids the list."""
    if not text.strip():
        return Visibility((), "the list is empty")
    entries = text.rstrip(", ").split(",")
    ids: list[int] = []
    for entry in entries:
        rest = ",".join(entries[len(ids) :])
        if not _CUDA_ID.fullmatch(entry):
            return _cut_short(ids, rest, f"{entry!r:.60} is not a device id")
        if int(entry) >= installed:
            return _cut_short(ids, rest, _not_installed(int(entry), installed))
        if int(entry) in ids:
            return Visibility((), f"id {int(entry)} is repeated")
        ids.append(int(entry))
    return Visibility(tuple(ids))


class _Rules(NamedTuple):
    variable: str
    parse: Callable[[str, int], Visibility]
    count_variable: str
    default_count: int


_RULES = {
    "ascend": _Rules("ASCEND_RT_VISIBLE_DEVICES", parse_ascend, "NPUJIT_DEVICE_COUNT", 8),
    "gpu": _Rules("CUDA_VISIBLE_DEVICES", parse_cuda, "NPUJIT_GPU_COUNT", 1),
}


class Listing(NamedTuple):
    ids: tuple[int, ...]
    setting: str  # the variable and its value, for messages to quote


def read(kind: str) -> Listing:
    """Returns the visible ids. It warns of those that a list loses, and raises if none is left."""
    variable, parse, count_variable, default_count = _RULES[kind]
    installed = environment.integer(count_variable, default_count, 0, _MOST_DEVICES)
    if not installed:
        raise DeviceError(f"{count_variable}=0 leaves no {kind} device. Unset it.", ACL_NO_DEVICE)
    text = os.environ.get(variable)
    if text is None:
        return Listing(tuple(range(installed)), f"{variable} is unset")
    ids, problem = parse(text, installed)
    setting = f"{variable}={text!r:.200}"
    if not ids:
        raise DeviceError(
            f"{setting} leaves no {kind} device: {problem}. Unset it, or list ids from 0 to "
            f"{installed - 1} in ascending order, with commas and no spaces.",
            ACL_NO_DEVICE,
        )
    if problem:
        warn(f"{setting} gives only {','.join(map(str, ids))}: {problem}.")
    return Listing(ids, setting)


def hides_all_on_purpose(kind: str) -> bool:
    """Returns whether the variables say "no device" in one of the usual ways, not by a mistake."""
    rules = _RULES[kind]
    installed = environment.integer(rules.count_variable, rules.default_count, 0, _MOST_DEVICES)
    return not installed or os.environ.get(rules.variable) in ("", "-1")
