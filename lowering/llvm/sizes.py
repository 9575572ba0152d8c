"""Computes sizes in generated code: an int or a `Size` goes in, and a scalar comes out."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from npujit.lowering.llvm.writer import Vec, Writer
from npujit.runtime.base.dtypes import INT64
from npujit.runtime.base.sizes import Size
from npujit.runtime.base.sizes.polynomials import Atom, Polynomial, Quotient, Symbol
from npujit.runtime.native import abi


class SizeWriter:
    """Each size is computed once, at the place in the function where this was made."""

    def __init__(self, out: Writer) -> None:
        self._out, self._prologue = out, out.placeholder()
        self._known: dict[object, Vec] = {}

    def value(self, size: int) -> Vec:
        return self._polynomial(size.polynomial) if isinstance(size, Size) else self._number(size)

    def word(self, position: int) -> Vec:
        """Loads one of the call's sizes. `abi.plan` says where each lies."""

        def load() -> Vec:
            field = abi.Context.FIELDS.index("sizes")
            pointer = self._out.let(f"getelementptr i64, ptr %context, i64 {field}")
            table = self._out.let(f"load ptr, ptr {pointer}")
            slot = self._out.let(f"getelementptr i64, ptr {table}, i64 {position}")
            return self._out.vec(f"load i64, ptr {slot}", INT64, 1)

        return self._once(position, load)

    def _number(self, number: int) -> Vec:
        return self._out.literal(number % 2**64, INT64, 1)

    def _once(self, key: object, compute: Callable[[], Vec]) -> Vec:
        if key not in self._known:
            here, self._out.lines = self._out.lines, self._prologue
            self._known[key] = compute()
            self._out.lines = here
        return self._known[key]

    def _polynomial(self, polynomial: Polynomial) -> Vec:
        def term(atoms: tuple[Atom, ...], factor: int) -> Vec:
            factors = [*map(self._atom, atoms)]
            if factor != 1 or not atoms:
                factors.append(self._number(factor))
            return functools.reduce(operator.mul, factors)

        def total() -> Vec:
            terms = [term(*each) for each in polynomial.terms.items()]
            return functools.reduce(operator.add, terms or [self._number(0)])

        return self._once(("sum", polynomial), total)

    def _atom(self, atom: Atom) -> Vec:
        if isinstance(atom, Symbol):
            return self.word(atom.position)

        def compute() -> Vec:
            first, second = map(self._polynomial, atom.operands)
            if not isinstance(atom, Quotient):
                return first.call("smin", second)
            # The machine's division rounds towards 0.
            is_signed = atom.operands[0].low < 0
            return ((first < 0).select(first - second + 1, first) if is_signed else first) / second

        return self._once(atom, compute)
