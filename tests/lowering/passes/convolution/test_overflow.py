"""Infinities and NaN stand where the plain sum has them, under every algorithm."""

import numpy as np
import pytest

import npujit
from npujit import lax, nn
from npujit.lowering.options import CONV_ALGORITHMS
from tests.convolutions import EXACT, Case, assert_close, ran, select

SAME = ((1, 1), (1, 1))
IN_BLOCKS = Case((31, 37), channels=32, filters=24, padding=SAME)
IN_TURN = Case((7, 7), channels=24, filters=24, padding=SAME)
OPERANDS = {"fprop": (0, 1), "dgrad": (2, 1), "wgrad": (0, 2)}  # of x, w and dy

pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


def assert_same_kinds(got, want):
    got = np.asarray(got, np.float64)
    is_finite = np.isfinite(want)
    np.testing.assert_array_equal(np.where(np.isfinite(got), 0, got), np.where(is_finite, 0, want))
    assert_close(got[is_finite], want[is_finite], 1e-4)


def check(function, case, direction, rng):
    """Spoils each operand in turn, at its ends and at random."""
    for operand in OPERANDS[direction]:
        for values in [[np.inf], [-np.inf, np.inf, np.nan]]:
            arrays = case.arrays(rng)
            places = [-1, 0, rng.integers(arrays[operand].size)]
            arrays[operand].flat[places[: len(values)]] = values
            assert_same_kinds(function(*arrays), case.reference(*arrays)[direction])


@pytest.mark.parametrize(
    ("direction", "name"),
    [(direction, name) for direction, names in CONV_ALGORITHMS.items() for name in names[2:]],
)
def test_each_algorithm(direction, name, rng):
    select(direction, name)
    case = Case((7, 9), padding=((1, 2), (0, 1)), groups=2)
    check(npujit.jit(case.function(direction), device="gpu", policy=EXACT), case, direction, rng)


@pytest.mark.parametrize("direction", ["fprop", "dgrad"])
def test_the_default_winograd(direction, rng):
    function = npujit.jit(IN_BLOCKS.function(direction), policy=EXACT)
    assert ran(function.lower(*IN_BLOCKS.arrays(rng))) == {"winograd"}
    check(function, IN_BLOCKS, direction, rng)


@pytest.mark.parametrize(
    "case",
    [
        Case((13, 12), (7, 7), stride=(2, 2), padding=((3, 3), (2, 0))),  # taps are evened out
        Case((14, 15), (5, 6), stride=(4, 3)),
        Case((9, 8), stride=(2, 2), padding=SAME),
        Case((11, 9), (2, 3), stride=(3, 1), dilation=(2, 2), padding=((4, 0), (0, 5))),
        Case((8, 9), channels=1, filters=1, groups=5),
    ],
)
def test_the_gaps_of_a_data_gradient_are_no_terms(case, rng):
    check(npujit.jit(case.function("dgrad"), policy=EXACT), case, "dgrad", rng)


@pytest.mark.parametrize("direction", CONV_ALGORITHMS)
def test_eager_mode_agrees(direction, rng):
    case = Case((5, 6), stride=(2, 1), padding=SAME)
    check(case.function(direction), case, direction, rng)


@pytest.mark.parametrize("direction", ["fprop", "dgrad"])
def test_constant_filters_that_are_not_finite(direction, rng):
    x, w, dy = IN_TURN.arrays(rng)
    w[3, 5, 0, 2] = -np.inf
    result = npujit.jit(lambda x, dy: IN_TURN.function(direction)(x, w, dy), policy=EXACT)(x, dy)
    assert_same_kinds(result, IN_TURN.reference(x, w, dy)[direction])


@pytest.mark.parametrize("case", [IN_BLOCKS, IN_TURN])
def test_large_inputs_whose_sums_are_finite(case, rng):
    x, w, dy = case.arrays(rng)
    x, w = np.sign(x) * np.float32(3e38), w * np.float32(1e-3)
    result = npujit.jit(lambda x: case.conv(x, w), policy=EXACT)(x)
    assert_close(result, case.reference(x, w, dy)["fprop"])


@pytest.mark.parametrize("policy", [npujit.Policy(), "force_fp16", "allow_mix_precision_bf16"])
def test_the_plain_sum_has_the_rounded_operands_of_the_policy(policy, rng):
    x, w, _ = IN_TURN.arrays(rng)
    w = np.abs(w) + 0.1
    w[0, 0] = 1e-9  # which is 0 in float16
    x[1, 0, 3, 3] = np.inf
    function = npujit.jit(lambda x: nn.relu(IN_TURN.conv(x, w)), policy=policy)
    assert ran(function.lower(x)) == {"winograd"}
    result = np.asarray(function(x), np.float32)
    nans = 9 if policy == "force_fp16" else 0
    assert (np.isposinf(result).sum(), np.isnan(result).sum()) == (9 * 24 - nans, nans)


def test_an_infinity_changes_no_bit_outside_its_windows(rng):
    x, w, _ = IN_BLOCKS.arrays(rng)
    function = npujit.jit(lambda x: IN_BLOCKS.conv(x, w))
    want = np.array(function(x))
    x[1, 2, 10, 11] = np.inf
    result = np.asarray(function(x))
    want[1, :, 9:12, 10:13] = np.sign(w[:, 2, ::-1, ::-1]) * np.inf
    np.testing.assert_array_equal(result, want)


def test_in_a_loop(rng):
    x, w, _ = IN_TURN.arrays(rng)
    w = np.abs(w) + 0.1
    x[0, 0, 0, 0] = np.inf
    twice = npujit.jit(lambda x: lax.fori_loop(0, 2, lambda _, x: IN_TURN.conv(x, w), x))
    result = np.asarray(twice(x))
    assert np.isposinf(result[0, :, :3, :3]).all()
    assert np.isfinite(result).sum() == result.size - 9 * 24


def test_looking_for_an_infinity_converts_no_layout(rng):
    case = Case((12, 12), channels=1, filters=1, groups=16, padding=SAME)
    kernels = npujit.jit(case.function("dgrad"), policy=EXACT).lower(*case.arrays(rng)).kernels
    (convolution,) = (k for k in kernels if k.template == "map" and "algorithm" in k.note)
    assert [output.shape[-2:] for output in convolution.outputs] == [(12, 12)]


@pytest.mark.slow
@pytest.mark.parametrize("direction", CONV_ALGORITHMS)
@pytest.mark.parametrize("seed", range(8))
def test_random_shapes(direction, seed):
    rng = np.random.default_rng(seed)
    case = Case.random(rng)
    check(npujit.jit(case.function(direction), policy=EXACT), case, direction, rng)
