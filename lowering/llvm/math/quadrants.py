"""An angle as a whole number of quarter turns and a remainder of at most pi/4 either way.

A float can lie within 2**-61 of a multiple of pi/2, so the subtraction needs many more bits of pi
than a float holds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from npujit.lowering.llvm.conversions import cast
from npujit.lowering.llvm.math.coefficients import PI, TWO_OVER_PI, TWO_OVER_PI_BITS
from npujit.lowering.llvm.math.floats import at_least, nearest_whole, split
from npujit.lowering.llvm.math.pairs import Pair, exact_sum
from npujit.lowering.llvm.writer import Vec
from npujit.runtime.base.dtypes import FLOAT32, FLOAT64, INT32, INT64

_HUGE = 2.0**20  # below it, the count of quarter turns times 33 bits of pi/2 is exact
_WINDOW = 192  # bits of 2/pi that one huge angle is multiplied by
_PIECE = 44  # bits of that product that go into each of three floats


def reduced(angle: Vec) -> tuple[Vec, Pair]:
    """For an angle that is not negative. Only the count's last two bits mean anything."""
    x = cast(angle, FLOAT64)
    count = nearest_whole(x, 2 / math.pi)
    if angle.dtype == FLOAT32:
        first, second = split(PI / 2, 33)
        quick = [count.bits, count.value.mul_add(-second, count.value.mul_add(-first, x))]
    else:
        first, second, third, fourth = split(PI / 2, 33, 33, 33)
        rough = exact_sum(count.value.mul_add(-first, x), count.value * -second)
        fine = exact_sum(rough.high, count.value * -third)
        quick = [count.bits, fine.high, count.value.mul_add(-fourth, rough.low + fine.low)]
    is_huge = (angle > _HUGE) & (angle < math.inf)

    def exactly() -> list[Vec]:
        exact = _lane_by_lane(_reduced_huge, x, quick)
        return [is_huge.select(*choices) for choices in zip(exact, quick, strict=True)]

    turns, high, *low = x.writer.if_any(is_huge, exactly, quick)
    if angle.dtype == FLOAT64:
        return turns, Pair(high, *low)
    narrow = cast(high, FLOAT32)
    return cast(turns, INT32), Pair(narrow, cast(high - cast(narrow, FLOAT64), FLOAT32))


def _lane_by_lane(
    function: Callable[[Vec], Sequence[Vec]], x: Vec, like: Sequence[Vec]
) -> Sequence[Vec]:
    """A loop over a scalar function, so that a rare path is short however wide the vector is."""
    if x.lanes == 1:
        return function(x)[: len(like)]

    def step(state: list[Vec]) -> tuple[list[Vec], Vec]:
        lane, *results = state
        scalars = function(lane.like(f"extractelement {x}, {lane}", x.dtype))
        filled = [
            result.like(f"insertelement {result}, {scalar}, {lane}")
            for result, scalar in zip(results, scalars, strict=False)
        ]
        return [lane + 1, *filled], lane < x.lanes - 1

    return x.writer.do_while_any([x.writer.literal(0, INT64, 1), *like], step)[1:]


def _reduced_huge(x: Vec) -> list[Vec]:
    """Payne and Hanek's method, on one float64: the count, and the remainder in two parts.

    The mantissa is multiplied by a window of 2/pi. Bits before the window only add whole turns,
    and those after it are too small to matter. The product's top two bits are the count.
    """
    out, wide = x.writer, f"i{_WINDOW}"
    table = f"i{TWO_OVER_PI_BITS + _WINDOW} {TWO_OVER_PI}"
    out.definitions["two_over_pi"] = f"@two_over_pi = private constant {table}"

    bits = at_least(x, _HUGE).as_integer(signed=False)
    mantissa, exponent = bits & 2**52 - 1 | 2**52, (bits >> 52) - 1075
    skipped = (TWO_OVER_PI_BITS - (_WINDOW - 2)) - exponent
    # The window starts at a byte, and the mantissa is shifted to make up for that.
    address = out.let(f"getelementptr i8, ptr @two_over_pi, {(skipped + 7) >> 3}")
    window = out.let(f"load {wide}, ptr {address}, align 1")
    factor = out.let(f"zext {mantissa << (-skipped & 7)} to {wide}")
    product = out.let(f"mul {wide} {window}, {factor}")

    def field(start: int) -> Vec:
        """The 64 bits that follow the product's first `start`."""
        moved = out.let(f"lshr {wide} {product}, {_WINDOW - 64 - start}")
        return out.vec(f"trunc {wide} {moved} to i64", INT64, 1)

    # The first piece is signed: past half a quarter turn, it counts back from the next one.
    pieces = [field(2 + number * _PIECE) >> 64 - _PIECE for number in range(3)]
    first, second, third = (
        cast(piece & 2**_PIECE - 1 if number else piece, FLOAT64) * 2.0 ** (-_PIECE * (number + 1))
        for number, piece in enumerate(pieces)
    )
    rough = exact_sum(first, second)
    rest = exact_sum(rough.high, rough.low + third) * Pair.of(PI / 2, x)
    return [(field(0) + 2**61) >> 62, rest.high, rest.low]
