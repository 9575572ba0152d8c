"""Makes keys from integers and from other keys. A key is an ordinary array of two uint32."""

from __future__ import annotations

from typing import Any

from npujit import numpy as xp
from npujit.random.arguments import checked_shape, drawn
from npujit.random.threefry import Words, halves, threefry, words
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import INT64, TensorType
from npujit.runtime.base.errors import ArgumentTypeError, IntegerOverflowError
from npujit.tracing import promotion
from npujit.tracing.tensor import Tensor


def _integer_words(op: str, name: str, value: Any) -> Words:
    """Equal numbers give equal words, whatever their dtypes."""
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise IntegerOverflowError(
            f"random.{op}: {name} {value} does not fit in 64 bits. Pass {name} % 2**64."
        )
    x = promotion.operand(value)
    if x.shape or not dtypes.is_integer(x.dtype):
        found = TensorType(x.shape, x.dtype)
        way_out = "To take many at once, use vmap." if x.shape else "Convert it with int or astype."
        raise ArgumentTypeError(f"random.{op}: {name} must be one integer, not {found}. {way_out}")
    return halves(xp.astype(x, INT64))


def key(seed: Any) -> Tensor:
    """Returns the key for an integer, which may be traced."""
    return xp.stack(_integer_words("key", "seed", seed))


PRNGKey = key


def split(key: Any, num: int | tuple[int, ...] = 2) -> Tensor:
    """Returns `num` independent keys, to be used instead of `key`."""
    shape = checked_shape("split", num)
    return drawn("split", "RandomSplit", key, lambda key: xp.stack(words(key, shape), axis=-1))


def fold_in(key: Any, data: Any) -> Tensor:
    """Returns an independent key for each integer `data`, such as the number of a step."""
    counter = _integer_words("fold_in", "data", data)
    return drawn("fold_in", "RandomFoldIn", key, lambda key: xp.stack(threefry(key, counter)))
