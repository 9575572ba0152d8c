"""Which device ids a process sees. The only reader of ASCEND_RT_VISIBLE_DEVICES."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

ASCEND_VARIABLE = "ASCEND_RT_VISIBLE_DEVICES"
_CHARACTERS_READ = 128
_ID_LIST = re.compile(r"[0-9]+(,[0-9]+)*")


class Visibility(NamedTuple):
    ids: tuple[int, ...]
    problem: str | None = None  # why the list is empty, or shorter than what was written


def parse_ascend(text: str, installed: int) -> Visibility:
    """The vendor's rules: read ids up to the first oddity, and void a list that does not ascend."""
    match = _ID_LIST.match(text[:_CHARACTERS_READ])
    if match is None:
        return Visibility((), "the list must begin with a digit")
    ids: list[int] = []
    for device_id in map(int, match.group().split(",")):
        if len(ids) == installed:
            break
        if device_id >= installed:
            return Visibility(tuple(ids), f"id {device_id} is not below the count, {installed}")
        if ids and device_id <= ids[-1]:
            return Visibility((), f"ids must ascend, and {device_id} follows {ids[-1]}")
        ids.append(device_id)
    return Visibility(tuple(ids))


def visible_ascend(installed: int) -> Visibility:
    text = os.environ.get(ASCEND_VARIABLE)
    return Visibility(tuple(range(installed))) if text is None else parse_ascend(text, installed)
