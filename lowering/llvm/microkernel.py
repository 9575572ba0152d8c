"""The register tile of a matrix product, as a function that many kernels call.

A `Microkernel` goes in, and the text of one LLVM module comes out. The tile's loop takes LLVM as
long as all the rest of a gemm kernel, and a whole model needs only a few different ones.

A dot instruction that flushes subnormal values is used on trust. Where that may have changed a
sum, the tile starts again without the instruction. `passes/bfloat16.py` derives the limits.
"""

from __future__ import annotations

import functools
import operator

from npujit.lowering.cpus import Cpu
from npujit.lowering.ir.ops.narrow import SAFE_SUM, Dot
from npujit.lowering.llvm.arithmetic import multiply_add
from npujit.lowering.llvm.writer import Vec, Writer, element_type, vector_type
from npujit.lowering.loops.ir import Microkernel
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import INT32, INT64, DType

_UINT16 = dtypes.integer(16, signed=False)

# These parameters follow the pointers. `ir.MultiplyTile` and `ir.Streams` say what they mean.
_NUMBERS = (
    *("runs", "steps", "left_run_stride", "sum_stride", "depth_block"),
    *("streams", "stream_bytes", "step_bytes"),
)


def symbol(tile: Microkernel) -> str:
    kind = f"{tile.dot.name}_{tile.dot.safe_exponent}" if tile.dot else element_type(tile.dtype)
    return "_".join(["tile", kind, *map(str, tile[1:-1])]).replace("-", "minus")


def declaration(tile: Microkernel) -> str:
    """The pointers are the rows of the left operand, the right one, what to prefetch, the sums."""
    pointers = [f"left{row}" for row in range(tile.rows)]
    pointers += ["right", "ahead", "sums"]
    parameters = [f"ptr %{name}" for name in pointers] + [f"i64 %{name}" for name in _NUMBERS]
    return f"void @{symbol(tile)}({', '.join(parameters)}) nounwind"


@functools.lru_cache(maxsize=256)
def to_llvm(tile: Microkernel, cpu: Cpu) -> str:
    out = Writer(cpu)
    _Emitter(tile, out).write()
    return out.module(out.function(f"define {declaration(tile)}"))


class _Emitter:
    def __init__(self, tile: Microkernel, out: Writer) -> None:
        self._tile, self._out = tile, out
        self._element = element_type(tile.dtype)
        self._operands = INT32 if tile.dot else tile.dtype
        self._watched_words = tile.unroll if tile.left_stride == 1 else 1  # in one load
        self._numbers = {name: Vec(out, f"%{name}", INT64, 1) for name in _NUMBERS}
        self._zero = out.literal(0, INT64, 1)

    def write(self) -> None:
        out, tile = self._out, self._tile
        if tile.dot and tile.dot.flushes:
            sums = self._unflushed_sums(tile.dot)
        else:
            sums = self._sums(tile.dot)

        is_first_block = self._numbers["depth_block"].equals(0)
        out.emit(f"br {is_first_block}, label %first, label %later")
        for label in ("first", "later"):
            out.start(label)
            for row, total in enumerate(sums):
                address = self._address("%sums", self._numbers["sum_stride"] * row)
                if label == "later":
                    total = self._load(address, tile.dtype, tile.columns) + total
                out.emit(f"store {total}, ptr {address}, align 1")
            out.emit("ret void")

    def _unflushed_sums(self, dot: Dot) -> list[Vec]:
        none_yet = self._out.literal(0xFFFF, _UINT16, 2 * self._watched_words)
        *sums, least = self._sums(dot, none_yet)

        def again_if_a_sum_is_tiny() -> list[Vec]:
            are_tiny = (total.call("fabs") < SAFE_SUM for total in sums)
            is_tiny = functools.reduce(operator.or_, are_tiny)
            return self._out.if_any(is_tiny, lambda: self._sums(dot.without_flushing), sums)

        may_underflow = least < (dot.safe_exponent << 8) - 1
        return self._out.if_any(may_underflow, again_if_a_sum_is_tiny, sums)

    def _sums(self, dot: Dot | None, *least: Vec) -> list[Vec]:
        """Returns the sums of each row, and then the least magnitude, if it was given one."""
        out, tile = self._out, self._tile
        zeros = [out.literal(0, tile.dtype, tile.columns)] * tile.rows
        state = [self._zero] * 3 + zeros + [*least]
        return out.do_while_any(state, functools.partial(self._run, dot))[3:]

    def _run(self, dot: Dot | None, state: list[Vec]) -> tuple[list[Vec], Vec]:
        """Multiplies one run of depths. The right operand goes on from where the last run ended."""
        run, right_offset, *carried = state
        tile, run = self._tile, run.opaque()
        left_offset = run * self._numbers["left_run_stride"]
        right_end = right_offset + self._numbers["steps"] * (tile.unroll * tile.right_stride)
        step = functools.partial(self._step, dot, right_end)
        _, *carried = self._out.do_while_any([left_offset, right_offset, *carried], step)
        run += 1
        return [run, *carried], run.differs(self._numbers["runs"])

    def _step(self, dot: Dot | None, right_end: Vec, state: list[Vec]) -> tuple[list[Vec], Vec]:
        """Multiplies `unroll` depths."""
        tile = self._tile
        left_offset, right_offset, ahead_offset, *sums = state
        # All rows share one offset. Left to itself, LLVM would step a pointer for each of them.
        left_offset, right_offset = left_offset.opaque(), right_offset.opaque()
        if tile.prefetches:
            self._prefetch(ahead_offset.opaque())
        lefts = [self._address(f"%left{row}", left_offset) for row in range(tile.rows)]
        right = self._address("%right", right_offset)
        for depth in range(tile.unroll):
            b_address = self._address(right, depth * tile.right_stride)
            b = self._load(b_address, self._operands, tile.columns)
            for row, left in enumerate(lefts):
                a = self._load(self._address(left, depth * tile.left_stride), self._operands, 1)
                sums[row] = multiply_add(a.splat(tile.columns), b, sums[row], dot)
        if dot and dot.flushes:
            sums[-1] = self._least_magnitude(lefts, sums[-1])

        left_offset += tile.unroll * tile.left_stride
        right_offset += tile.unroll * tile.right_stride
        ahead_offset += self._numbers["step_bytes"]
        return [left_offset, right_offset, ahead_offset, *sums], right_offset.differs(right_end)

    def _least_magnitude(self, lefts: list[str], least: Vec) -> Vec:
        """Doubling drops a number's sign, and the subtraction makes a zero the largest of all."""
        tile = self._tile
        for left in lefts:
            for depth in range(0, tile.unroll, self._watched_words):
                address = self._address(left, depth * tile.left_stride)
                bits = self._load(address, _UINT16, least.lanes)
                least = least.call("umin", bits + bits - 1)
        return least

    def _prefetch(self, offset: Vec) -> None:
        """Asks for one cache line of each stream."""

        def ask(state: list[Vec]) -> tuple[list[Vec], Vec]:
            place, streams_left = state
            self._out.prefetch(self._out.let(f"getelementptr i8, ptr %ahead, {place}"), 2)
            streams_left -= 1
            return [place + self._numbers["stream_bytes"], streams_left], streams_left.differs(0)

        self._out.do_while_any([offset, self._numbers["streams"]], ask)

    def _address(self, pointer: str, offset: Vec | int) -> str:
        offset = self._zero.of(offset)
        return self._out.let(f"getelementptr {self._element}, ptr {pointer}, {offset}")

    def _load(self, address: str, dtype: DType, lanes: int) -> Vec:
        type = vector_type(element_type(dtype), lanes)
        return self._out.vec(f"load {type}, ptr {address}, align 1", dtype, lanes)
