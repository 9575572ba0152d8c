"""Each rounding, bit for bit, on each CPU."""

import numpy as np
import pytest

import npujit
from tests.lowering.precision.support import BF16, run, shortened

ALL_16_BITS = np.arange(2**16, dtype=np.uint16)
# (stored mantissa bits, exponent of the smallest normal value, largest finite value)
LAYOUTS = {np.float16: (10, -14, 65504.0), BF16: (7, -126, float.fromhex("0x1.fep127"))}
FLOAT32_MAX = float(np.finfo(np.float32).max)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def decoded(dtype):
    """The value of each of the 65,536 bit patterns, from the definition of the format."""
    bits, lowest, largest = LAYOUTS[dtype]
    exponent, fraction = np.divmod(ALL_16_BITS.astype(np.int64) % 2**15, 2**bits)
    size = np.ldexp(
        fraction + (exponent > 0) * 2.0**bits, np.maximum(exponent - 1, 0) + lowest - bits
    )
    size = np.where(size <= largest, size, np.where(fraction == 0, np.inf, np.nan))
    return np.where(ALL_16_BITS >= 2**15, -size, size)


def nearest_even(x, dtype):
    bits, lowest, largest = LAYOUTS[dtype]
    wide = x.astype(np.float64)
    step = np.ldexp(1.0, np.maximum(np.frexp(wide)[1] - 1, lowest) - bits)
    rounded = np.rint(wide / step) * step
    return np.where(np.abs(rounded) > largest, np.copysign(np.inf, wide), rounded)


def saturated(x, largest):
    return np.where(np.isnan(x), 0, np.clip(x, -largest, largest))


def hard_cases(dtype, wide=np.float32):
    """Every value of the format, every tie between two, and their neighbours in `wide`."""
    values = decoded(dtype)
    sizes = np.unique(np.abs(values[np.isfinite(values)]))
    ties = sizes + np.append(np.diff(sizes), sizes[-1] - sizes[-2]) / 2
    points = np.concatenate([values, ties, -ties, [FLOAT32_MAX, -FLOAT32_MAX]]).astype(wide)
    neighbours = [np.nextafter(points, wide(side)) for side in (-np.inf, np.inf)]
    odd_nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
    return np.concatenate([points, *neighbours, odd_nans.astype(wide)])


def assert_same_bits(got, wanted):
    """Any NaN is as good as another."""
    got, wanted = (np.asarray(x).astype(np.float32) for x in (got, wanted))
    np.testing.assert_array_equal(np.isnan(got), np.isnan(wanted))
    is_number = ~np.isnan(wanted)
    np.testing.assert_array_equal(got.view(np.uint32)[is_number], wanted.view(np.uint32)[is_number])


@pytest.mark.parametrize("dtype", LAYOUTS)
def test_all_16_bit_values_widen_exactly(dtype, each_cpu):
    assert_same_bits(run(lambda x: x.astype(np.float32), ALL_16_BITS.view(dtype)), decoded(dtype))


@pytest.mark.parametrize("wide", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", LAYOUTS)
def test_narrowing_rounds_ties_to_even(dtype, wide, each_cpu):
    x = hard_cases(dtype, wide)
    wanted = nearest_even(x, dtype)
    assert_same_bits(run(lambda x: x.astype(dtype), x), wanted)
    got = run(lambda x: x.astype(dtype), x, overflow="saturate")
    assert_same_bits(got, saturated(wanted, LAYOUTS[dtype][2]))


@pytest.mark.parametrize("overflow", ["inf_nan", "saturate"])
@pytest.mark.parametrize(
    ("mode", "dtype"), [("mixed_float16", np.float16), ("mixed_bfloat16", BF16)]
)
def test_a_policy_rounds_arguments_and_constants_alike(mode, dtype, overflow, each_cpu):
    x = hard_cases(dtype)
    wanted = nearest_even(x, dtype)
    wanted = saturated(wanted, LAYOUTS[dtype][2]) if overflow == "saturate" else wanted
    policy = {"overflow": overflow, "modify_mixlist": {"white-list": {"to-add": ["Mul"]}}}
    for got in run(lambda y, one: (y * one, one * x), x, np.float32(1), mode=mode, **policy):
        assert_same_bits(got, wanted)


@pytest.mark.parametrize(("device", "bits"), [("ascend", 11), ("gpu", 10)])
def test_hf32_and_tf32_round_ties_away_from_zero(device, bits, each_cpu):
    """Every sign and exponent, with mantissas at both ends, around each place that rounds."""
    unit = 1 << (23 - bits)
    kept = np.array([0, 1, 2, 3, 2**bits - 2, 2**bits - 1]) * unit
    dropped = np.array([0, 1, unit // 2 - 1, unit // 2, unit // 2 + 1, unit - 1])
    patterns = (np.arange(512)[:, None, None] << 23) + kept[:, None] + dropped
    column = patterns.astype(np.uint32).view(np.float32).reshape(-1, 1)
    ones = np.ones((1, 2), np.float32)

    def products(x, ones):
        return x @ ones, (ones.T @ x.T).T, column @ ones, (ones.T @ column.T).T

    with npujit.precision(matmul_allow_hf32=True, matmul_allow_tf32=True):
        results = npujit.jit(products, device=device)(column, ones)
    wanted = shortened(column, bits) + np.zeros(2, np.float32)  # a sum starts from +0
    for got in results:
        assert_same_bits(got, wanted)
