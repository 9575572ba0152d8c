"""Writes a kernel for LLVM: a function of the loop IR goes in, and a module's text comes out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from npujit.lowering.cpus import Cpu
from npujit.lowering.llvm import arithmetic, conversions, microkernel
from npujit.lowering.llvm.sizes import SizeWriter
from npujit.lowering.llvm.writer import Lines, Vec, Writer, element_type, from_lanes, vector_type
from npujit.lowering.loops import ir
from npujit.lowering.loops.index import ZERO, Atom, Division, Index, Quotient, Var
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import BOOL, INT32, INT64, DType
from npujit.runtime.native import abi

_BYTE = dtypes.integer(8, signed=False)
_PARAMETERS = "(ptr %arguments, i64 %chunk, ptr %scratch, ptr %context) nounwind"


class KernelText(NamedTuple):
    """A kernel's module before it has a name, and what its callers need to know of the code."""

    unnamed: str  # All that follows the function's name.
    microkernels: tuple[ir.Microkernel, ...]  # Those that it calls.
    can_fail: bool
    permutes_lanes: bool

    def named(self, symbol: str) -> str:
        return f"define void @{symbol}{self.unnamed}"


def to_llvm(
    function: ir.Function, cpu: Cpu, *, is_checked: bool = False, needs_speed: bool = True
) -> KernelText:
    """A checked kernel takes three pointers for each argument: itself, and its buffer's ends."""
    emitter = _Emitter(function, cpu, is_checked)
    emitter.may_widen = needs_speed
    text = emitter.out.module(emitter.define(_PARAMETERS))
    microkernels = tuple(dict.fromkeys(emitter.microkernels))
    return KernelText(text, microkernels, emitter.can_fail, emitter.out.permutes_lanes)


@dataclass
class _Level:
    """An open loop or branch. No IR pass runs, so index arithmetic is hoisted as it is written."""

    before: Lines  # runs once, just before it
    known: dict[object, Vec] = field(default_factory=dict)


class _Mask(NamedTuple):
    is_active: Vec
    active_lanes: Vec


class _Emitter:
    def __init__(
        self, function: ir.Function, cpu: Cpu, is_checked: bool, sites: Sequence[int] | None = None
    ) -> None:
        """For an inner kernel, `sites` has the outer argument that each of its own lies in."""
        self._sites = sites
        self.may_widen = True  # Widening lanes takes shuffles, which only LLVM's optimiser may see.
        self._mask: _Mask | None = None
        self._body, self._is_checked = function.body, is_checked
        self.out = out = Writer(cpu)
        self.microkernels: list[ir.Microkernel] = []
        self.can_fail = False
        self._levels = [_Level([])]
        self._sizes = SizeWriter(out)
        self._values = {"chunk": Vec(out, "%chunk", INT64, 1)}
        self._depths = {"chunk": 0, "lane": 0}
        parts = ("", ".begin", ".end") if is_checked else ("",)
        for name, _, argument, scratch in function.pointers:
            for number, part in enumerate(parts):
                if argument is None:
                    offset = scratch.stop if part == ".end" else scratch.start
                    out.emit(f"%{name}{part} = getelementptr i8, ptr %scratch, i64 {offset}")
                else:
                    position = argument * len(parts) + number
                    slot = out.let(f"getelementptr ptr, ptr %arguments, i64 {position}")
                    out.emit(f"%{name}{part} = load ptr, ptr {slot}")

    def define(self, header: str) -> str:
        self.statements(self._body)
        self.out.emit("ret void")
        return self.out.function(header)

    def statements(self, statements: Iterable[ir.Statement]) -> None:
        for statement in statements:
            match statement:
                case ir.Let():
                    self._define(statement.result.name, self._let(statement))
                case ir.Load(result, pointer, index):
                    self._define(result.name, self._load(pointer, index, result.lanes))
                case ir.Store(pointer, index, value):
                    self._store(pointer, index, self._values[value.name])
                case ir.Prefetch(pointer, index):
                    self.out.prefetch(self._address(pointer, index))
                case ir.MultiplyTile():
                    self._multiply_tile(statement)
                case ir.Call():
                    self._call(statement)
                case ir.If():
                    self._if(statement)
                case ir.Masked():
                    self._masked(statement)
                case ir.For():
                    self._for(statement)

    def _define(self, name: str, value: Vec) -> None:
        self._values[name], self._depths[name] = value, len(self._levels) - 1

    def _let(self, let: ir.Let) -> Vec:
        args, (_, dtype, lanes) = [self._values[arg.name] for arg in let.args], let.result
        match let.op:
            case "literal":
                return self.out.literal(let.attrs["bits"], dtype, lanes)
            case "index":
                return self._index(let.attrs["index"])
            case "splat":
                return args[0].splat(lanes)
            case "lanes":
                return args[0].pick(args[1], let.attrs["positions"])
            case "if_active":
                assert self._mask
                return self._mask.is_active.select(*args)
            case "cast":
                return conversions.cast(args[0], dtype)
            case "bitcast":
                return args[0].view(dtype)
            case "checked_index":
                return self._checked_index(args[0], args[1], **let.attrs)
            case "checked_condition":
                return self._checked_condition(args[0], **let.attrs)
        return arithmetic.FUNCTIONS[let.op](*args, **let.attrs)

    def _checked_condition(self, is_valid: Vec, failure: int, check: int) -> Vec:
        """Reports the failure if the condition is false in any lane, and goes on."""

        def report() -> list[Vec]:
            number = self.out.literal(failure, INT64, 1)
            self._fail(abi.Status.BAD_VALUE, check, number, number)
            return [is_valid]

        return self.out.if_any(~self._or_inactive(is_valid, 1), report, [is_valid])[0]

    def _checked_index(self, index: Vec, extent: Vec, check: int) -> Vec:
        """Reports an index that is out of range, and goes on with 0 in its place."""
        index = self._or_inactive(index, 0)
        wrapped = (index < 0).select(index + extent, index)
        is_bad = wrapped.as_integer(signed=False) >= extent.as_integer(signed=False)

        def report() -> list[Vec]:
            culprit = index.lane(0)
            for number in reversed(range(index.lanes)):
                culprit = is_bad.lane(number).select(index.lane(number), culprit)
            self._fail(abi.Status.BAD_INDEX, check, culprit, extent.lane(0))
            return [is_bad.select(0, wrapped)]

        return self.out.if_any(is_bad, report, [wrapped])[0]

    def _mask_of(self, lanes: int) -> _Mask | None:
        return self._mask if lanes > 1 else None

    def _or_inactive(self, value: Vec, other: Vec | int) -> Vec:
        """Puts `other` in the lanes that are masked off."""
        mask = self._mask_of(value.lanes)
        return mask.is_active.select(value, other) if mask else value

    def _masked(self, masked: ir.Masked) -> None:
        count = self._index(masked.active)
        # Lanes of 32 bits make the mask as wide as the floats that it usually selects.
        numbers = _lane_numbers(self.out, masked.lanes, INT32)
        self._mask = _Mask(numbers < count.convert("trunc", INT32).splat(masked.lanes), count)
        with self._inside(self.out.placeholder()):
            self._depths["lane"] = len(self._levels) - 1
            self.statements(masked.body)
        self._mask, self._depths["lane"] = None, 0

    @contextlib.contextmanager
    def _inside(self, before: Lines) -> Iterator[None]:
        self._levels.append(_Level(before))
        yield
        self._levels.pop()

    def _call(self, call: ir.Call) -> None:
        out, callee = self.out, "@" + self.out.fresh("inner")
        sites = [self._site(pointer) for pointer, _ in call.arguments]
        inner = _Emitter(call.function, out.cpu, self._is_checked, sites)
        inner.out.definitions = out.definitions
        out.definitions[callee] = inner.define(f"define internal void {callee}{_PARAMETERS}")
        out.permutes_lanes |= inner.out.permutes_lanes
        self.can_fail |= inner.can_fail
        self.microkernels += inner.microkernels
        addresses = []
        for pointer, index in call.arguments:
            addresses.append(self._address(pointer, index))
            addresses += [f"%{pointer.name}.begin", f"%{pointer.name}.end"] * self._is_checked
        table = out.let(f"alloca ptr, i64 {len(addresses)}")
        for position, address in enumerate(addresses):
            slot = out.let(f"getelementptr ptr, ptr {table}, i64 {position}")
            out.emit(f"store ptr {address}, ptr {slot}")
        scratch = out.let(f"getelementptr i8, ptr %scratch, i64 {call.scratch}")

        def run_chunk(state: list[Vec]) -> tuple[list[Vec], Vec]:
            out.emit(f"call void {callee}(ptr {table}, {state[0]}, ptr {scratch}, ptr %context)")
            following = state[0] + 1
            return [following], following < self._sizes.value(call.function.chunk.extent)

        out.do_while_any([out.literal(0, INT64, 1)], run_chunk)

    def _multiply_tile(self, call: ir.MultiplyTile) -> None:
        tile = call.microkernel
        if self._is_checked:
            for (pointer, index), lanes in _corners(call):
                self._check_access(pointer, self._address(pointer, index), lanes)
        addresses = [*call.lefts, call.right, call.ahead.start, call.sums]
        strides = [ZERO + call.left_run_stride, ZERO + call.sum_stride]
        numbers = [call.runs, call.steps, *strides, call.depth_block]
        numbers += [ZERO + number for number in call.ahead[1:]]
        arguments = [f"ptr {self._address(*address)}" for address in addresses]
        arguments += [str(self._index(number)) for number in numbers]

        symbol = microkernel.symbol(tile)
        self.microkernels.append(tile)
        self.out.definitions[symbol] = f"declare {microkernel.declaration(tile)}"
        self.out.emit(f"call void @{symbol}({', '.join(arguments)})")

    def _if(self, branch: ir.If) -> None:
        out, before = self.out, self.out.placeholder()
        then, after = out.fresh("then"), out.fresh("after")
        out.emit(f"br {self._values[branch.condition.name]}, label %{then}, label %{after}")
        out.start(then)
        with self._inside(before):
            self.statements(branch.body)
        out.emit(f"br label %{after}")
        out.start(after)

    def _for(self, loop: ir.For) -> None:
        out, start, stop = self.out, self._index(loop.start), self._index(loop.stop)
        initial = [start, *(_padded(self._values[carry.initial.name]) for carry in loop.carries)]
        may_be_empty = not sizes.at_most(1, (loop.stop - loop.start).low)
        before, skipped_from, after = out.placeholder(), out.block, out.fresh("after")
        if may_be_empty:
            enter = out.fresh("enter")
            out.emit(f"br {start < stop}, label %{enter}, label %{after}")
            out.start(enter)

        def step(state: list[Vec]) -> tuple[list[Vec], Vec]:
            with self._inside(before):
                # LLVM's strength reduction gains nothing outside the innermost loops, and its
                # search takes a third of the compile time there. It passes over an opaque counter.
                counter = state[0].opaque() if _has_loop(loop.body) else state[0]
                self._define(loop.variable.name, counter)
                for carry, value in zip(loop.carries, state[1:], strict=True):
                    self._define(carry.current.name, _resized(value, carry.current.lanes))
                self.statements(loop.body)
            following = counter.like(f"add nuw nsw {counter}, 1")
            carried = [_padded(self._values[carry.next.name]) for carry in loop.carries]
            goes_on = following.differs(stop)
            if loop.goes_on:
                goes_on &= self._values[loop.goes_on.name]
            return [following, *carried], goes_on

        final = out.do_while_any(initial, step)[1:]
        if may_be_empty:
            out.emit(f"br label %{after}")
            incoming = [(skipped_from, initial[1:]), (out.block, final)]
            out.start(after)
            final = out.phis(incoming)
        for carry, value in zip(loop.carries, final, strict=True):
            self._define(carry.final.name, _resized(value, carry.final.lanes))

    def _depth(self, atom: Atom) -> int:
        if isinstance(atom, Var):
            return self._depths[atom.name]
        return max(self._depths[variable.name] for variable in atom.variables)

    def _hoisted(self, key: object, depth: int, compute: Callable[[], Vec]) -> Vec:
        """Computes a value once, at the outermost level where it can be known."""
        level, out = self._levels[depth], self.out
        if key not in level.known:
            here = out.lines
            if depth + 1 < len(self._levels):
                out.lines = self._levels[depth + 1].before
            inner, self._levels[depth + 1 :] = self._levels[depth + 1 :], []
            level.known[key] = compute()
            out.lines = here
            self._levels += inner
        return level.known[key]

    def _atom(self, atom: Atom) -> Vec:
        if isinstance(atom, Division):
            instruction = "udiv" if isinstance(atom, Quotient) else "urem"
            dividend, divisor = self._index(atom.dividend), self._sizes.value(atom.divisor)

            def divide() -> Vec:
                spread = divisor.splat(dividend.lanes)
                return dividend.like(f"{instruction} {dividend}, {spread.text}")

            return self._hoisted(atom, self._depth(atom), divide)
        assert isinstance(atom, Var)
        if atom.name == "lane":
            numbers = _lane_numbers(self.out, atom.lanes, INT64)
            # A lane that is masked off repeats the first, whose addresses are valid.
            return self._hoisted(atom, self._depth(atom), lambda: self._or_inactive(numbers, 0))
        return self._values[atom.name]

    def _index(self, index: Index) -> Vec:
        if not index.terms:
            return self._sizes.value(index.constant)
        total = self._sum(index.terms)
        if not index.constant:
            return total
        depth = max(map(self._depth, index.terms))
        constant = self._sizes.value(index.constant)
        return self._hoisted(index, depth, lambda: total + constant.splat(total.lanes))

    def _sum(self, terms: Mapping[Atom, int]) -> Vec:
        """The outermost terms are added first, so that their sum can be hoisted."""
        first, *others = sorted(terms, key=self._depth)
        total = self._add_term(None, first, terms[first])
        for atom in others:
            total = self._add_term(total, atom, terms[atom])
        return total

    def _add_term(self, total: Vec | None, atom: Atom, factor: int) -> Vec:
        value = self._atom(atom)

        def add() -> Vec:
            term = value if factor == 1 else value * self._sizes.value(factor).splat(value.lanes)
            lanes = max(term.lanes, total.lanes if total is not None else 1)
            return term if total is None else total.splat(lanes) + term.splat(lanes)

        key = None if total is None else total.text, atom, factor
        return self._hoisted(key, self._depth(atom), add)

    def _address(self, pointer: ir.Pointer, index: Index) -> str:
        """The constant is added last, where an addressing mode can take it."""
        element, address = element_type(_in_memory(pointer.dtype)), f"%{pointer.name}"
        if index.terms:
            offset = self._sum(index.terms)
            address = self.out.let(f"getelementptr {element}, ptr {address}, {offset}")
        if index.constant:
            offset = self._sizes.value(index.constant)
            address = self.out.let(f"getelementptr {element}, ptr {address}, {offset}")
        return address

    def _lane_addresses(self, pointer: ir.Pointer, index: Index, lanes: int) -> list[str]:
        if (spread := _lane_stride(index)) and not self._mask:
            first, stride = spread
            return [self._address(pointer, first + number * stride) for number in range(lanes)]
        element, offsets = element_type(_in_memory(pointer.dtype)), self._index(index)
        return [
            self.out.let(f"getelementptr {element}, ptr %{pointer.name}, {offsets.lane(number)}")
            for number in range(lanes)
        ]

    def _load(self, pointer: ir.Pointer, index: Index, lanes: int) -> Vec:
        dtype = _in_memory(pointer.dtype)

        def load(address: str, lanes: int) -> Vec:
            self._check_access(pointer, address, lanes)
            if self._masks_odd_lanes(lanes):
                is_active = _first_lanes(self.out, lanes)
                return _resized(_masked_load(address, dtype, is_active), lanes)
            return self.out.vec(
                f"load {vector_type(element_type(dtype), lanes)}, ptr {address}, align 1",
                dtype,
                lanes,
            )

        mask = self._mask_of(lanes)
        match _lane_stride(index):
            case (first, 1) if mask:
                address = self._address(pointer, first)
                self._check_access(pointer, address, mask.active_lanes)
                value = _masked_load(address, dtype, mask.is_active)
            case (first, 0 | 1):
                value = load(self._address(pointer, first), lanes)
            case (first, 2 | 3 | 4 as stride) if not mask and lanes >= stride:
                value = _every(
                    stride, lanes, lambda n: load(self._address(pointer, first + n), lanes)
                )
            case (first, -1) if not mask:
                value = load(self._address(pointer, first - (lanes - 1)), lanes)
                value = value.pick(value, range(lanes)[::-1])
            case _:
                value = from_lanes(
                    [load(a, 1) for a in self._lane_addresses(pointer, index, lanes)]
                )
        return conversions.cast(value, pointer.dtype)

    def _store(self, pointer: ir.Pointer, index: Index, value: Vec) -> None:
        def store(part: Vec, address: str) -> None:
            self._check_access(pointer, address, part.lanes)
            if self._masks_odd_lanes(part.lanes):
                _masked_store(address, _padded(part), _first_lanes(self.out, part.lanes))
            else:
                self.out.emit(f"store {part}, ptr {address}, align 1")

        value = conversions.cast(value, _in_memory(pointer.dtype))
        mask = self._mask_of(value.lanes)
        match _lane_stride(index):
            case (first, 1) if mask:
                address = self._address(pointer, first)
                self._check_access(pointer, address, mask.active_lanes)
                _masked_store(address, value, mask.is_active)
            case (first, 0 | 1):
                store(value, self._address(pointer, first))
            case _:
                if mask:
                    value = mask.is_active.select(value, value.lane(0).splat(value.lanes))
                for number, address in enumerate(self._lane_addresses(pointer, index, value.lanes)):
                    store(value.lane(number), address)

    def _masks_odd_lanes(self, lanes: int) -> bool:
        """LLVM would piece 14 lanes together from 8, 4 and 2. AVX-512 has cheap masks instead."""
        cpu = self.out.cpu
        is_odd = lanes > 4 and (lanes % cpu.lanes(4)).bit_count() > 1
        return is_odd and self.may_widen and cpu.has("avx512bw")

    def _check_access(self, pointer: ir.Pointer, address: str, lanes: Vec | int) -> None:
        """In a checked kernel, reports an access outside its buffer and ends the chunk."""
        if not self._is_checked:
            return
        out, outside, inside = self.out, self.out.fresh("outside"), self.out.fresh("inside")
        at, begin, end = (
            out.vec(f"ptrtoint ptr {place} to i64", INT64, 1)
            for place in (address, f"%{pointer.name}.begin", f"%{pointer.name}.end")
        )
        is_outside = (at < begin) | (at + lanes * pointer.dtype.itemsize > end)
        out.emit(f"br {is_outside}, label %{outside}, label %{inside}")
        out.start(outside)
        self._fail(abi.Status.OUT_OF_BOUNDS, self._site(pointer), at - begin, end - begin)
        out.emit("ret void")
        out.start(inside)

    def _site(self, pointer: ir.Pointer) -> int:
        """Returns the argument of the launch that the pointer lies in, or -1 for scratch memory."""
        if pointer.argument is None:
            return -1
        return pointer.argument if self._sites is None else self._sites[pointer.argument]

    def _fail(self, status: abi.Status, site: int, position: Vec, extent: Vec) -> None:
        self.can_fail = True
        self.out.definitions["runtime"] = abi.FUNCTIONS
        details = f"i64 {status.value}, i64 {site}, {position}, {extent}"
        self.out.emit(f"call void @npujit_fail(ptr %context, {details})")


def _every(stride: int, lanes: int, load_from: Callable[[int], Vec]) -> Vec:
    """Picks evenly spaced elements out of whole vectors. The last one ends at the last element."""
    wanted = range(0, stride * lanes, stride)
    value, positions = load_from(0), list(wanted)
    for number in range(1, stride):
        start = min(number * lanes, wanted[-1] + 1 - lanes)
        for place, element in enumerate(wanted):
            if element >= number * lanes:
                positions[place] = lanes + min(element - start, lanes - 1)
        value, positions = value.pick(load_from(start), positions), list(range(lanes))
    return value


def _masked_load(address: str, dtype: DType, is_active: Vec) -> Vec:
    zeros = is_active.writer.literal(0, dtype, is_active.lanes)
    arguments = f"ptr {address}, i32 1, {is_active}, {zeros}"
    return zeros.like(f"call {zeros.type} @llvm.masked.load({arguments})")


def _masked_store(address: str, value: Vec, is_active: Vec) -> None:
    value.writer.emit(f"call void @llvm.masked.store({value}, ptr {address}, i32 1, {is_active})")


def _first_lanes(out: Writer, count: int) -> Vec:
    """Returns the mask of `count` lanes in a vector that `_padded` has filled up."""
    lanes = 1 << (count - 1).bit_length()
    flags = ", ".join(f"i1 {number < count:d}" for number in range(lanes))
    return Vec(out, f"<{flags}>", BOOL, lanes)


def _lane_numbers(out: Writer, lanes: int, dtype: DType) -> Vec:
    numbers = ", ".join(f"{element_type(dtype)} {number}" for number in range(lanes))
    return Vec(out, f"<{numbers}>", dtype, lanes)


def _has_loop(statements: Iterable[ir.Statement]) -> bool:
    return any(
        isinstance(statement, ir.For | ir.Call | ir.MultiplyTile)
        or (isinstance(statement, ir.If | ir.Masked) and _has_loop(statement.body))
        for statement in statements
    )


def _corners(call: ir.MultiplyTile) -> Iterator[tuple[ir.Address, int]]:
    """Yields the outermost accesses of a microkernel, each with its number of lanes."""
    tile = call.microkernel
    last_run = (call.runs - 1) * call.left_run_stride
    last_in_run = (call.steps * tile.unroll - 1) * tile.left_stride
    for pointer, first in call.lefts:
        for offset in (ZERO, last_run, last_in_run, last_run + last_in_run):
            yield ir.Address(pointer, first + offset), 1

    # Only one of the two counts varies.
    steps = call.steps * call.runs.constant if call.steps.terms else call.runs * call.steps.constant
    last_depth = (steps * tile.unroll - 1) * tile.right_stride
    last_row = ZERO + (tile.rows - 1) * call.sum_stride
    for (pointer, first), last in [(call.right, last_depth), (call.sums, last_row)]:
        yield ir.Address(pointer, first), tile.columns
        yield ir.Address(pointer, first + last), tile.columns


def _padded(value: Vec) -> Vec:
    """Between blocks, LLVM would hold a vector such as <24 x float> as that many scalars."""
    return _resized(value, 1 << (value.lanes - 1).bit_length())


def _resized(value: Vec, lanes: int) -> Vec:
    if lanes == value.lanes:
        return value
    unused = Vec(value.writer, "poison", value.dtype, value.lanes)
    return value.shuffle(unused, [n if n < value.lanes else None for n in range(lanes)])


def _in_memory(dtype: DType) -> DType:
    return _BYTE if dtype == BOOL else dtype


def _lane_stride(index: Index) -> tuple[Index, int] | None:
    """Returns the first lane's index and the step between lanes, if they are evenly spaced."""
    varying = [atom for atom in index.terms if any(v.lanes > 1 for v in atom.variables)]
    if not varying:
        return index, 0
    if len(varying) > 1 or not isinstance(varying[0], Var) or varying[0].name != "lane":
        return None
    return Index({**index.terms, varying[0]: 0}, index.constant), index.terms[varying[0]]
