"""Functions of integers. They work on magnitudes, which are unsigned so that the lowest has one."""

from __future__ import annotations

import math

import numpy as np

from npujit.numpy.selection import where
from npujit.numpy.ufuncs import composite
from npujit.runtime.base import dtypes
from npujit.tracing.tensor import Tensor

__all__ = ["bitwise_count", "gcd", "lcm"]

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def _magnitude(x: Tensor) -> Tensor:
    return abs(x).astype(dtypes.integer(8 * x.itemsize, signed=False))


@composite("Gcd")
def gcd(a: Tensor, b: Tensor) -> Tensor:
    """Euclid's algorithm, for as many steps as Fibonacci numbers need. `x % 0` is 0."""
    x, y = _magnitude(a), _magnitude(b)
    for _ in range(math.ceil(math.log(256**a.itemsize, _GOLDEN_RATIO)) + 1):
        x, y = where(y == 0, x, y), x % y
    return x.astype(a.dtype)


@composite("Lcm")
def lcm(a: Tensor, b: Tensor) -> Tensor:
    x, y = _magnitude(a), _magnitude(b)
    return (x // gcd(x, y) * y).astype(a.dtype)


@composite("PopulationCount")
def bitwise_count(x: Tensor) -> Tensor:
    """Adds up the bits in pairs, in fours and in bytes. A product then adds up the bytes."""
    n = _magnitude(x)
    ones = (1 << 8 * x.itemsize) // 255  # a 1 in each byte
    n = n - (n >> 1 & 0x55 * ones)
    n = (n & 0x33 * ones) + (n >> 2 & 0x33 * ones)
    n = (n + (n >> 4)) & 0x0F * ones
    return (n * ones >> 8 * (x.itemsize - 1)).astype(np.uint8)
