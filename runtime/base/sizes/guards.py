"""Guards: what a program has assumed of its sizes.

A question that bounds cannot answer comes in. The present call's sizes answer it, and the answer is
recorded, so that the program serves only calls that give the same one. The programs of a function
are thus the leaves of one decision tree, and a size gets the same program whichever came before it.
"""

from __future__ import annotations

import contextlib
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from npujit.runtime.base.errors import CompileError, Source
from npujit.runtime.base.sizes.polynomials import ONE, Atom, Polynomial, Symbol, constant

_RELATIONS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}


class Undecided(CompileError):
    """Code asked about a size where no call is at hand to answer."""


class Guard(NamedTuple):
    """A guard compares a polynomial with 0."""

    polynomial: Polynomial
    relation: str  # It is "==", "!=" or ">=".

    def holds(self, values: Sequence[int]) -> bool:
        return bool(_RELATIONS[self.relation](self.polynomial.evaluate(values), 0))

    def reduced(self) -> Guard:
        """Divides by the common factor, so that `4*n >= 10` and `n >= 3` are one guard."""
        terms = self.polynomial.terms.items()
        unit = math.gcd(*(factor for m, factor in terms if m or self.relation != ">="))
        return Guard(Polynomial({m: factor // unit for m, factor in terms}), self.relation)

    @property
    def fixes_a_size(self) -> bool:
        """Says whether it allows a size only one value, and one that is not 0 or 1."""
        is_alone = all(factor > 0 for monomial, factor in self.polynomial.terms.items() if monomial)
        return self.relation == "==" and is_alone and self.polynomial.constant < -1

    def __str__(self) -> str:
        left = Polynomial({m: k for m, k in self.polynomial.terms.items() if m and k > 0})
        if not left.terms and self.relation == ">=":
            bound = constant(self.polynomial.constant)
            return f"{bound - self.polynomial} <= {bound}"
        return f"{left} {self.relation} {left - self.polynomial}"


class Cause(NamedTuple):
    """Where a guard was made."""

    line: Source  # The line that asked, which may be npujit's own.
    users_line: Source | None


def all_hold(guards: Iterable[Guard], values: Sequence[int]) -> bool:
    """The guards must be in their first order, where a divisor's sign comes before its quotient."""
    return all(guard.holds(values) for guard in guards)


class Guards:
    """Collects the guards of one trace or one lowering. `values` has each symbol's value.

    A trace also gives `traced`, which records one of NumPy's functions on sizes, floats and arrays
    in the graph. It returns `NotImplemented` where it cannot, and the size is then fixed.
    """

    def __init__(
        self,
        values: Sequence[int],
        find_users_line: Callable[[], Source | None] = lambda: None,
        traced: Callable[..., Any] = lambda *_, **__: NotImplemented,
    ) -> None:
        self.values, self.traced = list(values), traced
        self.recorded: dict[Guard, Cause] = {}
        self._find_users_line = find_users_line

    def is_nonnegative(self, polynomial: Polynomial) -> bool:
        answer = polynomial.evaluate(self.values) >= 0
        self._record(Guard(polynomial if answer else -polynomial - ONE, ">="))
        return answer

    def is_zero(self, polynomial: Polynomial) -> bool:
        answer = polynomial.evaluate(self.values) == 0
        if next(iter(polynomial.terms.values())) < 0:
            polynomial = -polynomial
        self._record(Guard(polynomial, "==" if answer else "!="))
        return answer

    def fix(self, polynomial: Polynomial) -> int:
        """Returns the present value. The program then serves only sizes that give that one."""
        value = polynomial.evaluate(self.values)
        self.is_zero(polynomial - constant(value))
        return value

    def _record(self, guard: Guard) -> None:
        guard = guard.reduced()
        if guard in self.recorded:
            return
        frame: Any = sys._getframe(1)
        while frame.f_globals.get("__package__") == __package__:
            frame = frame.f_back
        line = Source(frame.f_code.co_filename, frame.f_lineno)
        self.recorded[guard] = Cause(line, self._find_users_line())

    def equalities(self) -> dict[Atom, Polynomial]:
        """Solves the guards that say "equal", each for one atom, in terms of the others."""
        solved: dict[Atom, Polynomial] = {}
        for guard in self.recorded:
            if guard.relation == "==" and (found := _solved(guard.polynomial.substitute(solved))):
                solved = {atom: each.substitute(found) for atom, each in solved.items()} | found
        return solved


def _solved(zero: Polynomial) -> dict[Atom, Polynomial]:
    """Prefers the latest symbol, so that a size is named after the first input that has it."""

    def lateness(atom: Atom) -> tuple[bool, int]:
        symbols = atom.polynomial.symbols()
        return isinstance(atom, Symbol), max(symbol.position for symbol in symbols)

    alone = [monomial[0] for monomial in zero.terms if len(monomial) == 1]
    for atom in sorted(alone, key=lateness, reverse=True):
        factor, rest = zero.split(atom)
        if not factor.is_constant or atom in rest.atoms():
            continue
        if all(each % factor.constant == 0 for each in rest.terms.values()):
            return {atom: Polynomial({m: -k // factor.constant for m, k in rest.terms.items()})}
    return {}


active: ContextVar[Guards | None] = ContextVar("npujit_guards", default=None)


@contextlib.contextmanager
def recording(guards: Guards | None) -> Iterator[None]:
    """In the block, `guards` answers questions about sizes. With None, they raise `Undecided`."""
    token = active.set(guards)
    try:
        yield
    finally:
        active.reset(token)


def present(asked_about: Polynomial) -> Guards:
    if guards := active.get():
        return guards
    raise Undecided(
        f"The size {asked_about} is only known while a call is compiled. Use it inside the jitted "
        "function that it came from."
    )
