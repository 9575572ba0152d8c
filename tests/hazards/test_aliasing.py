"""Buffers that share memory, and values that change behind a function's back."""

import numpy as np
import pytest

import npujit
from npujit import lax
from npujit import numpy as xp


def assigned(x, index, values):
    if not isinstance(x, np.ndarray):
        return x.at[index].set(values)
    x = x.copy()
    x[index] = values
    return x


# Each turns the carries (a, b) into the next ones, and reads what it would overwrite in place.
STEPS = {
    "swap": lambda a, b: (b, a),
    "fibonacci": lambda a, b: (b, a + b),
    "twice": lambda a, b: (a + b,) * 2,
    "mirror": lambda a, b: (a[::-1], b.T + a),
    "slide": lambda a, b: (np.concatenate([a[1:], b[:1]]), np.concatenate([a[-1:], b[:-1]])),
    "shift down": lambda a, b: (assigned(a, np.s_[1:], a[:-1]), b),
    "shift right": lambda a, b: (assigned(a, np.s_[:, 1:], a[:, :-1] + 1), b),
    "permute": lambda a, b: (assigned(a, np.arange(70) * 3 % 70, a), b),
    "old and new": lambda a, b: (assigned(a, 0, b[1]), a),
    "own row": lambda a, b: (a - a[0], b @ b % 7),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_never_overwrites_what_it_still_reads(name, rng):
    step, start = STEPS[name], tuple(rng.integers(9, size=(2, 70, 70), dtype=np.int32))
    want = step(*step(*step(*start)))
    looped = npujit.jit(lambda state, n: lax.fori_loop(0, n, lambda _, s: step(*s), state))
    np.testing.assert_array_equal(looped(start, 3), want)
    np.testing.assert_array_equal(npujit.jit(lambda s: step(*step(*step(*s))))(start), want)


@pytest.mark.parametrize("size", [4, 2**20])
def test_no_result_follows_a_later_write_to_a_host_array(size):
    x = np.ones(size, np.float32)
    read_only = np.broadcast_to(x, x.shape)
    ways = [
        *(xp.asarray, xp.array, xp.ravel, xp.flip, xp.positive),
        *(npujit.device_put, npujit.jit(lambda x: x), npujit.vmap(lambda x: x)),
        lambda x: xp.astype(x, np.float32, copy=False),
        lambda x: npujit.jit(lambda: x)(),
        lambda x: npujit.vjp(lambda x: x, x)[0],
        lambda x: lax.cond(True, lambda: x, lambda: -x),
    ]
    results = [way(source) for way in ways for source in (x, read_only)]
    x[:] = 7
    assert [float(np.asarray(result).max()) for result in results] == [1] * len(results)


@pytest.mark.parametrize("size", [1, 100, 2**20])
def test_jit_follows_a_captured_array_and_what_is_built_ahead_keeps_its_values(size):
    x, weights = np.ones(size, np.float32), np.full(size, 2, np.float32)

    def scale(x):
        return x * weights

    called = [npujit.jit(scale), npujit.jit(npujit.grad(lambda x: scale(x).sum()))]
    for function in called:
        function(x)
    lowered, model = npujit.jit(scale).lower(x), npujit.export(scale, x)
    weights[:] = 7
    for function in [lowered.compile(), model]:
        assert np.all(np.asarray(function(x)) == 2)
    for function in called:
        assert np.all(np.asarray(function(x)) == 7)
