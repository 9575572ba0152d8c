"""Builds a kernel: a template's calls go in, and a function of the loop IR comes out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from npujit.lowering.loops import ir
from npujit.lowering.loops.index import ZERO, Index, Var
from npujit.lowering.loops.ir import Pointer, Value
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import BOOL, INT64, DType
from npujit.runtime.memory import ALIGNMENT
from npujit.runtime.native.abi import SCRATCH_BYTES

Values = Sequence[Value]
_Result = TypeVar("_Result")


class ScratchOverflow(Exception):
    """A kernel needs more scratch memory than a thread has."""


class Block(NamedTuple):
    """The `number`th run of `size` elements of an axis. The last run may be short."""

    number: Index
    size: int

    @property
    def start(self) -> Index:
        return self.number * self.size


def bits_of(value: Any, dtype: DType) -> int:
    return int.from_bytes(np.asarray(value, dtype).tobytes(), "little")


def power_of_two_within(limit: int) -> int:
    """Returns the largest power of two that does not exceed `limit`."""
    return 1 << (limit.bit_length() - 1)


class Code:
    def __init__(self, argument_dtypes: Sequence[DType], chunks: int, tail_lanes: int = 1) -> None:
        """A tail whose length is only known at run time goes in steps of up to `tail_lanes`."""
        self._tail_lanes = tail_lanes
        self.is_masked = False
        self.pointers = [Pointer(f"arg{n}", dtype, n) for n, dtype in enumerate(argument_dtypes)]
        self._chunk = Var("chunk", chunks)
        self.chunk = self._chunk.index
        self.free_scratch_bytes = SCRATCH_BYTES
        self._statements: list[ir.Statement] = []
        self._numbers = itertools.count()

    def finish(self) -> ir.Function:
        return ir.Function(tuple(self.pointers), self._chunk, tuple(self._statements))

    def scratch(self, name: str, dtype: DType, count: int) -> int:
        """Sets aside scratch memory, and returns its position in `pointers`."""
        offset = SCRATCH_BYTES - self.free_scratch_bytes
        self.free_scratch_bytes -= -(-count * dtype.itemsize // ALIGNMENT) * ALIGNMENT
        if self.free_scratch_bytes < 0:
            raise ScratchOverflow
        extent = range(offset, offset + count * dtype.itemsize)
        self.pointers.append(Pointer(f"{name}{len(self.pointers)}", dtype, scratch=extent))
        return len(self.pointers) - 1

    def _fresh(self, dtype: DType, lanes: int) -> Value:
        return Value(f"v{next(self._numbers)}", dtype, lanes)

    def _let(self, op: str, dtype: DType, lanes: int, args: Values = (), **attrs: Any) -> Value:
        result = self._fresh(dtype, lanes)
        self._statements.append(ir.Let(result, op, tuple(args), attrs))
        return result

    def apply(self, op: str, *args: Value, result: DType | None = None, **attrs: Any) -> Value:
        """Scalars among vector operands are repeated in every lane."""
        lanes = max(arg.lanes for arg in args)
        dtype = args[-1].dtype if result is None else result
        return self._let(op, dtype, lanes, [self.splat(arg, lanes) for arg in args], **attrs)

    def splat(self, value: Value, lanes: int) -> Value:
        return value if value.lanes == lanes else self._let("splat", value.dtype, lanes, [value])

    def literal(self, bits: int, dtype: DType, lanes: int = 1) -> Value:
        return self._let("literal", dtype, lanes, bits=bits)

    def pick_lanes(self, first: Value, second: Value, positions: Sequence[int]) -> Value:
        """`positions` count through the lanes of `first`, then through those of `second`."""
        return self._let("lanes", first.dtype, len(positions), [first, second], positions=positions)

    def index_value(self, index: Index) -> Value:
        return self._let("index", INT64, _lanes(index), index=index)

    @staticmethod
    def as_index(value: Value, extent: int) -> Index:
        """Turns into an index an int64 value that is known to lie in `range(extent)`."""
        return Var(value.name, extent, value.lanes).index

    def minimum(self, index: Index, limit: int) -> Index:
        if index.is_below(limit + 1):
            return index
        if sizes.at_most(limit, index.low):
            return ZERO + limit
        smaller = self.apply("minimum", self.index_value(index), self.index_value(ZERO + limit))
        return self.as_index(smaller, limit + 1)

    def load(self, slot: int, index: Index) -> Value:
        result = self._fresh(self.pointers[slot].dtype, _lanes(index))
        self._statements.append(ir.Load(result, self.pointers[slot], index))
        return result

    def store(self, slot: int, index: Index, value: Value) -> None:
        value = self.splat(value, _lanes(index))
        self._statements.append(ir.Store(self.pointers[slot], index, value))

    def prefetch(self, slot: int, index: Index, count: int) -> None:
        """Asks for the cache lines of `count` elements."""
        pointer = self.pointers[slot]
        for offset in range(0, count, ALIGNMENT // pointer.dtype.itemsize):
            self._statements.append(ir.Prefetch(pointer, index + offset))

    def address(self, slot: int, index: Index) -> ir.Address:
        return ir.Address(self.pointers[slot], index)

    def multiply_tile(self, tile: ir.MultiplyTile) -> None:
        self._statements.append(tile)

    def call(self, function: ir.Function, arguments: Sequence[tuple[int, Index]]) -> None:
        if any(pointer.scratch.stop > self.free_scratch_bytes for pointer in function.pointers):
            raise ScratchOverflow
        addresses = tuple(self.address(slot, index) for slot, index in arguments)
        self._statements.append(
            ir.Call(function, addresses, SCRATCH_BYTES - self.free_scratch_bytes)
        )

    def _nested(self, write: Callable[[], _Result]) -> tuple[tuple[ir.Statement, ...], _Result]:
        outer, self._statements = self._statements, []
        result = write()
        body, self._statements = self._statements, outer
        return tuple(body), result

    def when(self, index: Index, comparison: str, number: int, body: Callable[[], Any]) -> None:
        """`comparison` is "equal", "greater" or "less"."""
        if (difference := index - number).is_number:
            if getattr(np, comparison)(difference.constant, 0):
                body()
            return
        operands = self.index_value(index), self.index_value(ZERO + number)
        condition = self.apply(comparison, *operands, result=BOOL)
        statements, _ = self._nested(body)
        self._statements.append(ir.If(condition, statements))

    def masked(self, first: Index, lanes: int, extent: int, body: Callable[[], _Result]) -> _Result:
        """Runs `body` on the lanes from `first` that lie below `extent`. The first one does."""
        if lanes == 1:
            return body()
        active = self.minimum(first * -1 + extent, lanes)
        self.is_masked = True
        statements, result = self._nested(body)
        self.is_masked = False
        self._statements.append(ir.Masked(lanes, active, statements))
        return result

    def loop(
        self,
        start: Index,
        stop: Index,
        body: Callable[[Index, Values], Values | None],
        initial: Values = (),
        condition: int | None = None,
    ) -> Values:
        """`body(position, carried values)` returns their next values. This returns the last.

        With a `condition`, the loop ends early once that one of the carried values is false.
        """
        if sizes.at_most(stop.high, start.low):
            return initial
        if not start.terms and stop == start + 1:
            return body(start, initial) or ()
        variable = Var(f"i{next(self._numbers)}", stop.high)
        current = [self._fresh(value.dtype, value.lanes) for value in initial]
        statements, following = self._nested(lambda: body(variable.index, current))
        final = [self._fresh(value.dtype, value.lanes) for value in initial]
        carries = tuple(map(ir.Carry, initial, current, following or (), final))
        goes_on = None if condition is None else carries[condition].next
        self._statements.append(ir.For(variable, start, stop, carries, statements, goes_on))
        return final

    def bounds(self, count: int, width: int, within: Block | None) -> tuple[Index, Index]:
        """Says which of an axis's `count` steps, each of `width` elements, lie in a block."""
        if within is None:
            return ZERO, ZERO + count
        start = within.number * (within.size // width)
        return start, self.minimum(start + within.size // width, count)

    def blocks(
        self, extent: int, size: int, body: Callable[[Block], None], within: Block | None = None
    ) -> None:
        if within is not None and within.size == size:
            return body(within)
        count = sizes.ceil_divide(extent, size)
        self.loop(*self.bounds(count, size, within), lambda n, _: body(Block(n, size)))

    def steps(
        self,
        extent: int,
        width: int,
        body: Callable[[Index, int, Values], Values | None],
        initial: Values = (),
        block: Block | None = None,
    ) -> Values:
        """Covers an axis, or one block of it, with `body(first element, count, carried values)`.

        A tail of a known length is one more step with a smaller count, and needs no mask. Any other
        is a loop of masked steps, whose count must stand for lanes. A block's size is a multiple of
        `width`, and nothing is carried into its tail.
        """
        whole, tail = divmod(extent, width)
        bounds = self.bounds(whole, width, block)
        values = self.loop(*bounds, lambda i, carried: body(i * width, width, carried), initial)
        if tail == 0:
            return values
        lanes = width if width <= self._tail_lanes else math.gcd(width, self._tail_lanes)

        def masked_step(number: Index, carried: Values) -> Values | None:
            first = number * lanes
            return self.masked(first, lanes, extent, lambda: body(first, lanes, carried))

        def cover_tail(carried: Values) -> Values:
            if not sizes.is_symbolic(tail):
                return body(ZERO + whole * width, tail, carried) or ()
            start, stop = whole * (width // lanes), sizes.ceil_divide(extent, lanes)
            return self.loop(ZERO + start, ZERO + stop, masked_step, carried)

        if block is None or sizes.at_most(extent, block.size):
            return cover_tail(values)
        self.when(block.number, "equal", (extent - 1) // block.size, lambda: cover_tail(()))
        return values

    def rows_from(self, first: Index, count: int, extent: int) -> list[Index]:
        """Returns `count` rows to read. Past a run-time `extent`, the last row stands in."""
        rows = [first + offset for offset in range(count)]
        if not sizes.is_symbolic(extent):
            return rows
        return [first, *(self.minimum(row, extent - 1) for row in rows[1:])]

    def strips(
        self, extent: int, height: int, strip: Block, body: Callable[[Index, int], None]
    ) -> None:
        """Runs `body(first row, count)` on one strip of up to `height` rows.

        If only the run time knows the last strip's count, it is `height` there too. The body then
        reads through `rows_from`, and writes through `if_within`.
        """
        if is_ragged(extent, height):
            return body(strip.start, height)
        self.steps(extent, height, lambda first, count, _: body(first, count), block=strip)

    def if_within(self, row: Index, extent: int, body: Callable[[], Any]) -> None:
        if sizes.is_symbolic(extent) and not row.is_below(extent):
            self.when(row, "less", extent, body)
        else:
            body()


def is_ragged(extent: int, width: int) -> bool:
    """Says whether steps of `width` leave a tail whose length is only known at run time."""
    return sizes.is_symbolic(extent % width)


def _lanes(index: Index) -> int:
    return max((variable.lanes for variable in index.variables), default=1)
