import numpy as np
import pytest

import npujit
from npujit import nn
from tests.support import assert_like_numpy, normal


def spelled_out(q, k, v, bias):
    scores = q @ k.swapaxes(-1, -2) * 0.25 + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def templates(function, *args):
    return [kernel.template for kernel in npujit.jit(function).lower(*args).kernels]


@pytest.mark.parametrize(
    "batch, queries, keys", [((2, 12), 128, 128), ((), 701, 499), ((3,), 1, 99999)]
)
def test_scores_are_tiled_and_give_the_same_result(rng, batch, queries, keys):
    q, (k, v) = normal(rng, *batch, queries, 16), normal(rng, 2, *batch, keys, 16)
    args = q, k, v, normal(rng, queries, keys)
    assert "tiles" in templates(spelled_out, *args) or keys > 2**16
    want = spelled_out(*(x.astype(float) for x in args))
    np.testing.assert_allclose(npujit.jit(spelled_out)(*args), want, atol=2e-5)


def test_memory_is_linear_in_the_length(rng):
    def arena_bytes(length):
        q = normal(rng, 1, 2, length, 32)
        padding = np.ones((1, 1, 1, length), bool)
        attend = npujit.jit(lambda q, mask: nn.attention(q, q, q, mask, causal=True))
        return attend.lower(q, padding)._lowering.memory.arena_bytes / q.nbytes

    assert arena_bytes(512) <= 2
    assert arena_bytes(4096) <= 2


def test_tiling_keeps_every_float16_rounding(rng):
    args = *normal(rng, 3, 8, 256, 16), normal(rng, 256)
    attend = npujit.jit(spelled_out, policy="force_fp16")
    assert "tiles" in [kernel.template for kernel in attend.lower(*args).kernels]
    one_head = attend(*(x[:1] for x in args[:3]), args[3])  # too small to be tiled
    np.testing.assert_array_equal(attend(*args)[:1], one_head)


def test_weights_that_are_needed_again_are_computed_once(rng):
    def with_weights(q):
        weights = nn.softmax(q @ q.swapaxes(-1, -2))
        return weights @ q, weights

    assert templates(with_weights, normal(rng, 8, 256, 16)) == ["gemm", "rows", "gemm"]


def test_a_large_plain_product_is_left_alone(rng):
    assert templates(np.matmul, normal(rng, 600, 600), normal(rng, 600, 8)) == ["gemm"]


@pytest.mark.parametrize("queries, keys", [(770, 770), (1100, 300), (520, 900)])
def test_causal_attention_skips_only_what_it_cannot_see(rng, queries, keys):
    q, (k, v) = normal(rng, 2, queries, 16), normal(rng, 2, 2, keys, 16)
    bias = normal(rng, keys)
    got = npujit.jit(lambda *args: nn.attention(*args, causal=True))(q, k, v, bias)
    masked = np.where(np.tri(queries, keys, dtype=bool), bias, -np.inf)
    np.testing.assert_allclose(got, spelled_out(q.astype(float), k, v, masked), atol=2e-5)


def test_panels_of_keys_on_every_cpu(each_cpu, rng):
    args = normal(rng, 2, 300, 20), *normal(rng, 2, 2, 1001, 20), normal(rng, 1001)
    assert "tiles" in templates(spelled_out, *args)
    want = spelled_out(*(x.astype(float) for x in args))
    np.testing.assert_allclose(npujit.jit(spelled_out)(*args), want, atol=2e-5)


def test_a_block_computes_only_its_own_rows_of_a_mask(rng):
    def function(q, bias):
        bias = np.tanh(bias)
        return spelled_out(q, q, q, bias + bias.T)

    args = normal(rng, 2, 1100, 8), normal(rng, 1100, 1100)
    assert "tiles" in templates(function, *args)
    assert_like_numpy(function, *args, atol=2e-5)


@pytest.mark.parametrize("queries, keys, depth", [(512, 512, 512), (64, 2048, 64)])
def test_computed_operands_that_are_shaped_like_a_mask(rng, queries, keys, depth):
    def function(q, k, v):
        return nn.softmax((q / 8) @ (k / 8)) @ v

    args = normal(rng, 8, queries, depth), normal(rng, 8, depth, keys), normal(rng, 8, keys, 8)
    assert "tiles" in templates(function, *args)
    assert_like_numpy(function, *args, atol=2e-5)


def test_a_block_that_would_overfill_scratch_memory_is_not_tiled(rng):
    def function(q, k, v):
        return nn.softmax(sum([q[n] @ k[n] for n in range(12)])) @ v

    args = normal(rng, 12, 48, 2) / 4, normal(rng, 12, 2, 8192), normal(rng, 8192, 4)
    assert "tiles" not in templates(function, *args)
    assert_like_numpy(function, *args, atol=2e-5)


def test_an_attention_that_overfills_scratch_memory_leaves_the_others_tiled(rng):
    def function(q, k, v, x):
        overfull = nn.softmax(sum([q[n] @ k[n] for n in range(12)])) @ v
        return overfull, nn.softmax(x @ x.T) @ x

    args = normal(rng, 12, 48, 2) / 4, normal(rng, 12, 2, 8192), normal(rng, 8192, 4)
    args += (normal(rng, 1024, 8) / 2,)
    assert templates(function, *args).count("tiles") == 1
    assert_like_numpy(function, *args, atol=2e-5)
