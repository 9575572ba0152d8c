import numpy as np
import pytest

import npujit
from npujit import lax
from tests.support import assert_like_numpy


def longest_sort(function, x):
    kernels = npujit.jit(function).lower(x).kernels
    return max(kernel.inputs[0].shape[-1] for kernel in kernels if kernel.template == "sort")


@pytest.mark.parametrize(
    "taken", [np.s_[:5], np.s_[-7:], np.s_[:-4:-1], np.s_[2:9:3], np.s_[8:2:-2], np.s_[-1:]]
)
@pytest.mark.parametrize("dtype, distinct", [(np.float32, 5000), (np.uint8, 3)])
def test_an_end_of_a_sort_is_numpys(rng, taken, dtype, distinct):
    def function(x):
        return np.argsort(x, kind="stable")[1:, taken]

    x = rng.integers(distinct, size=(3, 1013)).astype(dtype)
    x[1] = np.nan if dtype == np.float32 else 255  # which the padding must not displace
    assert_like_numpy(function, x)
    assert longest_sort(function, x) < 200


@pytest.mark.parametrize("axis", [0, 1])
def test_top_k_keeps_ties_in_order(rng, axis):
    x = rng.integers(200, size=(900, 700)).astype(np.float32)
    top = npujit.jit(lambda x: lax.top_k(x, 10, axis=axis))
    values, indices = top(x)
    wanted = np.argsort(-x, axis, kind="stable").take(range(10), axis)
    np.testing.assert_array_equal(indices, wanted)
    np.testing.assert_array_equal(values, np.take_along_axis(x, wanted, axis))
    assert longest_sort(top, x) < 200


def test_the_middle_of_a_sort_needs_all_of_it(rng):
    x = rng.standard_normal(1000)
    assert_like_numpy(lambda x: (np.argsort(x)[500:502], np.argsort(x)[::999]), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sort(x[:, 0])[-5:],
        lambda x: np.sort(x, 0)[:5, 1:],
        lambda x: np.partition(x.T, 4)[:, 4],
        lambda x: x[np.argsort(x[:, 0])][:5, ::-2],
    ],
)
def test_an_end_of_what_a_sort_orders(rng, function):
    x = rng.standard_normal((1013, 3))
    assert_like_numpy(function, x)
    assert longest_sort(function, x) < 200


def test_many_slices_share_one_whole_sort(rng):
    def function(x):
        order = np.argsort(x)
        return [order[number] for number in range(10)]

    kernels = npujit.jit(function).lower(rng.standard_normal(1000)).kernels
    assert [kernel.template for kernel in kernels].count("sort") == 1
