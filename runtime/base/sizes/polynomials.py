"""The algebra of sizes: polynomials over symbols, with floor division and minima.

Polynomials come in and go out in one canonical form, so equal text means equal values. Nothing here
looks at the sizes of a call, so every answer holds for all of them and may be cached.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import xxhash

LARGEST_SYMBOL = 2**40
_HINT = 64  # Heuristics take every symbol to be this large, whichever size came first.
_SMALLEST_QUOTIENT_HINT = 16  # Strides divide an axis by hundreds, and real ones are still long.
_PROOF_DEPTH = 4
# Most claims that are put to a proof are false, and trying a few sizes shows that far sooner. Each
# symbol takes these steps above its lowest value, starting at a place of its own.
_SAMPLES = (0, 1, 5, 30, 203, 4099, 10**6, 0, 10, 94, 10**6)
_LARGEST_KEPT_BOUND = 2**20

_remembered = functools.lru_cache(maxsize=2**14)
_definitions: contextvars.ContextVar[dict[str, str] | None]
_definitions = contextvars.ContextVar("definitions", default=None)


def _short(key: str) -> str:
    """Nested atoms repeat their operands, so their text would grow exponentially."""
    return key if len(key) <= 64 else f"#{xxhash.xxh3_128_hexdigest(key.encode())}"


@contextlib.contextmanager
def abbreviating() -> Iterator[dict[str, str]]:
    """Within it, a long atom prints as a name. It yields the text of each, by that name."""
    definitions: dict[str, str] = {}
    token = _definitions.set(definitions)
    try:
        yield definitions
    finally:
        _definitions.reset(token)


def _printed(atom: Atom, text: Callable[[], str]) -> str:
    definitions = _definitions.get()
    if definitions is None or not atom.key.startswith("#"):
        return text()
    name = f"size_{atom.key[1:7]}"
    if name not in definitions:
        definitions[name] = text()
    return name


class _ByKey:
    """It is equal and hashed by a canonical text."""

    key: str
    low: int
    high: int
    hint: int

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByKey) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __lt__(self, other: _ByKey) -> bool:
        return self.key < other.key

    def __repr__(self) -> str:
        return str(self)


class Atom(_ByKey):
    """An atom is a factor of a term."""

    operands: tuple[Polynomial, ...] = ()
    samples: Sequence[int]

    @property
    def polynomial(self) -> Polynomial:
        return Polynomial({(self,): 1})


class Symbol(Atom):
    """A symbol is the size at `position` among a call's sizes.

    Sizes of 0 and 1 get programs of their own, since they broadcast, squeeze and empty arrays.
    """

    def __init__(self, name: str, position: int, low: int = 2) -> None:
        self.name, self.position = name, position
        self.key = f"s{position}:{low}{name!r}"
        self.low, self.high, self.hint = low, LARGEST_SYMBOL, max(low, _HINT)
        turn = 3 * position % len(_SAMPLES)
        self.samples = [low + step for step in (0, *_SAMPLES[turn:], *_SAMPLES[:turn])]

    def __str__(self) -> str:
        return self.name


class Quotient(Atom):
    """A quotient is rounded down. Its divisor is positive."""

    def __init__(self, dividend: Polynomial, divisor: Polynomial) -> None:
        self.operands = dividend, divisor
        self.key = _short(f"({dividend.key})//({divisor.key})")
        divisors = max(divisor.low, 1), max(divisor.high, 1)
        self.low = min(dividend.low // each for each in divisors)
        self.high = max(dividend.high // each for each in divisors)
        wanted = max(dividend.hint // max(divisor.hint, 1), _SMALLEST_QUOTIENT_HINT)
        self.hint = min(max(wanted, self.low), self.high)
        pairs = zip(dividend.samples(), divisor.samples(), strict=True)
        self.samples = [a // max(b, 1) for a, b in pairs]

    def __str__(self) -> str:
        dividend, divisor = self.operands
        return _printed(self, lambda: f"({dividend.bracketed()} // {divisor.bracketed()})")


class Minimum(Atom):
    def __init__(self, first: Polynomial, second: Polynomial) -> None:
        self.operands = first, second
        self.key = _short(f"min({first.key},{second.key})")
        self.low, self.high = min(first.low, second.low), min(first.high, second.high)
        self.hint = min(first.hint, second.hint)
        self.samples = [*map(min, first.samples(), second.samples())]

    def __str__(self) -> str:
        return _printed(self, lambda: "min({}, {})".format(*self.operands))


Monomial: TypeAlias = tuple[Atom, ...]  # Its atoms are sorted, and a power repeats one.


@_remembered
def _facts(monomial: Monomial) -> tuple[str, int, int, int]:
    """Returns its key, its lowest and highest value, and its hint."""
    corners = [1]
    for atom in monomial:
        corners = [corner * end for corner in corners for end in (atom.low, atom.high)]
    key = "".join(f"*{atom.key}" for atom in monomial)
    return key, min(corners), max(corners), math.prod(atom.hint for atom in monomial)


def _rank(term: tuple[Monomial, int]) -> tuple[int, list[str]]:
    return -len(term[0]), [atom.key for atom in term[0]]


class Polynomial(_ByKey):
    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        """The terms are kept in graded order, so the first is the leading one."""
        ordered = sorted(terms.items(), key=_rank) if len(terms) > 1 else terms.items()
        self.terms = {monomial: factor for monomial, factor in ordered if factor}
        self.low = self.high = self.hint = 0
        keys = []
        for monomial, factor in self.terms.items():
            key, low, high, hint = _facts(monomial)
            keys.append(f"{factor}{key}")
            self.low += factor * (low if factor > 0 else high)
            self.high += factor * (high if factor > 0 else low)
            self.hint += factor * hint
        self.key, self.is_constant = "+".join(keys), not any(self.terms)

    def samples(self) -> list[int]:
        totals = [0] * (1 + len(_SAMPLES))
        for monomial, factor in self.terms.items():
            values: Iterable[int] = [factor] * len(totals)
            for atom in monomial:
                values = map(operator.mul, values, atom.samples)
            totals = [*map(operator.add, totals, values)]
        return totals

    def __reduce__(self) -> tuple[object, ...]:
        return Polynomial, (self.terms,)

    @property
    def constant(self) -> int:
        return self.terms.get((), 0)

    @_remembered
    def __add__(self, other: Polynomial) -> Polynomial:
        return _total([*self.terms.items(), *other.terms.items()])

    def __neg__(self) -> Polynomial:
        return self * constant(-1)

    @_remembered
    def __sub__(self, other: Polynomial) -> Polynomial:
        return _total([*self.terms.items(), *((m, -k) for m, k in other.terms.items())])

    @_remembered
    def __mul__(self, other: Polynomial) -> Polynomial:
        return _total(
            (tuple(sorted(left + right)), a * b)
            for left, a in self.terms.items()
            for right, b in other.terms.items()
        )

    @_remembered
    def __floordiv__(self, divisor: Polynomial) -> Polynomial:
        """The divisor must be positive."""
        if divisor.is_constant:
            return _divided_by_number(self, divisor.constant)
        whole, rest = long_division(self, divisor)
        for quotient, remainder in [(whole, rest), (whole - ONE, rest + divisor), (ZERO, self)]:
            is_small = is_nonnegative(remainder) and is_nonnegative(divisor - remainder - ONE)
            if is_small or not remainder.terms:
                return quotient
        return Quotient(self, divisor).polynomial

    def atoms(self) -> Iterator[Atom]:
        """Yields every atom, those inside others too."""
        for monomial in self.terms:
            for atom in monomial:
                yield atom
                for operand in atom.operands:
                    yield from operand.atoms()

    def symbols(self) -> set[Symbol]:
        return {atom for atom in self.atoms() if isinstance(atom, Symbol)}

    def split(self, atom: Atom) -> tuple[Polynomial, Polynomial]:
        """Returns the factor and the rest, such that self is `factor * atom + rest`."""
        factor = {_without(m, (atom,)): k for m, k in self.terms.items() if atom in m}
        rest = {m: k for m, k in self.terms.items() if atom not in m}
        return Polynomial(factor), Polynomial(rest)

    def evaluate(self, values: Sequence[int], known: dict[str, int] | None = None) -> int:
        """`values` has each symbol's value at its position, and `known` other atoms' by key."""
        known = {} if known is None else known
        total = 0
        for monomial, factor in self.terms.items():
            for atom in monomial:
                if type(atom) is Symbol:
                    factor *= values[atom.position]
                    continue
                if atom.key not in known:
                    a, b = (operand.evaluate(values, known) for operand in atom.operands)
                    known[atom.key] = a // b if type(atom) is Quotient else min(a, b)
                factor *= known[atom.key]
            total += factor
        return total

    def substitute(self, replacements: Mapping[Atom, Polynomial]) -> Polynomial:
        def of(atom: Atom) -> Polynomial:
            if atom in replacements or not atom.operands:
                return replacements.get(atom, atom.polynomial)
            first, second = (operand.substitute(replacements) for operand in atom.operands)
            return first // second if isinstance(atom, Quotient) else minimum(first, second)

        return self._rebuilt(of)

    def _rebuilt(self, of: Callable[[Atom], Polynomial]) -> Polynomial:
        total = ZERO
        for monomial, factor in self.terms.items():
            total += math.prod(map(of, monomial), start=constant(factor))
        return total

    def __str__(self) -> str:
        parts = []
        for monomial, factor in self.terms.items():
            number = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
            parts += ["-" if factor < 0 else "+", "*".join([*number, *map(str, monomial)])]
        return " ".join(parts).removeprefix("+ ") or "0"

    def bracketed(self) -> str:
        is_bare = self.is_constant or [(len(m), k) for m, k in self.terms.items()] == [(1, 1)]
        return str(self) if is_bare else f"({self})"


@_remembered
def constant(value: int) -> Polynomial:
    return Polynomial({(): value})


ZERO, ONE = constant(0), constant(1)


def _total(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    return Polynomial(sums)


def _without(monomial: Monomial, factors: Monomial) -> Monomial:
    """It raises `ValueError` unless the monomial has all of those factors."""
    rest = list(monomial)
    for atom in factors:
        rest.remove(atom)
    return tuple(rest)


@_remembered
def long_division(dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """Returns a quotient, and the terms that the divisor's leading one does not divide."""
    leading, unit = next(iter(divisor.terms.items()))
    quotient = remainder = ZERO
    while dividend.terms:
        monomial, factor = next(iter(dividend.terms.items()))
        if factor % unit or any(leading.count(atom) > monomial.count(atom) for atom in leading):
            term = Polynomial({monomial: factor})
            remainder, dividend = remainder + term, dividend - term
        else:
            step = Polynomial({_without(monomial, leading): factor // unit})
            quotient, dividend = quotient + step, dividend - step * divisor
    return quotient, remainder


@_remembered
def common_factor(first: Polynomial, second: Polynomial) -> Polynomial:
    """Returns a factor of both, though not always the greatest. `second` must be positive."""
    if not long_division(second, first)[1].terms:
        return -first if first.hint < 0 else first
    terms = [*first.terms.items(), *second.terms.items()]
    atoms = functools.reduce(operator.and_, (collections.Counter(m) for m, _ in terms))
    positive = tuple(sorted(atom for atom in atoms.elements() if atom.low > 0))
    return Polynomial({positive: math.gcd(*(factor for _, factor in terms))})


def _divided_by_number(dividend: Polynomial, divisor: int) -> Polynomial:
    whole = {m: k // divisor for m, k in dividend.terms.items() if not m or k % divisor == 0}
    rest = dividend - Polynomial(whole) * constant(divisor)
    factors = [factor for monomial, factor in rest.terms.items() if monomial]
    if not factors or 0 <= rest.low <= rest.high < divisor:
        return Polynomial(whole)
    if max(factors) < 0:  # So `-(-n // 6)` and `(n + 5) // 6` have one form.
        return Polynomial(whole) - (constant(divisor - 1) - rest) // constant(divisor)
    if (common := math.gcd(divisor, *factors)) > 1:
        reduced = Polynomial({m: k // common for m, k in rest.terms.items()})
        return Polynomial(whole) + reduced // constant(divisor // common)
    match next(iter(rest.terms)), factors:
        case (Quotient(operands=(inner, first)),), [1] if first.is_constant:
            joined = (inner + constant(rest.constant) * first) // (first * constant(divisor))
            return Polynomial(whole) + joined
    return Polynomial(whole) + Quotient(rest, constant(divisor)).polynomial


@_remembered
def minimum(first: Polynomial, second: Polynomial) -> Polynomial:
    """A small bound stays even if it is never reached, since scratch memory is sized by `high`."""
    for smaller, larger in [(first, second), (second, first)]:
        keeps_bound = smaller.high <= larger.high or larger.high > _LARGEST_KEPT_BOUND
        if keeps_bound and is_nonnegative(larger - smaller):
            return smaller
    return Minimum(*sorted([first, second])).polynomial


@_remembered
def is_nonnegative(polynomial: Polynomial, depth: int = _PROOF_DEPTH) -> bool:
    """Says whether that can be proved for all sizes. False means only that no proof was found."""
    if polynomial.low >= 0 or polynomial.high < 0:
        return polynomial.low >= 0
    if min(polynomial.samples()) < 0:
        return False
    atoms = {atom for monomial in polynomial.terms for atom in monomial}
    # With each atom counted from its lowest value, no term is negative if no factor is.
    shifted = polynomial._rebuilt(lambda atom: atom.polynomial + constant(atom.low))
    if all(factor > 0 for factor in shifted.terms.values()):
        return True
    compound = sorted(atom for atom in atoms if atom.operands)
    return depth > 0 and any(_is_proved_without(atom, polynomial, depth - 1) for atom in compound)


def _is_proved_without(atom: Atom, polynomial: Polynomial, depth: int) -> bool:
    """Tries a proof with a quotient or a minimum replaced by what bounds it."""
    factor, rest = polynomial.split(atom)
    grows = is_nonnegative(factor, depth)
    if not grows and not is_nonnegative(-factor, depth):
        return False
    if isinstance(atom, Minimum):
        proofs = (is_nonnegative(factor * each + rest, depth) for each in atom.operands)
        return all(proofs) if grows else any(proofs)
    dividend, divisor = atom.operands
    bound = dividend - divisor + ONE if grows else dividend
    # An integer that is above -1 is not negative.
    return is_nonnegative(factor * bound + (rest + ONE) * divisor - ONE, depth)
