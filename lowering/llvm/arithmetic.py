"""The elementwise primitives, with NumPy's answers for NaN, signed zero and zero divisors."""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import isnan

from npujit.lowering.ir.ops.narrow import Dot
from npujit.lowering.llvm import conversions, dots, math
from npujit.lowering.llvm.writer import Vec

_Binary = Callable[[Vec, Vec], Vec]


def _add(a: Vec, b: Vec) -> Vec:
    return a | b if a.kind == "b" else a + b


def multiply_add(a: Vec, b: Vec, c: Vec, dot: Dot | None = None) -> Vec:
    if dot:
        return dots.add_dot(a, b, c, dot)
    return a.mul_add(b, c) if a.kind == "f" else _add(a * b, c)


def _extreme(beats: _Binary, ties_or_beats: _Binary) -> _Binary:
    def choose(a: Vec, b: Vec) -> Vec:
        if a.kind == "f" and (limit := b.known_value()) is not None and not isnan(limit):
            # A NaN in `a` fails either test. On x86 the strict one takes a single instruction, but
            # would keep the other one of two zeros.
            return (beats(b, a) if limit else ties_or_beats(b, a)).select(b, a)
        better = beats(a, b).select(a, b)  # a NaN in `b` comes through by itself
        return a.is_nan().select(a, better) if a.kind == "f" else better

    return choose


def _clamp(x: Vec, lowest: float, highest: float) -> Vec:
    raised = (x < lowest).select(lowest, x)
    return (raised > highest).select(highest, raised)


def _whole_steps(x: Vec, step: Vec, reciprocal: Vec, lowest: Vec, highest: Vec) -> Vec:
    """One correction by FMA gives the rounded quotient exactly, in a fifth of a division's time."""
    x = (x > lowest).select(x, lowest)
    x = (x < highest).select(x, highest)
    if x.writer.cpu.has("fma") or x.writer.cpu.has("neon"):
        guess = x * reciprocal
        quotient = (-guess).call("fma", step, x).call("fma", reciprocal, guess)
    else:
        quotient = x / step
    anchor = x.of(1.5 * 2**23)  # Next to this number, a float32's last place is 1.
    return (quotient + anchor).as_integer() - anchor.as_integer()


def _absolute(x: Vec) -> Vec:
    return x.call("fabs") if x.kind == "f" else (x < 0).select(-x, x) if x.kind == "i" else x


def _sign(x: Vec) -> Vec:
    return (x > 0).select(1, (x < 0).select(-1, x.equals(0).select(0, x)))


def _safe_divisor(b: Vec) -> Vec:
    """The CPU traps on a zero divisor, and on the lowest integer over -1."""
    return (b.equals(0) | b.equals(-1) if b.kind == "i" else b.equals(0)).select(1, b)


def _fmod(a: Vec, b: Vec) -> Vec:
    return a % (b if a.kind == "f" else _safe_divisor(b))


def _has_wrong_sign(rest: Vec, b: Vec) -> Vec:
    return rest.differs(0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Vec, b: Vec) -> Vec:
    rest = _fmod(a, b)
    floored = _has_wrong_sign(rest, b).select(rest + b, rest)
    return rest.equals(0).select(a.of(0).call("copysign", b), floored) if a.kind == "f" else floored


def _floor_divide(a: Vec, b: Vec) -> Vec:
    rest = _fmod(a, b)
    if a.kind != "f":
        quotient = a / _safe_divisor(b) - conversions.cast(_has_wrong_sign(rest, b), a.dtype)
        return b.equals(0).select(
            0, b.equals(-1).select(-a, quotient) if a.kind == "i" else quotient
        )
    nearly_whole = (a - rest) / b - conversions.cast(_has_wrong_sign(rest, b), a.dtype)
    below, plain = nearly_whole.call("floor"), a / b
    whole = (nearly_whole - below > 0.5).select(below + 1, below)
    return b.equals(0).select(
        plain, nearly_whole.equals(0).select(a.of(0).call("copysign", plain), whole)
    )


def _integer_power(base: Vec, exponent: Vec) -> Vec:
    """A negative exponent gives the whole part of the true power, where NumPy raises."""

    def step(state: list[Vec]) -> tuple[list[Vec], Vec]:
        result, square, bits = state
        result, bits = (bits & 1).equals(0).select(result, result * square), bits >> 1
        return [result, square * square, bits], bits.differs(0)

    start = [base.of(1), base, exponent.as_integer(signed=False)]
    result = base.writer.do_while_any(start, step)[0]
    return ((exponent < 0) & _absolute(base).differs(1)).select(0, result)


def _shift(shift: Callable[[Vec, Vec], Vec]) -> Callable[[Vec, Vec], Vec]:
    def apply(x: Vec, count: Vec) -> Vec:
        """A count past the width shifts everything out."""
        all_out = shift(shift(x, x.of(x.bits - 1)), x.of(1))
        return (count.as_integer(signed=False) < x.bits).select(
            shift(x, count & x.bits - 1), all_out
        )

    return apply


def _intrinsic(name: str) -> Callable[..., Vec]:
    return lambda x, *others: x.call(name, *others)


FUNCTIONS: dict[str, Callable[..., Vec]] = {
    **math.FUNCTIONS,
    "add": _add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "multiply_add": multiply_add,
    "term": operator.mul,
    "divide": operator.truediv,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "power": lambda x, y: math.FUNCTIONS["power"](x, y) if x.kind == "f" else _integer_power(x, y),
    "maximum": _extreme(operator.gt, operator.ge),
    "minimum": _extreme(operator.lt, operator.le),
    "negative": operator.neg,
    "absolute": _absolute,
    "sign": _sign,
    "square": lambda x: x * x,
    **{name: _intrinsic(name) for name in ("sqrt", "copysign", "floor", "ceil", "trunc", "rint")},
    "equal": Vec.equals,
    "not_equal": Vec.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": _shift(operator.lshift),
    "right_shift": _shift(operator.rshift),
    "select": Vec.select,
    "round_mantissa": conversions.round_mantissa,
    "whole_steps": _whole_steps,
    "clamp": _clamp,
    "decoded": lambda x: x,
    "saturate": conversions.saturate,
}
