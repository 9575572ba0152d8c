"""Which unit runs an op, in which dtypes, and what customize_dtypes changes of that."""

import numpy as np
import onnx.parser
import pytest

import npujit
from npujit import nn
from npujit.errors import ArgumentError, UnsupportedError
from tests.lowering.precision.support import decisions, f32, fp16, run

THIRD = np.full((1, 1, 2, 2), 1 / 3, np.float32)


def max_pool(x):
    return nn.max_pool2d(x, 2)


def avg_pool(x):
    return nn.avg_pool2d(x, 2)


def only(function, *args, **policy):
    """The precision of the function's last op."""
    return [*decisions(function, *args, **policy).values()][-1]


@pytest.mark.parametrize(
    ("function", "chip", "toolchain", "is_narrowed"),
    [
        (max_pool, "Ascend310P3", "atc", True),
        (max_pool, "Ascend910A", "atc", True),
        (max_pool, "Ascend910B3", "atc", False),
        (avg_pool, "Ascend910B3", "atc", True),
        (avg_pool, "Ascend950PR_9599", "atc", True),
        (avg_pool, "Ascend310P3", "none", False),
    ],
)
def test_a_kernel_with_only_float16_narrows(function, chip, toolchain, is_narrowed):
    found = run(function, THIRD, mode="allow_fp32_to_fp16", soc_version=chip, toolchain=toolchain)
    assert found.item() == (fp16(1 / 3) if is_narrowed else np.float32(1 / 3))


@pytest.mark.parametrize(
    "policy", [{"mode": "force_fp16", "keep_dtype": ["OpType::AvgPool"]}, {"mode": "origin"}]
)
def test_a_kept_op_without_a_kernel_goes_to_the_ai_cpu(policy):
    assert only(avg_pool, THIRD, toolchain="atc", **policy).core == "AI_CPU"
    assert run(avg_pool, THIRD, toolchain="atc", **policy).item() == np.float32(1 / 3)


def test_an_op_that_no_unit_can_keep_is_refused():
    policy = {"toolchain": "atc", "soc_version": "Ascend310", "keep_dtype": ["Mish_1"]}
    with pytest.raises(UnsupportedError, match=r"Mish_1.*no float32.*supports: float16"):
        run(nn.mish, f32(1), mode="force_fp16", **policy)


def test_a_kernel_without_bfloat16_widens():
    def function(x):
        return np.exp(x @ x)

    policy = {"mode": "mixed_bfloat16", "toolchain": "atc"}
    assert only(function, THIRD, **policy).operand_format == "bfloat16"
    assert only(function, THIRD, soc_version="Ascend310B1", **policy).operand_format == "float32"


@pytest.mark.parametrize(
    ("chip", "toolchain", "format"),
    [
        ("Ascend310P3", "atc", "float32"),
        ("Ascend310P3", "none", "float16"),
        ("Ascend910A", "atc", "float32"),
        ("Ascend310", "atc", "float16"),
    ],
)
def test_atc_has_each_chips_whole_black_list(chip, toolchain, format):
    policy = {"mode": "allow_mix_precision", "soc_version": chip, "toolchain": toolchain}
    assert only(lambda x: nn.log_sigmoid(x @ x), THIRD, **policy).operand_format == format


@pytest.mark.parametrize("chip", ["Ascend310P3", "Ascend910A"])
@pytest.mark.parametrize(("shape", "core"), [((2, 2, 2), "AI_VECTOR_CORE"), ((2, 2), "AI_CPU")])
@pytest.mark.parametrize(
    "policy",
    [
        {"mode": "force_fp16", "keep_dtype": ["OpType::BatchMatMulV2"]},
        {"mode": "force_fp16", "customize_dtypes": ["MatMul_1::InputDtype:float32,float32"]},
        {"mode": "origin", "toolchain": "atc"},
        {
            "mode": "allow_mix_precision",
            "modify_mixlist": {
                "white-list": {"to-remove": ["MatMul"]},
                "black-list": {"to-add": ["MatMul"]},
            },
        },
    ],
)
def test_a_product_can_be_kept_where_the_cube_has_no_float32(chip, shape, core, policy):
    a = np.full(shape, 300.25, np.float32)
    assert (run(np.matmul, a, a, soc_version=chip, **policy) == 2 * 300.25**2).all()
    assert only(np.matmul, a, a, soc_version=chip, **policy).core == core


def test_a_convolution_cannot_be_kept_there():
    policy = {"mode": "force_fp16", "keep_dtype": ["OpType::Conv2D"], "soc_version": "Ascend310P3"}
    with pytest.raises(UnsupportedError, match="no float32"):
        run(nn.conv2d, THIRD, THIRD, **policy)


def test_the_search_keeps_a_product_on_a_310p():
    a = np.full((2, 2), 300, np.float32)
    policy = npujit.Policy("force_fp16", soc_version="Ascend310P3")
    assert "MatMul_1" in npujit.find_policy(np.matmul, a, a, policy=policy).keep_dtype


@pytest.mark.parametrize(("toolchain", "is_exact"), [("atc", True), ("none", False)])
def test_a_dft_is_no_cube_op(toolchain, is_exact):
    text = """<ir_version: 9, opset_import: ["": 17]>
        g (float[1, 6, 1] x) => (float[1, 6, 2] y) { y = DFT(x) }"""
    policy = npujit.Policy("allow_fp32_to_fp16", toolchain=toolchain)
    x = np.linspace(0.1, 1, 6, dtype=np.float32)
    (y,) = npujit.load(onnx.parser.parse_model(text), policy=policy)(x.reshape(1, 6, 1))
    assert np.allclose(np.asarray(y)[0, :, 0], np.fft.fft(x).real, atol=1e-6) == is_exact


def test_attention_and_its_gradient_stay_on_the_cube():
    gradient = npujit.grad(lambda x: nn.attention(x, x, x).sum())
    found = decisions(gradient, THIRD, mode="force_fp16", toolchain="atc")
    cores = {precision.core for name, precision in found.items() if ":FlashAttention" in name}
    assert cores == {"AI_CORE"}


def twice(x):
    return x * 3, x * 5


def test_a_name_wins_over_a_type_and_both_over_keep_dtype(tmp_path):
    path = tmp_path / "dtypes.cfg"
    path.write_bytes(
        b"\xef\xbb\xbf# Two ways to write it\r\n\r\n"
        b"optype::mul:InputDtype:FLOAT16, float16, outputdtype: float16\r\n"
        b"Mul_2:InputDtype:float\r\n"
    )
    x = f32(1 / 3)
    found = run(twice, x * 2, keep_dtype=["OpType::Mul"], customize_dtypes=path)
    assert found == (fp16(fp16(x * 2) * 3), x * 2 * 5)


def test_a_cube_op_can_take_float16_and_give_float32():
    a = f32([300.1])
    custom = {"MatMul_1": "InputDtype:float16,float16,OutputDtype:float32"}
    assert run(np.matmul, a, a, mode="force_fp16", customize_dtypes=custom) == fp16(a) ** 2


def test_the_new_fields_are_saved(tmp_path):
    policy = npujit.Policy(
        customize_dtypes=["onnx::MatMul_3::InputDtype:float32"],
        op_select_implmode="high_precision",
        optypelist_for_implmode="Gelu, Sigmoid",
    )
    assert dict(policy.customize_dtypes) == {"onnx::MatMul_3": "InputDtype:float32"}
    policy.save(tmp_path / "policy.json")
    assert npujit.Policy.load(tmp_path / "policy.json") == policy


@pytest.mark.parametrize(
    ("lines", "error", "message"),
    [
        (["Mul_1"], ArgumentError, "cannot be read"),
        (["InputDtype:float16"], ArgumentError, "names no op"),
        (["Mul_1::InputDtype:fp16"], ArgumentError, "unknown dtype 'fp16'"),
        (["Mul_1::InputDtype:float16", "Mul_1::InputDtype:float32"], ArgumentError, "contradicts"),
        (["Mul_7::InputDtype:float16"], ArgumentError, "matches no op"),
        (["OpType::Mull:InputDtype:float16"], ArgumentError, "Did you mean 'Mul'"),
        (["Mul_1::InputDtype:float16,float32"], UnsupportedError, "fits no kernel"),
        (["Mul_1::InputDtype:float16,OutputDtype:float32"], UnsupportedError, "fits no kernel"),
        (["Mul_1::InputDtype:int8"], UnsupportedError, "fits no kernel"),
        (["Mul_1::InputDtype:bfloat16"], UnsupportedError, "no bfloat16"),
    ],
)
def test_dtypes_that_cannot_act_are_refused(lines, error, message):
    with pytest.raises(error, match=message):
        run(twice, f32(1), soc_version="Ascend310P3", customize_dtypes=lines)


def test_the_dtypes_of_an_integer_op_are_not_changed():
    with pytest.raises(ArgumentError, match="cannot take InputDtype:float16"):
        run(twice, np.int32([1]), customize_dtypes=["Mul_1::InputDtype:float16"])
