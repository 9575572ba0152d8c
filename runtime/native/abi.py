"""Lays out the records that Python and native code share. Every field is one 64-bit word.

Python reads and writes a field by its name, and `field_pointers` gives LLVM text the same layout.
"""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence

import numpy as np

from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.memory import aligned_empty

# Each thread that runs kernels has this much room for packed blocks and cached rows.
SCRATCH_BYTES = 4 * 2**20
ARENA = -1  # in a launch table, in place of a position in the buffer table
RUN_TIME = -(2**62)  # A word of a launch table that is below this refers to a size.

FUNCTIONS = """\
declare i64 @npujit_launch(ptr, ptr, ptr, ptr, ptr)
declare i64 @npujit_poll(ptr, i64, i64)
declare void @npujit_fail(ptr, i64, i64, i64, i64)
"""


class Status(enum.IntEnum):
    OK = 0
    BAD_INDEX = 1
    TIMED_OUT = 2
    INTERRUPTED = 3  # by a signal, or through the context's `cancelled`
    # Reported by checked kernels with the argument (-1 for scratch memory), the offset of the
    # access in that buffer, and the buffer's size. Both are in bytes.
    OUT_OF_BOUNDS = 4
    BAD_VALUE = 5  # In place of an index, it reports a position in `value_checks.NAMES`.


class Record:
    FIELDS: tuple[str, ...]

    def __init__(self) -> None:
        self.words = aligned_empty((len(self.FIELDS),), np.dtype(np.int64))
        self.words[:] = 0
        self.address: int = self.words.ctypes.data

    def __getitem__(self, field: str) -> int:
        return int(self.words.item(self.FIELDS.index(field)))

    def __setitem__(self, field: str, value: int) -> None:
        self.words[self.FIELDS.index(field)] = value

    @classmethod
    def field_pointers(cls, register: str) -> str:
        """Returns LLVM text that defines `%register.field` for each field."""
        return "\n  ".join(
            f"%{register}.{field} = getelementptr i64, ptr %{register}, i64 {position}"
            for position, field in enumerate(cls.FIELDS)
            if field
        )


class Context(Record):
    """Holds the state of one call."""

    FIELDS = (
        *("pool", "scratch", "sizes", "status"),
        # These say what failed, if the status is not OK.
        *("failed_step", "failed_check", "bad_index", "extent"),
        # These serve the timeout.
        *("timeout_ns", "op_started", "now"),
        # These serve Ctrl-C, cancelling and profiling.
        *("thread_state", "next_signal_check", "cancelled", "stamps"),
    )

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self._scratch = aligned_empty((SCRATCH_BYTES,), np.dtype(np.uint8))
        self["scratch"] = self._scratch.ctypes.data
        self["pool"] = pool.address

    def attach(self, cancelled: Flag | None, stamps: Stamps | None) -> None:
        self._attached = cancelled, stamps  # alive for as long as their addresses are here
        self["cancelled"] = cancelled.address if cancelled else 0
        self["stamps"] = stamps.address if stamps else 0


class Flag(Record):
    """Another thread raises this flag to stop the calls whose context points to it."""

    FIELDS = ("is_raised",)


class Stamps(Record):
    """A profiled call writes the timestamps of its launches here. `count` may pass `capacity`."""

    FIELDS = ("rows", "capacity", "count", "totals")

    def __init__(self, capacity: int, step_count: int) -> None:
        """One allocation holds everything, since every profiled call makes one."""
        totals_at = len(self.FIELDS)
        rows_at = totals_at + 2 * step_count
        self.words = words = np.empty(rows_at + 3 * capacity, np.int64)
        self.address = address = ctypes.addressof(ctypes.c_char.from_buffer(words.data))
        words[:rows_at] = 0
        words[:totals_at] = address + 8 * rows_at, capacity, 0, address + 8 * totals_at
        self.totals = words[totals_at:rows_at].reshape(
            -1, 2
        )  # Each has the launches and time past `rows`.
        self.rows = words[rows_at:].reshape(-1, 3)  # Each has a step, a start and an end.


class Pool(Record):
    """Holds the worker pool's state. Unnamed words put contended fields on separate cache lines."""

    FIELDS = (
        *("threads", "spins", "main_thread", "sleepers", "", "", "", ""),
        *("callers", "is_taken", "", "", "", "", "", ""),
        *("unclaimed", "kernel", "arguments", "context", "chunks", "", "", ""),
        *("finished", "", "", "", "", "", "", ""),
        *("mutex", "", "", "", "", "", "", ""),
        *("wakeup", "", "", "", "", "", "", ""),
    )


class Worker(Record):
    FIELDS = ("pool", "number", "scratch")


def plan(
    entry: int,
    constants: Sequence[int],
    symbols: Sequence[int],
    launch_sizes: Sequence[int],
    *,
    holds_gil: bool,
) -> NDArray:
    """Returns the words that tell `npujit_call` a program's entry, constants' addresses and sizes.

    The context's `sizes` points at the first symbol, and the launches' sizes lie before that.
    """
    header = [entry, holds_gil, len(constants), len(launch_sizes)]
    return np.array([*header, *constants, *reversed(launch_sizes), *symbols], np.int64)


def launch_size(position: int) -> int:
    """Returns the word by which a launch table refers to one of the program's `launch_sizes`."""
    return RUN_TIME - 1 - position
