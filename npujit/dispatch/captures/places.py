"""A place is where a captured value is found: one step, such as an attribute, from an earlier one.

`walk.py` makes places, and `watch.py` writes the code that reads and tests each of them.
"""

from __future__ import annotations

import dataclasses
import enum
from typing import Any

import numpy as np

LENGTH = "len({parent})"  # the step to a container's length
MISSING = object()  # the value of a place that does not exist yet
KEYS = "[*{parent}]"  # the step that reads a mapping's keys, in their order
_PLAIN = (str, bytes, int, float, complex, type(None), range, np.number, np.bool, np.dtype)


class Test(enum.Enum):
    """How a place is compared with what it held."""

    IDENTITY = enum.auto()
    VALUE = enum.auto()  # a number or a string, by type and bits
    COPY = enum.auto()  # by `==`
    TYPE = enum.auto()  # a container or a bound method, whose parts are places of their own
    ALIAS = enum.auto()  # it must be the same container as at an earlier place


@dataclasses.dataclass(eq=False)
class Place:
    """Where a captured value is, and what it was at the time of the walk."""

    parent: Place | None  # None for a value that is known beforehand, such as a class
    step: str  # Python that reads it from `{parent}`, perhaps with `{key}`
    key: object
    value: Any
    name: str  # for messages
    path: int  # equal for the same place in two walks
    test: Test = Test.IDENTITY
    alias: Place | None = None


def is_plain(value: object) -> bool:
    """Returns whether the value is a number, a string or the like, which cannot change."""
    if type(value) is tuple:
        return all(map(is_plain, value))
    return issubclass(type(value), _PLAIN) and not isinstance(value, enum.Enum)
