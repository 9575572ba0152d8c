"""The special functions against SciPy's, in float64, at ordinary and at extreme arguments."""

import numpy as np
import pytest
import scipy.special

from npujit import lax
from npujit.numpy import special

_random = np.random.default_rng(0)
EDGES = [0.0, 1.0, 2.0, 1e-300, np.nan]
REAL = np.r_[_random.uniform(-30, 30, 200), _random.normal(size=50), EDGES, -1, -2]
POSITIVE = np.exp(_random.uniform(-6, 6, 200))
UNIT = np.r_[_random.random(100), np.exp(-_random.uniform(0, 600, 50)), EDGES]
ARGUMENTS = {
    **dict.fromkeys(["erfc", "expit", "gammaln", "log_ndtr", "ndtr"], (np.r_[REAL, np.inf],)),
    **dict.fromkeys(["entr", "gamma", "gammasgn", "i0", "i0e", "i1", "i1e"], (REAL,)),
    **dict.fromkeys(["digamma", "erfcx", "factorial"], (POSITIVE / 3,)),
    **dict.fromkeys(["logit", "ndtri"], (UNIT,)),
    **dict.fromkeys(["beta", "betaln"], (POSITIVE, POSITIVE[::-1])),
    **dict.fromkeys(["kl_div", "rel_entr", "xlogy", "xlog1py"], (UNIT[:, None], UNIT[-9:])),
    "erfinv": (np.r_[UNIT[:100], UNIT[:100] - 1, 1e-20, 1 - 1e-15, 0, 1, -1, 2],),
    "polygamma": (np.arange(200) % 5, POSITIVE),
    "zeta": (1 + POSITIVE / 50, POSITIVE[::-1]),
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_values(name):
    with np.errstate(all="ignore"):
        want = getattr(scipy.special, name)(*ARGUMENTS[name])
    np.testing.assert_allclose(getattr(special, name)(*ARGUMENTS[name]), want, 1e-11, 1e-305)


def test_polygamma_of_negative_numbers():
    n, x = np.arange(1, 5)[:, None], np.array([-0.3, -2.75, -8.9, -10.2, -41.6])
    np.testing.assert_allclose(special.polygamma(n, x), scipy.special.polygamma(n, x), 1e-11)


@pytest.mark.slow
def test_incomplete_functions():
    a, x = POSITIVE[:, None], np.r_[POSITIVE[:50], 0, np.inf, np.nan]
    np.testing.assert_allclose(lax.igamma(a, x), scipy.special.gammainc(a, x), 1e-9, 1e-300)
    np.testing.assert_allclose(lax.igammac(a, x), scipy.special.gammaincc(a, x), 1e-9, 1e-300)
    b, u = a[::-1], np.r_[UNIT[:50], 0, 1]
    np.testing.assert_allclose(lax.betainc(a, b, u), scipy.special.betainc(a, b, u), 1e-9, 1e-200)


def test_a_complex_argument_is_refused_and_not_cut_to_its_real_part():
    with pytest.raises(TypeError, match="only real numbers"):
        special.gamma(np.complex64([0.5 + 1j]))
