"""What a model's random ops draw from. It is an input of the program, so no call repeats another.

A draw is two int64: the entropy, which a node with a `seed` ignores, and the number of the call.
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
    """It comes from the system, so forked processes and copies of a model do not share it."""
    return int.from_bytes(os.urandom(8)) >> 1


class Draws:
    """The draws of one loaded model's calls."""

    def __init__(self) -> None:
        self._calls = itertools.count()

    def next(self) -> NDArray:
        return draw(fresh_entropy(), next(self._calls))
