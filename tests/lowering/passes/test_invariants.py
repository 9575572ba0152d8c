import numpy as np
import pytest

import npujit
from npujit import lax
from tests.support import normal


def kernels_in_loops(jitted, *args):
    lines = jitted.lower(*args).as_text("fused").splitlines()
    return [line.strip() for line in lines if line.startswith(" ") and "kernel" in line]


def recurrence(w, mask, h, xs):
    def step(h, x):
        h = np.tanh(h @ (w * mask).T + x) / np.abs(w).max()
        return h, h

    return lax.scan(step, h, xs)[1]


@pytest.fixture
def args(rng):
    return normal(rng, 70, 70) / 9, normal(rng, 70), normal(rng, 9, 70), normal(rng, 3, 9, 70)


def test_weights_are_prepared_and_packed_before_the_loop(each_cpu, args):
    jitted = npujit.jit(recurrence)
    assert not any("[70,70]" in kernel for kernel in kernels_in_loops(jitted, *args))
    np.testing.assert_allclose(jitted(*args), recurrence(*args), atol=1e-4)


@pytest.mark.parametrize("policy", ["force_fp16", npujit.Policy(matmul_allow_hf32=True)])
def test_hoisting_keeps_every_rounding(args, policy):
    w, mask, h, xs = args
    looped = npujit.jit(recurrence, policy=policy)(*args)
    by_hand = npujit.jit(lambda w, mask, h, x: np.tanh(h @ (w * mask).T + x) / np.abs(w).max())
    with npujit.precision(policy):
        for step, x in enumerate(xs):
            h = by_hand(w, mask, h, x)
            np.testing.assert_array_equal(looped[step], h)


def test_a_constant_operand_of_nested_loops_is_packed_at_compile_time(args):
    w, _, h, _ = args

    def function(h):
        weight = npujit.numpy.asarray(w) / 2

        def inner(_, h):
            return lax.fori_loop(0, 3, lambda _, h: np.tanh(h @ weight), h)

        return lax.fori_loop(0, 2, inner, h)

    kernels = npujit.jit(function).lower(h).kernels
    assert all(x.shape != w.shape for kernel in kernels for x in kernel.inputs)
    np.testing.assert_allclose(npujit.jit(function)(h), function(h), atol=1e-5)


def test_a_loop_of_no_steps_checks_no_index(args):
    def function(x, index, count):
        return lax.fori_loop(0, count, lambda _, total: total + x[index] * 2, x[0])

    np.testing.assert_array_equal(npujit.jit(function)(args[0], 999, 0), args[0][0])


def test_an_invariant_that_is_larger_than_its_operands_is_not_stored(rng):
    def function(x, count):
        def step(_, v):
            return (np.abs(x[:, None] - x) * v).sum(axis=1) / 1000

        return lax.fori_loop(0, count, step, x)

    x = normal(rng, 1000)
    assert npujit.jit(function).lower(x, 3)._lowering.memory.arena_bytes < 10 * x.nbytes
