import numpy as np

import npujit
from npujit import nn
from tests.support import assert_like_numpy, normal


def kernels(function, *args):
    return npujit.jit(function).lower(*args).kernels


def test_views_and_elementwise_ops_are_one_kernel(rng):
    def function(x, y):
        return np.tanh(x.T[::-1].reshape(4, 5, 6) * y) + 1

    args = normal(rng, 6, 20), normal(rng, 5, 1)
    assert len(kernels(function, *args)) == 1
    assert_like_numpy(function, *args, rtol=1e-6, atol=1e-6)


def test_a_costly_value_that_a_broadcast_would_repeat_is_stored(rng):
    x, y = normal(rng, 50, 40), normal(rng, 40)
    assert len(kernels(lambda x, y: x * np.exp(y), x, y)) == 2
    assert len(kernels(lambda x, y: x * (y + 1), x, y)) == 1


def test_an_optimiser_step_stores_all_its_results_in_one_pass(rng):
    def step(weights, gradient, first, second):
        first, second = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
        return weights - first / (np.sqrt(second) + 1e-8), first, second

    args = np.abs(normal(rng, 4, 33, 17))
    assert len(kernels(step, *args)) == 1
    assert_like_numpy(step, *args)


def test_a_long_chain_is_cut_into_kernels_of_bounded_size(rng):
    def chain(x):
        for step in range(700):
            x = (x + step)[::-1] * 0.5
        return x

    x = normal(rng, 21)
    assert max(len(kernel.ops) for kernel in kernels(chain, x)) < 200
    assert_like_numpy(chain, x)


def test_an_embedding_lookup_fuses_with_its_norm(rng):
    table, ids = normal(rng, 50, 32), rng.integers(50, size=(3, 7))
    assert len(kernels(lambda table, ids: nn.layer_norm(table[ids] + 1), table, ids)) == 1


def test_unrolled_steps_that_differ_only_in_their_numbers_share_code(rng):
    def steps(x):
        for step in range(1, 100):
            x = x @ x * 0 + step / 7
        return x

    x = normal(rng, 5, 5)
    assert npujit.jit(steps).lower(x).as_text("loops").count("kernel ") == 1
    assert_like_numpy(steps, x)


def test_a_whole_reduction_is_not_repeated_in_each_block_of_the_next(rng):
    def work(function):
        return sum(kernel.flops for kernel in kernels(function, x))

    x = normal(rng, 1000, 1000)
    first, *rest = kernels(lambda x: (x - x.max()).sum(), x)
    assert {op.op_type for op in first.ops} == {"ReduceMax"}
    assert sum(kernel.flops for kernel in rest) < 2 * work(np.sum)


def test_unoptimised_kernels_give_the_same_bits(monkeypatch, rng):
    def function(x):
        return nn.softmax(np.tanh(x @ x.T).astype(np.float16)), np.sin(x) // 0.1

    x = normal(rng, 7, 19)
    optimised, assembly = npujit.jit(function)(x), npujit.jit(function).lower(x).as_text("asm")
    monkeypatch.setattr("npujit.lowering.llvm.modules._MANY_KERNELS", 0)
    assert npujit.jit(function).lower(x).as_text("asm") != assembly
    for got, want in zip(npujit.jit(function)(x), optimised, strict=True):
        np.testing.assert_array_equal(got, want)
