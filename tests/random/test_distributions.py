"""Seeded, so each test either always passes or always fails. SciPy is the reference."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import npujit
from npujit import numpy as xp
from npujit import random

KEY = random.key(1)
COUNT = 50_000
UNLIKELY = 1e-3

CONTINUOUS = {
    "uniform": (lambda *args: random.uniform(*args, minval=-2, maxval=3), stats.uniform(-2, 5)),
    "normal": (random.normal, stats.norm()),
    "exponential": (random.exponential, stats.expon()),
    "gumbel": (random.gumbel, stats.gumbel_r()),
    "truncated": (lambda k, *a: random.truncated_normal(k, -1, 2, *a), stats.truncnorm(-1, 2)),
    "tail": (lambda k, *a: random.truncated_normal(k, 5, np.inf, *a), stats.truncnorm(5, np.inf)),
}


def compiled(draw):
    return np.asarray(npujit.jit(draw)(KEY))


def assert_frequencies(values, weights):
    counts, weights = np.bincount(values, minlength=len(weights)), np.asarray(weights)
    assert not counts[weights == 0].any()
    expected = weights[weights > 0] / weights.sum() * len(values)
    assert stats.chisquare(counts[weights > 0], expected).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_distributions(name, dtype):
    draw, reference = CONTINUOUS[name]
    values = compiled(lambda key: draw(key, (COUNT,), dtype))
    low, high = reference.support()
    assert values.dtype == dtype and np.isfinite(values).all()
    assert low <= values.min() and values.max() <= high
    assert stats.kstest(values, reference.cdf).pvalue > UNLIKELY
    assert stats.pearsonr(values[1:], values[:-1]).pvalue > UNLIKELY


def test_defaults_are_32_bit_scalars():
    for draw in (random.uniform, random.normal, random.exponential, random.gumbel):
        assert (draw(KEY).shape, draw(KEY).dtype) == ((), np.float32)
    assert random.randint(KEY, (), 0, 3).dtype == random.permutation(KEY, 3).dtype == np.int32
    assert random.normal(KEY, (0, 3)).shape == (0, 3)


@pytest.mark.parametrize("dtype", [np.float16, xp.bfloat16, np.float32])
def test_uniform_never_rounds_up_to_its_end(dtype):
    low = 1 / float(xp.finfo(dtype).eps)  # where floats are 1 apart
    values = random.uniform(KEY, (1000,), dtype, low, low + 2)
    assert values.dtype == dtype
    assert set(np.asarray(values).astype(float)) == {low, low + 1}


def test_streams_of_related_keys_are_uncorrelated():
    keys = [KEY, random.key(2), *random.split(KEY, 3), random.fold_in(KEY, 3)]
    correlations = np.corrcoef([np.asarray(random.uniform(key, (COUNT,))) for key in keys])
    assert abs(correlations - np.eye(len(keys))).max() < 4 / COUNT**0.5


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_every_bit_is_fair(dtype):
    values = np.asarray(random.bits(KEY, (COUNT, 1), dtype))
    assert values.dtype == dtype
    assert abs(np.unpackbits(values.view(np.uint8), axis=1).mean(0) - 0.5).max() < 2 / COUNT**0.5


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-3, 3, np.int32),
        (1, 256, np.uint8),
        (-(2**30), 2**31, np.int32),  # a remainder of one word would favour the first third
        (-(2**62), 2**63, np.int64),
        (0, 2**64, np.uint64),
    ],
)
def test_randint_has_no_bias(low, high, dtype):
    values = compiled(lambda key: random.randint(key, (COUNT,), low, high, dtype))
    assert values.dtype == dtype
    offsets = values.astype(object) - low
    assert_frequencies((offsets * 3 // (high - low)).astype(int), [1, 1, 1])
    assert_frequencies((offsets % 3).astype(int), [1, 1, 1])


def test_randint_takes_traced_bounds():
    draw = npujit.jit(lambda low, high: random.randint(KEY, (300, 4), low, high, np.int8))
    values = np.asarray(draw(np.array([0, -128, 5, 126]), np.array([2, -126, 6, 128])))
    assert [set(column) for column in values.T] == [{0, 1}, {-128, -127}, {5}, {126, 127}]


def test_bernoulli():
    p = np.array([0, 0.1, 0.5, 1], np.float32)
    means = compiled(lambda key: random.bernoulli(key, p, (COUNT, 4))).mean(0)
    assert (abs(means - p) <= 4 * np.sqrt(p * (1 - p) / COUNT)).all()
    assert random.bernoulli(KEY, p).shape == (4,)


def test_categorical_follows_the_softmax_of_each_column():
    logits = np.array([[0, 2], [1, -np.inf], [-1, 3]], np.float32)
    values = compiled(lambda key: random.categorical(key, logits, axis=0, shape=(COUNT, 2)))
    for drawn, column in zip(values.T, logits.T.astype(float), strict=True):
        assert_frequencies(drawn, special.softmax(column))


def test_all_orders_are_equally_likely():
    rows = compiled(lambda key: random.permutation(key, xp.tile(xp.arange(4), (9000, 1)), 1, True))
    orders = list(itertools.permutations(range(4)))
    assert_frequencies([orders.index(tuple(row)) for row in rows], [1] * len(orders))


def test_permutation_moves_whole_slices():
    x = np.arange(60.0).reshape(2, 30)
    shuffled = np.asarray(random.permutation(KEY, x, axis=1))
    assert not np.array_equal(shuffled, x)
    np.testing.assert_array_equal(shuffled[:, np.argsort(shuffled[0])], x)


@pytest.mark.parametrize("p", [None, [0.0, 0.2, 0.0, 0.5, 0.3, 0.0]])
@pytest.mark.parametrize("replace", [True, False])
def test_choice(p, replace):
    draw = npujit.vmap(lambda key: random.choice(key, 6, (2,), replace, p))
    first, second = compiled(lambda key: draw(random.split(key, 9000))).T
    weights = np.full(6, 1 / 6) if p is None else np.array(p)
    pairs = np.outer(weights, weights)
    if not replace:
        pairs *= (1 - np.eye(6)) / (1 - weights[:, None])
    assert_frequencies(first * 6 + second, pairs.ravel())


@pytest.mark.parametrize(
    ("lower", "upper"),
    [(4.9, 9), (5.1, np.inf), (10, 11), (-np.inf, -40), (-8.001, -8), (1e3, 2e3)],
)
def test_truncated_normal_inverts_the_distribution_function_in_the_far_tails(lower, upper):
    def draw(lower, upper):
        return random.truncated_normal(KEY, lower, upper, (2000,), np.float64)

    fractions = np.asarray(random.uniform(KEY, (2000,), np.float64))
    reference = stats.truncnorm(lower, upper)
    want = reference.ppf(fractions) if lower > 0 else reference.isf(fractions)
    for got in (draw(lower, upper), npujit.jit(draw)(np.float64(lower), np.float64(upper))):
        np.testing.assert_allclose(got, want, rtol=1e-12 if abs(lower) > 5 else 1e-7)


def test_uniform_spans_bounds_whose_distance_overflows():
    values = compiled(lambda key: random.uniform(key, (COUNT,), minval=-3e38, maxval=3e38))
    assert stats.kstest(values.astype(float), stats.uniform(-3e38, 6e38).cdf).pvalue > UNLIKELY


def test_a_tiny_probability_is_not_rounded_up():
    count = 2**26  # 23 bits alone would give some 8 successes
    assert compiled(lambda key: random.bernoulli(key, 1e-12, (count,)).sum()) == 0


@pytest.mark.parametrize("level", [1e9, -1e9, float(np.finfo(np.float32).min)])
def test_equal_logits_are_equally_likely_at_any_level(level):
    logits = np.full(3, level, np.float32)
    assert_frequencies(np.asarray(random.categorical(KEY, logits, shape=(3000,))), [1, 1, 1])
    rows = np.tile(np.float32([np.inf, *logits]), (3000, 1))
    first, second = np.asarray(random.categorical(KEY, rows, shape=(2, 3000), replace=False))
    assert not first.any()
    assert_frequencies(second, [0, 1, 1, 1])


IMPOSSIBLE = {
    "uniform": (lambda x: random.uniform(KEY, (2,), np.float16, 0, x), [-1, np.nan, np.inf, 1e5]),
    "truncated_normal": (lambda x: random.truncated_normal(KEY, x, 1), [2, np.nan, np.inf]),
    "randint": (lambda x: random.randint(KEY, (2,), 0, x, np.int8), [0, -1, 129]),
    "bernoulli": (lambda x: random.bernoulli(KEY, x), [-0.1, 1.1, np.nan]),
    "logits": (
        lambda x: random.categorical(KEY, x),
        [[0, np.nan], [np.inf, np.inf], [-np.inf, -np.inf]],
    ),
    "each draw": (lambda x: random.categorical(KEY, x, shape=(2,), replace=False), [[0, -np.inf]]),
    "choice": (
        lambda x: random.choice(KEY, 2, p=x),
        [[-1.0, 2], [0.0, 0], [np.nan, 1], [np.inf, 1]],
    ),
    "draw fewer": (lambda x: random.choice(KEY, 2, (2,), False, x), [[1.0, 0]]),
}


@pytest.mark.parametrize("message", IMPOSSIBLE)
def test_impossible_parameters_are_refused(message):
    draw, values = IMPOSSIBLE[message]
    traced = npujit.jit(draw)
    for x in map(np.array, values):
        for call in (draw, traced, lambda x: npujit.jit(lambda: draw(x))()):
            with pytest.raises(npujit.errors.ArgumentError, match=message):
                call(x)
