"""The loop IR, which templates write and the LLVM emitter reads.

Its statements are in SSA form, on scalars and on vectors with an explicit number of lanes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from npujit.lowering.ir.ops.narrow import Dot
from npujit.lowering.loops.index import Index, Var
from npujit.runtime.base.dtypes import DType


class Value(NamedTuple):
    name: str
    dtype: DType
    lanes: int


class Pointer(NamedTuple):
    """One of the kernel's arguments, or a part of its thread's scratch memory."""

    name: str
    dtype: DType
    argument: int | None = None
    scratch: range = range(0)  # in bytes


class Address(NamedTuple):
    pointer: Pointer
    offset: Index  # In elements.


@dataclass(frozen=True)
class Let:
    """`op` is an elementwise primitive's name, or one of these:

    literal(bits), index(index), multiply_add(dot), splat, lanes(positions), if_active,
    checked_index(check) and checked_condition(failure, check).
    """

    result: Value
    op: str
    args: tuple[Value, ...]
    attrs: dict[str, Any]


@dataclass(frozen=True)
class Load:
    result: Value
    pointer: Pointer
    index: Index


@dataclass(frozen=True)
class Store:
    pointer: Pointer
    index: Index
    value: Value


@dataclass(frozen=True)
class Prefetch:
    """A hint: its address may lie outside the buffer."""

    pointer: Pointer
    index: Index


class Carry(NamedTuple):
    initial: Value
    current: Value
    next: Value
    final: Value


@dataclass(frozen=True)
class For:
    variable: Var
    start: Index
    stop: Index
    carries: tuple[Carry, ...]
    body: tuple[Statement, ...]
    goes_on: Value | None = None  # The loop ends after a step in which this is false.


@dataclass(frozen=True)
class If:
    condition: Value
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Masked:
    """In the body only the first `active` of `lanes` lanes count, and at least one does.

    The others touch no memory of their own and fail no check. `if_active(a, b)` gives them `b`.
    """

    lanes: int
    active: Index
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Call:
    """Runs all chunks of another kernel, whose scratch memory starts at byte `scratch` of ours."""

    function: Function
    arguments: tuple[Address, ...]
    scratch: int


class Microkernel(NamedTuple):
    """All that the code of a shared register tile depends on. Strides are in elements."""

    dtype: DType
    rows: int  # MR
    columns: int  # NR
    unroll: int  # The number of depths in one step of its loop.
    left_stride: int  # From one depth to the next.
    right_stride: int
    prefetches: bool
    dot: Dot | None = None  # With one, an element is a word of codes.


class Streams(NamedTuple):
    """What a tile prefetches. Each of its steps asks for one cache line of each stream."""

    start: Address
    number: int = 0
    stream_bytes: int = 0  # From one stream to the next.
    step_bytes: int = 0  # From one step to the next.


@dataclass(frozen=True)
class MultiplyTile:
    """Multiplies a strip by a panel in a microkernel, over `runs` times `steps` unrolled steps.

    The first block of the depth stores its sums, and each later one adds to them.
    """

    microkernel: Microkernel
    lefts: tuple[Address, ...]  # The first element of each row.
    right: Address
    sums: Address
    runs: Index
    steps: Index
    left_run_stride: int  # From the start of one run to the start of the next.
    sum_stride: int  # From one row to the next.
    depth_block: Index
    ahead: Streams


Statement: TypeAlias = Let | Load | Store | Prefetch | For | If | Masked | Call | MultiplyTile


@dataclass(frozen=True)
class Function:
    """One kernel. It is called once for each value of `chunk`, on any thread and in any order."""

    pointers: tuple[Pointer, ...]
    chunk: Var
    body: tuple[Statement, ...]
