"""Composed functions have no rules of their own, so how they are composed decides these."""

import numpy as np
import pytest

import npujit
from npujit import numpy as xp
from tests.numpy.expressions import INPUTS, as_function, assert_same, each

SMOOTH_AT_D = """
    xp.logaddexp(d, d[::-1]), xp.logaddexp2(d, 0), xp.cbrt(d), xp.sinc(d), xp.exp2(d), xp.fmax(d, 0)
    xp.clip(d, -1, abs(d[0])), xp.nan_to_num(d), xp.reciprocal(d), xp.ldexp(d, 3), xp.modf(d)[0]
    d.std(0), d.mean(where=d > 0), xp.nanvar(xp.where(d > 1, np.nan, d)), xp.nanmax(d, 0), d.prod(0)
    xp.sort(d), xp.median(d, 0), xp.quantile(d, 0.3), xp.cumprod(d, 1), xp.cov(d)
    xp.linalg.norm(d), xp.linalg.norm(d, 3, 1), xp.einsum("ij,kj,kl", d, d, d), xp.trace(d)
    xp.pad(d, 2, "reflect"), xp.roll(d, 3), xp.tile(d, 2), xp.take_along_axis(d, d.argsort(0), 0)
    xp.interp(d, xp.arange(-3, 4), d[0]), xp.convolve(d[0], d[1]), xp.gradient(d, axis=0)
    xp.average(d, 1, d[0]), xp.diag(d[0]), xp.cross(d[:3], d[2:], axis=0)
"""


@each(SMOOTH_AT_D)
def test_derivatives_match_differences(expression, rng):
    function, (x,) = as_function(expression, xp)
    direction, step = rng.standard_normal(x.shape), 1e-6

    def loss(x):
        return sum(xp.sin(result).sum() for result in function(xp.asarray(x)))

    slope = (loss(x + step * direction) - loss(x - step * direction)) / (2 * step)
    np.testing.assert_allclose(np.vdot(npujit.grad(loss)(x), direction), slope, rtol=1e-5)


@each(SMOOTH_AT_D)
def test_batches_match_a_loop(expression):
    function, (x,) = as_function(expression, xp)
    batch = xp.stack([x, x[::-1] + 1])
    assert_same(
        npujit.vmap(function)(batch), [*map(np.stack, zip(*map(function, batch), strict=True))]
    )


@pytest.mark.parametrize(
    ("function", "x", "gradient"),
    [
        (lambda x: xp.logaddexp(*x), [3.0, 3.0], [0.5, 0.5]),
        (lambda x: xp.logaddexp(*x), [-np.inf, 900.0], [0, 1]),
        (xp.linalg.norm, [0.0, 0.0], [0, 0]),
        (lambda x: xp.sinc(x).sum(), [0.0], [0]),
        (xp.nanmean, [1.0, np.nan, 3.0], [0.5, 0, 0.5]),
        (xp.nanstd, [1.0, np.nan, 3.0], [-0.5, 0, 0.5]),
    ],
)
def test_gradients_are_finite_where_a_naive_formula_gives_nan(function, x, gradient):
    np.testing.assert_allclose(npujit.jit(npujit.grad(function))(np.array(x)), gradient)


def test_value_checks_survive_transforms():
    power = npujit.vmap(lambda exponent: 2**exponent)
    for function in power, npujit.jit(power):
        np.testing.assert_array_equal(function(abs(INPUTS["k"])), [4, 1, 2, 4])
        with pytest.raises(ValueError, match="negative integer powers"):
            np.asarray(function(INPUTS["k"]))
