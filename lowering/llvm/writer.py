"""Writing one LLVM function: registers, blocks, and vectors that take Python's operators.

Text is built directly because llvmlite's IR objects are some thirty times slower to make.
"""

from __future__ import annotations

import functools
import itertools
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from npujit.lowering.cpus import Cpu
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, FLOAT32, FLOAT64, DType

Lines: TypeAlias = "list[str | Lines]"  # nested, so that a place can be filled in later
Operand: TypeAlias = "Vec | float"


@functools.cache
def element_type(dtype: DType) -> str:
    """16-bit floats are held as their bits: LLVM would call routines that a JIT does not have."""
    named = {BOOL: "i1", FLOAT32: "float", FLOAT64: "double"}
    return named.get(dtype) or f"i{8 * dtype.itemsize}"


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Writer:
    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self.lines: Lines = []
        self.block = "entry"
        self.definitions: dict[str, str] = {}  # module-level text that the function needs, by name
        self.permutes_lanes = False  # Whether it has any shuffle other than a splat.
        self._numbers = itertools.count()

    def fresh(self, stem: str = "t") -> str:
        return f"{stem}.{next(self._numbers)}"

    def emit(self, instruction: str) -> None:
        self.lines.append("  " + instruction)

    def let(self, instruction: str) -> str:
        register = "%" + self.fresh()
        self.lines.append(f"  {register} = {instruction}")
        return register

    def start(self, block: str) -> None:
        self.lines.append(block + ":")
        self.block = block

    def placeholder(self) -> Lines:
        lines: Lines = []
        self.lines.append(lines)
        return lines

    def vec(self, instruction: str, dtype: DType, lanes: int) -> Vec:
        return Vec(self, self.let(instruction), dtype, lanes)

    def literal(self, bits: int, dtype: DType, lanes: int) -> Vec:
        text = str(bits)
        if dtype == FLOAT32:  # LLVM spells a float as the double of the same value
            value = float(np.uint32(bits).view(FLOAT32))
            bits = struct.unpack("Q", struct.pack("d", value))[0]
        if dtype in (FLOAT32, FLOAT64):
            text = f"0x{bits:016X}"
        return Vec(
            self, text if lanes == 1 else f"splat ({element_type(dtype)} {text})", dtype, lanes
        )

    def prefetch(self, address: str, cache_level: int = 1) -> None:
        locality = 4 - cache_level
        self.emit(f"call void @llvm.prefetch.p0(ptr {address}, i32 0, i32 {locality}, i32 1)")

    def phis(self, incoming: Sequence[tuple[str, Sequence[Vec]]]) -> list[Vec]:
        """Writes one phi for each position of the (block, values) pairs."""
        merged = []
        for position, like in enumerate(incoming[0][1]):
            sources = ", ".join(
                f"[{values[position].text}, %{block}]" for block, values in incoming
            )
            merged.append(like.like(f"phi {like.type} {sources}"))
        return merged

    def if_any(
        self, mask: Vec, compute: Callable[[], Sequence[Vec]], otherwise: Sequence[Vec] = ()
    ) -> list[Vec]:
        """Writes a rare path, which runs for all lanes when any lane needs it."""
        rare, after = self.fresh("rare"), self.fresh("after")
        self.emit(f"br i1 {mask.any()}, label %{rare}, label %{after}, !prof !0")
        self.definitions["!0"] = '!0 = !{!"branch_weights", i32 1, i32 1000}'
        before = self.block
        self.start(rare)
        computed, end = compute(), self.block
        self.emit(f"br label %{after}")
        self.start(after)
        return self.phis([(before, otherwise), (end, computed)])

    def do_while_any(
        self, state: Sequence[Vec], step: Callable[[list[Vec]], tuple[Sequence[Vec], Vec]]
    ) -> list[Vec]:
        """`step(state)` gives the next state, and the lanes that need another step."""
        before, loop, after = self.block, self.fresh("loop"), self.fresh("after")
        self.emit(f"br label %{loop}")
        self.start(loop)
        header = self.placeholder()
        current = [Vec(self, "%" + self.fresh(), x.dtype, x.lanes) for x in state]
        following, goes_on = step(current)
        self.emit(f"br i1 {goes_on.any()}, label %{loop}, label %{after}")
        for now, first, then in zip(current, state, following, strict=True):
            sources = f"[{first.text}, %{before}], [{then.text}, %{self.block}]"
            header.append(f"  {now.text} = phi {now.type} {sources}")
        self.start(after)
        return list(following)

    def function(self, header: str) -> str:
        def flat(lines: Lines) -> Iterator[str]:
            for line in lines:
                yield from [line] if isinstance(line, str) else flat(line)

        return "\n".join([f"{header} {{", "entry:", *flat(self.lines), "}"])

    def module(self, function: str) -> str:
        return "\n".join([function, *self.definitions.values()]) + "\n"


# For floats, signed integers, and unsigned integers or bools.
_INSTRUCTIONS = {
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "%": ("frem", "srem", "urem"),
    ">>": ("", "ashr", "lshr"),
    "<<": ("", "shl", "shl"),
    "&": ("", "and", "and"),
    "|": ("", "or", "or"),
    "^": ("", "xor", "xor"),
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    ">": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    ">=": ("fcmp oge", "icmp sge", "icmp uge"),
}


def _operator(symbol: str, *, reflected: bool = False) -> Callable[[Vec, Operand], Vec]:
    def apply(self: Vec, other: Operand) -> Vec:
        left, right = (self.of(other), self) if reflected else (self, self.of(other))
        instruction = _INSTRUCTIONS[symbol][{"f": 0, "i": 1}.get(self.kind, 2)]
        return self.like(
            f"{instruction} {left}, {right.text}", BOOL if "cmp" in instruction else None
        )

    return apply


@dataclass(eq=False, slots=True)  # It never changes, but a frozen one takes longer to make.
class Vec:
    """A scalar or vector. Operators are the bare instructions: `/` truncates and may trap."""

    writer: Writer
    text: str
    dtype: DType
    lanes: int

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __mod__, __lshift__, __rshift__ = _operator("%"), _operator("<<"), _operator(">>")
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    equals, differs = _operator("=="), _operator("!=")

    @property
    def type(self) -> str:
        return vector_type(element_type(self.dtype), self.lanes)

    @property
    def kind(self) -> str:
        return dtypes.info(self.dtype).kind

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("A vector has no truth value while its code is being written.")

    def like(self, instruction: str, dtype: DType | None = None) -> Vec:
        return self.writer.vec(instruction, self.dtype if dtype is None else dtype, self.lanes)

    def of(self, value: Operand) -> Vec:
        """Returns a Python number as a vector of this type. Integers wrap."""
        if isinstance(value, Vec):
            return value
        if self.kind == "f":
            bits = int.from_bytes(np.asarray(value, self.dtype).tobytes(), "little")
        else:
            bits = int(value) % (2 if self.kind == "b" else 2**self.bits)
        return self.writer.literal(bits, self.dtype, self.lanes)

    def __neg__(self) -> Vec:
        return self.like(f"fneg {self}") if self.kind == "f" else 0 - self

    def __invert__(self) -> Vec:
        return self ^ -1

    def opaque(self) -> Vec:
        """Returns the same value, of which LLVM's analysis of loops knows nothing."""
        return self.like(f"freeze {self}")

    def known_value(self) -> float | None:
        """Returns the number in all lanes of a float literal, and None for anything else."""
        digits = re.search(r"0x([0-9A-F]{16})", self.text)
        return struct.unpack(">d", bytes.fromhex(digits[1]))[0] if digits else None

    def is_nan(self) -> Vec:
        return self.like(f"fcmp uno {self}, {self.text}", BOOL)

    def select(self, yes: Operand, no: Operand) -> Vec:
        like = yes if isinstance(yes, Vec) else no
        assert isinstance(like, Vec)
        return like.like(f"select {self}, {like.of(yes)}, {like.of(no)}")

    def call(self, intrinsic: str, *others: Operand) -> Vec:
        """Calls an intrinsic on operands of one type. LLVM's parser declares it."""
        operands = ", ".join(str(self.of(operand)) for operand in (self, *others))
        return self.like(f"call {self.type} @llvm.{intrinsic}({operands})")

    def mul_add(self, factor: Operand, addend: Operand) -> Vec:
        """Rounds once where the CPU has FMA, and twice where it has not."""
        return self.call("fmuladd", factor, addend)

    def convert(self, instruction: str, dtype: DType) -> Vec:
        return self.like(
            f"{instruction} {self} to {vector_type(element_type(dtype), self.lanes)}", dtype
        )

    def view(self, dtype: DType) -> Vec:
        if element_type(dtype) == element_type(self.dtype):
            return Vec(self.writer, self.text, dtype, self.lanes)
        return self.convert("bitcast", dtype)

    def as_integer(self, *, signed: bool = True) -> Vec:
        return self.view(dtypes.integer(self.bits, signed=signed))

    def any(self) -> str:
        """Returns the i1 register that says whether any lane is true."""
        return (
            self.text
            if self.lanes == 1
            else self.writer.let(f"call i1 @llvm.vector.reduce.or({self})")
        )

    def lane(self, number: int) -> Vec:
        return (
            self
            if self.lanes == 1
            else self.writer.vec(f"extractelement {self}, i64 {number}", self.dtype, 1)
        )

    def splat(self, lanes: int) -> Vec:
        if lanes == self.lanes:
            return self
        if not self.text.startswith("%"):
            return Vec(self.writer, f"splat ({self})", self.dtype, lanes)
        type = vector_type(self.type, lanes)
        first = self.writer.let(f"insertelement {type} poison, {self}, i64 0")
        instruction = (
            f"shufflevector {type} {first}, {type} poison, <{lanes} x i32> zeroinitializer"
        )
        return self.writer.vec(instruction, self.dtype, lanes)

    def pick(self, other: Vec, positions: Sequence[int]) -> Vec:
        if self.lanes == 1 or len(positions) == 1:
            return from_lanes(
                [(self, other)[p // self.lanes].lane(p % self.lanes) for p in positions]
            )
        return self.shuffle(other, positions)

    def shuffle(self, other: Vec, positions: Sequence[int | None]) -> Vec:
        """A lane whose position is None may hold anything."""
        self.writer.permutes_lanes = True
        numbers = ", ".join("i32 poison" if p is None else f"i32 {p}" for p in positions)
        mask = f"<{len(positions)} x i32> <{numbers}>"
        return self.writer.vec(f"shufflevector {self}, {other}, {mask}", self.dtype, len(positions))


def from_lanes(scalars: Sequence[Vec]) -> Vec:
    if len(scalars) == 1:
        return scalars[0]
    result = Vec(scalars[0].writer, "poison", scalars[0].dtype, len(scalars))
    for number, scalar in enumerate(scalars):
        result = result.like(f"insertelement {result}, {scalar}, i64 {number}")
    return result
