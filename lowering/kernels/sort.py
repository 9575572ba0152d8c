"""A stable sort of integer keys with no branch on the data: by merging, or for long rows by bytes.

Either way, a pass moves a row's keys and their order from one half of its spare room to the other.
A `Sort` goes in, and a function of the loop IR comes out.
"""

from __future__ import annotations

from npujit.lowering.kernels.formula import Sort
from npujit.lowering.loops import ir
from npujit.lowering.loops.code import Block, Code, Values
from npujit.lowering.loops.index import ZERO, Index
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import BOOL, INT64

_KEYS, ORDER, _SPARE_KEYS, _SPARE_ORDER = range(4)
_CHUNK_ELEMENTS = 1024
_DIGITS = 256
_ROW_PER_KEY_BYTE = 40  # elements; the two ways measured alike there


def work(sort: Sort) -> int:
    return 64 * sort.rows * sort.length * sizes.hint(sort.length).bit_length()


def build(sort: Sort) -> ir.Function:
    length, rows_per_chunk = sort.length, sizes.ceil_divide(_CHUNK_ELEMENTS, sort.length)
    passes, one_pass = sort.dtype.itemsize, _distribute
    if not sizes.is_symbolic(length) and length < _ROW_PER_KEY_BYTE * sort.dtype.itemsize:
        passes, one_pass = (length - 1).bit_length(), _merge_runs
    code = Code([sort.dtype, INT64] * 2, sizes.ceil_divide(sort.rows, rows_per_chunk))

    def sort_row(row: Index, count: int, _: Values) -> None:
        halves = row * (2 * length)

        def copy_in(i: Index, _: Values) -> None:
            code.store(_SPARE_KEYS, halves + i, code.load(_KEYS, row * length + i))
            code.store(_SPARE_ORDER, halves + i, code.index_value(i))

        def move(number: Index, _: Values) -> None:
            source, target = (halves + (number + n) % 2 * length for n in (0, 1))
            one_pass(code, length, code.index_value(number), source, target)

        def copy_out(i: Index, _: Values) -> None:
            code.store(
                ORDER, row * length + i, code.load(_SPARE_ORDER, halves + passes % 2 * length + i)
            )

        code.loop(ZERO, ZERO + length, copy_in)
        code.loop(ZERO, ZERO + passes, move)
        code.loop(ZERO, ZERO + length, copy_out)

    code.steps(sort.rows, 1, sort_row, block=Block(code.chunk, rows_per_chunk))
    return code.finish()


def _distribute(code: Code, length: int, number: ir.Value, source: Index, target: Index) -> None:
    """Orders by byte `number` of the keys: counts each value of it, then fills their ranges."""
    apply, dtype = code.apply, code.pointers[_KEYS].dtype
    places = code.scratch("places", INT64, _DIGITS)
    zero, one, eight, mask = (code.literal(n, INT64) for n in (0, 1, 8, _DIGITS - 1))
    sign_bit = 1 << (8 * dtype.itemsize - 1)
    sign = code.literal(sign_bit if dtype.kind == "i" else 0, INT64)
    shift = apply("multiply", number, eight)

    def next_place(key: ir.Value) -> Index:
        unsigned = apply("bitwise_xor", apply("cast", key, result=INT64), sign)
        digit = apply("bitwise_and", apply("right_shift", unsigned, shift), mask)
        place = code.load(places, code.as_index(digit, _DIGITS))
        code.store(places, code.as_index(digit, _DIGITS), apply("add", place, one))
        return code.as_index(place, length)

    def count(i: Index, _: Values) -> None:
        next_place(code.load(_SPARE_KEYS, source + i))

    def accumulate(digit: Index, total: Values) -> Values:
        size = code.load(places, digit)
        code.store(places, digit, total[0])
        return [apply("add", total[0], size)]

    def fill(i: Index, _: Values) -> None:
        key = code.load(_SPARE_KEYS, source + i)
        place = target + next_place(key)
        code.store(_SPARE_KEYS, place, key)
        code.store(_SPARE_ORDER, place, code.load(_SPARE_ORDER, source + i))

    code.loop(ZERO, ZERO + _DIGITS, lambda digit, _: code.store(places, digit, zero))
    code.loop(ZERO, ZERO + length, count)
    code.loop(ZERO, ZERO + _DIGITS, accumulate, [zero])
    code.loop(ZERO, ZERO + length, fill)


def _merge_runs(code: Code, length: int, number: ir.Value, source: Index, target: Index) -> None:
    """Merges each two neighbouring sorted runs of 2**number elements."""
    apply = code.apply
    one, end, last = (code.literal(n, INT64) for n in (1, length, length - 1))
    run = apply("left_shift", one, number)
    pairs = apply("add", apply("right_shift", last, apply("add", number, one)), one)

    def merge_pair(pair: Index, _: Values) -> None:
        start = apply("multiply", code.index_value(pair * 2), run)
        middle = apply("minimum", apply("add", start, run), end)
        stop = apply("minimum", apply("add", middle, run), end)

        def take_smaller(position: Index, cursors: Values) -> Values:
            left, right = cursors
            at_left, at_right = (code.as_index(apply("minimum", c, last), length) for c in cursors)
            left_key, right_key = (
                code.load(_SPARE_KEYS, source + at) for at in (at_left, at_right)
            )
            prefers_left = apply(
                "bitwise_or",
                apply("equal", right, stop, result=BOOL),
                apply("less_equal", left_key, right_key, result=BOOL),
            )
            takes_left = apply(
                "bitwise_and", apply("less", left, middle, result=BOOL), prefers_left
            )
            taken = source + code.as_index(apply("select", takes_left, left, right), length)
            for slot in (_SPARE_KEYS, _SPARE_ORDER):
                code.store(slot, target + position, code.load(slot, taken))
            step = apply("cast", takes_left, result=INT64)
            return [apply("add", left, step), apply("subtract", apply("add", right, one), step)]

        bounds = (code.as_index(bound, length + 1) for bound in (start, stop))
        code.loop(next(bounds), next(bounds), take_smaller, [start, middle])

    code.loop(ZERO, code.as_index(pairs, length + 1), merge_pair)
