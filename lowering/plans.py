"""A plan says how to run a call whose sizes depend on its data, as plain data for the disk cache.

Each of its segments is an ordinary program that ends at a stop. A plan serves the calls whose sizes
pass its guards, and each guard is tested as soon as its sizes have been read.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from npujit.lowering.ir.stops import Action, Stop
from npujit.runtime.base.sizes import Guard, all_hold


class Holder(enum.Enum):
    CALL = enum.auto()  # The array is an input of the call.
    SEGMENT = enum.auto()  # It is an output of the segment with that number.
    STOP = enum.auto()  # The host gave it at that segment's stop, as it does a loop's state.


class Slot(NamedTuple):
    """The place of an array while a call runs."""

    holder: Holder
    number: int
    position: int


class Segment(NamedTuple):
    guards: tuple[Guard, ...]  # These must hold before it runs.
    name: str | None  # The fingerprint of its graph, or None if it has nothing to compute.
    inputs: tuple[Slot, ...]
    symbols: tuple[int, ...]  # Its graph numbers these symbols of the call from 0.
    stop: Stop
    operands: tuple[Slot, ...]  # These are the stop's.
    stage: int = 0  # In a split model, it runs on this one of the devices.


class Plan(NamedTuple):
    segments: tuple[Segment, ...]
    # Tracing gives the same plan again with these sizes, of which the last ones were guessed.
    values: tuple[int, ...]
    known: int
    warnings: tuple[str, ...]

    @property
    def is_complete(self) -> bool:
        """A trace that fails on a guessed size leaves a plan that ends by reading that size."""
        return self.segments[-1].stop.action is not Action.READ

    def reaches(self, number: int, values: Sequence[int]) -> bool:
        """Says whether it can run up to that segment's stop, with the sizes read before it."""
        return number < len(self.segments) and all(
            segment.stop.known <= len(values) and all_hold(segment.guards, values)
            for segment in self.segments[: number + 1]
        )
