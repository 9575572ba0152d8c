"""The rules for random ops. Each gets a `key`, so its numbers are npujit's and not torch's.

They import `npujit.random` where they use it, since it is slow to load.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from npujit import numpy as xp
from npujit.importers.torch.ops.registry import checked, op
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


@_random_op("randint_like randint_like.low_dtype")
def randint_like(x: Tensor, *bounds: int, key: Tensor) -> Any:
    return randint(*bounds, x.shape, key=key)


@_random_op("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor normal.float_float")
def normal_around(
    mean: Any, deviation: Any, shape: Shape = (), *, dtype: DType, key: Tensor
) -> Any:
    if isinstance(deviation, Tensor):
        deviation = checked(deviation, deviation >= 0)
    shape = xp.broadcast_shapes(xp.shape(mean), xp.shape(deviation), shape)
    return randn(shape, dtype=dtype, key=key) * deviation + mean


@_random_op("multinomial")
def multinomial(weights: Tensor, count: int, replacement: bool, *, key: Tensor) -> Tensor:
    """Adding Gumbel noise to the logarithms puts the categories in the order of their draws."""
    is_valid = xp.isfinite(weights) & (weights >= 0) & xp.any(weights > 0, -1, keepdims=True)
    logits = xp.log(checked(weights, is_valid))
    if replacement:
        noise = _random().gumbel(key, (*logits.shape[:-1], count, logits.shape[-1]))
        return xp.argmax(logits[..., None, :] + noise, -1)
    noise = _random().gumbel(key, logits.shape)
    return xp.argsort(logits + noise, -1, descending=True)[..., :count]


@_random_op("randperm")
def permutation(count: int, *, key: Tensor) -> Any:
    return _random().permutation(key, count)


@_random_op("bernoulli bernoulli.p bernoulli.Tensor")
def bernoulli(x: Tensor, p: Any = None, *, key: Tensor) -> Any:
    p = x if p is None else p
    if isinstance(p, Tensor):  # torch has checked a number.
        p = checked(p, (p >= 0) & (p <= 1))
    return rand(x.shape, dtype=FLOAT32, key=key) < p


@op("native_dropout", draws=lambda args: args[2] is not False)
def dropout(x: Tensor, p: float, train: bool | None, key: Tensor | None = None) -> Sequence[Tensor]:
    if key is None:
        return x, xp.ones(x.shape, BOOL)
    is_kept = bernoulli(x, 1 - p, key=key)
    return x * is_kept * (0 if p == 1 else 1 / (1 - p)), is_kept


@op("rrelu_with_noise_functional", draws=lambda args: bool(args[4]))
def random_leaky_relu(
    x: Tensor, noise: Tensor, low: float, high: float, training: bool, key: Tensor | None = None
) -> Sequence[Tensor]:
    slopes = (low + high) / 2 if key is None else uniform(x, low, high, dtype=x.dtype, key=key)
    factors = xp.where(x > 0, xp.ones_like(x), slopes)
    return x * factors, factors
