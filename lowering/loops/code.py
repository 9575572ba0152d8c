"""Builds a kernel: a template's calls go in, and a function of the loop IR comes out."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit.lowering.loops import ir
from npujit.lowering.loops.index import ZERO, Index, Var
from npujit.lowering.loops.ir import Pointer, Value
from npujit.runtime.base.dtypes import BOOL, INT64, DType
from npujit.runtime.memory import ALIGNMENT
from npujit.runtime.native.abi import SCRATCH_BYTES

Values = Sequence[Value]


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
    def __init__(self, argument_dtypes: Sequence[DType], chunks: int) -> None:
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
        if index.high <= limit or index.low >= limit:
            return index if index.high <= limit else ZERO + limit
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

    def _nested(self, write: Callable[[], Any]) -> tuple[tuple[ir.Statement, ...], Any]:
        outer, self._statements = self._statements, []
        result = write()
        body, self._statements = self._statements, outer
        return tuple(body), result

    def when(self, index: Index, comparison: str, number: int, body: Callable[[], Any]) -> None:
        """`comparison` is "equal" or "greater"."""
        if not index.terms:
            if getattr(np, comparison)(index.constant, number):
                body()
            return
        operands = self.index_value(index), self.index_value(ZERO + number)
        condition = self.apply(comparison, *operands, result=BOOL)
        statements, _ = self._nested(body)
        self._statements.append(ir.If(condition, statements))

    def loop(
        self,
        start: Index,
        stop: Index,
        body: Callable[[Index, Values], Values | None],
        initial: Values = (),
    ) -> Values:
        """`body(position, carried values)` returns their next values. This returns the last."""
        if stop.high <= start.low:
            return initial
        if not start.terms and stop == start + 1:
            return body(start, initial) or ()
        variable = Var(f"i{next(self._numbers)}", stop.high)
        current = [self._fresh(value.dtype, value.lanes) for value in initial]
        statements, following = self._nested(lambda: body(variable.index, current))
        final = [self._fresh(value.dtype, value.lanes) for value in initial]
        carries = tuple(map(ir.Carry, initial, current, following or (), final))
        self._statements.append(ir.For(variable, start, stop, carries, statements))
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
        self.loop(*self.bounds(-(-extent // size), size, within), lambda n, _: body(Block(n, size)))

    def steps(
        self,
        extent: int,
        width: int,
        body: Callable[[Index, int, Values], Values | None],
        initial: Values = (),
        block: Block | None = None,
    ) -> Values:
        """Covers an axis, or one block of it, with `body(first element, count, carried values)`.

        Shapes are static, so the tail is one more step with a smaller count and needs no mask.
        A block's size is a multiple of `width`, and nothing is carried into its tail.
        """
        whole, tail = divmod(extent, width)
        bounds = self.bounds(whole, width, block)
        values = self.loop(*bounds, lambda i, carried: body(i * width, width, carried), initial)
        if tail and block is not None and block.size < extent:
            last = (extent - 1) // block.size
            self.when(block.number, "equal", last, lambda: body(ZERO + whole * width, tail, ()))
        elif tail:
            values = body(ZERO + whole * width, tail, values) or ()
        return values


def _lanes(index: Index) -> int:
    return max((variable.lanes for variable in index.variables), default=1)
