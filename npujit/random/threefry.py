"""Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011), and raw draws from it.

It is a keyed hash of a counter, so every element is computed on its own, in any order and on any
thread. It takes only additions, shifts and xors, which every vector unit has.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from npujit import numpy as xp
from npujit.numpy.creation import device_of
from npujit.runtime.base.dtypes import Shape
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace_context import active_trace

Words: TypeAlias = tuple[Tensor, Tensor]  # both uint32

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_INJECTIONS = 5  # of the key, one after every four rounds


def threefry(key: Tensor, counter: Words) -> Words:
    if active_trace.get() is not None:
        return _rounds(key, counter)
    # Eager ops run on NumPy in any case, and a hundred of them are much quicker without dispatch.
    with np.errstate(over="ignore"):
        a, b = _rounds(np.asarray(key), [np.asarray(word) for word in counter])
    device = device_of(key)
    return xp.asarray(a, device=device), xp.asarray(b, device=device)


def _rounds(key: Any, counter: Any) -> Words:
    schedule = [key[0], key[1]]
    schedule.append(schedule[0] ^ schedule[1] ^ _PARITY)
    a, b = counter[0] + schedule[0], counter[1] + schedule[1]
    for number in range(1, _INJECTIONS + 1):
        for rotation in _ROTATIONS[(number - 1) % 2]:
            a = a + b
            b = (b << rotation | b >> 32 - rotation) ^ a
        a = a + schedule[number % 3]
        b = b + (schedule[(number + 1) % 3] + number)
    return a, b


def halves(x: Tensor) -> Words:
    """Returns the high and the low word of 64-bit integers."""
    return (x >> 32).astype(np.uint32), x.astype(np.uint32)


def words(key: Tensor, shape: Shape) -> Words:
    """Returns two random words for each element, whose counter is its row-major position."""
    return threefry(key, halves(xp.arange(math.prod(shape)).reshape(shape)))


def random_bits(key: Tensor, shape: Shape, width: int) -> Tensor:
    """Returns uint64 for a width of 64, and otherwise uint32."""
    a, b = words(key, shape)
    return a.astype(np.uint64) << 32 | b.astype(np.uint64) if width == 64 else a ^ b
