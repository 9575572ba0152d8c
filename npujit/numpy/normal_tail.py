"""The tail of the normal distribution, where `1 - erf` has lost its digits.

A distance from the mean comes in, and the tail's probability over the density goes out.
"""

from __future__ import annotations

from npujit.tracing.tensor import Tensor


def mills_ratio(x: Tensor, terms: int) -> Tensor:
    """Evaluates Laplace's continued fraction, whose error is about exp(-2 * x * sqrt(terms)).

    With t = 1 / x**2 it is (1 / x) / (1 + t / (1 + 2 * t / (1 + ...))). Each level is kept as a
    numerator and a denominator, which spares a division for each term.
    """
    inverse = 1 / x
    t = inverse * inverse
    numerator = 1 + terms * t
    denominator: Tensor | int = 1
    for term in range(terms - 1, 0, -1):
        numerator, denominator = numerator + term * t * denominator, numerator
    return inverse * denominator / numerator
