"""Random views, copies and assignments leave every array as NumPy leaves it."""

import numpy as np
import pytest

import npujit
from npujit.lowering.ir import interpreter


def random_index(rng, shape):
    def item(extent):
        start, step = int(rng.integers(extent)), int(rng.choice([1, 1, 2, -1]))
        return [start, slice(None), slice(start, None, step)][rng.integers(3)]

    return (*map(item, shape[: rng.integers(len(shape) + 1)]), ...)


def random_view(rng, x):
    index, axes = random_index(rng, x.shape), rng.permutation(x.ndim).tolist()
    halves = (2, -1) if x.size % 2 == 0 else (-1, 1)
    views = [
        *[lambda x: x[index]] * 3,
        lambda x: x.transpose(axes),
        lambda x: x.reshape(halves),
        lambda x: x.reshape(-1),
        lambda x: x.ravel(),
        lambda x: x[None],
        lambda x: x.copy(),
    ]
    return views[rng.integers(len(views))]


def program(seed, x):
    """It makes the same choices for a traced `x` as for NumPy's."""
    rng, arrays = np.random.default_rng(seed), [x]
    for number in range(1, 14):
        target, source = (arrays[n] for n in rng.integers(len(arrays), size=2))
        index, action = random_index(rng, target.shape), rng.integers(8)
        if action < 4 and target.ndim:
            arrays.append(random_view(rng, target)(target))
        elif action == 4:
            target[index] = source.sum() % 97
        elif action == 5:
            target[index] += np.flip(target[index]) + number
        elif action == 6:
            target[target % 3 == 0] = number
        elif target.ndim:
            target[rng.integers(len(target), size=2)] -= number
    return arrays


def start():
    return np.arange(48).reshape(2, 4, 6)


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_traced_graphs_agree_with_numpy(first):
    for seed in range(first, first + 50):
        traced = npujit.jit(program, static_argnums=0).trace(seed, start())
        results = interpreter.evaluate(traced.graph, [start()])
        for result, expected in zip(results, program(seed, start()), strict=True):
            np.testing.assert_array_equal(result, expected, err_msg=f"seed {seed}")


@pytest.mark.parametrize("seed", range(1000, 1004))
def test_compiled_programs_agree_with_numpy(seed):
    ours, theirs = start(), start()
    results = npujit.jit(program, static_argnums=0)(seed, ours)
    for result, expected in zip([ours, *results], [theirs, *program(seed, theirs)], strict=True):
        np.testing.assert_array_equal(result, expected)
