"""The two words of a typed key move together, and draws outside `jit` are quiet."""

import warnings

import numpy as np
import pytest

import npujit
from npujit import numpy as xp
from npujit.jax import api, keys, wrapping
from npujit.jax.types import KeyArray

WORDS = np.arange(12, dtype=np.uint32).reshape(3, 2, 2)
CASES = {
    "where": lambda where, x: where(np.array([True, False]), x, x[::-1]),
    "roll": lambda roll, x: roll(x, 1),
    "stack": lambda stack, x: stack([x, x[::-1]], axis=-1),
    "repeat": lambda repeat, x: repeat(x, 2),
    "split": lambda split, x: split(x, 2, -1)[1],
    "flip": lambda flip, x: flip(x).T.at[0, 1].set(x[2, 0]),
}


def as_numbers(words):
    return np.ascontiguousarray(words).view(np.uint64)[..., 0]


@pytest.mark.parametrize("name", CASES)
def test_a_key_moves_as_one_number_does(name):
    function = getattr(xp, name)
    moved = CASES[name](keys.moving_keys(function), KeyArray(xp.asarray(WORDS)))
    want = CASES[name](function, xp.asarray(as_numbers(WORDS)))
    np.testing.assert_array_equal(as_numbers(moved.words), want)


def test_the_last_axis_of_vmap_is_the_last_of_the_keys():
    with npujit.semantics("jax"):
        moved = api.vmap(lambda x: x[::-1], -1, -1)(KeyArray(xp.asarray(WORDS)))
    np.testing.assert_array_equal(moved.words, WORDS[::-1])


def test_draws_of_many_shapes_do_not_warn_of_recompiles():
    @wrapping.of_draws
    def filled(value, shape):
        return xp.full(shape, value)

    with warnings.catch_warnings(action="error"):
        assert [filled(1.5, (n,)).sum() for n in range(11)] == [1.5 * n for n in range(11)]
