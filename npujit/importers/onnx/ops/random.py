"""The rules for random ops. Each gets a `key`, which the importer makes for each call and step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.importers.onnx import element_types
from npujit.importers.onnx.ops.registry import exact_op, number, op
from npujit.runtime.base.dtypes import FLOAT32, NDArray
from npujit.tracing.tensor import Tensor


@op("RandomNormal")
def normal(*, shape: Sequence[int], dtype: int, mean: float, scale: float, key: Tensor) -> Tensor:
    from npujit import random

    standard = random.normal(key, tuple(shape), element_types.dtype(dtype))
    return standard * scale + mean


@op("RandomUniform")
def uniform(*, shape: Sequence[int], dtype: int, low: float, high: float, key: Tensor) -> Tensor:
    from npujit import random

    return random.uniform(key, tuple(shape), element_types.dtype(dtype), low, high)


@exact_op("RandomNormalLike")
def normal_like(x: Tensor, *, dtype: int = 0, key: Tensor, **attributes: Any) -> Tensor:
    dtype = dtype or element_types.code(x.dtype)
    return normal(shape=x.shape, dtype=dtype, key=key, **attributes)


@exact_op("RandomUniformLike")
def uniform_like(x: Tensor, *, dtype: int = 0, key: Tensor, **attributes: Any) -> Tensor:
    dtype = dtype or element_types.code(x.dtype)
    return uniform(shape=x.shape, dtype=dtype, key=key, **attributes)


@exact_op("Bernoulli")
def bernoulli(p: Tensor, *, dtype: int = 0, key: Tensor) -> Tensor:
    """This has a rule, since ONNX's function body wrongly gives 1 with probability 1 - p."""
    from npujit.random.discrete import is_true_with_probability

    is_one = is_true_with_probability(key, p.shape, p)
    return is_one.astype(element_types.dtype(dtype) if dtype else p.dtype)


@op("Multinomial")
def multinomial(logits: Tensor, *, dtype: int, sample_size: int, key: Tensor) -> Tensor:
    from npujit import random

    classes = random.categorical(key, logits, shape=(sample_size, logits.shape[0]))
    return classes.T.astype(element_types.dtype(dtype))


@exact_op("Dropout", static=["training_mode"])
def dropout(
    x: Tensor,
    ratio: Any = None,
    training_mode: NDArray | None = None,
    *,
    key: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    if training_mode is None or not number(training_mode):
        return x, xp.broadcast_to(np.True_, x.shape)
    from npujit import random

    ratio = 0.5 if ratio is None else ratio
    is_kept = random.uniform(key, x.shape, FLOAT32) >= ratio
    return xp.where(is_kept, x / (1 - ratio), 0), is_kept
