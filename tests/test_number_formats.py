"""The small number formats against ml_dtypes, and HiF8 against its definition."""

import functools
import itertools

import ml_dtypes
import numpy as np
import pytest

import npujit
from npujit import numpy as xp
from npujit.errors import DTypeError, ModelError, UnsupportedError
from npujit.runtime.base import dtypes, number_formats
from npujit.saved import weights

SMALL = [np.dtype(getattr(ml_dtypes, name)) for name in number_formats.SMALL]
E4M3, E5M2, INT4 = map(np.dtype, [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4])
CHIP_950 = "Ascend950PR_9599"
on_cpu = functools.partial(npujit.jit, device="cpu")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(dtype):
    return np.arange(1 << dtypes.info(dtype).bits, dtype=np.uint8).view(dtype)


def around_every_tie():
    """Every tie is among float32's leading 16 bits. Each comes with its two neighbours."""
    leading = np.arange(1 << 16, dtype=np.uint32) << 16
    return np.concatenate([leading - 1, leading, leading + 1]).view(np.float32)


def assert_same(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert got.dtype == want.dtype
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_every_bit_pattern_widens_as_in_ml_dtypes():
    values = [every_value(dtype) for dtype in SMALL]
    widened = on_cpu(lambda values: [x.astype(np.float32) for x in values])(values)
    for got, x in zip(widened, values, strict=True):
        assert_same(got, x.astype(np.float32))


def test_every_rounding_gives_the_bits_that_ml_dtypes_gives():
    x = around_every_tie()
    floats = [dtype for dtype in SMALL if dtypes.is_float(dtype)]
    for got in on_cpu(lambda x: [x.astype(dtype) for dtype in floats])(x):
        want = x.astype(got.dtype).view(np.uint8)
        np.testing.assert_array_equal(np.asarray(got).view(np.uint8), want, got.dtype.name)


def test_small_integers_wrap_and_truncate():
    integers = [dtype for dtype in SMALL if dtypes.is_integer(dtype)]
    for x in (np.arange(-300, 300), np.linspace(-20, 20, 161, dtype=np.float32)):
        for got in on_cpu(lambda x: [x.astype(dtype) for dtype in integers])(x):
            assert np.asarray(got).tobytes() == x.astype(got.dtype).tobytes()


def test_the_table_has_ml_dtypes_limits():
    for dtype in SMALL:
        if dtypes.is_integer(dtype):
            assert dtypes.extremes(dtype) == (xp.iinfo(dtype).min, xp.iinfo(dtype).max)
            assert xp.issubdtype(dtype, np.integer)
        else:
            assert dtypes.largest_finite(dtype) == float(xp.finfo(dtype).max)
            assert xp.issubdtype(dtype, np.floating)
        assert getattr(xp, dtype.name) == dtype


@pytest.mark.parametrize("dtype", [E4M3, E5M2, np.dtype(ml_dtypes.float4_e2m1fn), INT4], ids=str)
def test_arithmetic_on_every_pair(dtype):
    def compute(a, b):
        return a + b, a - b, a * b, a / b, a < b, a == b, -a, a + 1, a * 2.5, np.where(a > b, a, b)

    a, b = np.meshgrid(every_value(dtype), every_value(dtype))
    eager = compute(xp.asarray(a), xp.asarray(b))
    for got, also, want in zip(on_cpu(compute)(a, b), eager, compute(a, b), strict=True):
        assert_same(got, want)
        assert_same(also, want)


@pytest.mark.parametrize("dtype", [E4M3, INT4], ids=str)
def test_moving_sorting_and_reducing(dtype):
    def compute(x):
        moved = np.concatenate([x.T[::-1], np.pad(x.T, [(1, 0), (0, 0)])])
        extremes = x.max(0).astype(dtype), x.min(1).astype(dtype)
        return moved, *extremes, x.argmax(1), np.sort(x), x[np.array([2, 0])], x @ x.T

    x = np.random.default_rng(0).integers(-4, 0, (5, 7)).astype(dtype)
    for got, want in zip(on_cpu(compute)(x), compute(x), strict=True):
        assert_same(got, want)


def test_promotion_is_that_of_ml_dtypes():
    others = [*SMALL, *map(np.dtype, ["?", "i1", "u1", "i4", "f2", "f4", ml_dtypes.bfloat16])]
    for a, b in itertools.product(SMALL, others):
        x, y = np.ones(1, a), np.ones(1, b)
        assert_same(xp.add(x, y), x + y)
        assert xp.result_type(a, b) == (x + y).dtype


def test_kernels_that_differ_only_in_a_format_stay_apart():
    x = np.float32([1.2, 1.4, 7])
    got = on_cpu(lambda x: sum(x.astype(dtype).astype(np.float32) for dtype in SMALL))(x)
    assert_same(got, sum(x.astype(dtype).astype(np.float32) for dtype in SMALL))


def hifloat8_value(code):
    """Reads the bits as the format's definition does."""
    special = {0x00: 0.0, 0x80: np.nan, 0x6F: np.inf, 0xEF: -np.inf}
    if code in special:
        return special[code]
    sign, bits = -1 if code & 0x80 else 1, f"{code & 0x7F:07b}"
    if bits.startswith("0000"):
        return sign * 2.0 ** (int(bits[4:], 2) - 23)
    widths = {"0001": 0, "001": 1, "01": 2, "10": 3, "11": 4}
    prefix = next(filter(bits.startswith, widths))
    field, mantissa = bits[len(prefix) :][: widths[prefix]], bits[len(prefix) + widths[prefix] :]
    exponent = (-1 if field[0] == "1" else 1) * int("1" + field[1:], 2) if field else 0
    return sign * 2.0**exponent * (1 + int(mantissa, 2) / 2 ** len(mantissa))


def test_every_hifloat8_code():
    codes = np.arange(256, dtype=np.uint8)
    values = np.float32([hifloat8_value(code) for code in range(256)])
    known = {0x08: 1, 0x10: 2, 0x18: 0.5, 0x40: 16, 0x60: 256, 0x7E: 2**-15, 0x6E: 32768, 1: 2**-22}
    assert {code: values[code] for code in known} == known
    assert_same(on_cpu(xp.from_hifloat8)(codes), values)
    assert_same(on_cpu(xp.to_hifloat8)(values), codes)
    with pytest.raises(DTypeError, match="uint8 codes"):
        xp.from_hifloat8(values)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hifloat8_rounds_ties_away_from_zero(dtype):
    sizes = np.sort([hifloat8_value(code) for code in range(128)]).astype(dtype)
    ties = np.minimum((sizes[:-1] + sizes[1:]) / 2, 40960)
    x = np.concatenate(
        [ties, np.nextafter(ties, 0), -ties, [np.finfo(dtype).max, np.inf]], dtype=dtype
    )
    want = np.concatenate([sizes[1:], sizes[:-1], -sizes[1:], [np.inf] * 2], dtype=np.float32)
    rounded = on_cpu(lambda x: [xp.from_hifloat8(xp.to_hifloat8(x, saturate=s)) for s in (0, 1)])
    plain, saturated = rounded(x)
    assert_same(plain, want)
    assert_same(saturated, np.where(np.isinf(x), want, want.clip(-32768, 32768)))


@pytest.mark.parametrize(
    ("convert", "name", "has", "lacks"),
    [
        (lambda x: x.astype(E4M3), "float8_e4m3fn", CHIP_950, "Ascend910B3"),
        (xp.to_hifloat8, "hifloat8", CHIP_950, "Ascend910B3"),
        (lambda x: x.astype(INT4), "int4", "Ascend310P3", "Ascend910A"),
    ],
)
def test_a_chip_refuses_the_formats_that_it_lacks(convert, name, has, lacks):
    x = np.float16([0.3, 5, -2])
    able, unable = npujit.Policy(soc_version=has), npujit.Policy(soc_version=lacks)
    assert_same(npujit.jit(convert, policy=able)(x), convert(x))
    assert npujit.check(convert, x, policy=able).ok
    with pytest.raises(UnsupportedError, match=f"{lacks}, which has no {name}.*soc_version="):
        npujit.jit(convert, policy=unable)(x)
    (problem,) = npujit.check(convert, x, policy=unable).problems
    assert problem.kind == "unsupported"
    assert name in problem.message


def test_a_saved_model_keeps_its_weights_packed(tmp_path):
    rng = np.random.default_rng(0)
    w = rng.integers(-8, 8, (255, 257)).astype(INT4)
    scales = rng.normal(size=257).astype(E4M3)

    def layer(x):
        return (x @ xp.astype(w, np.float32)) * xp.astype(scales, np.float32)

    x = rng.integers(-3, 3, (2, 255)).astype(np.float32)
    path = tmp_path / "model.npujit"
    npujit.export(layer, x).save(path)
    assert path.stat().st_size < 0.6 * w.size
    (y,) = npujit.load(path)(x)
    assert_same(y, (x @ w.astype(np.float32)) * scales.astype(np.float32))


def test_every_format_survives_a_shard():
    arrays = {dtype.name: np.resize(every_value(dtype), (7, 37)) for dtype in SMALL}
    (shard,) = weights.shards(arrays)
    for name, array in weights.read(shard).items():
        assert (array.dtype, array.tobytes()) == (arrays[name].dtype, arrays[name].tobytes())
    with pytest.raises(ModelError, match="packed bytes"):
        weights.read(shard.replace(b"[7, 37]", b"[9, 37]"))
