"""Numbers held as the sum of two floats, for the steps that need twice the precision."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from npujit.lowering.llvm.math.floats import mantissa_bits, split
from npujit.lowering.llvm.writer import Vec


@dataclass(frozen=True)
class Pair:
    high: Vec
    low: Vec

    @staticmethod
    def of(constant: Fraction, like: Vec) -> Pair:
        return Pair(*map(like.of, split(constant, mantissa_bits(like) + 1)))

    def plus_smaller(self, other: Pair) -> Pair:
        """`self` must be zero, or the larger in size."""
        total = exact_sum(self.high, other.high)
        return Pair(total.high, total.low + (self.low + other.low))

    def __mul__(self, other: Pair | Vec) -> Pair:
        factor = other.high if isinstance(other, Pair) else other
        product = exact_product(self.high, factor)
        low = self.low.mul_add(factor, product.low)
        return Pair(
            product.high, self.high.mul_add(other.low, low) if isinstance(other, Pair) else low
        )

    def rounded(self) -> Vec:
        return self.high + self.low


def exact_sum(larger: Vec, smaller: Vec) -> Pair:
    total = larger + smaller
    return Pair(total, (larger - total) + smaller)


def exact_product(a: Vec, b: Vec) -> Pair:
    product, cpu = a * b, a.writer.cpu
    if cpu.has("fma") or cpu.has("neon"):
        return Pair(product, a.call("fma", b, -product))
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return Pair(
        product, (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    )


def _halves(x: Vec) -> tuple[Vec, Vec]:
    """Veltkamp's split: the product of any two halves is exact."""
    spread = x * (2.0 ** (mantissa_bits(x) // 2 + 1) + 1)
    high = spread - (spread - x)
    return high, x - high
