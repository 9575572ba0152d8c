"""`jax.scipy.optimize`. A function and a start come in, and BFGS finds a minimum near it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from npujit import lax, tree
from npujit import numpy as xp
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.arguments import choice
from npujit.tracing.promotion import as_float
from npujit.tracing.tensor import Tensor
from npujit.transforms import value_and_grad
from npujit.transforms.staging import staged

__all__ = ["OptimizeResults", "minimize"]

_DECREASE, _CURVATURE = 1e-4, 0.9  # These are the usual constants of Wolfe's conditions.
_CONVERGED, _OUT_OF_STEPS, _SEARCH_FAILED = 0, 1, 3  # JAX's codes for `status`


class OptimizeResults(NamedTuple):
    x: Tensor
    success: Any
    status: Any
    fun: Tensor
    jac: Tensor
    hess_inv: Tensor
    nfev: Any
    njev: Any
    nit: Any


def _line_search(
    evaluate: Callable[..., Any], at: OptimizeResults, direction: Tensor, most_trials: int
) -> Any:
    """Doubles or bisects the step's length until it meets Wolfe's conditions."""
    slope = at.jac @ direction
    rounding = 4 * xp.finfo(at.fun.dtype).eps * abs(at.fun)

    def trial(state: Any) -> Any:
        _, count, _, short, long = state
        length = xp.where(long < math.inf, (short + long) / 2, xp.maximum(2 * short, 1))
        x = at.x + length * direction
        value, gradient = evaluate(x)
        # Near a minimum, rounding hides the decrease, and only the slope shows an overshoot.
        is_lower = value <= at.fun + _DECREASE * length * slope + rounding
        is_lower &= gradient @ direction <= -_CURVATURE * slope
        is_found = is_lower & (gradient @ direction >= _CURVATURE * slope)
        bounds = xp.where(is_lower, length, short), xp.where(is_lower, long, length)
        return is_found, count + 1, (x, value, gradient), *bounds

    zero = xp.zeros_like(slope)
    start = False, 0, (at.x, at.fun, at.jac), zero, zero + math.inf
    return lax.while_loop(lambda state: ~state[0] & (state[1] < most_trials), trial, start)[:3]


def _bfgs(
    function: Callable[[Tensor], Any],
    x0: Tensor,
    maxiter: int | None = None,
    norm: Any = math.inf,
    gtol: float = 1e-5,
    line_search_maxiter: int = 40,
) -> OptimizeResults:
    evaluate, identity = value_and_grad(function), xp.eye(x0.size, dtype=x0.dtype)
    most_steps = 200 * x0.size if maxiter is None else maxiter

    def is_flat(gradient: Tensor) -> Any:
        return xp.linalg.norm(gradient, norm) < gtol

    def step(at: OptimizeResults) -> Any:
        search = _line_search(evaluate, at, -at.hess_inv @ at.jac, line_search_maxiter)
        is_found, trials, (x, value, gradient) = search
        moved, change = x - at.x, gradient - at.jac
        image, curvature = at.hess_inv @ change, moved @ change
        weighted = (1 + change @ image / curvature) * moved - image
        inverse = at.hess_inv + (xp.outer(weighted, moved) - xp.outer(moved, image)) / curvature
        count = at.nfev + trials
        failed = at._replace(status=_SEARCH_FAILED, nfev=count, njev=count)
        new = OptimizeResults(
            x, is_flat(gradient), at.status, value, gradient, inverse, count, count, at.nit + 1
        )
        return tree.map(lambda *pair: xp.where(is_found, *pair), new, failed)

    def goes_on(at: OptimizeResults) -> Any:
        return ~at.success & (at.status != _SEARCH_FAILED) & (at.nit < most_steps)

    value, gradient = evaluate(x0)
    start = OptimizeResults(
        x0, is_flat(gradient), _OUT_OF_STEPS, value, gradient, identity, 1, 1, 0
    )
    end: OptimizeResults = lax.while_loop(goes_on, step, start)
    return end._replace(status=xp.where(end.success, _CONVERGED, end.status))


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    choice("minimize", "method", method.upper(), ["BFGS"])
    if xp.ndim(x0) != 1:
        raise ShapeError(f"minimize starts from a vector, not from shape {xp.shape(x0)}.")
    settings = {**({} if tol is None else {"gtol": tol}), **(options or {})}

    def run(x0: Tensor) -> OptimizeResults:
        return _bfgs(lambda x: fun(x, *args), x0, **settings)

    found: OptimizeResults = staged("minimize", run, xp.asarray(as_float(x0)))
    return found
