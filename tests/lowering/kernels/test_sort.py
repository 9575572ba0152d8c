import numpy as np
import pytest

import npujit
import npujit.numpy as xp
from tests.sizes.harness import assert_dynamic, each_size

DTYPES = ["?", "i1", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]


def any_bits(rng, dtype, shape):
    """Draws from few enough values that there are ties. Floats include both zeros and NaNs."""
    values = np.frombuffer(rng.bytes(400 * np.dtype(dtype).itemsize), dtype.replace("?", "u1"))
    if dtype == "?":
        return rng.choice(values > 99, shape)
    with np.errstate(invalid="ignore"):
        values = values * 1  # A float16 is sorted as a float32, which makes its NaNs quiet.
    special = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf] if "f" in dtype else [0]
    extremes = [] if "f" in dtype else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return rng.choice(np.append(values, np.array((special + extremes) * 9, dtype)), shape)


def assert_sorts_stably(x):
    npujit.device_context.ascend.op_debug.debug_option("oom")
    order = np.argsort(x, kind="stable")
    np.testing.assert_array_equal(npujit.jit(xp.argsort)(x), order)
    values = np.asarray(npujit.jit(xp.sort)(x))
    assert values.tobytes() == np.take_along_axis(x, order, -1).tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_bits_sort_as_in_numpy(rng, dtype):
    assert_sorts_stably(any_bits(rng, dtype, (30, 13)))


@pytest.mark.parametrize("shape", [(5, 1), (5, 2), (5, 3), (3, 32)])
def test_short_rows(rng, shape):
    assert_sorts_stably(any_bits(rng, "f4", shape))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "length"), [("f4", 70_001), ("i8", 1001)])
def test_long_rows(rng, each_cpu, dtype, length):
    assert_sorts_stably(any_bits(rng, dtype, (2, length)))


def test_a_row_too_long_for_scratch_memory(rng):
    x = rng.standard_normal(2**20 + 77, np.float32)
    np.testing.assert_array_equal(npujit.jit(xp.sort)(x), np.sort(x))


@pytest.mark.slow
def test_one_program_sorts_every_length(each_cpu):
    lengths = [2, 3, 15, 64, 127, 128, 129, 257, 1025, 4096, 4097, 12_289, 40_000]
    assert_dynamic(lambda x: (np.sort(x), np.argsort(-x)), ("3, n",), each_size(n=lengths))


@pytest.mark.parametrize("axis", [0, 1, None])
def test_values_alone_are_sorted_without_their_order(rng, axis):
    function = npujit.jit(lambda x: xp.sort(x, axis, descending=True))
    x = rng.standard_normal((5, 3), np.float32)
    np.testing.assert_array_equal(function(x), -np.sort(-x, axis))
    assert "argsort" not in function.lower(x).as_text("sort_values")


def test_rows_picked_in_another_order_keep_their_gather(rng):
    x = rng.standard_normal((4, 4), np.float32)
    for rows in (np.arange(4)[::-1, None], np.arange(4)[None, :]):
        got = npujit.jit(lambda x, rows=rows: x[rows, xp.argsort(x)])(x)
        np.testing.assert_array_equal(got, x[rows, np.argsort(x)])
