"""The functions of `jax.random` that make keys. A typed key comes in, and typed keys go out."""

from __future__ import annotations

from typing import Any

from npujit import numpy as xp
from npujit import random
from npujit.jax.types import KeyArray
from npujit.tracing.arguments import choice

__all__ = ["PRNGKey", "clone", "fold_in", "key", "key_data", "key_impl", "split", "wrap_key_data"]

_GENERATOR = "threefry2x32"


def PRNGKey(seed: Any, *, impl: str | None = None) -> Any:
    return key(seed, impl=impl).words


def key(seed: Any, *, impl: str | None = None) -> KeyArray:
    return wrap_key_data(random.key(seed), impl=impl)


def wrap_key_data(key_bits_array: Any, *, impl: str | None = None) -> KeyArray:
    choice("random.key", "impl", impl, [None, _GENERATOR])
    return KeyArray(xp.asarray(key_bits_array))


def key_data(keys: Any) -> Any:
    return xp.asarray(keys)


def key_impl(keys: Any) -> str:
    return _GENERATOR


def _typed_like(key: Any, words: Any) -> Any:
    return KeyArray(words) if isinstance(key, KeyArray) else words


def split(key: Any, num: Any = 2) -> Any:
    return _typed_like(key, random.split(key, num))


def fold_in(key: Any, data: Any) -> Any:
    return _typed_like(key, random.fold_in(key, data))


def clone(key: Any) -> Any:
    return key
