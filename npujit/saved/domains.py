"""The sizes that a saved graph serves, and how sizes with symbols are written as JSON.

Reading a graph asks the questions that tracing it did, at the sizes that it was traced for. Every
answer becomes a guard. So what was verified at those sizes holds at all that pass the guards,
whichever guards the file lists.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from npujit.runtime.base import sizes
from npujit.runtime.base.sizes import Guard, Guards, polynomials
from npujit.runtime.base.sizes.polynomials import Atom, Minimum, Polynomial, Quotient, Symbol
from npujit.runtime.base.sizes.size import of, polynomial_of
from npujit.saved import values
from npujit.saved.values import LIST, TEXT, Codec, require

SMALLEST_SYMBOL = 2  # A smaller size is a plain number in its graph.
HIGHEST_DEGREE = 8
MOST_ATOMS = 200  # The limit is for one size, with those nested in it.

_FACTOR = values.integer(-(2**127), 2**127)
_EXAMPLE = values.sequence(values.integer(0, polynomials.LARGEST_SYMBOL))
_RELATION = values.one_of(["==", "!=", ">="])
_OPERATIONS = {"floor_divide": Quotient, "minimum": Minimum}

# For each input, the name of each axis, or None for a static one.
Axes = tuple[tuple[str | None, ...], ...]
AXES = values.sequence(values.sequence(values.optional(TEXT)))


def symbols_of(axes: Axes) -> list[Symbol]:
    names = dict.fromkeys(name for each in axes for name in each if name)
    return [Symbol(name, position) for position, name in enumerate(names)]


class Domain(NamedTuple):
    """A graph serves `example`, which has a size for each name, and all that pass its guards."""

    example: tuple[int, ...] = ()
    guards: tuple[Guard, ...] = ()

    def conditions(self, symbols: Sequence[Symbol]) -> Iterator[Guard]:
        """Yields the guards, after those that say which sizes are 0, 1 or more."""
        for symbol, size in zip(symbols, self.example, strict=True):
            bound = polynomials.constant(min(size, SMALLEST_SYMBOL))
            yield Guard(symbol.polynomial - bound, "==" if size < SMALLEST_SYMBOL else ">=")
        yield from self.guards


class _Reading(Guards):
    def __init__(self, symbols: Sequence[Symbol], example: Sequence[int]) -> None:
        super().__init__(example)
        self.symbols = {s.name: s for s in symbols if example[s.position] >= SMALLEST_SYMBOL}


def encode(domain: Domain) -> dict[str, Any]:
    guards = [[_encode_polynomial(each.polynomial), each.relation] for each in domain.guards]
    return {"example": _EXAMPLE.encode(domain.example), "guards": guards}


@contextlib.contextmanager
def reading(value: Any, symbols: Sequence[Symbol]) -> Iterator[Guards]:
    """In the block, sizes may have symbols. It gives the domain's guards, and collects more."""
    example, rows = values.members(value, Domain._fields)
    example = _EXAMPLE.decode(example)
    require(len(example) == len(symbols), f"a size for each of {symbols}", example)
    present = _Reading(symbols, example)
    with sizes.recording(present):
        for row in LIST.decode(rows):
            require(len(LIST.decode(row)) == 2, "a polynomial and its relation to 0", row)
            guard = Guard(_decode_polynomial(row[0]), _RELATION.decode(row[1]))
            require(guard.holds(example), f"sizes that pass the guard {guard}", example)
            if not guard.polynomial.is_constant:
                ask = present.is_nonnegative if guard.relation == ">=" else present.is_zero
                ask(guard.polynomial)
        yield present


def size(least: int) -> Codec:
    """A size is an integer, or a polynomial: a list of terms, each a factor and then its atoms."""
    number = values.integer(least)

    def encode(value: int) -> Any:
        is_symbolic = sizes.is_symbolic(value)
        return _encode_polynomial(polynomial_of(value)) if is_symbolic else number.encode(value)

    def decode(value: Any) -> Any:
        if type(value) is not list:
            return number.decode(value)
        result = of(_decode_polynomial(value))
        fits = least <= result <= values.MOST_ELEMENTS
        require(fits, f"a size from {least} to {values.MOST_ELEMENTS}", result)
        return result

    return Codec(encode, decode)


def _encode_polynomial(polynomial: Polynomial) -> list[Any]:
    def encode_atom(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return atom.name
        operation = next(name for name, kind in _OPERATIONS.items() if type(atom) is kind)
        return {operation: [*map(_encode_polynomial, atom.operands)]}

    _require_small(max(map(len, polynomial.terms), default=0), len([*polynomial.atoms()]))
    return [[factor, *map(encode_atom, atoms)] for atoms, factor in polynomial.terms.items()]


def _require_small(degree: int, atoms: int) -> None:
    """Proofs about a larger polynomial could take very long."""
    require(degree <= HIGHEST_DEGREE, f"at most {HIGHEST_DEGREE} sizes in a product", degree)
    require(atoms <= MOST_ATOMS, f"at most {MOST_ATOMS} parts in a size", atoms)


def _decode_polynomial(value: Any) -> Polynomial:
    present, count = sizes.guards.active.get(), 0
    symbols = present.symbols if isinstance(present, _Reading) else {}

    def polynomial(rows: Any) -> Polynomial:
        nonlocal count
        terms: dict[tuple[Atom, ...], int] = {}
        for row in LIST.decode(rows):
            require(LIST.decode(row), "a factor and its atoms", row)
            count += len(row) - 1
            _require_small(len(row) - 1, count)
            monomial = tuple(sorted(map(atom, row[1:])))
            require(monomial not in terms, "each term once", rows)
            terms[monomial] = _FACTOR.decode(row[0])
        return Polynomial(terms)

    def atom(found: Any) -> Atom:
        if type(found) is str:
            require(found in symbols, f"one of the sizes {[*symbols]}", found)
            return symbols[found]
        is_known = type(found) is dict and len(found) == 1 and found.keys() <= _OPERATIONS.keys()
        require(is_known, f"a name, or one of {[*_OPERATIONS]}", found)
        ((name, operands),) = found.items()
        require(len(LIST.decode(operands)) == 2, "two operands", operands)
        first, second = map(polynomial, operands)
        require(first.symbols() | second.symbols(), "a size that varies", found)
        require(name == "minimum" or of(second) >= 1, "a positive divisor", second)
        return _OPERATIONS[name](first, second)

    return polynomial(value)
