"""arcsin, arccos, arctan and arctan2: some eighths of a turn, plus a small angle."""

from __future__ import annotations

from npujit.lowering.llvm.math.coefficients import PI
from npujit.lowering.llvm.math.floats import (
    has_sign_bit,
    magnitude,
    mantissa_bits,
    odd_tail,
    polynomial,
    split,
    times_sign,
)
from npujit.lowering.llvm.writer import Vec


def _angle(eighths: Vec, factor: Vec, leading: Vec, tail: Vec) -> Vec:
    """eighths * pi/4 + factor * (leading + tail). The large terms, which may cancel, meet first."""
    high, low = split(PI / 4, mantissa_bits(leading) - 1)
    return factor.mul_add(leading, eighths * high) + factor.mul_add(tail, eighths * low)


def _small_arcsine(size: Vec) -> tuple[Vec, Vec, Vec]:
    """Above 1/2, it is that of sqrt((1 - size) / 2), which is half of arccos(size)."""
    is_far = size > 0.5
    square = is_far.select(size.mul_add(-0.5, 0.5), size * size)
    sine = is_far.select(square.call("sqrt"), size)
    return is_far, sine, sine * square * polynomial("arcsin", square)


def arcsin(x: Vec) -> Vec:
    is_far, sine, tail = _small_arcsine(magnitude(x))
    eighths, factor = is_far.select(x.of(2), 0), is_far.select(x.of(-2), 1)
    return times_sign(x, _angle(eighths, factor, sine, tail))


def arccos(x: Vec) -> Vec:
    is_far, sine, tail = _small_arcsine(magnitude(x))
    eighths = is_far.select((x < 0).select(x.of(4), 0), 2)
    return _angle(eighths, times_sign(x, is_far.select(x.of(2), -1)), sine, tail)


def _small_tangent(y: Vec, x: Vec) -> tuple[Vec, Vec]:
    """Turns a point of the first quadrant back by 0, 1 or 2 eighths, to a slope of at most 1/2."""
    is_steep, is_flat = y > x * 2, y * 2 <= x
    eighths = is_steep.select(2, is_flat.select(0, x.of(1)))
    rise = is_steep.select(-x, is_flat.select(y, y - x))
    return eighths, rise / is_steep.select(y, is_flat.select(x, y + x))


def arctan(x: Vec) -> Vec:
    eighths, slope = _small_tangent(magnitude(x), x.of(1))
    return times_sign(x, _angle(eighths, x.of(1), slope, odd_tail("arctan", slope)))


def arctan2(y: Vec, x: Vec) -> Vec:
    rise, run = magnitude(y), magnitude(x)
    # Two large sides are halved, so that their sum is finite. Two equal ones may be 0 or infinite.
    scale, is_equal = ((rise > 1) & (run > 1)).select(x.of(0.5), 1), rise.equals(run)
    rise = is_equal.select(rise.equals(0).select(0, x.of(1)), rise * scale)
    eighths, slope = _small_tangent(rise, is_equal.select(1, run * scale))
    eighths = has_sign_bit(x).select(4 - eighths, eighths)
    angle = _angle(eighths, times_sign(x, x.of(1)), slope, odd_tail("arctan", slope))
    return times_sign(y, angle)
