"""Attention against a plain loop. CI runs these with the oldest onnx too, whose body differs."""

import itertools

import numpy as np
import pytest

from npujit.errors import ShapeError
from npujit.onnx import backend
from tests.onnx.models import one_node
from tests.support import normal

BATCH, HEADS, QUERIES, DEPTH = 2, 4, 3, 8


def attended(q, k, v, sees, softcap=0.0):
    """`sees(sample, query, key)` says whether that query may see that key."""
    y = np.zeros(q.shape)
    for sample, head, query in itertools.product(*map(range, q.shape[:3])):
        shared = head // (HEADS // k.shape[1])
        keys = [key for key in range(k.shape[2]) if sees(sample, query, key)]
        scores = k[sample, shared, keys].astype(float) @ q[sample, head, query] / DEPTH**0.5
        weights = np.exp(softcap * np.tanh(scores / softcap) if softcap else scores)
        if keys:
            y[sample, head, query] = weights @ v[sample, shared, keys] / weights.sum()
    return y


def run(opset, *operands, **attributes):
    return backend.run_model(*one_node("Attention", opset, *operands, **attributes))


@pytest.fixture
def qkv(rng):
    return normal(rng, BATCH, HEADS, QUERIES, DEPTH), *normal(rng, 2, BATCH, 2, 5, DEPTH)


@pytest.mark.parametrize("softcap", [0.0, 1.5])
def test_grouped_heads_under_a_mask_that_hides_a_whole_row(rng, qkv, softcap):
    mask = rng.random((QUERIES, 5)) < 0.6
    mask[1] = False
    want = attended(*qkv, lambda _, query, key: mask[query, key], softcap)
    np.testing.assert_allclose(run(23, *qkv, mask, softcap=softcap)[0], want, atol=1e-5)


def test_causal_queries_follow_the_cache(qkv):
    q, k, v = qkv
    new, past = [x[:, :, 2:].copy() for x in (k, v)], [x[:, :, :2].copy() for x in (k, v)]
    y, *cache = run(23, q, *new, None, *past, is_causal=1, outputs=3)
    want = attended(q, k, v, lambda _, query, key: key <= query + 2)
    np.testing.assert_allclose(y, want, atol=1e-5)
    np.testing.assert_array_equal(cache, [k, v])


def test_causal_queries_end_at_each_samples_last_key(qkv):
    counts = np.array([4, 2])
    want = attended(*qkv, lambda sample, query, key: key <= query + counts[sample] - QUERIES)
    (y,) = run(24, *qkv, None, None, None, counts, is_causal=1)
    np.testing.assert_allclose(y, want, atol=1e-5)


@pytest.mark.parametrize(("opset", "seen"), [(23, 5), (24, 1)])
def test_a_mask_of_one_column_is_broadcast_and_later_padded(qkv, opset, seen):
    want = attended(*qkv, lambda _, query, key: key < seen)
    np.testing.assert_allclose(run(opset, *qkv, np.ones((QUERIES, 1), bool))[0], want, atol=1e-5)


def test_heads_that_cannot_be_shared(rng):
    with pytest.raises(ShapeError, match="3 key heads among 4"):
        run(23, normal(rng, 1, 4, 2, 8), *normal(rng, 2, 1, 3, 2, 8))
