"""`jax.scipy.sparse.linalg`. A linear function of pytrees comes in, and a solution goes out."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from npujit import lax
from npujit import numpy as xp
from npujit.jax.utilities import flatten_util
from npujit.numpy.linalg.scipy import solve_triangular
from npujit.tracing.arguments import choice
from npujit.tracing.tensor import Tensor

__all__ = ["bicgstab", "cg", "gmres"]

_Function = Callable[..., Any]


def _squared_norm(x: Tensor) -> Tensor:
    return xp.vdot(x, x).real


def _over(x: Tensor, y: Tensor) -> Tensor:
    """A divisor is zero where the solution is already exact, and then no step is needed."""
    return xp.where(y == 0, 0, x / xp.where(y == 0, 1, y))


def _tolerated(b: Tensor, tol: float, atol: float) -> Tensor:
    """Returns the squared norm of a residual that is small enough."""
    return xp.maximum(tol**2 * _squared_norm(b), atol**2)


def _iterated(step: _Function, state: tuple[Any, ...], enough: Tensor, most_steps: int) -> Any:
    """The state starts with the solution and its residual."""

    def goes_on(carry: Any) -> Any:
        count, (_, residual, *_) = carry
        return (_squared_norm(residual) > enough) & (count < most_steps)

    return lax.while_loop(goes_on, lambda c: (c[0] + 1, step(*c[1])), (0, state))[1][0]


def _conjugate_gradients(A: _Function, M: _Function, b: Tensor, x: Tensor) -> Any:
    def step(x: Tensor, residual: Tensor, direction: Tensor, size: Tensor) -> Any:
        image = A(direction)
        length = size / xp.vdot(direction, image).real
        residual = residual - length * image
        descent = M(residual)
        new_size = xp.vdot(residual, descent).real
        return x + length * direction, residual, descent + new_size / size * direction, new_size

    residual = b - A(x)
    descent = M(residual)
    return step, (x, residual, descent, xp.vdot(residual, descent).real)


def _stabilised_biconjugate_gradients(A: _Function, M: _Function, b: Tensor, x: Tensor) -> Any:
    shadow = b - A(x)

    def step(x: Tensor, residual: Tensor, direction: Tensor, size: Tensor) -> Any:
        first = M(direction)
        image = A(first)
        length = _over(size, xp.vdot(shadow, image))
        halfway = residual - length * image
        second = M(halfway)
        second_image = A(second)
        weight = _over(xp.vdot(second_image, halfway), _squared_norm(second_image))
        residual = halfway - weight * second_image
        new_size = xp.vdot(shadow, residual)
        kept = _over(new_size, size) * _over(length, weight) * (direction - weight * image)
        return x + length * first + weight * second, residual, residual + kept, new_size

    return step, (x, shadow, shadow, xp.vdot(shadow, shadow))


def _minimal_residuals(
    restart: int, tolerances: tuple[float, float], A: _Function, M: _Function, b: Tensor, x: Tensor
) -> Any:
    """Each step builds a Krylov basis by Arnoldi's method, and takes the best point of its span.

    The basis stops growing once that point is within `tolerances`. The unit vector `normal` tells:
    it is orthogonal to Hessenberg's columns, so its first entry is what is left of the residual.
    """
    count = min(restart, b.size)

    def extended(state: Any) -> Any:
        number, basis, hessenberg, normal = state
        image = M(A(basis[number]))
        rest, column = image, xp.zeros(count + 1, b.dtype)
        for _ in range(2):  # The second pass takes out what rounding left of the first.
            overlaps = basis.conj() @ rest
            rest, column = rest - overlaps @ basis, column + overlaps
        length = xp.linalg.norm(rest)
        is_noise = length <= xp.finfo(b.dtype).eps * xp.linalg.norm(image)
        length = xp.where(is_noise, 0, length)
        basis = basis.at[number + 1].set(_over(rest, length))
        hessenberg = hessenberg.at[:, number].set(column.at[number + 1].set(length))
        normal = (normal * length).at[number + 1].set(-(normal @ column))
        return number + 1, basis, hessenberg, _over(normal, xp.linalg.norm(normal))

    def step(x: Tensor, residual: Tensor) -> Any:
        share = xp.sqrt(_tolerated(b, *tolerances) / _squared_norm(residual))

        def goes_on(state: Any) -> Any:
            number, _, _, normal = state
            return (number < count) & (abs(normal[0]) > share)

        residual = M(residual)
        length = xp.linalg.norm(residual)
        basis = xp.zeros((count + 1, b.size), b.dtype).at[0].set(residual / length)
        normal = xp.zeros(count + 1, b.dtype).at[0].set(1)
        start = 0, basis, xp.zeros((count + 1, count), b.dtype), normal
        _, basis, hessenberg, _ = lax.while_loop(goes_on, extended, start)
        # The columns that the loop did not reach are empty, and must get no weight.
        is_empty = (hessenberg == 0).all(0)
        q, r = xp.linalg.qr(hessenberg + xp.eye(count + 1, count, -1, dtype=b.dtype) * is_empty)
        x = x + solve_triangular(r, q[0].conj() * length) @ basis[:-1]
        return x, b - A(x)

    return step, (x, b - A(x))


def _solved(
    method: _Function, A: Any, b: Any, x0: Any, M: Any, limits: Any, *, is_hermitian: bool = False
) -> tuple[Any, None]:
    tol, atol, maxiter = limits
    flat, unravel = flatten_util.ravel_pytree(b)

    def raveled(x: Any) -> Tensor:
        return flatten_util.ravel_pytree(x)[0]

    def on_vectors(operator: Any) -> _Function:
        function = operator if callable(operator) else functools.partial(xp.matmul, operator)
        return lambda x: raveled(function(unravel(x)))

    def solve(product: _Function, b: Tensor, start: Any, precondition: _Function) -> Any:
        step, state = method(product, precondition, b, xp.zeros_like(b) if start is None else start)
        enough = _tolerated(b, tol, atol)
        return _iterated(step, state, enough, 10 * b.size if maxiter is None else maxiter)

    precondition = on_vectors((lambda x: x) if M is None else M)
    start = None if x0 is None else raveled(x0)

    def transposed(x: Tensor) -> Any:
        return precondition(x.conj()).conj() if is_hermitian else precondition(x)

    solution = lax.custom_linear_solve(
        on_vectors(A),
        flat,
        functools.partial(solve, start=start, precondition=precondition),
        functools.partial(solve, start=None, precondition=transposed),
        symmetric=is_hermitian and not xp.iscomplexobj(flat),
    )
    return unravel(solution), None


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    """Solves a Hermitian positive-definite system."""
    return _solved(_conjugate_gradients, A, b, x0, M, (tol, atol, maxiter), is_hermitian=True)


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    return _solved(_stabilised_biconjugate_gradients, A, b, x0, M, (tol, atol, maxiter))


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: Any = None,
    solve_method: str = "batched",
) -> tuple[Any, Tensor]:
    """`maxiter` counts restarts. "batched" finishes each, and "incremental" stops within one."""
    choice("gmres", "solve_method", solve_method, ["batched", "incremental"])
    within_restart = (tol, atol) if solve_method == "incremental" else (0.0, 0.0)
    method = functools.partial(_minimal_residuals, restart, within_restart)
    x, _ = _solved(method, A, b, x0, M, (tol, atol, maxiter))
    return x, xp.where(xp.isnan(flatten_util.ravel_pytree(x)[0]).any(), -1, 0)
