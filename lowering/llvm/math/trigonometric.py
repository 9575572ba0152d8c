"""sin, cos and tan: each is made of the sine and cosine of what is left after quarter turns."""

from __future__ import annotations

from npujit.lowering.llvm.math import quadrants
from npujit.lowering.llvm.math.floats import magnitude, polynomial, times_sign
from npujit.lowering.llvm.math.pairs import Pair, exact_sum
from npujit.lowering.llvm.writer import Vec


def _turns_sine_cosine(x: Vec) -> tuple[Vec, Pair, Pair]:
    turns, r = quadrants.reduced(magnitude(x))
    square = r.high * r.high
    sine_tail = (r.high * square).mul_add(polynomial("sin", square), r.low)
    cosine_tail = square.mul_add(square.mul_add(polynomial("cos", square), -0.5), -r.high * r.low)
    return turns, exact_sum(r.high, sine_tail), exact_sum(x.of(1), cosine_tail)


def _is_odd(turns: Vec) -> Vec:
    return turns << turns.bits - 1 < 0


def _sine_after(turns: Vec, sine: Pair, cosine: Pair) -> Vec:
    """Returns the sine of an angle that is `turns` quarter turns further on."""
    return times_sign(turns << turns.bits - 2, _is_odd(turns).select(cosine.high, sine.high))


def sin(x: Vec) -> Vec:
    return times_sign(x, _sine_after(*_turns_sine_cosine(x)))


def cos(x: Vec) -> Vec:
    turns, sine, cosine = _turns_sine_cosine(x)
    return _sine_after(turns + 1, sine, cosine)


def tan(x: Vec) -> Vec:
    turns, sine, cosine = _turns_sine_cosine(x)
    is_odd = _is_odd(turns)
    rise, run = (
        Pair(is_odd.select(odd.high, even.high), is_odd.select(odd.low, even.low))
        for odd, even in ((cosine, sine), (sine, cosine))
    )
    rough = rise.high / run.high
    slope = rough + rough.mul_add(-run.low, rise.low) / run.high
    return times_sign(x, is_odd.select(-slope, slope))
