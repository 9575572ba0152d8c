"""Batcher's bitonic sorting network on vectors of integers. It has no branch on the data.

Every comparison puts the lesser word first, so padding with the greatest word stays where it is,
and the comparisons within it are left out. The place of a padded row goes in, and the loops that
sort it there come out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from npujit.lowering.cpus import Cpu
from npujit.lowering.loops.code import Code, Values
from npujit.lowering.loops.index import ZERO, Index, lane
from npujit.lowering.loops.ir import Value
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import BOOL, DType

_STAGES = 3  # of one pass over memory. More vectors would not fit in AVX2's registers.
_VECTORS = 1 << _STAGES
_TILE_BYTES = 2**14  # Within a tile, all passes run from L1.
_CHEAP_SHUFFLE_BYTES = 16  # AVX2 shuffles two vectors quickly only within parts of this size.
_ANY_COUNT = 2**56


def computed(code: Code, op: str, *operands: Index | int) -> Index:
    """Applies to counts an op that an `Index` does not have."""
    values = (code.index_value(ZERO + operand) for operand in operands)
    return code.as_index(code.apply(op, *values), _ANY_COUNT)


def padded_length(length: int) -> int:
    """Returns a bound on how many words the network touches, on any CPU."""
    if sizes.is_symbolic(length):
        return 2 * length + 16 * _VECTORS
    return 1 << max(1, (int(length) - 1).bit_length())


class Network:
    """Sorts rows of `length` words. A block is as many words as the registers hold at once."""

    def __init__(self, code: Code, slot: int, length: int, cpu: Cpu) -> None:
        self._code, self._slot = code, slot
        self._dtype: DType = code.pointers[slot].dtype
        # AVX-512 has one port for minima and maxima, and two for a xor of three operands.
        self._derives_maximum = cpu.has("avx512f")
        self._lanes = cpu.lanes(self._dtype.itemsize)
        self._block = _VECTORS * self._lanes
        if not sizes.is_symbolic(length):
            self._block = min(self._block, padded_length(length))
            self._lanes = min(self._lanes, self._block // 2)
        self._blocks = sizes.ceil_divide(length, self._block)
        self._tile = _TILE_BYTES // (self._block * self._dtype.itemsize)  # in blocks
        self._phases = self._doublings_to(self._blocks)
        self.most_steps = self._phases + self._block.bit_length()  # of a binary search

    def _doublings_to(self, count: int) -> Index:
        if not sizes.is_symbolic(count):
            return ZERO + (count - 1).bit_length()
        code = self._code

        def add_one_if_short(power: Index, total: Values) -> Values:
            rest = computed(code, "right_shift", count - 1, power)
            return [code.apply("add", total[0], code.index_value(code.minimum(rest, 1)))]

        powers = ZERO + _ANY_COUNT.bit_length()
        (total,) = code.loop(ZERO, powers, add_one_if_short, [code.index_value(ZERO)])
        return code.as_index(total, powers.constant + 1)

    def pad(self, row: Index, length: int, greatest: Value) -> None:
        """Fills the row from the vector that holds its end. Its own words must follow."""
        code, lanes = self._code, self._lanes
        vectors = self._block // lanes
        if self._phases.is_number:
            stop = ZERO + (vectors << self._phases.constant)
        else:
            stop = computed(code, "left_shift", vectors, self._phases)
        code.loop(ZERO + length // lanes, stop, lambda at, _: self._store(row, at, greatest))

    def sort(self, row: Index) -> None:
        """Runs depth first, so that each merge finds its halves in the cache."""
        code = self._code

        def sort_tile(tile: Index, _: Values) -> None:
            start = tile * self._tile
            stop = code.minimum(start + self._tile, self._blocks)
            self._in_blocks(row, start, stop, _sorting_stages(self._block))

            def merge_if_complete(phase: Index, _: Values) -> None:
                run = computed(code, "left_shift", 2, phase)
                span = computed(code, "maximum", run, self._tile)
                first = self._round_down(start, span)
                missing = code.minimum(first + span, self._blocks) - stop
                code.when(missing, "equal", 0, lambda: self._merge(row, first, stop, phase, run))

            code.loop(ZERO, self._phases, merge_if_complete)

        code.loop(ZERO, ZERO + sizes.ceil_divide(self._blocks, self._tile), sort_tile)

    def _round_down(self, count: Index, power_of_two: Index) -> Index:
        return computed(self._code, "bitwise_and", count, power_of_two * -1)

    def _merge(self, row: Index, first: Index, stop: Index, phase: Index, run: Index) -> None:
        """Merges the sorted halves of each `run` blocks. A stage that runs twice does no harm."""
        code = self._code
        self._across_blocks(row, first, stop, run, mirrors=True)

        def finish_tile(tile: Index, _: Values) -> None:
            start = tile * self._tile

            def split_if_first(level: Index, _: Values) -> None:
                part = computed(code, "right_shift", run, (level + 1) * _STAGES)
                span = computed(code, "maximum", part, self._tile)
                end = computed(code, "minimum", start + span, stop)
                split = functools.partial(self._across_blocks, row, start, end, part, mirrors=False)
                code.when(start - self._round_down(start, span), "equal", 0, split)

            code.loop(ZERO, phase // _STAGES, split_if_first)
            end = code.minimum(start + self._tile, self._blocks)
            self._in_blocks(row, start, end, _halving_stages(self._block))

        code.loop(first // self._tile, (stop + (self._tile - 1)) // self._tile, finish_tile)

    def _across_blocks(
        self, row: Index, start: Index, stop: Index, run: Index, *, mirrors: bool
    ) -> None:
        """Runs the first stages of a merge on each `run` blocks, on vectors that lie `run` apart.

        The very first stage `mirrors` the upper half. Its lanes may stay reversed afterwards, since
        the mirror image of a bitonic sequence is bitonic too.
        """
        code, half = self._code, _VECTORS // 2

        def exchange(number: Index, _: Values) -> None:
            offset = computed(code, "bitwise_and", number, run - 1)
            lower = computed(code, "subtract", number * _VECTORS, offset * (_VECTORS - 1))
            upper = computed(code, "bitwise_xor", lower, run - 1) if mirrors else lower
            places = [(lower if n < half else upper) + run * n for n in range(_VECTORS)]
            vectors = [self._load(row, place) for place in places]
            stages = list(_halving_stages(_VECTORS))
            if mirrors:
                backwards = range(self._lanes)[::-1]
                vectors[half:] = [code.pick_lanes(v, v, backwards) for v in vectors[half:]]
                stages[0] = _VECTORS - 1
            for stage in stages:
                for low in range(_VECTORS):
                    if low < (high := low ^ stage):
                        vectors[low], vectors[high] = self._ordered(vectors[low], vectors[high])
            for place, vector in zip(places, vectors, strict=True):
                self._store(row, place, vector)

        code.loop(start, self._round_down(stop + run - 1, run), exchange)

    def _in_blocks(self, row: Index, start: Index, stop: Index, stages: Iterator[int]) -> None:
        count = self._block // self._lanes

        def run_stages(block: Index, _: Values) -> None:
            places = [block * count + number for number in range(count)]
            registers = _Registers(self._code, [self._load(row, place) for place in places])
            for stage in stages:
                registers.compare(stage, self._ordered)
            for place, vector in zip(places, registers.in_order(), strict=True):
                self._store(row, place, vector)

        self._code.loop(start, stop, run_stages)

    def _ordered(self, a: Value, b: Value) -> tuple[Value, Value]:
        apply = self._code.apply
        if self._derives_maximum:
            least = apply("minimum", a, b)
            return least, apply("bitwise_xor", apply("bitwise_xor", a, b), least)
        if self._dtype.itemsize == 4:
            return apply("minimum", a, b), apply("maximum", a, b)
        # Only AVX-512 has a minimum of 64-bit integers, and blends are slow.
        swaps = apply(
            "negative", apply("cast", apply("greater", a, b, result=BOOL), result=a.dtype)
        )
        difference = apply("bitwise_and", apply("bitwise_xor", a, b), swaps)
        return apply("bitwise_xor", a, difference), apply("bitwise_xor", b, difference)

    def _load(self, row: Index, vector: Index) -> Value:
        return self._code.load(self._slot, row + vector * self._lanes + lane(self._lanes).index)

    def _store(self, row: Index, vector: Index, value: Value) -> None:
        self._code.store(self._slot, row + vector * self._lanes + lane(self._lanes).index, value)


def _halving_stages(count: int) -> Iterator[int]:
    """Yields the stages that sort a bitonic run. Stage s compares each word i with word i ^ s."""
    while count := count // 2:
        yield count


def _sorting_stages(count: int) -> Iterator[int]:
    if count > 1:
        yield from _sorting_stages(count // 2)
        yield count - 1
        yield from _halving_stages(count // 2)


class _Registers:
    """A block's vectors, and which word each lane holds.

    Words are shuffled only to meet their partners, and each stays within one pair of vectors.
    """

    def __init__(self, code: Code, vectors: Values) -> None:
        self._code, self._vectors, self._lanes = code, list(vectors), vectors[0].lanes
        self._words = [self._own_words(number) for number in range(len(vectors))]

    def _own_words(self, number: int) -> list[int]:
        return list(range(number * self._lanes, (number + 1) * self._lanes))

    def compare(self, stage: int, ordered: Callable[[Value, Value], tuple[Value, Value]]) -> None:
        vectors, words = list(self._vectors), list(self._words)
        for low, high, lows in self._comparisons(stage):
            highs = [word ^ stage for word in lows]
            vectors[low], vectors[high] = ordered(self._holding(lows), self._holding(highs))
            words[low], words[high] = lows, highs
        self._vectors, self._words = vectors, words

    def _comparisons(self, stage: int) -> Iterator[tuple[int, int, list[int]]]:
        """Yields where the lesser and the greater words go, and which the lesser ones are."""
        partner = stage // (2 * self._lanes) * 2
        if partner:
            for low, words in enumerate(self._words):
                if low < low ^ partner:
                    yield low, low ^ partner, words
            return
        part = _CHEAP_SHUFFLE_BYTES // self._vectors[0].dtype.itemsize
        for low in range(0, len(self._words), 2):
            interleaved = (
                word
                for first in range(0, self._lanes, part)
                for words in self._words[low : low + 2]
                for word in words[first : first + part]
            )
            yield low, low + 1, [word for word in interleaved if word < word ^ stage]

    def in_order(self) -> Values:
        return [self._holding(self._own_words(number)) for number in range(len(self._words))]

    def _holding(self, words: Sequence[int]) -> Value:
        if words in self._words:
            return self._vectors[self._words.index(list(words))]
        first = words[0] // (2 * self._lanes) * 2
        held = self._words[first] + self._words[first + 1]
        positions = [held.index(word) for word in words]
        return self._code.pick_lanes(self._vectors[first], self._vectors[first + 1], positions)
