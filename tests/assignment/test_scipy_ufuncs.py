"""SciPy's ufuncs trace, with SciPy's values and dtypes."""

import numpy as np
import pytest
from scipy import special

import npujit


def several(x):
    y = x * 1.0
    special.expit(x, out=y)
    return y, special.erf(x), special.gammaln(x), special.digamma(x), special.xlogy(2, x)


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-6), ("f8", 1e-12), ("i4", 1e-12)])
def test_values_and_dtypes(dtype, rtol):
    x = np.array([3.5, 4, 5.25, 9]).astype(dtype)
    for result, expected in zip(npujit.jit(several, device="cpu")(x), several(x), strict=True):
        np.testing.assert_allclose(np.asarray(result), expected, rtol=rtol, strict=True)


def test_a_gradient_and_a_missing_function():
    assert npujit.grad(special.expit)(0.0) == 0.25
    with pytest.raises(TypeError, match=r"scipy.special.struve cannot be compiled"):
        npujit.jit(lambda x: special.struve(1, x))(np.ones(2))
