"""Iterative solvers, and derivatives that follow an equation and not the steps that solved it."""

import numpy as np
import pytest

import npujit
from npujit import lax
from npujit import numpy as xp
from npujit.errors import ArgumentError
from npujit.jax import iterative
from tests.linalg.common import assert_close, draw, positive


@pytest.mark.parametrize("name", iterative.__all__)
def test_a_complex_solution_and_both_modes_match_a_direct_solve(name, rng):
    a, b = positive(rng, 3, 3, dtype="complex128"), draw(rng, 3, dtype="complex128")
    a = a if name == "cg" else a + np.triu(a, 1)

    def results(solve):
        def loss(shift):
            return abs(solve(a + shift * np.eye(3), b + shift)).sum()

        with npujit.disable_jit():
            return npujit.grad(loss)(0.5), npujit.jvp(loss, (0.5,), (1.0,))

    def iterated(a, b):
        return getattr(iterative, name)(a, b, tol=1e-13, M=lambda x: x / 1e3)[0]

    assert_close(results(iterated), results(xp.linalg.solve), ulps=1e4)


@pytest.mark.parametrize("name", iterative.__all__)
def test_a_solver_stops_at_an_exact_solution(name):
    with npujit.disable_jit():
        x, _ = getattr(iterative, name)(lambda x: {"u": 2 * x["u"]}, {"u": np.ones((2, 2))})
    assert_close(x["u"], np.full((2, 2), 0.5))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_incremental_gmres_stops_within_a_restart(dtype, rng):
    a, b = draw(rng, 12, 12, dtype=dtype) + 12 * np.eye(12), draw(rng, 12, dtype=dtype)
    krylov = np.stack([np.linalg.matrix_power(a / 12, n) @ b for n in range(8)], 1)
    bests = [
        span @ np.linalg.lstsq(a @ span, b)[0] for span in (krylov[:, :n] for n in range(1, 9))
    ]
    first = next(x for x in bests if np.linalg.norm(b - a @ x) <= 0.01 * np.linalg.norm(b))
    for method, want in {"incremental": first, "batched": np.linalg.solve(a, b)}.items():
        with npujit.disable_jit():
            assert_close(iterative.gmres(a, b, tol=0.01, solve_method=method)[0], want, ulps=1e4)


def test_a_derivative_needs_the_transposed_solve():
    def halved(b):
        return lax.custom_linear_solve(lambda x: 2 * x, b, lambda _, y: y / 2)

    assert halved(3.0) == 1.5
    with pytest.raises(ArgumentError, match="transpose_solve"):
        npujit.grad(halved)(3.0)


def test_a_root_has_the_derivatives_of_its_equation():
    def newton(f, x):
        return lax.while_loop(lambda x: abs(f(x)) > 1e-13, lambda x: x - f(x) / (3 * x * x), x)

    def cube_root(a):
        return lax.custom_root(lambda x: x**3 - a, 1.0, newton, lambda g, y: y / g(1.0))

    found = npujit.jit(npujit.value_and_grad(npujit.grad(cube_root)))(8.0)
    np.testing.assert_allclose(found, [1 / 12, -1 / 144], 1e-12)
