import re

import numpy as np
import pytest

import npujit
from npujit.errors import UnsupportedError
from tests.onnx.models import session
from tests.quantisation import sheet
from tests.quantisation.sheet import A2, A910, C950, P310, h, onnx_model, run, t19, words

CHIPS = [A2, P310, A910, C950]


@pytest.mark.parametrize("chip", CHIPS)
def test_quant_computes_in_float16_before_the_950(rng, chip):
    x = np.append(rng.standard_normal(4000) * 3, [1e6, -1e6, 0]).astype(np.float32)
    model = onnx_model(
        "(float[N] x) => (int8[N] y) { y = AscendQuant<scale=20.3, offset=-7.0>(x) }"
    )
    want = sheet.quant(x, 20.3, -7, chip)
    np.testing.assert_array_equal(run(model, x, chip=chip), want)
    assert np.array_equal(want, sheet.quant(x, 20.3, -7, C950)) == (chip == C950)


@pytest.mark.parametrize(
    ("mode", "rounding"), [("Floor", np.floor), ("Ceil", np.ceil), ("Trunc", np.trunc)]
)
def test_quant_has_round_modes_and_int4(rng, mode, rounding):
    x = rng.standard_normal(200, np.float32)
    node = f'AscendQuant<scale=4.0, offset=1.0, round_mode="{mode}", dst_type="INT4">(x)'
    model = onnx_model(f"(float[N] x) => (int8[N] y) {{ q = {node} y = Cast<to=3>(q) }}")
    np.testing.assert_array_equal(run(model, x), sheet.quant(x, 4, 1, A2, rounding, limit=8))
    with pytest.raises(UnsupportedError, match="Ascend910A, which has no int4"):
        run(model, x, chip=A910)


def test_sqrt_mode_applies_the_scale_twice(rng):
    x = rng.standard_normal(200, np.float32) / 3000
    node = "AscendQuant<scale=301.0, offset=0.0, sqrt_mode=1>(x)"
    got = run(onnx_model(f"(float[N] x) => (int8[N] y) {{ y = {node} }}"), x)
    np.testing.assert_array_equal(got, sheet.quant(h(x) * 301, 301, 0))


@pytest.mark.parametrize("chip", [A2, C950])
def test_anti_quant_subtracts_the_files_offset(chip):
    q = np.arange(-128, 128, dtype=np.int8)
    model = onnx_model(
        "(int8[N] q) => (float[N] y) { y = AscendAntiQuant<scale=0.013, offset=-9.0>(q) }"
    )
    want = h((q + np.float32(9)) * h(0.013, chip), chip)
    np.testing.assert_array_equal(run(model, q, chip=chip), want)


@pytest.mark.parametrize("chip", CHIPS)
def test_dequant_has_a_short_scale_and_overflows_as_the_chip_does(rng, chip):
    sums = rng.integers(-(2**20), 2**20, (50, 3), np.int32)
    scales = np.float32([0.00123456, 0.0099999, 0.7654321])
    text = "(int32[N, 3] x) => (float[N, 3] y) { y = AscendDequant(x, s) }"
    got = run(onnx_model(text, s=words(scales)), sums, chip=chip)
    np.testing.assert_array_equal(got, sheet.dequant(sums, scales, chip))
    assert np.isinf(got).any() == (chip == A2)


def test_requant_reads_a_signed_offset_from_each_word(rng):
    sums = rng.integers(-9000, 9000, (2, 2, 5, 5), np.int32)
    scales, offsets = np.float32([0.0123456, 0.0300001]), np.array([-20, 100])
    packed = words(scales) | (offsets.astype(np.uint64) & np.uint64(0x1FF)) << np.uint64(37)
    text = "(int32[2, 2, 5, 5] x) => (int8[2, 2, 5, 5] y) { y = AscendRequant(x, s) }"
    model = onnx_model(text, s=packed | np.uint64(1 << 46))
    steps = np.rint(sums.astype(np.float32) * t19(scales)[:, None, None])
    want = np.clip(steps + offsets[:, None, None], -128, 127)
    np.testing.assert_array_equal(run(model, sums), want)
    with pytest.raises(UnsupportedError, match="Ascend910A, which has no AscendRequant"):
        run(model, sums, chip=A910)


def deploy_file(layer, shapes, **weights):
    return onnx_model(
        f"""(float{shapes[0]} x) => (float{shapes[1]} y) {{
            q = AscendQuant<scale=31.7, offset=-23.0, dst_type="INT8">(x)
            {layer}
            y = AscendDequant<dtype=0>(sums, s)
        }}""",
        **weights,
    )


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    "layer",
    ["p = MatMul(q, w) sums = Add(b, p)", "t = Transpose(w) sums = Gemm<transB=1>(q, t, b)"],
)
def test_a_deploy_files_product_subtracts_the_offset(rng, chip, layer):
    x, w = rng.standard_normal((5, 40), np.float32), rng.integers(-127, 128, (40, 6), np.int8)
    b, scale = rng.integers(-9999, 9999, 6, np.int32), 3.21e-4
    model = deploy_file(layer, ["[N, 40]", "[N, 6]"], w=w, b=b, s=words(scale))
    want = sheet.dequant((sheet.quant(x, 31.7, -23, chip) + 23) @ w + b, scale, chip)
    np.testing.assert_array_equal(run(model, x, chip=chip), want)


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_a_deploy_files_convolution_pads_with_real_zeros(rng, op_type):
    x = rng.standard_normal((2, 4, 4, 4), np.float32)
    w, b = rng.integers(-127, 128, (4, 4, 3, 3), np.int8), rng.integers(-999, 999, 4, np.int32)
    scales = rng.uniform(1e-4, 1e-3, 4).astype(np.float32)
    node = f"{op_type}<pads=[1, 1, 1, 1]>(q, w, b)"
    model = deploy_file(f"sums = {node}", ["[N, 4, 4, 4]"] * 2, w=w, b=b, s=words(scales))
    text = f"(float[2, 4, 4, 4] q) => (float[2, 4, 4, 4] y) {{ y = {node} }}"
    exact = session(onnx_model(text, w=w.astype(np.float32), b=b.astype(np.float32)))
    (sums,) = exact.run(None, {"q": (sheet.quant(x, 31.7, -23) + 23).astype(np.float32)})
    np.testing.assert_array_equal(run(model, x), sheet.dequant(sums, scales[:, None, None]))


def test_a_report_blames_the_layer_of_a_deploy_file_that_overflows(rng):
    x, w = rng.standard_normal((5, 40), np.float32), rng.integers(-127, 128, (40, 6), np.int8)
    model = deploy_file("[fc] sums = MatMul(q, w)", ["[N, 40]", "[N, 6]"], w=w, s=words(8.0))
    assert npujit.check(model).ok
    report = npujit.precision_report(npujit.load(model), x, policy="force_fp16")
    assert [culprit.name for culprit in report.culprits] == ["fc"]
    assert "past float16's 65,504" in report.verdict


def test_a_quantised_op_that_is_no_product_is_refused_by_name(rng):
    model = deploy_file("sums = Identity(q)", ["[2]", "[2]"], s=words(1.0))
    with pytest.raises(UnsupportedError, match=r"AscendDequant.*skip_layers"):
        run(model, np.ones(2, np.float32))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)", "QDQ file.*convert_qat_model"),
        (
            "q, t, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, q) y = Cast<to=1>(p)",
            "MatMulInteger.*no parser in ATC.*AMCT",
        ),
    ],
)
def test_check_says_why_atc_refuses_other_quantised_files(nodes, words):
    model = onnx_model(f"(float[4, 4] x) => (float[4, 4] y) {{ {nodes} }}", s=np.float32(0.1))
    result = npujit.check(model)
    assert not result.ok
    assert any(each.kind == "opset" and re.search(words, each.message) for each in result.problems)
