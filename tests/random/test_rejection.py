"""The distributions that draw until they accept, under NumPy's semantics and against SciPy's."""

import numpy as np
import pytest
from scipy import stats

import npujit
from npujit import random

pytestmark = pytest.mark.slow
COUNT = 20_000


def test_moments():
    def draws(key):
        return [
            random.gamma(key, np.float32([0.3, 4]), (COUNT, 2)),
            random.poisson(key, np.float32([2, 50]), (COUNT, 2)),
            random.binomial(key, np.float32([10, 400]), 0.7, (COUNT, 2)),
        ]

    laws = stats.gamma([0.3, 4]), stats.poisson([2, 50]), stats.binom([10, 400], 0.7)
    for x, law in zip(npujit.jit(draws)(random.key(0)), laws, strict=True):
        assert x.itemsize == 4
        assert np.all(abs(np.mean(x, 0) - law.mean()) < 4 * law.std() / COUNT**0.5)
        np.testing.assert_allclose(np.var(np.float64(x), 0), law.var(), 0.1)


def test_impossible_parameters_end_the_loops():
    def draws(key, bad):
        return random.gamma(key, bad), random.poisson(key, bad), random.binomial(key, 5, bad)

    gamma, poisson, binomial = npujit.jit(draws)(random.key(0), np.float32([np.nan, -3, np.inf]))
    assert not np.isfinite(gamma).any()
    assert poisson[:2].tolist() == [-1, -1]
    assert np.isnan(binomial).all()
