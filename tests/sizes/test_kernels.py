"""One program for each kind of kernel must be right on both sides of every tile's edge."""

import numpy as np
import pytest

import npujit
import npujit.numpy as xp
from npujit import lax, nn
from tests.sizes.harness import EDGES, arrays_for, assert_dynamic, assert_same, each_size

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((160, 200)).astype(np.float32)
FILTERS = RNG.standard_normal((32, 32, 3, 3)).astype(np.float32)
LENGTHS = each_size(n=EDGES)
PAIRS = [{"n": n, "m": m} for n, m in zip(EDGES * 2, EDGES[5:] + EDGES[::-1], strict=False)]
BATCHES = [{"b": 2 + number % 3, "n": n} for number, n in enumerate(EDGES)]


def attention(q, k, v):
    scores = q @ k.transpose(0, 1, 3, 2)
    is_past = xp.arange(q.shape[2])[:, None] >= xp.arange(k.shape[2])
    return nn.softmax(xp.where(is_past, scores, -np.inf)) @ v


def heads(x):
    b, n, _ = x.shape
    y = (x @ WEIGHTS[:, :128]).reshape(b, n, 4, 32).transpose(0, 2, 1, 3)
    return attention(y, y, y).transpose(0, 2, 1, 3).reshape(b, n, 128) + x[..., :128]


def running_sum(x):
    return lax.scan(lambda total, row: (total + row, total * 2), x[0], x, reverse=True)


def updated(x):
    return x.at[xp.argmax(x[:, 0])].add(x[0])


CASES = {
    "map": (lambda x, y: np.exp(x) * y + 1, ("n, m", "m"), PAIRS),
    "short rows": (lambda x: x * x[:, :1], ("n, 3",), LENGTHS),
    "narrow types": (
        lambda x: (x.astype(np.float16) * 2, x > 0, (x * 9).astype("i1")),
        ("n",),
        LENGTHS,
    ),
    "strides": (lambda x: (x[::2] + 1, x[::-1] + 1, x[::3] + 1), ("n",), LENGTHS[2:]),
    "transpose": (lambda x: x.T + 1, ("n, m",), PAIRS),
    "reshape across axes": (lambda x: x.T.reshape(x.shape) + 1, ("n, m",), PAIRS),
    "softmax": (nn.softmax, ("n, m",), PAIRS),
    "reductions": (lambda x: (x.sum(0), x.max(1), x.min(), (x > -2).all(1)), ("n, m",), PAIRS),
    "argmax": (lambda x: (x.argmax(0), x.argmin(1)), ("n, m",), PAIRS),
    "join": (lambda x, y: np.concatenate([x, y * 2], 1), ("3, n", "3, m"), PAIRS),
    "pad to a multiple": (lambda x: np.pad(x, ((0, 0), (1, -x.shape[1] % 8))), ("3, n"), LENGTHS),
    "gather": (lambda x: x[0][x.argmax(0) % 2 - 2], ("n, m",), PAIRS),
    "scatter": (updated, ("n, m",), PAIRS),
    "cumulative": (lambda x: (np.cumsum(x, 0), np.cumsum(x, 1)), ("n, m",), PAIRS),
    "sort": (lambda x: (np.sort(x, 1), np.argsort(x[:, :2], 1)), ("n, m",), PAIRS),
    "scan": (running_sum, ("n, m",), PAIRS),
    "weights": (lambda x: np.tanh(x @ WEIGHTS), ("b, n, 160",), BATCHES),
    "shallow product": (lambda x: x @ WEIGHTS[:24] + 1, ("n, 24",), LENGTHS),
    "product": (lambda x, y: x @ y, ("n, m", "m, n"), PAIRS),
    "transposed product": (lambda x, y: (x.T @ y, y @ y.T), ("n, m", "n, 40"), PAIRS),
    "one row": (lambda q, k: nn.softmax(q @ k.mT) @ k, ("3, 1, 64", "3, n, 64"), LENGTHS),
    "attention": (heads, ("b, n, 160",), BATCHES),
    "convolution": (
        lambda x: nn.conv2d(x, FILTERS[:8, :3], stride=2, padding=1),
        ("b, 3, n, n",),
        BATCHES[1:],
    ),
    "winograd": (lambda x: nn.relu(nn.conv2d(x, FILTERS, padding=1)), ("b, 32, n, 12",), BATCHES),
    "long lines": (lambda x: nn.conv1d(x, FILTERS[..., 0], dilation=2), ("1, 32, n",), LENGTHS[3:]),
}


def check(name):
    function, shapes, cases = CASES[name]
    assert_dynamic(function, (shapes,) if isinstance(shapes, str) else shapes, cases)


@pytest.mark.parametrize("name", CASES)
def test_one_program_is_right_at_every_edge(name):
    check(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["narrow types", "transpose", "softmax", "weights", "transposed product", "attention"]
)
def test_on_each_cpu(name, each_cpu):
    check(name)


LARGE = {
    "long sums": (lambda x: (x.sum(0), x.sum()), ("n, 40",), (200, 257, 1700, 4097, 5000), 4),
    "grouped rows": (lambda x: x.sum(1), ("n, 5000",), (2, 6, 7, 65), 1),
    "tall product": (lambda x: x @ WEIGHTS, ("n, 160",), (95, 97, 401, 1025, 3001), 1),
    "deep product": (lambda x: x.T @ x, ("n, 20",), (383, 385, 1025, 4096, 5003), 2),
    "wide product": (lambda x: WEIGHTS @ x, ("200, n",), (255, 513, 1100), 1),
    "attention": (lambda x: attention(x, x, x), ("2, 2, n, 16",), (362, 363, 400, 777), 2),
    "top k": (lambda x: lax.top_k(x, 3), ("2, n",), (100, 192, 193, 1000, 1024), 2),
    "winograd": (lambda x: nn.conv2d(x, FILTERS, padding=1), ("1, 32, n, n",), (7, 56, 75), 1),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_few_programs_are_right_across_blocks(name):
    function, shapes, lengths, programs = LARGE[name]
    assert_dynamic(function, shapes, each_size(n=lengths), programs=programs)


def test_a_convolutions_gradients():
    def gradients(x):
        return npujit.grad(lambda x, w: (nn.conv2d(x, w, stride=2, padding=1) ** 2).sum(), (0, 1))(
            x, FILTERS
        )

    assert_dynamic(gradients, ("b, 32, n, 6",), BATCHES[1:9], programs=2)


def test_a_masked_lane_fails_no_check():
    table = np.arange(5.0)
    look_up = npujit.jit(lambda i: xp.asarray(table)[i - 100], dynamic_shapes=("n",))
    assert np.asarray(look_up(np.array([100, 104, 99]))).tolist() == [0, 4, 4]
    with pytest.raises(IndexError, match="index 5 is out of bounds for an axis of size 5"):
        look_up(np.array([100, 105]))


def test_the_same_input_gives_the_same_bytes_whichever_sizes_came_first(rng, monkeypatch, tmp_path):
    inputs = [arrays_for(["b, n, 160"], values, rng)[0] for values in BATCHES[::4]]
    results = []
    for number, order in enumerate([inputs, inputs[::-1]]):
        monkeypatch.setenv("NPUJIT_CACHE_DIR", str(tmp_path / str(number)))
        function = npujit.jit(heads, dynamic_shapes=("b, n, _",))
        results.append({x.shape: np.asarray(function(x)).tobytes() for x in order})
    assert results[0] == results[1]


def test_sizes_of_zero_and_one(rng):
    def step(past, new):
        present = np.concatenate([past, new], 1)
        return present, nn.softmax(new @ present.mT) @ present

    function = npujit.jit(step, dynamic_shapes=("b, p, _", "b, n, _"))
    for values in each_size(b=(1, 2, 3), p=(0, 1, 2, 9), n=(1, 5)):
        args = arrays_for(["b, p, 8", "b, n, 8"], values, rng)
        assert_same(function(*args), step(*args))
    assert function.cache_info().misses == 12


def test_the_loops_stage_names_its_long_sizes():
    product = npujit.jit(lambda x, w: x @ w, dynamic_shapes=("b, n, _", None))
    x, w = np.ones((4, 50, 384), np.float32), np.ones((384, 384), np.float32)
    lines = product.lower(x, w).as_text("loops").splitlines()
    assert lines[1].startswith("  size_")
    assert max(map(len, lines)) < 3000
