import numpy as np
import pytest

import npujit
from tests.support import assert_like_numpy, normal


@pytest.mark.parametrize("shape", [(64, 128), (131, 77), (5, 1003), (1003, 7)])
def test_a_transposed_matrix_of_any_size(shape, rng, each_cpu):
    assert_like_numpy(lambda x: x.T, normal(rng, *shape))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.int64])
def test_every_width_of_element(dtype, rng):
    assert_like_numpy(lambda x: x.T, rng.integers(0, 3, (70, 90)).astype(dtype))


def test_turned_and_plain_operands_in_one_formula(rng):
    def function(x, y, row):
        return np.transpose(x, (2, 0, 3, 1))[:, :, 1:] * y + row

    arguments = normal(rng, 3, 70, 2, 21), normal(rng, 2, 3, 20, 70), normal(rng, 70)
    assert_like_numpy(function, *arguments, atol=1e-6)
    assert "tile" in npujit.jit(function).lower(*arguments).as_text("loops")
