"""The register tile of a matrix product, as a function that many kernels call.

A `Microkernel` goes in, and the text of one LLVM module comes out. The tile's loop takes LLVM as
long as all the rest of a gemm kernel, and a whole model needs only a few different ones.
"""

from __future__ import annotations

import functools

from npujit.lowering.cpus import Cpu
from npujit.lowering.llvm.arithmetic import multiply_add
from npujit.lowering.llvm.writer import Vec, Writer, element_type, vector_type
from npujit.lowering.loops.ir import Microkernel
from npujit.runtime.base.dtypes import INT64

# These parameters follow the pointers. `ir.MultiplyTile` and `ir.Streams` say what they mean.
_NUMBERS = (
    *("runs", "steps", "left_run_stride", "sum_stride", "depth_block"),
    *("streams", "stream_bytes", "step_bytes"),
)


def symbol(tile: Microkernel) -> str:
    kind = tile.dot.name if tile.dot else element_type(tile.dtype)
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
        self._numbers = {name: Vec(out, f"%{name}", INT64, 1) for name in _NUMBERS}
        self._zero = out.literal(0, INT64, 1)

    def write(self) -> None:
        out, tile = self._out, self._tile
        zeros = [out.literal(0, tile.dtype, tile.columns)] * tile.rows
        _, _, _, *sums = out.do_while_any([self._zero] * 3 + zeros, self._run)

        is_first_block = self._numbers["depth_block"].equals(0)
        out.emit(f"br {is_first_block}, label %first, label %later")
        for label in ("first", "later"):
            out.start(label)
            for row, total in enumerate(sums):
                address = self._address("%sums", self._numbers["sum_stride"] * row)
                if label == "later":
                    total = self._load(address, tile.columns) + total
                out.emit(f"store {total}, ptr {address}, align 1")
            out.emit("ret void")

    def _run(self, state: list[Vec]) -> tuple[list[Vec], Vec]:
        """Multiplies one run of depths. The right operand goes on from where the last run ended."""
        run, right_offset, *carried = state
        tile, run = self._tile, run.opaque()
        left_offset = run * self._numbers["left_run_stride"]
        right_end = right_offset + self._numbers["steps"] * (tile.unroll * tile.right_stride)
        step = functools.partial(self._step, right_end)
        _, *carried = self._out.do_while_any([left_offset, right_offset, *carried], step)
        run += 1
        return [run, *carried], run.differs(self._numbers["runs"])

    def _step(self, right_end: Vec, state: list[Vec]) -> tuple[list[Vec], Vec]:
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
            b = self._load(self._address(right, depth * tile.right_stride), tile.columns)
            for row, left in enumerate(lefts):
                a = self._load(self._address(left, depth * tile.left_stride), 1)
                sums[row] = multiply_add(a.splat(tile.columns), b, sums[row], tile.dot)

        left_offset += tile.unroll * tile.left_stride
        right_offset += tile.unroll * tile.right_stride
        ahead_offset += self._numbers["step_bytes"]
        return [left_offset, right_offset, ahead_offset, *sums], right_offset.differs(right_end)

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

    def _load(self, address: str, lanes: int) -> Vec:
        type = vector_type(self._element, lanes)
        return self._out.vec(f"load {type}, ptr {address}, align 1", self._tile.dtype, lanes)
