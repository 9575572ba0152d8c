"""Statements in SSA form, on scalars and on vectors with an explicit number of lanes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from npujit.lowering.loops.index import Index, Var
from npujit.runtime.base.dtypes import DType


class Value(NamedTuple):
    name: str
    dtype: DType
    lanes: int


class Pointer(NamedTuple):
    """One of the kernel's arguments, or a piece of its thread's scratch memory."""

    name: str
    dtype: DType
    argument: int | None = None
    scratch: range = range(0)  # in bytes


@dataclass(frozen=True)
class Let:
    """`op` is an elementwise primitive's name, or one of these:

    literal(bits), index(index), multiply_add, splat, lanes(positions),
    checked_index(extent, check) and checked_condition(failure, check).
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


@dataclass(frozen=True)
class If:
    condition: Value
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Call:
    """Runs all chunks of another kernel, whose scratch memory starts at byte `scratch` of ours."""

    function: Function
    arguments: tuple[tuple[Pointer, Index], ...]
    scratch: int


Statement: TypeAlias = Let | Load | Store | Prefetch | For | If | Call


@dataclass(frozen=True)
class Function:
    """One kernel. It is called once for each value of `chunk`, on any thread and in any order."""

    pointers: tuple[Pointer, ...]
    chunk: Var
    body: tuple[Statement, ...]
