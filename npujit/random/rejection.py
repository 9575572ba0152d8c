"""Distributions that draw until a candidate is accepted. A key comes in, and JAX's numbers go out.

Parameters that describe no distribution end the loops at once, and give NaN or -1 as in JAX.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from npujit import lax
from npujit import numpy as xp
from npujit.random.arguments import checked_shape
from npujit.random.jax_methods import default_dtype, exponential, normal, uniform
from npujit.random.keys import split
from npujit.runtime.base.dtypes import FLOAT32
from npujit.tracing import promotion
from npujit.tracing.tensor import Tensor
from npujit.transforms import custom_jvp, vmap

_State = tuple[Tensor, ...]
_SMALL_MEAN = 10  # Below it, counting events is quicker than rejection.


def _one_gamma(key: Tensor, alpha: Tensor, *, is_log: bool) -> Tensor:
    """Uses the method of Marsaglia and Tsang (2000). A shape below 1 is raised, and made up for."""
    dtype, one = alpha.dtype, xp.ones_like(alpha)
    d = xp.where(alpha >= 1, alpha, alpha + 1) - 1 / 3
    c = (1 / 3) / xp.sqrt(d)

    def new_normal(state: _State) -> _State:
        key, part = split(state[0])
        return key, normal(part, (), dtype)

    def candidate(state: _State) -> _State:
        key, for_normal, for_uniform = split(state[0], 3)
        start = new_normal((for_normal,))
        _, x = lax.while_loop(lambda state: 1 + state[1] * c <= 0, new_normal, start)
        v = 1 + x * c
        square, cube, u = x * x, v * v * v, uniform(for_uniform, (), dtype)
        misses_squeeze = u >= 1 - 0.0331 * (square * square)
        is_rejected = xp.log(u) >= square / 2 + d * (1 - cube + xp.log(cube))
        return key, cube, misses_squeeze & is_rejected

    key, for_boost = split(key)
    cube: Tensor = lax.while_loop(lambda state: state[2], candidate, (key, one, one == 1))[1]
    if not is_log:
        boost = (1 - uniform(for_boost, (), dtype)) ** (1 / alpha)
        return d * cube * xp.where(alpha >= 1, 1, boost)
    logarithm = -exponential(for_boost, (), dtype)
    boost = xp.where((alpha >= 1) | (logarithm == 0), 0, logarithm / alpha)
    return xp.log(d) + xp.log(cube) + boost


def _gamma(op: str, key: Any, a: Any, shape: Any, dtype: Any, *, is_log: bool) -> Tensor:
    shape = checked_shape(op, shape, a=xp.shape(a))
    alphas = xp.broadcast_to(xp.asarray(a, default_dtype(op, dtype, "f")), shape).ravel()
    draw = custom_jvp(lambda *xs: vmap(functools.partial(_one_gamma, is_log=is_log))(*xs))

    @draw.defjvp
    def rule(primals: _State, tangents: _State) -> _State:
        sample = draw(*primals)
        x = xp.maximum(xp.exp(sample), xp.finfo(sample.dtype).tiny) if is_log else sample
        slope = lax.random_gamma_grad(primals[1], x)
        return sample, (slope / x if is_log else slope) * tangents[1]

    samples: Tensor = draw(split(key, alphas.size), alphas)
    return samples.reshape(shape)


def gamma(key: Any, a: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    """Draws from the gamma distribution with shape `a` and scale 1. It has a gradient in `a`."""
    return _gamma("gamma", key, a, shape, dtype, is_log=False)


def loggamma(key: Any, a: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    """Draws the logarithm of `gamma`, which does not underflow for a small `a`."""
    return _gamma("loggamma", key, a, shape, dtype, is_log=True)


def _events_within(
    key: Any, limit: Tensor, wait: Callable[[Tensor], _State], is_closed: bool
) -> Any:
    """Counts how many waiting times fit in `limit`. `wait(key)` gives the next key and times."""

    def fits(state: _State) -> Tensor:
        return state[2] <= limit if is_closed else state[2] < limit

    def step(state: _State) -> _State:
        key, time = wait(state[0])
        return key, state[1] + fits(state), state[2] + time

    start = promotion.operand(key), xp.full_like(limit, -1), xp.zeros_like(limit)
    return lax.while_loop(lambda state: fits(state).any(), step, start)[1]


def _until_all_accepted(key: Any, like: Tensor, propose: Callable[..., _State]) -> Any:
    """`propose(u, v)` gives candidates and which are accepted. An element keeps its last one."""

    def step(state: _State) -> _State:
        key, first, second = split(state[0], 3)
        u, v = (uniform(part, like.shape, like.dtype) for part in (first, second))
        count, is_accepted = propose(u - 0.5, v)
        return key, xp.where(is_accepted, count, state[1]), state[2] | is_accepted

    start = promotion.operand(key), xp.zeros_like(like), xp.zeros_like(like, bool)
    return lax.while_loop(lambda state: ~state[2].all(), step, start)[1]


def poisson(key: Any, lam: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    """Draws counts with mean `lam`, by Knuth's method or Hörmann's transformed rejection (1993)."""
    shape = checked_shape("poisson", shape, lam=xp.shape(lam))
    mean = lax.stop_gradient(xp.broadcast_to(xp.asarray(lam, FLOAT32), shape))
    is_large = mean >= _SMALL_MEAN
    large = xp.where(is_large, mean, 1e5)
    b = 0.931 + 2.53 * xp.sqrt(large)
    a = -0.059 + 0.02483 * b

    def wait(key: Tensor) -> _State:
        key, part = split(key)
        return key, -xp.log(uniform(part, shape, FLOAT32))

    def propose(u: Tensor, v: Tensor) -> _State:
        edge = 0.5 - abs(u)
        k = xp.floor((2 * a / edge + b) * u + large + 0.43)
        is_sure = (edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        is_hopeless = (k < 0) | ((edge < 0.013) & (v > edge))
        height = xp.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b))
        is_under = height <= -large + k * xp.log(large) - lax.lgamma(k + 1)
        return k, is_sure | (is_under & ~is_hopeless)

    few = _events_within(key, xp.where(is_large, 0, mean), wait, is_closed=False)
    counts = xp.where(is_large, _until_all_accepted(key, large, propose), few)
    return xp.where(mean == 0, 0, counts).astype(default_dtype("poisson", dtype, "iu"))


def binomial(key: Any, n: Any, p: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    """Draws the successes in `n` trials, as floats, by their gaps or by Hörmann's BTRS (1993)."""
    shape = checked_shape("binomial", shape, n=xp.shape(n), p=xp.shape(p))
    chance = xp.broadcast_to(xp.asarray(p, xp.result_type(p, FLOAT32)), shape)
    trials = xp.floor(xp.broadcast_to(xp.asarray(n, chance.dtype), shape))
    chance, trials = lax.stop_gradient((chance, trials))
    is_valid = (chance >= 0) & (chance <= 1) & (trials >= 0) & (trials < math.inf)
    rarer = xp.where(is_valid, xp.minimum(chance, 1 - chance), 0.01)
    is_large = is_valid & (trials * rarer > _SMALL_MEAN)
    count, q = xp.where(is_large, trials, 1e4), xp.where(is_large, rarer, 0.5)
    spread = xp.sqrt(count * q * (1 - q))
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * q

    def wait(key: Tensor) -> _State:
        part, key = split(key)
        return key, xp.ceil(xp.log(uniform(part, shape, q.dtype)) / xp.log1p(-rarer))

    def log_mass(k: Tensor) -> Tensor:
        k, total, odds = (x.astype(float) for x in (k, count, q / (1 - q)))
        return k * xp.log(odds) - lax.lgamma(k + 1) - lax.lgamma(total - k + 1)

    def propose(u: Tensor, v: Tensor) -> _State:
        edge = 0.5 - abs(u)
        k = xp.floor((2 * a / edge + b) * u + (count * q + 0.5))
        is_sure = (edge >= 0.07) & (v <= 0.92 - 4.2 / b)
        height = xp.log(v * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b))
        is_under = height <= log_mass(k) - log_mass(xp.floor((count + 1) * q))
        return k, is_sure | (is_under & (k >= 0) & (k <= count))

    few = _events_within(key, xp.where(is_valid & ~is_large, trials, 0), wait, is_closed=True)
    rare = xp.where(is_large, _until_all_accepted(key, count, propose), few)
    successes = xp.where(is_valid, xp.where(chance < 0.5, rare, trials - rare), math.nan)
    return successes.astype(default_dtype("binomial", dtype, "f"))
