"""What a reduction carries round its loop. A `Reduce` goes in, and its accumulator comes out."""

from __future__ import annotations

from npujit.lowering.ir.ops.reductions import identity
from npujit.lowering.kernels.formula import Reduce, Search
from npujit.lowering.loops.code import Code, Values, bits_of
from npujit.lowering.loops.index import ZERO, Index, lane
from npujit.lowering.loops.ir import Value
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, INT32


class Total:
    """Each lane combines the values that it meets."""

    def __init__(self, reduction: Reduce, code: Code, is_row: bool) -> None:
        """The lanes share a row, or else each has a column of its own."""
        self._code, self._combiner, self._is_row = code, reduction.combiner, is_row
        self._dtype = reduction.operands[0].dtype
        self.neutral = bits_of(identity(self._combiner, self._dtype), self._dtype)

    def start(self, lanes: int) -> list[Value]:
        return [self._code.literal(self.neutral, self._dtype, lanes)]

    def add(self, state: Values, value: Value, position: Index) -> Values:
        """`position` is the first lane's."""
        return [self._code.apply(self._combiner, state[0], value)]

    def finish(self, state: Values) -> Value:
        return self._across_lanes(self._combiner, state[0]) if self._is_row else state[0]

    def _across_lanes(self, combiner: str, total: Value) -> Value:
        while (half := total.lanes // 2) > 0:
            halves = (self._code.pick_lanes(total, total, range(n, n + half)) for n in (0, half))
            total = self._code.apply(combiner, *halves)
        return total


class Best(Total):
    """Each lane holds its first extreme, and the position of that."""

    def start(self, lanes: int) -> list[Value]:
        self._offsets = self._as_int32(lane(lanes).index if self._is_row else ZERO)
        return [*super().start(lanes), self._code.literal(0, INT32, lanes)]

    def add(self, state: Values, value: Value, position: Index) -> Values:
        apply, (best, found_at) = self._code.apply, state
        loses = "less_equal" if self._combiner == "maximum" else "greater_equal"
        wins = apply("invert", apply(loses, value, best, result=BOOL))
        if dtypes.is_float(self._dtype):  # The first NaN wins, and nothing wins against it.
            wins = apply("bitwise_and", wins, apply("equal", best, best, result=BOOL))
        here = apply("add", self._as_int32(position), self._offsets)
        return [apply("select", wins, value, best), apply("select", wins, here, found_at)]

    def _as_int32(self, index: Index) -> Value:
        return self._code.apply("cast", self._code.index_value(index), result=INT32)

    def finish(self, state: Values) -> Value:
        code, apply, (best, found_at) = self._code, self._code.apply, state
        if not self._is_row:
            return found_at
        ties = apply("equal", best, self._across_lanes(self._combiner, best), result=BOOL)
        if dtypes.is_float(self._dtype):
            ties = apply("bitwise_or", ties, apply("not_equal", best, best, result=BOOL))
        nowhere = code.literal(bits_of(identity("minimum", INT32), INT32), INT32)
        return self._across_lanes("minimum", apply("select", ties, found_at, nowhere))


def of(reduction: Reduce, code: Code, *, is_row: bool) -> Total:
    return (Best if isinstance(reduction, Search) else Total)(reduction, code, is_row)
