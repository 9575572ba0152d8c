"""Distributions that are functions of other draws. A key comes in, and JAX's numbers go out."""

from __future__ import annotations

import math
from typing import Any

from npujit import lax, nn
from npujit import numpy as xp
from npujit.random.arguments import checked_shape
from npujit.random.jax_methods import bernoulli, default_dtype, exponential, normal, uniform
from npujit.random.keys import split
from npujit.random.rejection import binomial, gamma, loggamma
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import ShapeError
from npujit.tracing import promotion
from npujit.tracing.arguments import choice
from npujit.tracing.tensor import Tensor


def _parameters(op: str, shape: Any, dtype: Any, **given: Any) -> list[Tensor]:
    """Returns the parameters in the shape and the dtype of the draw."""
    shape = checked_shape(op, shape, **{name: xp.shape(x) for name, x in given.items()})
    dtype = default_dtype(op, dtype, "f")
    return [xp.broadcast_to(xp.asarray(x, dtype), shape) for x in given.values()]


def _limits(op: str, dtype: Any) -> Any:
    return xp.finfo(default_dtype(op, dtype, "f"))


def beta(key: Any, a: Any, b: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    pairs = zip(split(key), _parameters("beta", shape, dtype, a=a, b=b), strict=True)
    return nn.sigmoid(xp.subtract(*(loggamma(part, x, None, x.dtype) for part, x in pairs)))


def dirichlet(key: Any, alpha: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    """`shape` is that of the result without its last axis, which is `alpha`'s."""
    if not xp.shape(alpha):
        raise ShapeError("random.dirichlet needs a vector of concentrations, not a scalar.")
    *batch, classes = xp.shape(alpha)
    shape = checked_shape("dirichlet", shape, **{"each class of alpha": tuple(batch)})
    return nn.softmax(loggamma(key, alpha, (*shape, classes), dtype))


def multivariate_normal(
    key: Any, mean: Any, cov: Any, shape: Any = None, dtype: Any = None, method: str = "cholesky"
) -> Tensor:
    """For a covariance that is singular, `method` must be "eigh" or "svd"."""
    op = "multivariate_normal"
    choice(f"random.{op}", "method", method, ["cholesky", "eigh", "svd"])
    mean, cov = map(promotion.as_float, promotion.promoted(mean, cov))
    if mean.ndim == 0 or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ShapeError(
            f"random.{op} needs a mean (..., n) and a covariance (..., n, n), and got "
            f"{mean.shape} and {cov.shape}."
        )
    shape = checked_shape(op, shape, mean=mean.shape[:-1], cov=cov.shape[:-2])
    if method == "cholesky":
        factor = xp.linalg.cholesky(cov)
    else:
        values, vectors = xp.linalg.eigh(cov) if method == "eigh" else xp.linalg.svd(cov)[1::-1]
        factor = vectors * xp.sqrt(values)[..., None, :]
    noise = normal(key, (*shape, mean.shape[-1]), mean.dtype if dtype is None else dtype)
    return xp.add(xp.einsum("...ij,...j->...i", factor, noise), mean)


def orthogonal(
    key: Any, n: int, shape: Any = (), dtype: Any = None, m: int | None = None
) -> Tensor:
    """Draws n by m matrices with orthonormal rows or columns, all equally likely."""
    m = n if m is None else m
    tall = (*checked_shape("orthogonal", shape), max(n, m), min(n, m))
    q, r = xp.linalg.qr(normal(key, tall, dtype))
    matrices: Tensor = q * xp.sign(xp.diagonal(r, 0, -2, -1))[..., None, :]
    return matrices.mT if n < m else matrices


def multinomial(key: Any, n: Any, p: Any, *, shape: Any = None, dtype: Any = None) -> Tensor:
    """Draws how many of `n` trials fall in each class along the last axis of `p`."""
    n, p = map(promotion.as_float, promotion.promoted(n, p))
    weights = xp.moveaxis(xp.broadcast_to(p, p.shape if shape is None else shape), -1, 0)
    remaining = lax.cumsum(weights, reverse=True)
    shares = xp.clip(weights / xp.where(remaining == 0, 1, remaining), 0, 1)

    def step(left: Tensor, row: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        count = binomial(row[0], left, row[1], dtype=left.dtype)
        return left - count, count

    rows = split(key, shares.shape[0]), shares
    counts = lax.scan(step, xp.broadcast_to(n, shares.shape[1:]), rows)[1]
    return xp.asarray(xp.moveaxis(counts, 0, -1), dtype)


def chisquare(key: Any, df: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    (df,) = _parameters("chisquare", shape, dtype, df=df)
    return 2 * xp.exp(loggamma(key, df / 2, None, df.dtype))


def f(key: Any, dfnum: Any, dfden: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    degrees = _parameters("f", shape, dtype, dfden=dfden, dfnum=dfnum)
    pairs = zip(split(key), degrees, strict=True)
    below, above = (chisquare(part, df, None, df.dtype) / df for part, df in pairs)
    return above / below


def t(key: Any, df: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    (df,) = _parameters("t", shape, dtype, df=df)
    for_normal, for_gamma = split(key)
    scale = xp.sqrt(df / 2 / gamma(for_gamma, df / 2, None, df.dtype))
    return normal(for_normal, df.shape, df.dtype) * scale


def cauchy(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    return xp.tan(math.pi * (uniform(key, shape, dtype, _limits("cauchy", dtype).eps) - 0.5))


def laplace(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    u = uniform(key, shape, dtype, float(_limits("laplace", dtype).epsneg) - 1)
    return xp.sign(u) * xp.log1p(-abs(u))


def logistic(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    u = uniform(key, shape, dtype, _limits("logistic", dtype).tiny)
    return xp.log(u) - xp.log1p(-u)


def lognormal(key: Any, sigma: Any = 1.0, shape: Any = None, dtype: Any = None) -> Tensor:
    (sigma,) = _parameters("lognormal", shape, dtype, sigma=sigma)
    return xp.exp(normal(key, sigma.shape, sigma.dtype) * sigma)


def pareto(key: Any, b: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    (b,) = _parameters("pareto", shape, dtype, b=b)
    return xp.exp(exponential(key, b.shape, b.dtype) / b)


def rayleigh(key: Any, scale: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    (scale,) = _parameters("rayleigh", shape, dtype, scale=scale)
    return xp.multiply(xp.sqrt(-2 * xp.log(uniform(key, scale.shape, scale.dtype))), scale)


def weibull_min(
    key: Any, scale: Any, concentration: Any, shape: Any = (), dtype: Any = None
) -> Tensor:
    return xp.multiply(xp.power(exponential(key, shape, dtype), 1 / concentration), scale)


def wald(key: Any, mean: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    """Uses the method of Michael, Schucany and Haas (1976)."""
    (mean,) = _parameters("wald", shape, dtype, mean=mean)
    for_normal, for_uniform = split(key)
    y = mean * normal(for_normal, mean.shape, mean.dtype) ** 2
    root = mean + mean * y / 2 - mean / 2 * xp.sqrt(4 * y + y * y)
    is_smaller = uniform(for_uniform, mean.shape, mean.dtype) <= mean / (mean + root)
    return xp.where(is_smaller, root, mean * mean / root)


def triangular(
    key: Any, left: Any, mode: Any, right: Any, shape: Any = None, dtype: Any = None
) -> Tensor:
    left, mode, right = _parameters("triangular", shape, dtype, left=left, mode=mode, right=right)
    u, width = uniform(key, mode.shape, mode.dtype), right - left
    rising = left + xp.sqrt(u * width * (mode - left))
    falling = right - xp.sqrt((1 - u) * width * (right - mode))
    return xp.where(u < (mode - left) / width, rising, falling)


def geometric(key: Any, p: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    """Draws the number of trials up to and with the first success."""
    is_typed = not promotion.is_weak(p) and dtypes.is_float(xp.result_type(p))
    (p,) = _parameters("geometric", shape, p.dtype if is_typed else None, p=p)
    u = uniform(key, p.shape, p.dtype)
    failures = xp.floor(xp.log(xp.where(u == 0, 1, u)) / xp.log1p(-p))
    return (failures + 1).astype(default_dtype("geometric", dtype, "iu"))


def rademacher(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    """Draws -1 and 1."""
    dtype = default_dtype("rademacher", None, "iu") if dtype is None else dtype
    return xp.where(bernoulli(key, 0.5, shape), 1, -1).astype(dtype)


def maxwell(key: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    velocities = normal(key, (*checked_shape("maxwell", shape), 3), dtype)
    return xp.sqrt(xp.square(velocities).sum(-1))


def double_sided_maxwell(
    key: Any, loc: Any, scale: Any, shape: Any = (), dtype: Any = None
) -> Tensor:
    own = xp.broadcast_shapes(xp.shape(loc), xp.shape(scale))
    for_speed, for_sign = split(key)
    speed = maxwell(for_speed, (*(shape or own), *own), dtype)
    return xp.add(rademacher(for_sign, speed.shape, speed.dtype) * speed * scale, loc)


def generalized_normal(key: Any, p: Any, shape: Any = (), dtype: Any = None) -> Tensor:
    for_size, for_sign = split(key)
    size = gamma(for_size, 1 / p, shape, dtype)
    return rademacher(for_sign, shape, size.dtype) * xp.power(size, 1 / p)


def ball(key: Any, d: int, p: Any = 2, shape: Any = (), dtype: Any = None) -> Tensor:
    """Draws uniformly from the unit ball of the p-norm in `d` dimensions."""
    for_direction, for_radius = split(key)
    points = generalized_normal(for_direction, p, (*checked_shape("ball", shape), d), dtype)
    total = (abs(points) ** p).sum(-1) + exponential(for_radius, shape, dtype)
    return points / xp.power(total, 1 / p)[..., None]
