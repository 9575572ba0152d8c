"""Whole functions, compiled, at 138 lengths: each may miss the cache six times at most."""

import numpy as np
import pytest

import npujit
from npujit import lax, nn
from npujit import numpy as xp
from tests.sizes.harness import assert_same
from tests.sizes.test_tracing import weights

W, FILTERS = weights(8, 8) / 3, weights(8, 8, 3) / 5


def transformer(x):
    b, n, _ = x.shape
    x = x + xp.sin(xp.arange(n, dtype=x.dtype)[:, None] / n)
    heads = (x @ W).reshape(b, n, 2, -1).transpose(0, 2, 1, 3)
    attended = nn.attention(heads, heads, heads, causal=True).transpose(0, 2, 1, 3)
    return nn.layer_norm(x + attended.reshape(b, n, -1))


def spelled_out_attention(x):
    n = x.shape[1]
    scores = xp.where(xp.tril(xp.ones((n, n), bool)), xp.einsum("bqd,bkd->bqk", x, x), -np.inf)
    return (nn.softmax(scores * n**-0.5) @ x)[:, 1:] - x[:, :-1]


def convolutional(x):
    y = xp.tanh(nn.conv1d(x.mT, FILTERS, stride=2, padding="same"))
    y = nn.max_pool2d(y[:, :, None], (1, 3), (1, 2), (0, 1))
    return nn.avg_pool2d(y, (1, 3), 1, (0, 1), count_include_pad=False).mean(-1)


def recurrent(x):
    def one(rows):
        last, states = lax.scan(lambda h, row: (xp.tanh(h @ W + row),) * 2, rows[0], rows)
        return lax.fori_loop(0, rows.shape[0], lambda k, total: total + states[k] / (k + 1), last)

    return npujit.vmap(one)(x)


def blocked(x):
    b, n, depth = x.shape
    padded = xp.pad(x, ((0, 0), (0, -n % 4), (0, 0)))
    return xp.concatenate([padded.reshape(b, -1, 4, depth).sum(2), x[:, : n // 2], x[:, ::-3]], 1)


def with_gradient(function):
    return npujit.value_and_grad(lambda x: xp.sin(function(x)).sum() / x.shape[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "function", [transformer, spelled_out_attention, convolutional, recurrent, blocked]
)
def test_138_lengths_take_few_programs(function):
    function = with_gradient(function)
    policy = npujit.Policy(conv_allow_hf32=False)
    dynamic = npujit.jit(function, dynamic_shapes="_, n, _", policy=policy)
    for n in range(1, 139):
        got = dynamic(x := weights(2, n, 8))
        if n < 6 or n % 19 == 0:
            with npujit.disable_jit():
                assert_same(got, dynamic(x), tolerance=1e-3)
    assert dynamic.cache_info().misses <= 6, dynamic.lower(x).as_text("guards")
