import itertools

import ml_dtypes
import numpy as np
import pytest

import npujit
from npujit import jit, lax, vmap
from npujit import numpy as xp

GRID = np.arange(20.0).reshape(4, 5)


@pytest.mark.parametrize(("start", "clamped"), [(0, 0), (1, 1), (3, 2), (99, 2), (-3, 1), (-9, 0)])
def test_dynamic_slices_wrap_and_then_clamp(start, clamped):
    def f(x, start):
        return lax.dynamic_slice(x, (start, 1), (2, 3)), lax.dynamic_update_slice(
            x, -x[:2, :3], (start, 1)
        )

    updated = GRID.copy()
    updated[clamped : clamped + 2, 1:4] = -GRID[:2, :3]
    for block, whole in (f(GRID, start), jit(f)(GRID, np.int8(start))):
        np.testing.assert_array_equal(block, GRID[clamped : clamped + 2, 1:4])
        np.testing.assert_array_equal(whole, updated)


def test_slices_along_one_axis():
    np.testing.assert_array_equal(lax.dynamic_slice(GRID, np.array([1, 2]), (1, 1)), [[7]])
    np.testing.assert_array_equal(lax.dynamic_slice_in_dim(GRID, 1, 2, axis=-1), GRID[:, 1:3])
    np.testing.assert_array_equal(lax.dynamic_index_in_dim(GRID, 2, keepdims=False), GRID[2])
    np.testing.assert_array_equal(
        lax.dynamic_update_index_in_dim(GRID, GRID[:, 0], 4, 1)[:, 4], GRID[:, 0]
    )
    np.testing.assert_array_equal(lax.dynamic_update_index_in_dim(np.ones(2, "f"), 3, 1, 0), [1, 3])


def test_top_k_is_stable_and_puts_nan_first():
    x = np.float32([[1, 5, 5, -np.inf], [np.nan, 0, 2, 2]])
    for values, indices in (jit(lambda x: lax.top_k(x, 3))(x), vmap(lambda x: lax.top_k(x, 3))(x)):
        np.testing.assert_array_equal(values, [[5, 5, 1], [np.nan, 2, 2]])
        np.testing.assert_array_equal(indices, np.int32([[1, 2, 0], [0, 2, 3]]), strict=True)
    assert lax.top_k(np.uint8([0, 255, 3]), 1)[1].tolist() == [1]
    assert npujit.grad(lambda x: lax.top_k(x, 2)[0].sum())(x[0]).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("length", [0, 1, 2, 7, 12])
def test_associative_scan_keeps_the_order_of_operands(length, rng):
    matrices = rng.standard_normal((length, 2, 2))
    for step in (1, -1):
        want = np.reshape([*itertools.accumulate(matrices[::step], np.matmul)], (-1, 2, 2))[::step]
        np.testing.assert_allclose(lax.associative_scan(xp.matmul, matrices, step < 0), want)


def test_associative_scan_of_a_tree_along_an_axis():
    def compose(first, second):
        return first[0] * second[0], second[0] * first[1] + second[1]

    def states(inputs):
        return lax.associative_scan(compose, (xp.full_like(inputs, 0.5), inputs), axis=-1)[1]

    weights = np.triu(0.5 ** (np.arange(5) - np.arange(5)[:, None]))
    np.testing.assert_allclose(jit(states)(GRID), GRID @ weights)
    np.testing.assert_allclose(npujit.jacrev(states)(GRID[0]), weights.T)


def test_elementwise_functions():
    x = np.array([0.25, 4.0])
    assert lax.select(x > 1, lax.rsqrt(x), lax.clamp(1.0, x, 2.0)).tolist() == [1, 0.5]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lax.dynamic_slice(GRID, (0,), (1, 1)), ValueError, "each axis"),
        (lambda: lax.dynamic_slice(GRID, (0, 0), (9, 1)), ValueError, "fits"),
        (lambda: lax.dynamic_slice(GRID, (0.5, 0), (1, 1)), TypeError, "integer"),
        (lambda: lax.dynamic_update_slice(GRID, GRID.T, (0, 0)), ValueError, "does not fit"),
        (lambda: lax.dynamic_update_slice(GRID, GRID > 0, (0, 0)), TypeError, "astype"),
        (lambda: lax.associative_scan(max, (GRID, GRID.T)), ValueError, "one length"),
        (lambda: lax.top_k(GRID, 6), ValueError, "6 values from an axis of 5"),
    ],
)
def test_mistakes_are_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_stop_gradient_does_not_hand_back_a_numpy_array():
    x = np.arange(3.0)
    stopped = lax.stop_gradient({"x": x})["x"]
    x[:] = 7
    assert isinstance(stopped, npujit.Array)
    np.testing.assert_array_equal(stopped, [0, 1, 2])


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_reduce_precision_is_a_cast_without_subnormal_numbers(narrow, rng):
    info = ml_dtypes.finfo(narrow)
    x = (rng.integers(-4096, 4096, 2000) * 2.0 ** rng.integers(-12, 8, 2000)).astype(np.float32)
    x[:4] = np.inf, np.nan, 0.0, 2.0**-20
    with np.errstate(over="ignore"):
        want = np.where(abs(x) < float(info.tiny), 0, x).astype(narrow).astype(np.float32)

    def reduced(x):
        return lax.reduce_precision(x, info.nexp, info.nmant)

    np.testing.assert_array_equal(jit(reduced)(x), want)
    np.testing.assert_array_equal(npujit.vjp(reduced, x)[1](x)[0], want)
    np.testing.assert_array_equal(npujit.jvp(reduced, (x,), (x,))[1], want)
