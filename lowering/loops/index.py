"""Index expressions: canonical sums of terms, simplified with the help of their bounds.

Views compose into these. Splitting a position with // and % and joining it again gives the position
back, so a chain of reshapes usually leaves a plain linear index.

An extent, a factor or a divisor may be a `Size`. Results are cached, so nothing here may record a
guard: an expression is simplified only as far as can be proved for all sizes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from npujit.runtime.base import sizes


class _ByKey:
    """Equal and hashed by a canonical text."""

    __slots__ = ("atom_count", "high", "key", "low", "variables")
    key: str
    low: int
    high: int  # inclusive
    variables: frozenset[Var]
    atom_count: int  # It measures the expression's size, and includes atoms inside others.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByKey) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return str(self)


class Atom(_ByKey):
    """What a term multiplies. Never negative."""

    __slots__ = ()

    @property
    def index(self) -> Index:
        return Index({self: 1} if self.high else {})


class Var(Atom):
    """A value in `range(extent)`: one for all lanes, or `lanes` of them."""

    __slots__ = ("extent", "lanes", "name")

    def __init__(self, name: str, extent: int, lanes: int = 1) -> None:
        self.name, self.extent, self.lanes = name, extent, lanes
        self.key, self.low, self.high = f"{name}<{sizes.key(extent)}x{lanes}", 0, extent - 1
        self.variables = frozenset([self])
        self.atom_count = 1

    def __str__(self) -> str:
        return self.name


@functools.lru_cache(maxsize=256)
def lane(count: int) -> Var:
    """Returns the variable that holds each lane's own number."""
    return Var("lane", count, count)


class Division(Atom):
    __slots__ = ("dividend", "divisor")
    SYMBOL: str

    def __init__(self, dividend: Index, divisor: int) -> None:
        self.dividend, self.divisor, self.variables = dividend, divisor, dividend.variables
        self.key = f"({dividend.key}){self.SYMBOL}({sizes.key(divisor)})"
        self.low, self.high = 0, self._highest()
        self.atom_count = 1 + dividend.atom_count

    def _highest(self) -> int:
        raise NotImplementedError

    def __str__(self) -> str:
        return f"(({self.dividend}) {self.SYMBOL} {self.divisor})"


class Quotient(Division):
    __slots__ = ()
    SYMBOL = "//"

    def _highest(self) -> int:
        return self.dividend.high // self.divisor


class Remainder(Division):
    __slots__ = ()
    SYMBOL = "%"

    def _highest(self) -> int:
        return self.divisor - 1


# Divisions are costly, and the same ones recur.
_remembered = functools.lru_cache(maxsize=4096)
_NO_VARIABLES: frozenset[Var] = frozenset()


def _atom_key(term: tuple[Atom, int]) -> str:
    return term[0].key


class Index(_ByKey):
    __slots__ = ("constant", "terms")

    def __init__(self, terms: Mapping[Atom, int], constant: int = 0) -> None:
        pairs = sorted(terms.items(), key=_atom_key) if len(terms) > 1 else terms.items()
        self.terms: dict[Atom, int] = {}
        self.constant = low = high = constant
        variables, atom_count, key = _NO_VARIABLES, 0, ""
        for atom, factor in pairs:
            if not factor:
                continue
            reach = factor * atom.high
            if sizes.at_most(0, factor):
                high += reach
            elif sizes.at_most(factor, 0):
                low += reach
            else:
                low, high = low + sizes.minimum(reach, 0), high + sizes.maximum(reach, 0)
            self.terms[atom] = factor
            variables |= atom.variables
            atom_count += atom.atom_count
            key += f"({sizes.key(factor)})*{atom.key}+"
        self.low, self.high, self.variables, self.atom_count = low, high, variables, atom_count
        self.key = f"{key}{sizes.key(constant)}"

    @property
    def is_number(self) -> bool:
        return not self.terms and not sizes.is_symbolic(self.constant)

    def is_below(self, limit: int) -> bool:
        return sizes.at_most(self.high + 1, limit)

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return Index(self.terms, self.constant + other) if other else self
        return weighted_sum([(self, 1), (other, 1)]) if other.terms else self + other.constant

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        return self if factor == 1 else weighted_sum([(self, factor)])

    @_remembered
    def __floordiv__(self, divisor: int) -> Index:
        whole, rest = self._split(divisor)
        if rest.is_below(divisor):
            return whole
        if factored := rest._factor(divisor):
            unit, coarse, _ = factored
            return whole + coarse // (divisor // unit)
        match rest.sole_atom():
            case Quotient() as inner:
                return whole + inner.dividend // (inner.divisor * divisor)
            case Remainder() as inner if sizes.divides(divisor, inner.divisor):
                return whole + inner.dividend // divisor % (inner.divisor // divisor)
        return whole + Quotient(rest, divisor).index

    @_remembered
    def __mod__(self, divisor: int) -> Index:
        _, rest = self._split(divisor)
        if rest.is_below(divisor):
            return rest
        if factored := rest._factor(divisor):
            unit, coarse, fine = factored
            return coarse % (divisor // unit) * unit + fine
        match rest.sole_atom():
            case Remainder() as inner if sizes.divides(divisor, inner.divisor):
                return inner.dividend % divisor
        return Remainder(rest, divisor).index

    def _split(self, unit: int) -> tuple[Index, Index]:
        """Splits self into unit * whole + rest, such that rest's lowest value is in range(unit)."""
        wholes = {atom: sizes.exact_quotient(k, unit) for atom, k in self.terms.items()}
        rest = Index({a: k for a, k in self.terms.items() if wholes[a] is None}, self.constant)
        shift = rest.low // unit
        whole = Index({atom: k for atom, k in wholes.items() if k is not None}, shift)
        return whole, rest - shift * unit

    def _factor(self, divisor: int) -> tuple[int, Index, Index] | None:
        """Finds a factor `unit` of the divisor with self = unit * coarse + fine and fine < unit."""
        units = dict.fromkeys(sizes.common_factor(k, divisor) for k in self.terms.values())
        for unit in sorted((unit for unit in units if unit != 1), key=sizes.hint, reverse=True):
            coarse, fine = self._split(unit)
            if fine.is_below(unit):
                return unit, coarse, fine
        return None

    def sole_atom(self) -> Atom | None:
        is_bare = self.constant == 0 and [*self.terms.values()] == [1]
        return next(iter(self.terms)) if is_bare else None

    def atoms(self) -> Iterator[Atom]:
        """Yields every atom, those inside divisions too."""
        for atom in self.terms:
            yield atom
            if isinstance(atom, Division):
                yield from atom.dividend.atoms()

    def stride(self, variable: Var) -> int | None:
        """Says how far one step of `variable` moves the index, or None if that varies."""
        if any(variable in atom.variables and atom != variable for atom in self.terms):
            return None
        return self.terms.get(variable, 0)

    def substitute(self, replace: Callable[[Atom], Index]) -> Index:
        """`replace` is asked about each atom that is not a division."""

        def of(atom: Atom) -> Index:
            if not isinstance(atom, Division):
                return replace(atom)
            dividend = atom.dividend.substitute(replace)
            return dividend // atom.divisor if type(atom) is Quotient else dividend % atom.divisor

        return weighted_sum(((of(atom), k) for atom, k in self.terms.items()), self.constant)

    def __str__(self) -> str:
        parts = [f"{k}*{atom}" if k != 1 else str(atom) for atom, k in self.terms.items()]
        return " + ".join([*parts, str(self.constant)] if self.constant or not parts else parts)


ZERO = Index({})
Coordinates = tuple[Index, ...]


def weighted_sum(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    terms: dict[Atom, int] = {}
    for index, weight in parts:
        constant += weight * index.constant
        for atom, factor in index.terms.items():
            terms[atom] = terms.get(atom, 0) + weight * factor
    return _rejoined(Index(terms, constant))


def _rejoined(index: Index) -> Index:
    """Undoes a split: m * (x // m) + x % m is x, and m * (x // m % k) + x % m is x % (m * k)."""
    for low, factor in index.terms.items():
        if not isinstance(low, Remainder):
            continue
        x, m = low.dividend, low.divisor
        for high in (atom for atom, k in index.terms.items() if k == factor * m):
            quotient = x // m
            if high.index == quotient:
                joined = x
            elif (
                isinstance(high, Remainder)
                and quotient.terms.items() <= high.dividend.terms.items()
            ):
                joined = (x + (high.dividend - quotient) * m) % (m * high.divisor)
            else:
                continue
            rest = Index({**index.terms, low: 0, high: 0}, index.constant)
            return weighted_sum([(rest, 1), (joined, factor)])
    return index


def flatten(coordinates: Sequence[Index], shape: Sequence[int]) -> Index:
    """Returns the position in C order."""
    return weighted_sum((c, math.prod(shape[axis + 1 :])) for axis, c in enumerate(coordinates))


def unflatten(position: Index, shape: Sequence[int]) -> Coordinates:
    coordinates, outer = [], 1
    for axis, extent in enumerate(shape):
        coordinate = position // math.prod(shape[axis + 1 :]) if extent != 1 else ZERO
        coordinates.append(coordinate % extent if outer != 1 else coordinate)
        outer *= extent
    return tuple(coordinates)
