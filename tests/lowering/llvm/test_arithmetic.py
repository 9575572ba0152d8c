"""The emitter's shorter sequences give the bits of the general ones."""

import numpy as np
import pytest

import npujit

SPECIALS = np.float32([0.0, -0.0, 6, -6, 1e-40, np.inf, -np.inf, np.nan, 7, 5])


@pytest.mark.parametrize("extreme", [np.maximum, np.minimum])
def test_a_literal_limit_acts_like_one_that_is_data(extreme):
    limits = np.float32([0.0, -0.0, 6, -np.inf, np.nan])
    with_literals = npujit.jit(lambda x: [extreme(x, limit) for limit in limits])(SPECIALS)
    with_data = npujit.jit(extreme)(SPECIALS, limits[:, None])
    assert np.array(with_literals).tobytes() == np.asarray(with_data).tobytes()
    np.testing.assert_array_equal(with_data, extreme(SPECIALS, limits[:, None]))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, np.float32, np.int64])
def test_an_odd_number_of_lanes_leaves_its_neighbours_alone(rng, dtype):
    def framed(x):
        return [np.pad(x[:, 1 : 1 + width], 1, constant_values=1) for width in (7, 14, 29)]

    x = rng.integers(0, 3, (5, 31)).astype(dtype)
    for got, want in zip(npujit.jit(framed)(x), framed(x), strict=True):
        np.testing.assert_array_equal(got, want)
