"""Quantised products run on their codes, and are exact on every CPU."""

import re

import ml_dtypes
import numpy as np
import pytest

import npujit
import npujit.numpy as xp
from npujit import lax, nn
from npujit.lowering import cpus, pipeline
from npujit.lowering.ir import ops
from npujit.lowering.ir.ops.geometry import Axis, Geometry
from npujit.lowering.llvm import dots as dot_code
from npujit.lowering.llvm import modules
from npujit.lowering.passes.quantised import dots
from tests.sizes.harness import assert_dynamic, each_size

I32, F32 = np.int32, np.float32


def codes(rng, dtype, *shape):
    """A third of them is the lowest code, and a third the highest."""
    info = ml_dtypes.iinfo(dtype)
    any_code = rng.integers(info.min, info.max + 1, shape)
    return np.choose(rng.integers(0, 3, shape), [any_code, info.min, info.max]).astype(dtype)


def on_host(function):
    return npujit.jit(function, device="cpu")


def passed(function, *args, stage="pack_weights"):
    return on_host(function).lower(*args).as_text(stage)


def assert_exact(function, *args):
    assert "dot_matmul" in passed(function, *args)
    np.testing.assert_array_equal(on_host(function)(*args), function(*args), strict=True)


@pytest.fixture
def checks_memory():
    npujit.device_context.ascend.op_debug.debug_option("oom")


@pytest.fixture(params=dots.DOTS, ids=str)
def each_dot(request, monkeypatch):
    """An instruction that the host lacks still has its operands' layout tested, by another."""
    dot = request.param
    if dot not in dots.available(cpus.selected()):
        dot = dot._replace(intrinsic="")
    monkeypatch.setattr(pipeline, "_fastest_dot", lambda cpu: dot)
    monkeypatch.setattr("npujit.runtime.cache.records.read", lambda *_: None)
    return dot


def test_no_sum_saturates(each_dot, rng):
    """The product is deep enough for a microkernel, and has a tail along each axis."""
    x, w = codes(rng, np.uint8, 13, 1039), codes(rng, np.int8, 1039, 81)
    x[0], w[:, 0] = 255, -128

    def product(x):
        return x.astype(I32) @ w.astype(I32)

    assert f"tile_{each_dot}" in passed(product, x, stage="llvm")
    assert_exact(product, x)
    assert on_host(product)(x)[0, 0] == 255 * -128 * 1039


def test_every_cpu_family_is_exact(each_cpu, rng):
    x, w = codes(rng, np.int8, 7, 530), codes(rng, np.uint8, 530, 35)
    assert_exact(lambda x, zero: (x.astype(I32) - zero) @ w.astype(I32), x, np.int8(-128))


@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize("right", [np.uint8, np.int8])
def test_zero_points_of_rows_and_columns(checks_memory, rng, left, right):
    a, b = codes(rng, left, 2, 5, 19), codes(rng, right, 2, 19, 17)
    zero_points = codes(rng, left, 2, 5, 1), codes(rng, right, 17)

    def product(a, b, p, q):
        return (a.astype(I32) - p.astype(I32)) @ (b.astype(I32) - q.astype(I32))

    assert_exact(product, a, b, *zero_points)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int64, F32])
def test_the_result_wraps_as_its_dtype_does(rng, dtype):
    a, b = codes(rng, np.int8, 3, 40), codes(rng, np.int8, 40, 16)
    assert_exact(lambda a, b: a.astype(dtype) @ b.astype(dtype), a, b)


def test_sums_past_int32_keep_their_wide_dtype():
    a, b = np.full((2, 40_000), 255, np.uint8), np.full((40_000, 4), 255, np.uint8)
    result = on_host(lambda a, b: a.astype(np.int64) @ b.astype(np.int64))(a, b)
    assert result[0, 0] == 255 * 255 * 40_000


NOT_QUANTISED_ALIKE = {
    "a zero point along the depth": lambda a, b: (a.astype(I32) - a[:1].astype(I32)) @ b,
    "a zero point out of range": lambda a, b: (a.astype(I32) - 300) @ b,
    "a difference that wraps": lambda a, b: (a.astype(np.uint16) - 7).astype(I32) @ b,
    "a truncated scaling": lambda a, b: (a.astype(F32) * 0.3).astype(I32) @ b,
}


@pytest.mark.parametrize("name", NOT_QUANTISED_ALIKE)
def test_other_operands_keep_their_meaning(rng, name):
    a, b = codes(rng, np.uint8, 4, 16), codes(rng, np.int8, 16, 16).astype(I32)
    function = NOT_QUANTISED_ALIKE[name]
    np.testing.assert_array_equal(on_host(lambda a: function(a, b))(a), function(a, b))


@pytest.mark.parametrize(
    ("channels", "groups", "filters", "stride"),
    [(3, 1, np.int8, 2), (8, 2, np.int8, 1), (6, 1, np.uint8, 1)],
)
def test_a_convolution_pads_with_its_zero_point(
    checks_memory, rng, channels, groups, filters, stride
):
    x, w = codes(rng, np.uint8, 2, channels, 7, 6), codes(rng, filters, 8, channels // groups, 3, 3)

    def layer(x, zero):
        centred = x.astype(I32) - zero.astype(I32)
        return nn.conv2d(centred, w.astype(I32), stride=stride, padding=1, groups=groups)

    geometry = Geometry(Axis(size, 3, stride, 1, 1, 1) for size in (7, 6))
    expected = ops.conv.reference(x.astype(I32) - 201, w.astype(I32), geometry, groups)
    assert "dot_matmul" in passed(layer, x, np.uint8(201))
    np.testing.assert_array_equal(on_host(layer)(x, np.uint8(201)), expected)


def test_an_instruction_with_a_wrong_answer_gives_way(monkeypatch):
    monkeypatch.setattr(dot_code, "_intrinsic", lambda left, right, sums, dot: sums + left)
    monkeypatch.setattr(pipeline, "_gives_known_answer", pipeline._gives_known_answer.__wrapped__)
    modules.forget()
    try:
        assert pipeline._fastest_dot(cpus.selected()) is dots.PLAIN
    finally:
        modules.forget()


def test_the_fastest_instruction_of_the_host_is_used():
    assert pipeline._fastest_dot(cpus.selected()) is dots.available(cpus.selected())[0]


def dequantised_product(rng):
    w, scales = codes(rng, np.int8, 64, 32), rng.uniform(0.01, 0.1, 32).astype(F32)

    def product(x):
        return ((x.astype(F32) - 3) * F32(0.05)) @ (xp.asarray(w).astype(F32) * scales)

    x = codes(rng, np.uint8, 5, 64)
    return product, x, (x - 3.0) * float(F32(0.05)) @ (w * scales.astype(float))


def test_scales_move_behind_the_product(rng):
    product, x, expected = dequantised_product(rng)
    assert "dot_matmul" in passed(product, x)
    np.testing.assert_allclose(on_host(product)(x), expected, rtol=3e-7)


def test_a_product_whose_operands_a_policy_rounds_stays_one_of_floats(rng):
    product, x, _ = dequantised_product(rng)
    with npujit.precision(npujit.Policy(matmul_allow_hf32=True)):
        assert "dot_matmul" not in npujit.jit(product).lower(x).as_text("pack_weights")


def test_a_clip_before_a_cast_saturates():
    x = np.array([-np.inf, -128.5, -0.0, 0.5, 1.5, 127.5, 1e30, np.inf], F32)

    def quantise(x):
        return np.clip(np.rint(x), -128, 127).astype(np.int8)

    assert "clamp" in passed(quantise, x)
    np.testing.assert_array_equal(on_host(quantise)(x), quantise(x))


def quantiser(scale, zero_point):
    return lambda x: np.clip(np.rint(x / scale) + F32(zero_point), 0, 255).astype(np.uint8)


def test_quantising_rounds_as_a_division_does(each_cpu, rng):
    """The inputs are the ties between codes, their nearest neighbours, and the infinities."""
    scales = np.exp2(rng.uniform(-20, 10, 48)).astype(F32)
    ties = ((np.arange(-80, 182) + 0.5)[:, None] * scales).astype(F32)
    ties[0], ties[-1] = -3e38, 3e38
    x = np.concatenate([(ties.view(I32) + ulps).view(F32) for ulps in range(-2, 3)])
    x[0], x[1] = np.inf, -np.inf
    quantise = quantiser(scales, 77)
    assert "divide" not in passed(quantise, x)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(on_host(quantise)(x), quantise(x))


@pytest.mark.parametrize(("scale", "zero_point"), [(0.3, 9), (0.7, 9), (0.3, 10)])
def test_a_max_pool_works_on_codes_only_between_inverse_quantisations(rng, scale, zero_point):
    def pooled(q):
        x = np.pad((q.astype(F32) - 9) * F32(0.3), ((3, 1), (0, 0)), constant_values=-np.inf)
        return quantiser(F32(scale), zero_point)(x.reshape(6, 2, 40).max(1))

    q = codes(rng, np.uint8, 8, 40)
    assert ("f32[" not in passed(pooled, q)) == ((scale, zero_point) == (0.3, 9))
    np.testing.assert_array_equal(on_host(pooled)(q), pooled(q))


def weight_only(rng, dtype, depth=201, columns=330, group=64):
    """Whole inputs and scales that are powers of two make every sum exact."""
    w = codes(rng, dtype, depth, columns)
    scales = np.exp2(rng.integers(-2, 2, (-(-depth // group), columns))).astype(F32)

    def product(x):
        spread = xp.repeat(xp.asarray(scales), group, axis=0)[:depth]
        return x @ ((xp.asarray(w).astype(F32) - 1) * spread)

    return product, (w.astype(F32) - 1) * np.repeat(scales, group, axis=0)[:depth]


@pytest.mark.parametrize("rows", [1, 29])
@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.int4, ml_dtypes.uint4])
def test_a_weight_is_decoded_as_it_is_read(checks_memory, rng, dtype, rows):
    product, weight = weight_only(rng, dtype)
    x = rng.integers(-4, 5, (rows, len(weight))).astype(F32)
    lowered = on_host(product).lower(x)
    assert len(lowered.kernels) == 1
    depth = 201 if dtype is np.int8 else 101
    assert re.search(rf"[iu]8\[\d+,{depth},\d+\]", lowered.as_text("pack_weights"))
    np.testing.assert_array_equal(on_host(product)(x), x @ weight)


def test_every_cpu_family_decodes_nibbles(each_cpu, rng):
    product, weight = weight_only(rng, ml_dtypes.int4, depth=256, columns=320)
    x = rng.integers(-4, 5, (2, len(weight))).astype(F32)
    np.testing.assert_array_equal(on_host(product)(x), x @ weight)


def test_a_weight_stays_narrow_in_a_loop(rng):
    product, weight = weight_only(rng, ml_dtypes.int4)
    xs = rng.integers(-4, 5, (3, 1, len(weight))).astype(F32)

    def steps(xs):
        return lax.scan(lambda carry, x: (carry, product(x)), 0, xs)[1]

    assert "decoded" in passed(steps, xs)
    np.testing.assert_array_equal(on_host(steps)(xs), xs @ weight)


def as_codes(x):
    return np.clip(np.rint(x * 60), -128, 127).astype(np.int8).astype(I32)


WEIGHTS = codes(np.random.default_rng(0), np.int8, 520, 70).astype(I32)
FILTERS = codes(np.random.default_rng(0), np.int8, 8, 3, 3, 3).astype(I32)
LENGTHS = each_size(n=[2, 5, 6, 7, 13, 64, 67])
SYMBOLIC = {
    "rows": (lambda x: (as_codes(x) - 5) @ WEIGHTS, "n, 520"),
    "depth": (lambda x: (as_codes(x) - 5) @ as_codes(x.T), "9, n"),
    "image": (lambda x: nn.conv2d(as_codes(x) - 5, FILTERS, padding=1), "1, 3, n, n"),
    "weight only": (weight_only(np.random.default_rng(0), ml_dtypes.int4)[0], "n, 201"),
}


@pytest.mark.parametrize("name", SYMBOLIC)
def test_one_program_serves_all_sizes(name):
    function, shape = SYMBOLIC[name]
    assert_dynamic(function, (shape,), LENGTHS)
