"""Products with bfloat16 weights run on pairs of numbers, and nothing is flushed to zero."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import npujit
import npujit.numpy as xp
from npujit import nn
from npujit.lowering import cpus
from npujit.lowering.ir import ops
from npujit.lowering.ir.ops.geometry import Axis, Geometry
from npujit.lowering.llvm import dots as dot_code
from npujit.lowering.passes import bfloat16 as pairing


@pytest.fixture(autouse=True)
def pairs_on_any_host(monkeypatch):
    """A host that lacks the instruction runs all else, with the plain form in its place."""
    monkeypatch.setattr(pairing, "is_faster_on", lambda cpu: True)
    monkeypatch.setattr("npujit.runtime.cache.records.read", lambda *_: None)
    npujit.device_context.ascend.op_debug.debug_option("oom")
    if not cpus.selected().offers("avx512bf16"):
        real = dot_code.add_dot

        def plain(left, right, sums, dot):
            return real(left, right, sums, dot.without_flushing)

        monkeypatch.setattr(dot_code, "add_dot", plain)


def on_host(function):
    return npujit.jit(function, device="cpu")


def is_paired(function, *args):
    return "dot_matmul" in on_host(function).lower(*args).as_text("pack_weights")


def whole_numbers(rng, *shape):
    """Their float32 sums are exact in any order."""
    return rng.integers(-9, 10, shape).astype(bfloat16)


def rounded_product(x, w):
    return (x.astype(np.float64) @ w.astype(np.float64)).astype(np.float32).astype(bfloat16)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 64, 256), (5, 34, 64), (13, 2086, 81), (130, 256, 200)]
)
def test_products_with_a_tail_along_each_axis(rng, rows, depth, columns):
    x, w = whole_numbers(rng, rows, depth), whole_numbers(rng, depth, columns)

    def product(x):
        return xp.matmul(x, w)

    assert is_paired(product, x)
    np.testing.assert_array_equal(on_host(product)(x), rounded_product(x, w), strict=True)


def test_run_time_rows(rng):
    w = whole_numbers(rng, 320, 130)
    product = npujit.jit(lambda x: xp.matmul(x, w), dynamic_shapes=("n, _",))
    for rows in (7, 12, 2, 50):
        x = whole_numbers(rng, rows, 320)
        np.testing.assert_array_equal(product(x), rounded_product(x, w))
    assert "dot_matmul" in product.lower(x).as_text("pack_weights")
    assert product.cache_info().misses == 1


@pytest.mark.parametrize("depth", [0, 1, 130, 255])
@pytest.mark.parametrize(
    ("value", "weight"), [(2.0**-130, 512), (2.0**-100, 2.0**-30), (2.0**-30, 2.0**-100)]
)
def test_a_subnormal_operand_or_result_is_kept(depth, value, weight):
    x, w = np.zeros((12, 256), bfloat16), np.full((256, 64), weight, bfloat16)
    x[7, depth] = -value

    def product(x):
        return xp.matmul(x, w)

    assert is_paired(product, x)
    result = on_host(product)(x)
    assert result[7, 0] == -value * weight
    np.testing.assert_array_equal(result, rounded_product(x, w))


@pytest.mark.parametrize(("value", "weight"), [(2.0**100, 2.0**-130), (2.0**-130, 2.0**100)])
def test_subnormal_or_huge_weights_are_not_paired(value, weight):
    x, w = np.full((12, 256), value, bfloat16), np.zeros((256, 64), bfloat16)
    w[200, 9] = weight

    def product(x):
        return xp.matmul(x, w)

    assert not is_paired(product, x)
    assert on_host(product)(x)[0, 9] == 2.0**-30


def test_a_tiny_value_changes_no_other_row(rng):
    """The second half of the depth cancels the first, so the result is the sums' rounding error."""
    x, w = (rng.normal(size=shape).astype(bfloat16) for shape in [(6, 128), (128, 64)])
    x, w = np.hstack([x, -x]), np.vstack([w, w])
    product = on_host(lambda x: xp.matmul(x, w))
    before = np.asarray(product(x))
    assert before.any()
    x[0] = 1e-39
    np.testing.assert_array_equal(product(x)[1:], before[1:])


def test_inf_and_nan(rng):
    x, w = whole_numbers(rng, 6, 256), whole_numbers(rng, 256, 64)
    x[1, 3], x[2, 4], x[3, 9] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = rounded_product(x, w).astype(np.float32)
    result = on_host(lambda x: xp.matmul(x, w))(x)
    np.testing.assert_array_equal(np.asarray(result, np.float32), expected)


@pytest.mark.parametrize(("channels", "taps", "stride"), [(32, 3, 1), (18, 3, 2), (64, 1, 1)])
def test_convolutions(rng, channels, taps, stride):
    x, w = whole_numbers(rng, 2, channels, 9, 8), whole_numbers(rng, 70, channels, taps, taps)
    x[1] *= bfloat16(2.0**-133)

    def layer(x):
        return nn.conv2d(x, w, stride=stride, padding=1)

    geometry = Geometry(Axis(size, taps, stride, 1, 1, 1) for size in (9, 8))
    expected = ops.conv.reference(x.astype(np.float64), w.astype(np.float64), geometry, 1)
    assert is_paired(layer, x)
    np.testing.assert_array_equal(on_host(layer)(x), expected.astype(np.float32).astype(bfloat16))
