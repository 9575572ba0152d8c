"""The parts of `jax.scipy` and `jax.test_util` that SciPy, or a known value, can check quickly."""

import numpy as np
import pytest
import scipy.fft
import scipy.signal

import npujit
from npujit import lax
from npujit import numpy as xp
from npujit.jax import spectral
from npujit.jax.gradient_checks import check_grads
from npujit.jax.optimize import minimize
from npujit.numpy.linalg import scipy as xs
from tests.linalg.common import assert_close, draw, positive


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_fftconvolve(mode, dtype, rng):
    x, w = draw(rng, 3, 4, dtype=dtype), draw(rng, 3, 9)
    for args in [(x, w, mode), (w, x, mode), (w, x[:1], mode, 1)]:
        assert_close(spectral.signal.fftconvolve(*args), scipy.signal.fftconvolve(*args))


@pytest.mark.parametrize("norm", [None, "ortho"])
@pytest.mark.parametrize("name", ["dctn", "idctn"])
def test_cosine_transforms(name, norm, rng):
    x = draw(rng, 2, 3, 6, dtype="complex128")
    for args in [(x.real,), (x, 2, (5, 4)), (x.real, 2, None, (0,))]:
        want = getattr(scipy.fft, name)(*args, norm=norm)
        assert_close(getattr(spectral.fft, name)(*args, norm=norm), want)


def test_jaxs_solvers_take_a_batch_of_vectors(rng):
    """There are as many matrices as rows, so `b` would also fit as one matrix."""
    a, b = positive(rng, 3, 3, 3), draw(rng, 3, 3)
    want = np.linalg.solve(a, b[..., None])[..., 0]
    with npujit.semantics("jax_x64"):
        assert_close(xs.solve(a, b, assume_a="pos"), want)
        assert_close(xs.lu_solve(xs.lu_factor(a), b), want)
        assert_close(xs.solve_triangular(np.triu(a), np.matvec(np.triu(a), want)), want)


def test_minimize_finds_a_minimum_or_says_why_not():
    def rosenbrock(x, steepness):
        return (steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    with npujit.disable_jit():
        found = minimize(rosenbrock, np.zeros(3), (100.0,), method="BFGS", tol=1e-9)
        short = minimize(rosenbrock, np.zeros(3), (100.0,), method="BFGS", options={"maxiter": 2})
        unbounded = minimize(xp.sum, np.zeros(2), method="BFGS")
    np.testing.assert_allclose(found.x, 1, 1e-8)
    ends = [(bool(each.success), int(each.status)) for each in (found, short, unbounded)]
    assert ends == [(True, 0), (False, 1), (False, 3)]


@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_check_grads_finds_a_wrong_second_derivative(mode):
    def wrong(x):
        held = lax.stop_gradient(x)
        return held * held + 2 * held * (x - held)

    x = np.float32([0.5, 2])
    check_grads(xp.sin, (x,), 2, [mode])
    check_grads(wrong, (x,), 1, [mode])
    with pytest.raises(AssertionError, match=mode):
        check_grads(wrong, (x,), 2, [mode])
