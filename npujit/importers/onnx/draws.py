"""Makes the draw, from which a model's random ops derive their keys.

A draw is an input of the program, so that no call repeats another. It is two int64: the entropy,
which a node with a `seed` ignores, and the number of the call.
"""

from __future__ import annotations

import itertools
import os

import numpy as np

from npujit.runtime.base.dtypes import INT64, NDArray, TensorType

DRAW = TensorType((2,), INT64)


def draw(entropy: int, call: int) -> NDArray:
    return np.array([entropy, call], INT64)


def fresh_entropy() -> int:
    """Returns 63 bits from the system, so forked processes and copies of a model differ."""
    return int.from_bytes(os.urandom(8)) >> 1


class Draws:
    """Gives each call of one loaded model its draw."""

    def __init__(self) -> None:
        self._calls = itertools.count()

    def next(self) -> NDArray:
        return draw(fresh_entropy(), next(self._calls))
