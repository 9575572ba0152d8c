"""The rules for random ops. Each gets a `key`, so its numbers are npujit's and not torch's.

They import `npujit.random` where they use it, since it is slow to load.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from npujit import numpy as xp
from npujit.importers.torch.ops.registry import op
from npujit.runtime.base.dtypes import BOOL, FLOAT32, DType, Shape
from npujit.tracing.tensor import Tensor

_random_op = functools.partial(op, draws=lambda args: True)


def _random() -> Any:
    from npujit import random

    return random


@_random_op("rand")
def rand(shape: Shape, *, dtype: DType, key: Tensor) -> Any:
    return _random().uniform(key, shape, dtype)


@_random_op("randn")
def randn(shape: Shape, *, dtype: DType, key: Tensor) -> Any:
    return _random().normal(key, shape, dtype)


@_random_op("rand_like uniform")
def uniform(x: Tensor, low: float = 0, high: float = 1, *, dtype: DType, key: Tensor) -> Any:
    return _random().uniform(key, x.shape, dtype, low, high)


@_random_op("randn_like normal_functional")
def normal(x: Tensor, mean: float = 0, deviation: float = 1, *, dtype: DType, key: Tensor) -> Any:
    return randn(x.shape, dtype=dtype, key=key) * deviation + mean


@_random_op("randint randint.low")
def randint(*args: Any, key: Tensor) -> Any:
    low, high, shape = (0, *args)[-3:]
    return _random().randint(key, shape, low, high)


@_random_op("randperm")
def permutation(count: int, *, key: Tensor) -> Any:
    return _random().permutation(key, count)


@_random_op("bernoulli bernoulli.p bernoulli.Tensor")
def bernoulli(x: Tensor, p: Any = None, *, key: Tensor) -> Any:
    return rand(x.shape, dtype=FLOAT32, key=key) < (x if p is None else p)


@op("native_dropout", draws=lambda args: args[2] is not False)
def dropout(x: Tensor, p: float, train: bool | None, key: Tensor | None = None) -> Sequence[Tensor]:
    if key is None:
        return x, xp.ones(x.shape, BOOL)
    is_kept = bernoulli(x, 1 - p, key=key)
    return x * is_kept * (0 if p == 1 else 1 / (1 - p)), is_kept
