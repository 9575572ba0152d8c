"""The tail of the normal distribution, where `1 - erf` has lost its digits.

A distance from the mean comes in, and the tail's probability over the density goes out.
"""

from __future__ import annotations

from npujit.tracing.tensor import Tensor


def mills_ratio(x: Tensor, terms: int) -> Tensor:
    """Evaluates Laplace's continued fraction, whose error is about exp(-2 * x * sqrt(terms))."""
    denominator = x
    for term in range(terms, 0, -1):
        denominator = x + term / denominator
    return 1 / denominator
