"""Each integer op, exactly, against sums in int64 and rounding in NumPy."""

import itertools

import numpy as np
import pytest

import npujit
from npujit.onnx import backend
from tests.onnx.models import assert_like_onnxruntime, one_node, parsed

PAIRS = [*itertools.product([np.uint8, np.int8], repeat=2)]


def integers(rng, dtype, *shape):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def scales(rng, *shape, size=0.02):
    return np.asarray(rng.uniform(size / 2, size, shape), np.float32)


def run(op_type, opset, *operands, **attributes):
    return backend.run_model(*one_node(op_type, opset, *operands, **attributes))[0]


def requantised(steps, zero_point):
    limits = np.iinfo(zero_point.dtype)
    return np.clip(np.rint(steps) + zero_point, limits.min, limits.max).astype(zero_point.dtype)


def convolved(x, w):
    """Stride 2, padding 1."""
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))[:, :, ::2, ::2]
    return np.einsum("nchwij,ocij->nohw", patches, w)


def test_sums_past_what_float32_holds_are_exact():
    a, b = np.full((5, 4001), 255, np.uint8), np.full((4001, 19), 255, np.uint8)
    np.testing.assert_array_equal(run("MatMulInteger", 10, a, b), np.full((5, 19), 4001 * 255**2))


@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_matmul_with_a_zero_point_for_each_row_and_column(rng, left, right):
    a, a_zero = integers(rng, left, 2, 7, 300), integers(rng, left, 7)
    b, b_zero = integers(rng, right, 300, 21), integers(rng, right, 21)
    want = (a.astype(int) - a_zero[:, None]) @ (b.astype(int) - b_zero)
    np.testing.assert_array_equal(run("MatMulInteger", 10, a, b, a_zero, b_zero), want)


@pytest.mark.parametrize(("left", "right"), PAIRS[:2])
def test_requantised_matmul(rng, left, right):
    a, b = integers(rng, left, 9, 64), integers(rng, right, 64, 21)
    zeros = integers(rng, left), integers(rng, right, 21), integers(rng, left)
    steps = scales(rng), scales(rng, 21), scales(rng, size=0.5)
    got = run("QLinearMatMul", 10, a, steps[0], zeros[0], b, steps[1], zeros[1], steps[2], zeros[2])
    sums = (a.astype(int) - zeros[0]) @ (b.astype(int) - zeros[1])
    want = requantised(sums.astype("f4") * (steps[0] * steps[1] / steps[2]), zeros[2])
    np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(("left", "right"), PAIRS[:2])
def test_convolutions_pad_with_the_zero_point(rng, left, right):
    x, x_zero = integers(rng, left, 2, 40, 7, 6), integers(rng, left)
    w, w_zero = integers(rng, right, 5, 40, 3, 3), integers(rng, right, 5)
    window = {"strides": [2, 2], "pads": [1] * 4}
    sums = convolved(x.astype(int) - x_zero, w.astype(int) - w_zero.reshape(5, 1, 1, 1))
    np.testing.assert_array_equal(run("ConvInteger", 10, x, w, x_zero, w_zero, **window), sums)

    steps, y_zero = (scales(rng), scales(rng, 5), scales(rng, size=4)), integers(rng, left)
    bias = rng.integers(-9999, 9999, 5, np.int32)
    operands = x, steps[0], x_zero, w, steps[1], w_zero, steps[2], y_zero, bias
    ratio = (steps[0] * steps[1] / steps[2])[:, None, None]
    want = requantised((sums + bias[:, None, None]).astype("f4") * ratio, y_zero)
    np.testing.assert_array_equal(run("QLinearConv", 10, *operands, **window), want, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_quantize_and_dequantize_in_blocks(rng, dtype):
    x = np.arange(-300, 300, dtype=np.float32).reshape(60, 10) / 4  # has ties, and saturates
    scale, zero = np.full((60, 3), 0.5, np.float32), integers(rng, dtype, 60, 3)
    spread = zero.repeat(4, 1)[:, :10]
    quantised = run("QuantizeLinear", 21, x, scale, zero, block_size=4)
    np.testing.assert_array_equal(quantised, requantised(x * 2, spread), strict=True)
    back = run("DequantizeLinear", 21, quantised, scale, zero, block_size=4)
    np.testing.assert_array_equal(back, (quantised.astype(int) - spread) / 2)


@pytest.mark.parametrize(("size", "shift"), [(1, 0), (3, 20), (1, -9), (0, 0)])
def test_dynamic_quantisation(rng, size, shift):
    x = (rng.standard_normal((40, 50)) * size + shift).astype(np.float32)
    assert_like_onnxruntime(*one_node("DynamicQuantizeLinear", 11, x, outputs=3), tolerance=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_dequantised_convolution_runs_on_integers(rng, dtype):
    """The scales are powers of two, so that ONNX's float arithmetic is exact too."""
    x, zero = integers(rng, dtype, 2, 16, 9, 9), integers(rng, dtype)
    w, w_scale = integers(rng, np.int8, 24, 16, 3, 3), np.exp2(rng.integers(-9, -6, 24), dtype="f4")
    kind = np.dtype(dtype).name
    text = f"""layer ({kind}[2, 16, 9, 9] x) => ({kind}[2, 24, 5, 5] y) {{
        pixels = DequantizeLinear(x, scale, zero)
        filters = DequantizeLinear<axis = 0>(w, w_scale)
        sums = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(pixels, filters)
        y = QuantizeLinear(sums, y_scale, zero)
    }}"""
    scale, y_scale = np.array(0.25, "f4"), np.array(1.7, "f4")
    weights = {"w": w, "w_scale": w_scale, "scale": scale, "y_scale": y_scale, "zero": zero}
    model = npujit.load(parsed(text, **weights), device="cpu")
    assert "dot_matmul" in model.lower(x).as_text("pack_weights")
    sums = convolved(x.astype(int) - zero, w).astype("f4") * scale * w_scale[:, None, None]
    np.testing.assert_array_equal(model(x)[0], requantised(sums / y_scale, zero), strict=True)
