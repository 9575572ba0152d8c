"""The sort template. A `Sort` goes in, and a function of the loop IR comes out.

Each row becomes signed words, which `bitonic.py` sorts. A network is not stable, so for an argsort
a word has a key in its upper half and a position in its lower half, and no two are equal.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from npujit.lowering.cpus import Cpu
from npujit.lowering.kernels import bitonic
from npujit.lowering.kernels.formula import Sort
from npujit.lowering.loops import ir
from npujit.lowering.loops.code import Block, Code, Values, bits_of
from npujit.lowering.loops.index import ZERO, Index, lane
from npujit.lowering.loops.ir import Value
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import BOOL, INT32, INT64, DType, TensorType
from npujit.runtime.native.abi import SCRATCH_BYTES

_KEYS, RESULT, _SPARE = range(3)
_CHUNK_ELEMENTS = 4096
_SPARE_WORDS = 16  # after a row: at least one, and enough to keep the next row aligned
_HALF = 32  # bits


def work(sort: Sort) -> int:
    return 16 * sort.rows * sort.length * sizes.hint(sort.length).bit_length()


def _word_dtype(sort: Sort) -> DType:
    return INT64 if sort.gives_order or sort.dtype.itemsize == 8 else INT32


def _room(sort: Sort) -> int:
    return sizes.ceil_divide(bitonic.padded_length(sort.length) + 1, _SPARE_WORDS) * _SPARE_WORDS


def spare_types(sort: Sort) -> list[TensorType]:
    """Lists the temporaries that the kernel takes. It needs none if a row fits in scratch."""
    word = _word_dtype(sort)
    fits = sizes.at_most(_room(sort) * word.itemsize, SCRATCH_BYTES)
    return [] if fits else [TensorType((sort.rows, _room(sort)), word)]


def build(sort: Sort, cpu: Cpu) -> ir.Function:
    word, spares = _word_dtype(sort), [spare.dtype for spare in spare_types(sort)]
    rows_per_chunk = sizes.ceil_divide(_CHUNK_ELEMENTS, sort.length)
    slots = [sort.dtype, INT64 if sort.gives_order else sort.dtype, *spares]
    code = Code(slots, sizes.ceil_divide(sort.rows, rows_per_chunk), cpu.lanes(word.itemsize))
    if not spares:
        code.scratch("words", word, _room(sort))
    network = bitonic.Network(code, _SPARE, sort.length, cpu)

    def sort_row(number: Index, count: int, _: Values) -> None:
        words = number * _room(sort) if spares else ZERO
        row = _Row(code, network, sort, number * sort.length, words, cpu.lanes(word.itemsize))
        if sort.gives_order:
            _write_order(row)
        else:
            _write_values(row)

    code.steps(sort.rows, 1, sort_row, block=Block(code.chunk, rows_per_chunk))
    return code.finish()


class _Row:
    """One row, with where it starts in the keys and the result, and where its words start."""

    def __init__(
        self,
        code: Code,
        network: bitonic.Network,
        sort: Sort,
        start: Index,
        words: Index,
        lanes: int,
    ) -> None:
        self.code, self.network, self.dtype, self.length = code, network, sort.dtype, sort.length
        self.start, self.words, self._lanes = start, words, lanes
        self.word_dtype = _word_dtype(sort)
        self.least, self.greatest = map(int, dtypes.extremes(self.word_dtype))

    def number(self, value: int) -> Value:
        return self.code.literal(bits_of(value, self.word_dtype), self.word_dtype)

    def apply(self, op: str, a: Value, b: Value | int, result: DType | None = None) -> Value:
        return self.code.apply(op, a, self.number(b) if isinstance(b, int) else b, result=result)

    def key(self, position: Index) -> Value:
        """Loads a key as a word. A float keeps its bits, and an integer its order."""
        code, bits = self.code, 8 * self.dtype.itemsize
        key = code.load(_KEYS, self.start + position)
        if self.dtype != BOOL:
            key = code.apply("bitcast", key, result=dtypes.integer(bits))
        return self.with_sign_flipped(code.apply("cast", key, result=self.word_dtype))

    def with_sign_flipped(self, word: Value) -> Value:
        """Maps unsigned integers, read as signed ones, to the same order, and back."""
        if dtypes.info(self.dtype).kind != "u":
            return word
        return self.apply("bitwise_xor", word, -(2 ** (8 * self.dtype.itemsize - 1)))

    def word(self, position: Index) -> Value:
        return self.code.load(_SPARE, self.words + position)

    def fill(self, slot: int, element: Callable[[Index], Value]) -> None:
        start = self.words if slot == _SPARE else self.start

        def step(first: Index, count: int, _: Values) -> None:
            position = first + lane(count).index
            self.code.store(slot, start + position, element(position))

        self.code.steps(self.length, self._lanes, step)

    def pad(self) -> None:
        self.network.pad(self.words, self.length, self.number(self.greatest))


def _write_order(row: _Row) -> None:
    """Keys of 64 bits are sorted twice: by their lower half, and then by their upper half."""
    code, is_wide = row.code, row.dtype.itemsize == 8

    def first_word(position: Index) -> Value:
        upper = row.apply("left_shift", row.key(position), _HALF)
        if is_wide:  # A lower half has no sign.
            upper = row.apply("bitwise_xor", upper, row.least)
        return row.apply("bitwise_or", upper, code.index_value(position))

    def second_word(position: Index) -> Value:
        key = row.key(code.as_index(code.load(RESULT, row.start + position), row.length))
        upper = row.apply("bitwise_and", key, -(2**_HALF))
        return row.apply("bitwise_or", upper, code.index_value(position))

    def origin(position: Index) -> Value:
        return row.apply("bitwise_and", row.word(position), 2**_HALF - 1)

    def compose_orders() -> None:
        def first_origin(position: Index) -> Value:
            return code.load(RESULT, row.start + code.as_index(origin(position), row.length))

        row.fill(_SPARE, first_origin)

    def sort_by_half(half: Index, _: Values) -> None:
        row.pad()
        code.when(half, "equal", 0, lambda: row.fill(_SPARE, first_word))
        code.when(half, "equal", 1, lambda: row.fill(_SPARE, second_word))
        row.network.sort(row.words)
        code.when(half, "equal", 1, compose_orders)
        row.fill(RESULT, origin)

    code.loop(ZERO, ZERO + (2 if is_wide else 1), sort_by_half)


def _write_values(row: _Row) -> None:
    code, is_float = row.code, dtypes.is_float(row.dtype)

    def word(position: Index) -> Value:
        key = row.key(position)
        if not is_float:
            return key
        return code.apply("select", _is_nan(row, key), row.number(row.greatest), _by_size(row, key))

    def value(position: Index) -> Value:
        key = (_by_size if is_float else _Row.with_sign_flipped)(row, row.word(position))
        narrow = code.apply("cast", key, result=dtypes.integer(8 * row.dtype.itemsize))
        return code.apply("bitcast", narrow, result=row.dtype)

    row.pad()
    row.fill(_SPARE, word)
    row.network.sort(row.words)
    if is_float:
        _restore_ties(row)
    row.fill(RESULT, value)


def _magnitude_mask(row: _Row) -> int:
    return (1 << (8 * row.dtype.itemsize - 1)) - 1


def _by_size(row: _Row, bits: Value) -> Value:
    """Maps a float's bits to a word of the same order, and back. -0.0 becomes -1."""
    sign = row.apply("right_shift", bits, 8 * row.word_dtype.itemsize - 1)
    return row.apply("bitwise_xor", bits, row.apply("bitwise_and", sign, _magnitude_mask(row)))


def _is_nan(row: _Row, bits: Value) -> Value:
    magnitude = row.apply("bitwise_and", bits, _magnitude_mask(row))
    return row.apply("greater", magnitude, bits_of(np.inf, row.dtype), BOOL)


def _restore_ties(row: _Row) -> None:
    """Zeros and NaNs tie but differ in their bits. If it matters, they get their first order."""
    code = row.code
    first_zero = _count_below(row, -1)

    def place(position: Index, cursors: Values) -> Values:
        """Any other key lands where the next NaN will, or just past the row."""
        key = row.key(position)
        is_zero = row.apply("equal", row.apply("bitwise_and", key, _magnitude_mask(row)), 0, BOOL)
        cursor = code.as_index(code.apply("select", is_zero, *cursors), row.length + 1)
        code.store(_SPARE, row.words + cursor, _by_size(row, key))
        steps = (code.apply("cast", flag, result=INT64) for flag in (is_zero, _is_nan(row, key)))
        return list(map(functools.partial(code.apply, "add"), cursors, steps))

    def place_all() -> None:
        cursors = [code.index_value(n) for n in (first_zero, _count_below(row, row.greatest))]
        code.loop(ZERO, ZERO + row.length, place, cursors)

    last = row.length - 1
    has_minus_zero = row.apply("equal", row.word(code.minimum(first_zero, last)), -1, BOOL)
    has_nan = row.apply("equal", row.word(ZERO + last), row.greatest, BOOL)
    matters = code.apply("cast", row.apply("bitwise_or", has_minus_zero, has_nan), result=INT64)
    code.when(code.as_index(matters, 2), "equal", 1, place_all)


def _count_below(row: _Row, limit: int) -> Index:
    """Searches the sorted words without a branch. The answer is `low` or one of `span` more."""
    code = row.code

    def halve(_: Index, state: Values) -> Values:
        low, span = (code.as_index(value, row.length + 1) for value in state)
        rest = span // 2
        probe = row.word(code.minimum(low + rest, row.length - 1))
        is_below = row.apply("less", probe, limit, BOOL)
        moved = code.apply("select", is_below, code.index_value(low + span - rest), state[0])
        return [moved, code.index_value(rest)]

    whole = [code.index_value(ZERO + n) for n in (0, row.length)]
    return code.as_index(code.loop(ZERO, row.network.most_steps, halve, whole)[0], row.length + 1)
