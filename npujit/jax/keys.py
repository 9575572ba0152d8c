"""Keeps typed keys whole. A function that moves elements comes in, and one for keys too goes out.

A key's two words lie on a hidden last axis, which no axis number, mask or index may reach. So each
word is moved alone, as an array of the keys' own shape.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from npujit import numpy as xp
from npujit import tree
from npujit.jax.types import KEY_DTYPE, KeyArray

_Function = Callable[..., Any]

# These are the functions of `jax.numpy` and `jax.lax` that compute nothing with their elements.
MOVING = frozenset([
    "append", "array", "array_split", "asarray", "atleast_1d", "atleast_2d", "broadcast",
    "broadcast_in_dim", "broadcast_to", "concat", "concatenate", "copy", "dynamic_index_in_dim",
    "dynamic_slice", "dynamic_slice_in_dim", "dynamic_update_index_in_dim", "dynamic_update_slice",
    "dynamic_update_slice_in_dim", "expand_dims", "flip", "hstack", "index_in_dim", "moveaxis",
    "permute_dims", "ravel", "repeat", "reshape", "rev", "roll", "select", "select_n", "slice",
    "slice_in_dim", "split", "squeeze", "stack", "swapaxes", "take", "take_along_axis", "tile",
    "transpose", "unstack", "vstack", "where", "zeros_like",
])  # fmt: skip


class _Words(NamedTuple):
    first: Any
    second: Any


def _replaced(kind: type, change: _Function, values: Any) -> Any:
    def is_one(x: Any) -> bool:
        return type(x) is kind

    return tree.map(lambda x: change(x) if is_one(x) else x, values, is_leaf=is_one)


def _key_of(words: Any) -> KeyArray:
    return KeyArray(xp.stack([*words], -1))


def _has_keys(x: Any) -> bool:
    """A list of arrays has keys everywhere or nowhere, so its first entry tells."""
    return type(x) is KeyArray or (type(x) in (list, tuple) and bool(x) and _has_keys(x[0]))


def _word_of(x: Any, number: int) -> Any:
    if x is KEY_DTYPE:
        return "uint32"
    return _replaced(KeyArray, lambda keys: keys.words[..., number], x) if _has_keys(x) else x


def moving_keys(function: _Function) -> _Function:
    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        if not any(map(_has_keys, (*args, *kwargs.values()))):
            return function(*args, **kwargs)
        moved = []
        for number in range(2):
            keywords = {name: _word_of(x, number) for name, x in kwargs.items()}
            moved.append(function(*[_word_of(x, number) for x in args], **keywords))
        return tree.map(lambda *words: _key_of(words), *moved)

    return wrapped


def mapping_keys(transform: _Function, function: _Function) -> _Function:
    """Returns `transform(function)`, for a transform that counts axes from the end."""

    def parted(values: Any) -> Any:
        return _replaced(KeyArray, lambda keys: _Words(*xp.unstack(keys.words, axis=-1)), values)

    def joined(values: Any) -> Any:
        return _replaced(_Words, _key_of, values)

    @transform
    @functools.wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        return parted(function(*joined(args), **joined(kwargs)))

    @functools.wraps(function, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return joined(mapped(*parted(args), **parted(kwargs)))

    return wrapped
