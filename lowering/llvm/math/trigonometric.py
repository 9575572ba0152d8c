"""sin, cos and tan: each is made of the sine and cosine of what is left after quarter turns."""

from __future__ import annotations

from npujit.lowering.llvm.math import quadrants
from npujit.lowering.llvm.math.floats import magnitude, polynomial, times_sign
from npujit.lowering.llvm.writer import Vec


def _turns_sine_cosine(x: Vec) -> tuple[Vec, Vec, Vec]:
    turns, r = quadrants.reduced(magnitude(x))
    square = r.high * r.high
    sine = r.high + (r.high * square).mul_add(polynomial("sin", square), r.low)
    cosine = 1 + square.mul_add(square.mul_add(polynomial("cos", square), -0.5), -r.high * r.low)
    return turns, sine, cosine


def _turned(turns: Vec, sine: Vec, cosine: Vec) -> Vec:
    """The sine of an angle that is `turns` quarter turns further on."""
    return times_sign(turns << turns.bits - 2, _is_odd(turns).select(cosine, sine))


def _is_odd(turns: Vec) -> Vec:
    return turns << turns.bits - 1 < 0


def sin(x: Vec) -> Vec:
    return times_sign(x, _turned(*_turns_sine_cosine(x)))


def cos(x: Vec) -> Vec:
    turns, sine, cosine = _turns_sine_cosine(x)
    return _turned(turns + 1, sine, cosine)


def tan(x: Vec) -> Vec:
    turns, sine, cosine = _turns_sine_cosine(x)
    is_odd = _is_odd(turns)
    return times_sign(x, is_odd.select(-cosine, sine) / is_odd.select(sine, cosine))
