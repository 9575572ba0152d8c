"""Fits polynomials. Points come in, and the coefficients of least squares go out."""

from __future__ import annotations

from typing import Any

from npujit.numpy.calculus import vander
from npujit.numpy.creation import asarray, ones_like
from npujit.numpy.linalg.matrices import epsilon
from npujit.numpy.linalg.norms import norm
from npujit.numpy.linalg.solving import inv, lstsq
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.tracing.arguments import choice
from npujit.tracing.promotion import as_float
from npujit.tracing.tensor import implements

__all__ = ["polyfit"]


@implements()
def polyfit(
    x: Any,
    y: Any,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Any = None,
    cov: bool | str = False,
) -> Any:
    """The columns of the Vandermonde matrix are scaled to one length, for its condition's sake."""
    choice("polyfit", "cov", cov, [False, True, "unscaled"])
    x, y = asarray(as_float(x)), asarray(as_float(y))
    weights = ones_like(x) if w is None else asarray(w)
    if x.ndim != 1 or y.ndim > 2 or y.shape[:1] != x.shape or weights.shape != x.shape:
        raise ShapeError(
            "polyfit needs a vector x, and a row of y and a weight for each of its points. Their "
            f"shapes are {x.shape}, {y.shape} and {weights.shape}."
        )
    if deg < 0:
        raise ArgumentError(f"polyfit: deg must not be negative, and is {deg}.")
    rcond = len(x) * epsilon(x) if rcond is None else rcond
    powers = vander(x, deg + 1) * weights[:, None]
    lengths = norm(powers, axis=0)
    powers = powers / lengths
    solution, residuals, rank, values = lstsq(powers, (y.T * weights).T, rcond)
    coefficients = (solution.T / lengths).T
    if full:
        return coefficients, residuals, rank, values, asarray(rcond, x.real.dtype)
    if not cov:
        return coefficients
    unscaled = inv(powers.T @ powers) / (lengths[:, None] * lengths)
    if cov != "unscaled" and len(x) <= deg + 1:
        raise ArgumentError("polyfit needs more points than coefficients to scale a covariance.")
    covariance = unscaled[..., None] * (1 if cov == "unscaled" else residuals / (len(x) - deg - 1))
    return coefficients, covariance if y.ndim == 2 else covariance[..., 0]
