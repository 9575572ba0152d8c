"""`jax.scipy.stats`. Each distribution is an object whose attributes are its module's names."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from npujit import lax, nn
from npujit import numpy as xp
from npujit.numpy.special import (
    betaln,
    floats,
    gammaln,
    log_ndtr,
    logit,
    ndtr,
    ndtri,
    xlog1py,
    xlogy,
)
from npujit.runtime.base.errors import ArgumentTypeError
from npujit.tracing.promotion import as_float, promoted
from npujit.tracing.tensor import Tensor

_Formula = Callable[..., Tensor]
_LOG_TAU = math.log(math.tau)


def _exponentiated(logarithm: _Formula) -> _Formula:
    return lambda *args, **kwargs: xp.exp(logarithm(*args, **kwargs))


def _bound(names: list[str], args: Any, kwargs: Any) -> dict[str, Tensor]:
    """Returns the arguments by name, as floats of one shape. The first may also be named q or p."""
    first = {names[0]: kwargs.pop("q")} if "q" in kwargs else {}
    defaults = {name: x for name, x in [("loc", 0), ("scale", 1)] if name in names}
    given = defaults | dict(zip(names, args, strict=False)) | first | kwargs
    if len(args) > len(names) or given.keys() != set(names):
        raise ArgumentTypeError(f"This distribution's functions take ({', '.join(names)}).")
    return dict(zip(given, floats("stats", *given.values()), strict=True))


def _continuous(shapes: str, log_density: _Formula, **others: _Formula) -> SimpleNamespace:
    """The formulas are those for `loc=0` and `scale=1`, and take the parameters in `shapes`."""

    def located(name: str, formula: _Formula) -> _Formula:
        def function(*args: Any, **kwargs: Any) -> Tensor:
            given = _bound(["x", *shapes.split(), "loc", "scale"], args, kwargs)
            x, loc, scale = (given.pop(each) for each in ("x", "loc", "scale"))
            if name in ("ppf", "isf"):
                return formula(x, **given) * scale + loc
            y = formula((x - loc) / scale, **given)
            return y - xp.log(scale) if name == "logpdf" else y

        return function

    functions = {name: located(name, f) for name, f in {"logpdf": log_density, **others}.items()}
    return SimpleNamespace(pdf=_exponentiated(functions["logpdf"]), **functions)


def _discrete(shapes: str, log_mass: _Formula, **others: _Formula) -> SimpleNamespace:
    def located(formula: _Formula) -> _Formula:
        def function(*args: Any, **kwargs: Any) -> Tensor:
            given = _bound(["k", *shapes.split(), "loc"], args, kwargs)
            return formula(given.pop("k") - given.pop("loc"), **given)

        return function

    functions = {name: located(f) for name, f in {"logpmf": log_mass, **others}.items()}
    return SimpleNamespace(pmf=_exponentiated(functions["logpmf"]), **functions)


def _within(z: Tensor, highest: Any, logarithm: Tensor) -> Tensor:
    """The support runs from 0 to `highest`."""
    return xp.where((z < 0) | (z > highest), -math.inf, logarithm)


def _gamma(z: Tensor, a: Tensor) -> Tensor:
    return _within(z, math.inf, xlogy(a - 1, z) - z - gammaln(a))


def _t(z: Tensor, df: Tensor) -> Tensor:
    return -(df + 1) / 2 * xp.log1p(z * z / df) - betaln(df / 2, 0.5) - xp.log(df) / 2


def _binomial(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return _within(k, n, ways + xlogy(k, p) + xlog1py(n - k, -p))


def _poisson(k: Tensor, mu: Tensor) -> Tensor:
    is_count = (k >= 0) & (k == xp.floor(k))
    return xp.where(is_count, xlogy(k, mu) - gammaln(k + 1) - mu, -math.inf)


norm = _continuous(
    "",
    lambda z: -(z * z + _LOG_TAU) / 2,
    cdf=ndtr,
    logcdf=log_ndtr,
    sf=lambda z: ndtr(-z),
    logsf=lambda z: log_ndtr(-z),
    ppf=ndtri,
    isf=lambda q: -ndtri(q),
)
uniform = _continuous(
    "",
    lambda z: _within(z, 1, xp.zeros_like(z)),
    cdf=lambda z: xp.clip(z, 0, 1),
    ppf=lambda q: xp.where((q < 0) | (q > 1), math.nan, q),
)
expon = _continuous(
    "",
    lambda z: _within(z, math.inf, -z),
    cdf=lambda z: -xp.expm1(-nn.relu(z)),
    sf=lambda z: xp.exp(-nn.relu(z)),
    ppf=lambda q: xp.where(q < 0, math.nan, -xp.log1p(-q)),
)
laplace = _continuous(
    "",
    lambda z: -abs(z) - math.log(2),
    cdf=lambda z: xp.where(z < 0, xp.exp(z), 2 - xp.exp(-z)) / 2,
)
logistic = _continuous(
    "",
    lambda z: -2 * xp.logaddexp(z / 2, -z / 2),
    cdf=nn.sigmoid,
    sf=lambda z: nn.sigmoid(-z),
    ppf=logit,
)
cauchy = _continuous(
    "",
    lambda z: -xp.log1p(z * z) - math.log(math.pi),
    cdf=lambda z: xp.arctan(z) / math.pi + 0.5,
    ppf=lambda q: xp.tan(math.pi * (q - 0.5)),
)
gamma = _continuous(
    "a",
    _gamma,
    cdf=lambda z, a: lax.igamma(a, nn.relu(z)),
    sf=lambda z, a: lax.igammac(a, nn.relu(z)),
)
chi2 = _continuous(
    "df",
    lambda z, df: _gamma(z / 2, df / 2) - math.log(2),
    cdf=lambda z, df: lax.igamma(df / 2, nn.relu(z) / 2),
    sf=lambda z, df: lax.igammac(df / 2, nn.relu(z) / 2),
)
beta = _continuous(
    "a b",
    lambda z, a, b: _within(z, 1, xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b)),
    cdf=lambda z, a, b: lax.betainc(a, b, xp.clip(z, 0, 1)),
)
t = _continuous("df", _t)
bernoulli = _discrete("p", lambda k, p: _within(k, 1, xlogy(k, p) + xlog1py(1 - k, -p)))
binom = _discrete("n p", _binomial)
poisson = _discrete(
    "mu", _poisson, cdf=lambda k, mu: xp.where(k < 0, 0, lax.igammac(xp.floor(k) + 1, mu))
)


def _dirichlet(x: Any, alpha: Any) -> Tensor:
    """The classes lie along the first axis of `x`, which may leave out the last of them."""
    x, alpha = map(xp.asarray, map(as_float, promoted(x, alpha)))
    if len(x) == len(alpha) - 1:
        x = xp.concatenate([x, 1 - x.sum(0, keepdims=True)])
    logarithm = xlogy(alpha - 1, xp.moveaxis(x, 0, -1)).sum(-1)
    is_on_simplex = (x > 0).all(0) & (abs(x.sum(0) - 1) < 1e-6)
    return xp.where(
        is_on_simplex, logarithm + gammaln(alpha.sum()) - gammaln(alpha).sum(), -math.inf
    )


def _multivariate_normal(x: Any, mean: Any, cov: Any) -> Tensor:
    x, mean, cov = map(xp.asarray, map(as_float, promoted(x, mean, cov)))
    if cov.ndim == 0:
        each: Tensor = norm.logpdf(x, mean, xp.sqrt(cov))
        return each.sum(-1) if mean.ndim else each
    factor = xp.linalg.cholesky(cov)
    z = xp.einsum("...ij,...j->...i", xp.linalg.inv(factor), x - mean)
    return -(z * z + _LOG_TAU).sum(-1) / 2 - xp.log(xp.diagonal(factor, 0, -2, -1)).sum(-1)


dirichlet = SimpleNamespace(logpdf=_dirichlet, pdf=_exponentiated(_dirichlet))
multivariate_normal = SimpleNamespace(
    logpdf=_multivariate_normal, pdf=_exponentiated(_multivariate_normal)
)
