"""`Size` stands for an int that is only known at run time.

Arithmetic on it gives another `Size`, or an int where the symbols cancel. A comparison gives a
plain bool and records a guard, and `int(size)` records the exact value. So code that knows nothing
of symbols stays right, and only makes its program serve fewer sizes. The functions at the end ask
without recording, for code that only chooses between ways that are both right.

While a function is traced, a size that meets a float or an array gives a traced value.
"""

from __future__ import annotations

import math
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
_LARGEST_EXPONENT = 8  # A higher power of a size is of no use as a length.

# Python's operator for each of NumPy's ufuncs that may give a size again.
_OPERATORS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "floor_divide": "floordiv",
    "remainder": "mod", "power": "pow", "left_shift": "lshift", "right_shift": "rshift",
    "negative": "neg", "absolute": "abs", "equal": "eq", "not_equal": "ne", "less": "lt",
    "less_equal": "le", "greater": "gt", "greater_equal": "ge",
}  # fmt: skip
_OTHER_OPERATORS = {
    "divide": "truediv",
    "bitwise_and": "and_",
    "bitwise_or": "or_",
    "bitwise_xor": "xor",
}
# Nothing but the caller's name tells `np.prod(shape)` from `np.array(shape)`.
_NUMPYS_REDUCTION = "_wrapreduction"


def polynomial_of(size: int) -> Polynomial:
    return size.polynomial if type(size) is Size else polynomials.constant(int(size))


def of(polynomial: Polynomial) -> int:
    return polynomial.constant if polynomial.is_constant else Size(polynomial)


def _is_integer(value: object) -> bool:
    return type(value) is Size or isinstance(value, _INTEGERS)


def _fixed(value: Any) -> Any:
    if type(value) is not Size:
        return value
    return int(value) if value.is_weak else np.int64(int(value))


def _traced(name: str, *operands: Any, **options: Any) -> Any:
    present = guards.active.get()
    return present.traced(name, *operands, **options) if present else NotImplemented


def _asker() -> str:
    """Returns the name of the module whose code called the method that calls this."""
    return str(sys._getframe(2).f_globals.get("__name__"))


def _operator(
    name: str, symbolic: Callable[[Polynomial, Polynomial], Any] | None, *, reflected: bool = False
) -> Callable[[Size, Any], Any]:
    """`name` is the ufunc's. What `symbolic` cannot do is traced, or else fixes the size."""
    plain = getattr(operator, _OPERATORS.get(name) or _OTHER_OPERATORS[name])

    def apply(self: Size, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        is_integer = _is_integer(other)
        result = symbolic(*map(polynomial_of, operands)) if is_integer and symbolic else None
        if type(result) is Size:
            is_python = other.is_weak if type(other) is Size else isinstance(other, int)
            is_reduced = sys._getframe(1).f_code.co_name == _NUMPYS_REDUCTION
            result.is_weak = self.is_weak and is_python and not is_reduced
        if result is not None:
            return result
        if not is_integer and not isinstance(other, _NUMBERS):
            return NotImplemented
        is_arithmetic = not isinstance(other, Sequence | complex)
        if is_arithmetic and (result := _traced("operator", name, *operands)) is not NotImplemented:
            return result
        return plain(*map(_fixed, operands))

    return apply


def _both_ways(name: str, symbolic: Callable[[Polynomial, Polynomial], Any] | None = None) -> Any:
    return _operator(name, symbolic), _operator(name, symbolic, reflected=True)


def _comparison(name: str, decide: Callable[[Polynomial, Polynomial], bool]) -> Any:
    """A float is compared through the integers around it, which fixes no size."""
    of_others = _operator(name, decide)

    def compare(self: Size, other: Any) -> Any:
        if type(other) is Size or type(other) is int:
            return decide(self.polynomial, polynomial_of(other))
        if not isinstance(other, float | np.floating):
            return of_others(self, other)
        if not math.isfinite(other):
            return getattr(operator, _OPERATORS[name])(0, other)
        doubled = math.floor(other) + math.ceil(other)
        return decide(self.polynomial + self.polynomial, polynomials.constant(doubled))

    return compare


def _with_small(rule: Callable[[int, int], int], largest: int) -> Any:
    """Makes a rule that holds only where the second operand is a small number."""

    def symbolic(first: Polynomial, second: Polynomial) -> int | None:
        is_small = second.is_constant and 0 <= second.constant <= largest
        return rule(of(first), second.constant) if is_small else None

    return symbolic


def _is_at_least(first: Polynomial, second: Polynomial) -> bool:
    difference = first - second
    if is_nonnegative(difference):
        return True
    if is_nonnegative(-difference - ONE):
        return False
    return guards.present(difference).is_nonnegative(difference)


def _is_equal(first: Polynomial, second: Polynomial) -> bool:
    """With no call at hand, as in the key of a cache, only equal polynomials are equal."""
    present = guards.active.get()
    if first.key == second.key or present is None:
        return first.key == second.key
    difference = first - second
    if is_nonnegative(difference - ONE) or is_nonnegative(-difference - ONE):
        return False
    return present.is_zero(difference)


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
    """A weak one stands for a Python int. Any other stands for an int64, as `np.prod` gives."""

    if not TYPE_CHECKING:
        __slots__ = ("is_weak", "polynomial")

        @property
        def __class__(self) -> type:
            """Users' code that asks `isinstance(n, int)` takes the path that an int would."""
            return Size if _asker().startswith("npujit.") else int

    def __new__(cls, polynomial: Polynomial) -> Size:
        self = object.__new__(cls)
        self.polynomial, self.is_weak = polynomial, True
        return self

    polynomial: Polynomial
    is_weak: bool

    __add__, __radd__ = _both_ways("add", lambda a, b: of(a + b))
    __sub__, __rsub__ = _both_ways("subtract", lambda a, b: of(a - b))
    __mul__, __rmul__ = _both_ways("multiply", lambda a, b: of(a * b))
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide", lambda a, b: of(_quotient(a, b)))
    __mod__, __rmod__ = _both_ways("remainder", lambda a, b: of(a - _quotient(a, b) * b))
    __truediv__, __rtruediv__ = _both_ways("divide")
    __pow__, __rpow__ = _both_ways(
        "power", _with_small(lambda size, count: math.prod([size] * count), _LARGEST_EXPONENT)
    )
    __lshift__, __rlshift__ = _both_ways("left_shift", _with_small(lambda a, n: a * 2**n, 63))
    __rshift__, __rrshift__ = _both_ways("right_shift", _with_small(lambda a, n: a // 2**n, 63))
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __eq__ = _comparison("equal", _is_equal)
    __ne__ = _comparison("not_equal", lambda a, b: not _is_equal(a, b))
    __ge__ = _comparison("greater_equal", _is_at_least)
    __le__ = _comparison("less_equal", lambda a, b: _is_at_least(b, a))
    __gt__ = _comparison("greater", lambda a, b: not _is_at_least(b, a))
    __lt__ = _comparison("less", lambda a, b: not _is_at_least(a, b))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """An array of numbers fixes the size. One of objects holds it, as `np.prod(shape)` can."""
        caller = sys._getframe(1).f_code.co_name
        if dtype != np.dtype(object) and caller != _NUMPYS_REDUCTION:
            return np.array(int(self), dtype)
        holder = np.empty(1, object)
        holder[0] = self
        return holder.reshape(())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        """NumPy calls this for `np.sqrt(n)`, and for an operator with its own on the left."""
        is_plain = method == "__call__" and "out" not in options
        if is_plain and (found := _as_size(ufunc.__name__, operands, options)) is not None:
            return found
        if any(isinstance(x, np.ndarray) and x.dtype == object for x in operands):
            holders = (np.asarray(x, object) if type(x) is Size else x for x in operands)
            return getattr(ufunc, method)(*holders, **options)
        result = _traced(ufunc.__name__, *operands, **options) if is_plain else NotImplemented
        if result is NotImplemented:
            return getattr(ufunc, method)(*map(_fixed, operands), **options)
        return result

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
        return not _is_equal(self.polynomial, polynomials.ZERO)

    def __index__(self) -> int:
        return guards.present(self.polynomial).fix(self.polynomial)

    __int__ = __index__
    __floor__ = __ceil__ = __trunc__ = __pos__

    def __round__(self, digits: Any = None) -> int:
        return self if digits is None else round(int(self), digits)

    def __float__(self) -> float:
        return float(int(self))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """The rest of what its number could do, such as `bit_length`, fixes the size."""
            if name.startswith("_") or name in Size.__slots__:
                raise AttributeError(name)
            if name == "item" and not self.is_weak:
                return lambda: Size(self.polynomial)
            getattr(0 if self.is_weak else np.int64(0), name)
            return getattr(_fixed(self), name)

    def __hash__(self) -> int:
        """In a user's set or dict, such as `n in {3, 5}`, it must be found as its value would."""
        asker = _asker()
        is_ours = asker.startswith("npujit.") and asker != "npujit.tree"  # It reads users' dicts.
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


def _as_size(name: str, operands: Sequence[Any], options: dict[str, Any]) -> Any:
    """Returns a ufunc's result, if that is a size or a comparison of one, and else None."""
    rule = {"minimum": minimum, "maximum": maximum}.get(name)
    rule = rule or getattr(operator, _OPERATORS.get(name, ""), None)
    # Before it compares one of its scalars, NumPy makes a 0-d array of it.
    scalars = [x[()] if type(x) is np.ndarray else x for x in operands]
    if options or rule is None or not all(map(_is_integer, scalars)):
        return None
    result = rule(*(x if type(x) is Size else int(x) for x in scalars))
    if type(result) is Size:
        result = Size(result.polynomial)
        result.is_weak = False
    return result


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
    if type(first) is not Size and type(second) is not Size:
        return first <= second
    return is_nonnegative(polynomial_of(second) - polynomial_of(first))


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
    quotient, rest = polynomials.long_division(polynomial_of(dividend), polynomial_of(divisor))
    return None if rest.terms else of(quotient)


def divides(divisor: int, dividend: int) -> bool:
    return exact_quotient(dividend, divisor) is not None


def common_factor(first: int, second: int) -> int:
    """For ints it is the greatest. `second` must be positive."""
    if not is_symbolic(first, second):
        return math.gcd(first, second)
    return of(polynomials.common_factor(polynomial_of(first), polynomial_of(second)))


def key(size: int) -> object:
    """Returns what names the size in a key. Its text will not do, since symbols share names."""
    return size.polynomial.key if type(size) is Size else size


def hint(size: int) -> int:
    """Returns a typical value of an extent or a count, for heuristics. No call changes it."""
    return max(size.polynomial.hint, 2) if type(size) is Size else size


def highest(size: int) -> int:
    return size.polynomial.high if type(size) is Size else size
