"""The generator itself, and that every way of running it gives the same numbers."""

import numpy as np
import pytest

import npujit
from npujit import lax, random
from npujit import numpy as xp
from npujit.random.threefry import threefry

KEY = random.key(42)

# Counter, key and result, from the Random123 library's kat_vectors ("threefry2x32 20").
KNOWN_ANSWERS = [
    ((0x00000000, 0x00000000), (0x00000000, 0x00000000), (0x6B200159, 0x99BA4EFE)),
    ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
    ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)),
]

DRAWS = {
    "split": lambda key: random.split(key, (2, 3)),
    "fold_in": lambda key: random.fold_in(key, 2**40 + 7),
    "bits": lambda key: random.bits(key, (37,), np.uint64),
    "uniform": lambda key: random.uniform(key, (3, 11)),
    "randint": lambda key: random.randint(key, (37,), -5, 1000),
    "bernoulli": lambda key: random.bernoulli(key, 0.3, (37,)),
    "categorical": lambda key: random.categorical(key, np.arange(5, dtype="f"), shape=(9,)),
    "permutation": lambda key: random.permutation(key, 20),
    "choice": lambda key: random.choice(key, 4, (9,), p=np.array([0.1, 0.0, 0.6, 0.3])),
}


def test_threefry_gives_the_published_answers(each_cpu):
    compiled = npujit.jit(lambda key, counter: threefry(key, counter))
    for counter, key, answer in KNOWN_ANSWERS:
        arguments = xp.asarray(key, np.uint32), tuple(xp.full(19, c, np.uint32) for c in counter)
        for words in (threefry(*arguments), compiled(*arguments)):
            np.testing.assert_array_equal(np.transpose([*map(np.asarray, words)]), [answer] * 19)


@pytest.mark.parametrize("name", DRAWS)
def test_eager_jit_and_vmap_agree_exactly(name):
    draw, keys = DRAWS[name], random.split(KEY, 3)
    eager = np.stack([np.asarray(draw(key)) for key in keys])
    np.testing.assert_array_equal(npujit.jit(draw)(keys[0]), eager[0], strict=True)
    np.testing.assert_array_equal(npujit.jit(npujit.vmap(draw))(keys), eager, strict=True)


@pytest.mark.parametrize("draw", [random.normal, random.gumbel, random.exponential])
def test_transformed_floats_agree_to_rounding(draw):
    compiled = npujit.jit(lambda key: draw(key, (1000,)))(KEY)
    np.testing.assert_allclose(compiled, draw(KEY, (1000,)), rtol=1e-6, atol=1e-6)


def test_a_scan_carries_a_key():
    def step(key, number):
        key, used = random.split(key)
        return key, random.bits(random.fold_in(used, number), (3,))

    key, wanted = KEY, []
    for number in range(4):
        key, drawn = step(key, number)
        wanted.append(np.asarray(drawn))
    last, got = npujit.jit(lambda key: lax.scan(step, key, xp.arange(4)))(KEY)
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(last, key)


def test_a_seed_counts_by_its_value_alone():
    for seed in (7, -3):
        for same in (npujit.jit(random.key)(seed), random.PRNGKey(np.int8(seed))):
            np.testing.assert_array_equal(same, random.key(seed), strict=True)
    seeds = [0, 1, -1, 2**32, 2**32 - 1, 2**63]
    assert len({tuple(np.asarray(random.key(seed))) for seed in seeds}) == len(seeds)


def test_gradients_reach_the_bounds():
    gradient = npujit.grad(lambda high: random.uniform(KEY, (9,), maxval=high).sum())
    np.testing.assert_allclose(gradient(np.float32(3)), random.uniform(KEY, (9,)).sum(), rtol=1e-6)


def test_force_fp16_rounds_only_the_result():
    def draw(key):
        return random.normal(key, (999,)), random.uniform(key, (999,), minval=0.1, maxval=7.7)

    policy = npujit.Policy(precision_mode="force_fp16")
    for got, exact in zip(npujit.jit(draw, policy=policy)(KEY), npujit.jit(draw)(KEY), strict=True):
        np.testing.assert_array_equal(got, np.asarray(exact).astype(np.float16))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.normal(0), TypeError, r"random.key\(seed\)"),
        (lambda: random.normal(random.split(KEY)), TypeError, "vmap over them"),
        (lambda: random.key(1.5), TypeError, "one integer"),
        (lambda: random.key(2**64), OverflowError, "64 bits"),
        (lambda: random.fold_in(KEY, [1, 2]), TypeError, "use vmap"),
        (lambda: random.split(KEY, -1), ValueError, "negative length"),
        (lambda: random.normal(KEY, (2,), np.int32), TypeError, "a float type"),
        (lambda: random.bits(KEY, (2,), np.int32), TypeError, "an unsigned integer"),
        (lambda: random.uniform(KEY, (), maxval=np.ones(3)), ValueError, r"ends in \(3,\)"),
        (lambda: random.randint(KEY, (), 0, 300, np.uint8), OverflowError, "wider dtype"),
        (lambda: random.randint(KEY, (), 0, 2.5), TypeError, "use uniform"),
        (lambda: random.categorical(KEY, np.ones(3), axis=1), ValueError, "axis 1"),
        (lambda: random.permutation(KEY, 2.5), TypeError, "must be an integer"),
        (lambda: random.choice(KEY, 3, (4,), replace=False), ValueError, "4 of 3"),
        (lambda: random.choice(KEY, 0), ValueError, "1 of 0"),
        (lambda: random.choice(KEY, 3, p=[0.5, 0.5]), ValueError, "one weight for each"),
    ],
)
def test_bad_arguments_name_the_way_out(call, error, message):
    with pytest.raises(error, match=message):
        call()
