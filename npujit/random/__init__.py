"""Random numbers as pure functions of a key, with JAX's signatures. See docs/random.md."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from npujit.random import continuous, discrete, jax_methods, keys
from npujit.random.derived import (
    ball,
    beta,
    cauchy,
    chisquare,
    dirichlet,
    double_sided_maxwell,
    f,
    generalized_normal,
    geometric,
    laplace,
    logistic,
    lognormal,
    maxwell,
    multinomial,
    multivariate_normal,
    orthogonal,
    pareto,
    rademacher,
    rayleigh,
    t,
    triangular,
    wald,
    weibull_min,
)
from npujit.random.keys import split
from npujit.random.rejection import binomial, gamma, loggamma, poisson
from npujit.tracing.semantics import in_force

__all__ = [
    "PRNGKey", "ball", "bernoulli", "beta", "binomial", "bits", "categorical", "cauchy",
    "chisquare", "choice", "dirichlet", "double_sided_maxwell", "exponential", "f", "fold_in",
    "gamma", "generalized_normal", "geometric", "gumbel", "key", "laplace", "loggamma", "logistic",
    "lognormal", "maxwell", "multinomial", "multivariate_normal", "normal", "orthogonal", "pareto",
    "permutation", "poisson", "rademacher", "randint", "rayleigh", "split", "t", "triangular",
    "truncated_normal", "uniform", "wald", "weibull_min",
]  # fmt: skip

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _by_semantics(own: _Function) -> _Function:
    """npujit's own methods resolve more and check their parameters. JAX's give JAX's numbers."""
    as_jax = getattr(jax_methods, own.__name__)

    @functools.wraps(own)
    def draw(*args: Any, **kwargs: Any) -> Any:
        return (as_jax if in_force().is_jax else own)(*args, **kwargs)

    draw.__module__ = __name__  # Pickle finds it here.
    return cast(_Function, draw)


key = PRNGKey = _by_semantics(keys.key)
fold_in = _by_semantics(keys.fold_in)
exponential = _by_semantics(continuous.exponential)
gumbel = _by_semantics(continuous.gumbel)
normal = _by_semantics(continuous.normal)
truncated_normal = _by_semantics(continuous.truncated_normal)
uniform = _by_semantics(continuous.uniform)
bernoulli = _by_semantics(discrete.bernoulli)
bits = _by_semantics(discrete.bits)
categorical = _by_semantics(discrete.categorical)
choice = _by_semantics(discrete.choice)
permutation = _by_semantics(discrete.permutation)
randint = _by_semantics(discrete.randint)
