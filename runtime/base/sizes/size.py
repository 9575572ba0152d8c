"""`Size` stands for an int that is only known at run time.

Arithmetic on it gives another `Size`, or an int where the symbols cancel. A comparison gives a
plain bool and records a guard, and `int(size)` records the exact value. So code that knows nothing
of symbols stays right, and only makes its program serve fewer sizes. The functions at the end ask
without recording, for code that only chooses between ways that are both right.
"""

from __future__ import annotations

import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from npujit.runtime.base.sizes import guards, polynomials
from npujit.runtime.base.sizes.polynomials import ONE, Polynomial, Symbol, is_nonnegative

if TYPE_CHECKING:  # Shapes hold both, and code treats them alike.
    _LikeInt = int
else:
    _LikeInt = object

_INTEGERS = (int, np.integer, np.bool_)
_NUMBERS = (float, complex, np.ndarray, np.generic, Sequence)


def polynomial_of(size: int) -> Polynomial:
    return size.polynomial if type(size) is Size else polynomials.constant(int(size))


def of(polynomial: Polynomial) -> int:
    return polynomial.constant if polynomial.is_constant else Size(polynomial)


def _operator(
    name: str, symbolic: Callable[[Polynomial, Polynomial], Any] | None, *, reflected: bool = False
) -> Callable[[Size, Any], Any]:
    """What has no `symbolic` rule, or meets anything but an integer, fixes the size."""
    plain = getattr(operator, name)

    def apply(self: Size, other: Any) -> Any:
        is_integer = type(other) is Size or isinstance(other, _INTEGERS)
        if is_integer and symbolic:
            first, second = self.polynomial, polynomial_of(other)
            return symbolic(second, first) if reflected else symbolic(first, second)
        if is_integer or isinstance(other, _NUMBERS):
            return plain(other, int(self)) if reflected else plain(int(self), other)
        return NotImplemented

    return apply


def _both_ways(name: str, symbolic: Callable[[Polynomial, Polynomial], Any] | None = None) -> Any:
    return _operator(name, symbolic), _operator(name, symbolic, reflected=True)


def _is_at_least(first: Polynomial, second: Polynomial) -> bool:
    difference = first - second
    if is_nonnegative(difference):
        return True
    if is_nonnegative(-difference - ONE):
        return False
    return guards.present(difference).is_nonnegative(difference)


def _is_equal(first: Polynomial, second: Polynomial) -> bool:
    """With no call at hand, as in the key of a cache, only equal polynomials are equal."""
    if first == second:
        return True
    difference = first - second
    if is_nonnegative(difference - ONE) or is_nonnegative(-difference - ONE):
        return False
    present = guards.active.get()
    return present is not None and present.is_zero(difference)


def _quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial:
    """With no call at hand, a symbolic divisor is an extent of an array that is not empty."""
    if not divisor.is_constant and guards.active.get() is None:
        return dividend // divisor
    if _is_at_least(divisor, ONE):
        return dividend // divisor
    if _is_at_least(-divisor, ONE):
        return -dividend // -divisor
    raise ZeroDivisionError("integer division or modulo by zero")


class Size(_LikeInt):
    if not TYPE_CHECKING:
        __slots__ = ("polynomial",)
    __array_priority__ = 1  # So NumPy's scalars and arrays leave `a * size` to `__rmul__`.

    def __new__(cls, polynomial: Polynomial) -> Size:
        self = object.__new__(cls)
        self.polynomial = polynomial
        return self

    polynomial: Polynomial

    __add__, __radd__ = _both_ways("add", lambda a, b: of(a + b))
    __sub__, __rsub__ = _both_ways("sub", lambda a, b: of(a - b))
    __mul__, __rmul__ = _both_ways("mul", lambda a, b: of(a * b))
    __floordiv__, __rfloordiv__ = _both_ways("floordiv", lambda a, b: of(_quotient(a, b)))
    __mod__, __rmod__ = _both_ways("mod", lambda a, b: of(a - _quotient(a, b) * b))
    __truediv__, __rtruediv__ = _both_ways("truediv")
    __pow__, __rpow__ = _both_ways("pow")
    __lshift__, __rlshift__ = _both_ways("lshift")
    __rshift__, __rrshift__ = _both_ways("rshift")
    __and__, __rand__ = _both_ways("and_")
    __or__, __ror__ = _both_ways("or_")
    __xor__, __rxor__ = _both_ways("xor")
    __eq__ = _operator("eq", _is_equal)  # type: ignore[assignment]
    __ne__ = _operator("ne", lambda a, b: not _is_equal(a, b))  # type: ignore[assignment]
    __ge__ = _operator("ge", _is_at_least)
    __le__ = _operator("le", lambda a, b: _is_at_least(b, a))
    __gt__ = _operator("gt", lambda a, b: not _is_at_least(b, a))
    __lt__ = _operator("lt", lambda a, b: not _is_at_least(a, b))

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[int, int]:
        return other // self, other % self

    def __neg__(self) -> int:
        return Size(-self.polynomial)

    def __pos__(self) -> int:
        return self

    def __abs__(self) -> int:
        return self if self >= 0 else -self

    def __invert__(self) -> int:
        return -self - 1

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return guards.present(self.polynomial).fix(self.polynomial)

    __int__ = __index__
    __floor__ = __ceil__ = __trunc__ = __pos__

    def __round__(self, digits: Any = None) -> int:
        return self if digits is None else round(int(self), digits)

    def __float__(self) -> float:
        return float(int(self))

    def bit_length(self) -> int:
        return int(self).bit_length()

    def __hash__(self) -> int:
        """In a user's set or dict, such as `n in {3, 5}`, it must be found as its value would."""
        is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith("npujit.")
        return hash(self.polynomial.key if is_ours or not guards.active.get() else int(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, (self.polynomial,)

    @property
    def cache_key(self) -> str:
        return self.polynomial.key

    def __repr__(self) -> str:
        return str(self.polynomial)

    def __format__(self, specification: str) -> str:
        return str(self)


numbers.Integral.register(Size)


def symbol(name: str, position: int, low: int = 2) -> int:
    return Size(Symbol(name, position, low).polynomial)


def is_symbolic(*sizes: object) -> bool:
    return Size in map(type, sizes)


def same(first: Any, second: Any) -> bool:
    """Says whether two sizes, or nested tuples of them, are equal at every call."""
    if guards.active.get() is None:
        return bool(first == second)
    token = guards.active.set(None)
    try:
        return bool(first == second)
    finally:
        guards.active.reset(token)


def at_most(first: int, second: int) -> bool:
    """Says whether `first <= second` can be proved for every call."""
    difference = second - first
    return is_nonnegative(difference.polynomial) if type(difference) is Size else difference >= 0


def minimum(first: int, second: int) -> int:
    """Leaves the choice to run time, where the built-in `min` would record a guard."""
    if not is_symbolic(first, second):
        return min(first, second)
    return of(polynomials.minimum(polynomial_of(first), polynomial_of(second)))


def maximum(first: int, second: int) -> int:
    return -minimum(-first, -second)


def ceil_divide(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def exact_quotient(dividend: int, divisor: int) -> int | None:
    """Returns None unless the division leaves no remainder at any call."""
    if not is_symbolic(dividend, divisor):
        return None if dividend % divisor else dividend // divisor
    quotient = polynomials.exact_quotient(polynomial_of(dividend), polynomial_of(divisor))
    return None if quotient is None else of(quotient)


def hint(size: int) -> int:
    """Returns a typical value of an extent or a count, for heuristics. No call changes it."""
    return max(size.polynomial.hint, 2) if type(size) is Size else size


def highest(size: int) -> int:
    return size.polynomial.high if type(size) is Size else size
