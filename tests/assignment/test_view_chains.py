"""Random views, copies and assignments leave every array as NumPy leaves it."""

import numpy as np
import pytest

import npujit
from npujit.lowering.ir import interpreter

COUNT = 80


def random_index(rng, shape):
    def item(extent):
        start, step = int(rng.integers(extent)), int(rng.choice([1, 1, 2, -1]))
        return [start, slice(None), slice(start, None, step)][rng.integers(3)]

    return (*map(item, shape[: rng.integers(len(shape) + 1)]), ...)


def random_view(rng, x, is_risky):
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
    if is_risky:  # NumPy lays these out as `x` is, which tracing cannot always tell.
        views += [lambda x: x * 2, np.copy, np.zeros_like, lambda x: x[x.sum() % len(x), ...]]
    return views[rng.integers(len(views))]


def program(seed, x, is_risky=False):
    """It makes the same choices for a traced `x` as for NumPy's."""
    rng, arrays = np.random.default_rng(seed), [x]
    for number in range(1, 14):
        target, source = (arrays[n] for n in rng.integers(len(arrays), size=2))
        index, action = random_index(rng, target.shape), rng.integers(8)
        if action < 4 and target.ndim:
            arrays.append(random_view(rng, target, is_risky)(target))
        elif is_risky and target.ndim and rng.random() < 0.2:
            position = [each is target for each in arrays].index(True)
            arrays[position] += 1
        elif action == 4:
            target[index] = source.sum() % 97
        elif action == 5:
            target[index] += np.flip(target[index]) + number
        elif action == 6:
            target[target % 3 == 0] = number
        elif target.ndim:
            target[rng.integers(len(target), size=2)] -= number
    arrays.append(x.copy())
    arrays[-1][...] = 0  # Every program assigns items.
    return arrays[rng.integers(len(arrays)) :] if is_risky else arrays


def start():
    return np.arange(48).reshape(2, 4, 6)


def test_traced_graphs_agree_with_numpy():
    for seed in range(COUNT):
        traced = npujit.jit(program, static_argnums=0).trace(seed, start())
        results = interpreter.evaluate(traced.graph, [start()])
        for result, expected in zip(results, program(seed, start()), strict=True):
            np.testing.assert_array_equal(result, expected, err_msg=f"seed {seed}")


def test_plain_updates_and_unknown_layouts_give_numpys_values_or_are_refused():
    agreed = 0
    for seed in range(COUNT):
        try:
            traced = npujit.jit(lambda x, seed=seed: program(seed, x.copy(), True)).trace(start())
        except npujit.errors.UnsupportedError:
            continue
        results = interpreter.evaluate(traced.graph, [start()])
        for result, expected in zip(results, program(seed, start(), True), strict=True):
            np.testing.assert_array_equal(result, expected, err_msg=f"seed {seed}")
        agreed += 1
    assert agreed > COUNT // 5  # About a third read nothing that NumPy could see otherwise.


@pytest.mark.parametrize("seed", range(1000, 1004))
def test_compiled_programs_agree_with_numpy(seed):
    ours, theirs = start(), start()
    results = npujit.jit(program, static_argnums=0)(seed, ours)
    for result, expected in zip([ours, *results], [theirs, *program(seed, theirs)], strict=True):
        np.testing.assert_array_equal(result, expected)
