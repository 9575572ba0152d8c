"""Seeded random programs give, from a few dynamic programs, what their static ones give."""

import random

import numpy as np
import pytest

import npujit
from npujit import nn
from npujit import numpy as xp
from tests.sizes.harness import EDGES, arrays_for, assert_same

SHAPES = ("b, n, 12", "n, m", "m, 70")


def merged(x, r):
    axis = r.randrange(x.ndim - 1)
    return x.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :])


def sliced(x, r):
    key = r.choice([slice(1, None), slice(None, -1), slice(None, None, 2), slice(None, None, -1)])
    return x[(slice(None),) * r.randrange(x.ndim) + (key,)]


def padded(x, r):
    return xp.pad(x, [(r.randrange(2), r.randrange(3)) for _ in x.shape], constant_values=0.5)


def gathered(x, r):
    axis = r.randrange(x.ndim)
    return xp.take(x, xp.arange(x.shape[axis]) * 3 % x.shape[axis], axis)


# Each takes an array of two or three axes, and returns one.
STEPS = [
    lambda x, r: xp.tanh(x) * 2,
    lambda x, r: xp.where(x > 0.1, x, x * x) / x.shape[0],
    lambda x, r: x.transpose(r.sample(range(x.ndim), x.ndim)),
    lambda x, r: x - x.mean(r.randrange(x.ndim), keepdims=True),
    lambda x, r: x + x.max(r.randrange(x.ndim), keepdims=True),
    lambda x, r: nn.softmax(x, r.randrange(x.ndim)),
    lambda x, r: xp.concatenate([x, xp.sin(x)], r.randrange(x.ndim)),
    lambda x, r: xp.cumsum(x, r.randrange(x.ndim)) / 8,
    lambda x, r: merged(x, r) if x.ndim > 2 else xp.stack([x, -x], r.randrange(3)),
    lambda x, r: x.swapaxes(0, 1).reshape(x.shape),
    lambda x, r: xp.tanh(x @ x.mT / 8),
    lambda x, r: xp.tanh(x.mT @ xp.cos(x) / 8),
    lambda x, r: x.sum(r.randrange(3)) if x.ndim > 2 else x,
    sliced,
    padded,
    gathered,
]


def program(seed):
    def function(x, y, z):
        r = random.Random(seed)
        values = [x, y, x.mT @ y, y @ z]
        for _ in range(5):
            values.append(r.choice(STEPS)(r.choice(values[-3:] + values[:1]), r))
        return values[-2:]

    return function


def compare(seed):
    npujit.device_context.ascend.op_debug.debug_option("oom")
    r, rng = random.Random(seed), np.random.default_rng(seed)
    dynamic = npujit.jit(program(seed), dynamic_shapes=SHAPES)
    static = npujit.jit(program(seed))
    for number in range(8):
        values = {"b": r.choice([2, 3]), "n": r.choice(EDGES[3:-2]), "m": r.choice(EDGES[3:-2])}
        args = arrays_for(SHAPES, values, rng, np.float64 if seed % 4 == 0 else np.float32)
        with npujit.disable_jit(number > 0):  # Each static program takes a compile.
            want = static(*args)
        assert_same(dynamic(*args), want, tolerance=2e-4)
    assert not any(guard.fixes_a_size for guard in dynamic.lower(*args).guards)
    assert dynamic.cache_info().misses <= 3


@pytest.mark.parametrize("seed", range(6))
def test_a_few(seed):
    compare(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6, 26))
def test_many(seed):
    compare(seed)
