"""The special functions of `jax.lax`. Arrays come in, and go out in their own float dtype.

The incomplete gamma and beta functions are here, since they loop until their terms are negligible.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from npujit import numpy as xp
from npujit.numpy import special
from npujit.runtime.base.dtypes import FLOAT64
from npujit.tracing.tensor import Tensor
from npujit.transforms import custom_jvp, jvp
from npujit.transforms.loops import while_loop

__all__ = [
    "bessel_i0e", "bessel_i1e", "betainc", "digamma", "erf_inv", "erfc", "igamma", "igammac",
    "lgamma", "polygamma", "random_gamma_grad", "zeta",
]  # fmt: skip

bessel_i0e, bessel_i1e, erfc, erf_inv = special.i0e, special.i1e, special.erfc, special.erfinv
lgamma, digamma = special.gammaln, special.digamma
polygamma, zeta = special.polygamma, special.zeta

_NEGLIGIBLE = 1e-15
_MOST_TERMS = 100_000  # The terms that are needed grow as the square root of the parameters.
_FEWEST_TERMS = 20  # A derivative goes on changing where the value's terms end early.


def _continued_fraction(term: Callable[[Any], tuple[Any, Any]], like: Tensor) -> Tensor:
    """Evaluates a0 / (b0 + a1 / (b1 + ...)) by Lentz's method. `term(n)` gives (an, bn)."""

    def step(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        n, value, upper, lower, _ = state
        a, b = term(n)
        upper, lower = b + a / upper, 1 / (b + a * lower)
        return n + 1, value * upper * lower, upper, lower, abs(upper * lower - 1)

    zero = xp.zeros((), FLOAT64)
    a, b = (xp.broadcast_to(x, like.shape) for x in term(zero))
    start = zero + 1, b, b, xp.zeros_like(b), xp.ones_like(b)
    denominator: Tensor = while_loop(_goes_on, step, start)[1]
    return a / denominator


def _goes_on(state: tuple[Tensor, ...]) -> Tensor:
    """The state starts with the count of terms, and ends with their last relative change."""
    count, change = state[0], state[-1]
    return (count < _FEWEST_TERMS) | ((count < _MOST_TERMS) & (change > _NEGLIGIBLE).any())


def _gamma_tail(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns whether `x` is in the lower tail, and that tail's probability or the upper one's."""
    is_lower = x < a + 1
    low, high = xp.where(is_lower, x, 0), xp.where(is_lower, 2 * a + 2, x)

    def add_term(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        n, total, term, _ = state
        term = term * low / (a + n)
        return n + 1, total + term, term, term / total

    series = while_loop(_goes_on, add_term, (xp.ones((), FLOAT64), 1 / a, 1 / a, 1 / a))[1]
    fraction = _continued_fraction(
        lambda n: (xp.where(n == 0, 1, n * (a - n)), high - a + (2 * n + 1)), x
    )
    density = xp.exp(a * xp.log(x) - x - special.gammaln(a))
    return is_lower, xp.where(x == math.inf, 0, density * xp.where(is_lower, series, fraction))


def _lower_gamma(a: Tensor, x: Tensor) -> Tensor:
    is_lower, tail = _gamma_tail(a, x)
    return xp.where(a < 0, math.nan, xp.where(is_lower, tail, 1 - tail))


def _upper_gamma(a: Tensor, x: Tensor) -> Tensor:
    is_lower, tail = _gamma_tail(a, x)
    return xp.where(a < 0, math.nan, xp.where(is_lower, 1 - tail, tail))


def _lower_beta(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    """The continued fraction converges quickly below the mean, so the rest is mirrored."""
    is_lower = x < (a + 1) / (a + b + 2)
    a, b, x = (xp.where(is_lower, *pair) for pair in [(a, b), (b, a), (x, 1 - x)])

    def term(n: Tensor) -> tuple[Tensor, Tensor]:
        m = n // 2
        factor = xp.where(n % 2 == 0, m * (b - m), -(a + m) * (a + b + m))
        return xp.where(n == 0, 1, factor * x / ((a + n - 1) * (a + n))), xp.ones_like(x)

    density = xp.exp(a * xp.log(x) + b * xp.log1p(-x) - special.betaln(a, b))
    tail = density * _continued_fraction(term, x) / a
    return xp.where((a < 0) | (b < 0), math.nan, xp.where(is_lower, tail, 1 - tail))


def _partial(formula: Callable[..., Tensor], operands: Any, place: int) -> Tensor:
    def along(x: Tensor) -> Tensor:
        return formula(*operands[:place], x, *operands[place + 1 :])

    slope: Tensor = jvp(along, [operands[place]], [xp.ones_like(operands[place])])[1]
    return slope


def _looping(name: str, formula: Callable[..., Tensor], *operands: Any) -> Tensor:
    """A `while_loop` cannot be run backwards, so each partial derivative is taken forwards."""
    function = custom_jvp(lambda arrays: formula(*arrays))

    @function.defjvp
    def rule(primals: Any, tangents: Any) -> tuple[Tensor, Any]:
        parts = (_partial(formula, primals[0], n) * t for n, t in enumerate(tangents[0]))
        return formula(*primals[0]), sum(parts)

    arrays = special.floats(name, *operands)
    result: Tensor = function([x.astype(FLOAT64) for x in arrays])
    return result.astype(arrays[0].dtype)


def igamma(a: Any, x: Any) -> Tensor:
    """Returns the regularised lower incomplete gamma function."""
    return _looping("igamma", _lower_gamma, a, x)


def igammac(a: Any, x: Any) -> Tensor:
    return _looping("igammac", _upper_gamma, a, x)


def betainc(a: Any, b: Any, x: Any) -> Tensor:
    return _looping("betainc", _lower_beta, a, b, x)


def random_gamma_grad(a: Any, x: Any) -> Tensor:
    """Returns how a gamma sample `x` moves with its shape `a`, while its quantile stays."""
    arrays = special.floats("random_gamma_grad", a, x)
    a, x = (each.astype(FLOAT64) for each in arrays)
    density = xp.exp((a - 1) * xp.log(x) - x - special.gammaln(a))
    return xp.where(x == 0, 0, -_partial(_lower_gamma, [a, x], 0) / density).astype(arrays[0].dtype)
