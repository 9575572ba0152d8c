"""What a kernel computes at one point of its domain, before any loop or lane is chosen.

Expressions are equal when their structure is, so repeated layers give equal kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import xxhash

from npujit.lowering.ir.ops.narrow import Dot
from npujit.lowering.loops.index import Atom, Index, Var
from npujit.runtime.base.dtypes import INT32, INT64, DType, info


class Expr:
    key: str
    variables: frozenset[Var]  # the free ones
    dtype: DType
    operands: tuple[Expr, ...] = ()
    index: Index | None = None
    cost = 1  # of this expression alone

    def _seal(self, *identity: object, bound: Iterable[Var] = ()) -> None:
        if self.index is not None:
            self.operands = lookups(self.index)
        own = frozenset[Var]() if self.index is None else self.index.variables
        self.variables = own.union(*(x.variables for x in self.operands)).difference(bound)
        parts = (
            type(self).__name__,
            info(self.dtype).short,
            self.index and self.index.key,
            *identity,
        )
        text = " ".join([*map(str, parts), *(operand.key for operand in self.operands)])
        self.key = xxhash.xxh3_128_hexdigest(text.encode())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Literal(Expr):
    cost = 0

    def __init__(self, bits: int, dtype: DType) -> None:
        self.bits, self.dtype = bits, dtype
        self._seal(bits)


class Position(Expr):
    """An index, as a number."""

    index: Index

    def __init__(self, index: Index) -> None:
        self.index, self.dtype = index, INT64
        self._seal()


class Read(Expr):
    index: Index

    def __init__(self, slot: int, index: Index, dtype: DType) -> None:
        self.slot, self.index, self.dtype = slot, index, dtype
        self._seal(slot)


class Apply(Expr):
    def __init__(
        self, op: str, operands: Iterable[Expr], dtype: DType, cost: int = 1, **attrs: Any
    ) -> None:
        self.op, self.operands, self.attrs = op, tuple(operands), attrs
        self.dtype, self.cost = dtype, cost
        self._seal(op, attrs)


class Reduce(Expr):
    """Combines its operand over the `reduced` variables, which hide outer ones of the same name."""

    def __init__(self, combiner: str, reduced: tuple[Var, ...], operand: Expr) -> None:
        self.combiner, self.reduced, self.operands = combiner, reduced, (operand,)
        self.dtype = operand.dtype
        self._seal(combiner, *(variable.key for variable in reduced), bound=reduced)


class Search(Reduce):
    """Gives the first position at which the operand has its maximum or its minimum."""

    def __init__(self, combiner: str, reduced: tuple[Var, ...], operand: Expr) -> None:
        super().__init__(combiner, reduced, operand)
        self.dtype = INT32


class Product(Expr):
    """In a gemm's epilogue, the element of the matrix product."""

    def __init__(self, position: Index, dtype: DType) -> None:
        self.index, self.dtype = position, dtype
        self._seal()


class Lookup(Atom):
    """A coordinate that is data. `value` lies in `range(extent)`."""

    __slots__ = ("value",)

    def __init__(self, value: Expr, extent: int) -> None:
        self.value, self.variables, self.atom_count = value, value.variables, 1
        self.key, self.low, self.high = f"[{value.key}]", 0, extent - 1

    @property
    def index(self) -> Index:
        return Index({self: 1})  # even where it can only be 0, since its check must run


def lookups(index: Index) -> tuple[Expr, ...]:
    return tuple(atom.value for atom in index.atoms() if isinstance(atom, Lookup))


def walk(roots: Iterable[Expr], enter: Callable[[Expr], bool] = lambda _: True) -> Iterator[Expr]:
    """Yields each distinct expression once, and visits its operands if `enter` says so."""
    pending, seen = list(roots), set[str]()
    while pending:
        expr = pending.pop()
        if expr.key not in seen:
            seen.add(expr.key)
            yield expr
            if enter(expr):
                pending.extend(expr.operands)


@dataclass(frozen=True)
class Write:
    slot: int
    index: Index
    value: Expr
    combine: str | None = None  # the op that merges `value` with what is there

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.value, *lookups(self.index))


@dataclass(frozen=True)
class Nest:
    """Writes for every point of a domain. The `serial` variables must be stepped in order."""

    slots: tuple[DType, ...]
    variables: tuple[Var, ...]
    writes: tuple[Write, ...]
    serial: frozenset[Var] = frozenset()
    is_rare: bool = False  # It seldom runs, so short code matters more than fast code.

    @property
    def expressions(self) -> list[Expr]:
        return [expr for write in self.writes for expr in write.expressions]


@dataclass(frozen=True)
class Gemm:
    """For each `batch`, `row` and `column`, the sum over `depth` of `left * right`.

    The epilogue's domain lists the same elements in the same order, in a shape of its own.
    """

    epilogue: Nest
    product: Product
    left: Expr
    right: Expr
    batch: Var
    row: Var
    depth: Var
    column: Var
    dot: Dot | None = None  # With one, the operands are words of codes, which it multiplies.

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(axis.extent for axis in (self.batch, self.row, self.depth, self.column))

    @property
    def needs_microkernel(self) -> bool:
        """Only a microkernel checks the operands of a dot that flushes, and so may use it."""
        return self.dot is not None and self.dot.flushes


@dataclass(frozen=True)
class Sort:
    """A stable sort of each row. Its slots are the keys, the result and any spare room."""

    dtype: DType
    rows: int
    length: int
    gives_order: bool  # If not, it gives the sorted keys.


@dataclass(frozen=True)
class Place:
    """Where an inner kernel's argument lies for tile i: `offset + i * stride` bytes into a slot."""

    NUMBER: ClassVar = -1  # in place of a slot: the int64 that holds i
    ARENA: ClassVar = -2  # likewise, the tile's temporaries

    slot: int
    offset: int
    stride: int = 0


@dataclass(frozen=True)
class Tiles:
    """`count` independent runs of a few kernels."""

    slots: int
    count: int
    arena_bytes: int
    calls: tuple[tuple[Work, tuple[Place, ...]], ...]


@dataclass(frozen=True)
class Inlined:
    """A nest inside a burst, with the burst's numbers for its slots and for its first check."""

    nest: Nest
    slots: tuple[int, ...]
    first_check: int


@dataclass(frozen=True)
class Burst:
    """It runs `steps` steps of a loop, or ends at step `count` or once `condition` is false."""

    COUNTER: ClassVar = 0  # This slot holds the burst's number, and for the nests the step's.

    slots: tuple[DType, ...]
    nests: tuple[Inlined, ...]
    scalars: tuple[int, ...]  # These slots are held in registers.
    steps: int
    count: int | None
    condition: int | None  # one of the scalars

    @property
    def written(self) -> set[int]:
        return {each.slots[write.slot] for each in self.nests for write in each.nest.writes}


Work = Nest | Gemm | Sort | Tiles | Burst
