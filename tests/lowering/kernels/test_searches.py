import numpy as np
import pytest

import npujit
import npujit.numpy as xp
from tests.sizes.harness import EDGES, assert_dynamic, each_size
from tests.support import assert_like_numpy, normal


@pytest.fixture(autouse=True)
def memory_checks():
    npujit.device_context.ascend.op_debug.debug_option("oom")


def extremes(x):
    return x.argmax(-1), x.argmin(-1)


def with_ties(rng, dtype, rows, length):
    """The first rows hold only one end of the dtype's range, or hold NaNs and infinities."""
    x = rng.integers(0, 40, (rows, length)).astype(dtype)
    if x.dtype.kind == "f":
        x[0], x[1] = -np.inf, np.inf
        x[2, rng.integers(0, length, 4)] = np.inf, np.nan, -np.inf, np.nan
        x[3, -1] = np.nan
    else:
        x[0], x[1], x[2, -1] = np.iinfo(dtype).min, np.iinfo(dtype).max, 99
    return x


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "f8"])
@pytest.mark.parametrize("length", [3, 203])
def test_the_first_extreme_wins(rng, dtype, length):
    assert_like_numpy(extremes, with_ties(rng, dtype, 21, length))


@pytest.mark.parametrize("shape", [(21, 77), (5, 70_001)])
def test_rows_short_and_split(rng, each_cpu, shape):
    assert_like_numpy(extremes, with_ties(rng, "f4", *shape))


@pytest.mark.parametrize("shape", [(37, 50), (5, 70_001)])
def test_rows_that_lie_across_memory(rng, shape):
    assert_like_numpy(lambda x: extremes(x.T), with_ties(rng, "f4", *shape).T.copy())


def test_one_sweep_serves_every_length():
    function = assert_dynamic(extremes, ("3, n",), each_size(n=EDGES))
    assert "reduce_m" not in function.lower(np.ones((3, 9), "f4")).as_text("fuse_searches")
    assert_dynamic(extremes, ("2, n",), each_size(n=[70_000, 65_537, 8192 * 9, 8192 * 9 + 1]))


def test_a_like_formula_keeps_its_own_answer_for_nan(rng):
    def first_equal(x):
        return xp.where(x == x.max(1, keepdims=True), xp.arange(9).astype("i4"), 9).min(1)

    x = with_ties(rng, "f4", 5, 9)
    np.testing.assert_array_equal(npujit.jit(first_equal)(x)[2:4], 9)


@pytest.mark.parametrize("width", [2, 3, 4])
def test_columns_of_short_rows(rng, each_cpu, width):
    assert_like_numpy(lambda x: (x.T + 1, x[:, -1] * 2), normal(rng, 71, width))
