"""Independent references for the transforms: finite differences and plain loops."""

import itertools

import numpy as np

import npujit
from npujit import tree


def assert_close(got, want, tolerance=1e-9):
    assert tree.structure(got).matches(tree.structure(want))
    for a, b in zip(tree.leaves(got), tree.leaves(want), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a.astype(float), b.astype(float), tolerance, tolerance)


def _random_like(rng, values):
    return tree.map(lambda x: rng.standard_normal(np.shape(x)), values)


def _inner(a, b):
    pairs = zip(tree.leaves(a), tree.leaves(b), strict=True)
    return sum(np.sum(np.asarray(x) * np.asarray(y)) for x, y in pairs)


def check_derivatives(f, *args, order=1, wrap=lambda f: f, reverse=True):
    """jvp and vjp agree with central differences along a random direction, in float64."""
    rng, step = np.random.default_rng(1), 1e-6
    direction, evaluate = _random_like(rng, args), wrap(f)
    above, below = (
        evaluate(*tree.map(lambda x, d, h=h: x + h * d, args, direction)) for h in (step, -step)
    )
    slope = tree.map(lambda a, b: (np.asarray(a) - np.asarray(b)) / (2 * step), above, below)
    weights = _random_like(rng, slope)

    def forwards(*args):
        return npujit.jvp(f, args, direction)[1]

    def backwards(*args):
        return npujit.vjp(f, *args)[1](weights)

    assert_close(wrap(forwards)(*args), slope, 1e-5)
    if reverse:
        cotangents = wrap(backwards)(*args)
        assert tree.map(np.shape, cotangents) == tree.map(np.shape, args)
        np.testing.assert_allclose(
            _inner(cotangents, direction), _inner(weights, slope), rtol=1e-5, atol=1e-6
        )
    if order > 1:
        derivative = backwards if reverse else forwards
        check_derivatives(derivative, *args, order=order - 1, wrap=wrap, reverse=reverse)


def check_batching(f, *batches, wrap=lambda f: f):
    """vmap agrees with a loop, for every choice of which arguments are mapped."""
    for mask in itertools.product([True, False], repeat=len(batches)):
        if not any(mask):
            continue
        pairs = list(zip(batches, mask, strict=True))
        examples = [[x[n if mapped else 0] for x, mapped in pairs] for n in range(len(batches[0]))]
        want = tree.map(lambda *rows: np.stack(rows), *(f(*example) for example in examples))
        batched = npujit.vmap(f, [0 if mapped else None for mapped in mask])
        assert_close(wrap(batched)(*(x if mapped else x[0] for x, mapped in pairs)), want)


def interpreted(f):
    """Runs on NumPy, loops too, which spares compiling."""

    def run(*args):
        with npujit.disable_jit():
            return f(*args)

    return run
