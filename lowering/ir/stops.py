"""A stop is a place where a program hands values to the host, since a size depends on them.

A trace gives its stops beside its graph, in order. Their operands are among the graph's outputs, so
no pass needs to know of them. `lowering/segments.py` cuts the graph there.
"""

from __future__ import annotations

import enum
from typing import NamedTuple


class Action(enum.Enum):
    """What the host does with a stop's operands."""

    READ = enum.auto()  # Each element of the one operand is the value of the next symbol.
    ENTER = enum.auto()  # They are a loop's first state. Each of its extents is the next symbol.
    REPEAT = enum.auto()  # They are the loop's next state, with which it is entered again.
    HAND_OVER = enum.auto()  # They go to the next device of a split model.
    RETURN = enum.auto()  # They are the results of the call.


class Stop(NamedTuple):
    action: Action
    operands: tuple[int, ...]  # These are positions among the graph's outputs.
    known: int  # So many symbols have their values before it.
    op_name: str = ""
    # To ENTER, these outputs are computed too, so that the loop does not compute them at each step.
    invariants: tuple[int, ...] = ()
    loop: int = -1  # To REPEAT, this is the number of the stop that entered the loop.
