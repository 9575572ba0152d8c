"""The toolchain "torch_npu", on traced functions. `tests/pytorch` has it on modules."""

import numpy as np
import pytest
import scipy.special

import npujit
from npujit import Policy, nn
from npujit.errors import UnsupportedError
from tests.support import normal


def under(function, mode="must_keep_origin_dtype", **fields):
    return npujit.jit(function, policy=Policy(mode, toolchain="torch_npu", **fields))


def formats(function, *args):
    nodes = function.lower(*args).graph.nodes.values()
    decided = (node for node in nodes if node["precision"] and node["op_type"] != "Cast")
    return {node["op_type"]: node["precision"].operand_format for node in decided}


def test_gelu_has_the_tanh_form_unless_high_precision_is_asked_for():
    x = np.linspace(-4, 4, 101, dtype=np.float32)
    tanh_form = 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    np.testing.assert_allclose(under(nn.gelu)(x), tanh_form, atol=1e-6)
    precise = under(nn.gelu, op_precision_mode={"ByOpType": {"Gelu": "high_precision"}})
    np.testing.assert_allclose(precise(x), x * scipy.special.ndtr(x), atol=1e-6)


@pytest.mark.parametrize(
    ("chip", "mode", "allows_hf32", "expected"),
    [
        ("910B4", "must_keep_origin_dtype", False, "float32"),
        ("910B4", "must_keep_origin_dtype", True, "hf32"),
        ("910B4", "allow_fp32_to_fp16", False, "float16"),
        ("910B4", "allow_fp32_to_fp16", True, "hf32"),
        ("310P3", "must_keep_origin_dtype", False, "float16"),
        ("310P3", "allow_fp32_to_fp16", True, "float16"),
        ("910A", "allow_fp32_to_fp16", False, "float16"),
    ],
)
def test_the_cubes_type_follows_the_chip_the_mode_and_hf32(chip, mode, allows_hf32, expected, rng):
    a, b = normal(rng, 4, 8), normal(rng, 8, 4)
    product = under(np.matmul, mode, soc_version=f"Ascend{chip}", matmul_allow_hf32=allows_hf32)
    assert formats(product, a, b) == {"MatMul": expected}
    if expected == "float16":
        a16, b16 = (x.astype(np.float16).astype(np.float64) for x in (a, b))
        np.testing.assert_allclose(product(a, b), a16 @ b16, atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "low"), [("allow_mix_precision", "float16"), ("mixed_bfloat16", "bfloat16")]
)
def test_a_mixed_mode_has_the_lists_of_autocast(mode, low, rng):
    def function(x):
        y = x @ x
        return nn.softmax(y), np.exp(y), nn.layer_norm(y), nn.gelu(y), nn.rms_norm(y), y * 2, y + x

    assert (
        formats(under(function, mode), normal(rng, 4, 4)).items()
        >= {
            **dict.fromkeys(["MatMul", "Gelu", "RmsNorm", "Mul"], low),
            **dict.fromkeys(["SoftmaxV2", "Exp", "LayerNorm", "Add"], "float32"),
        }.items()
    )


def test_a_cast_to_float64_gives_float32_and_a_tensor_of_float64_stays():
    def function(x):
        wide = x.astype(np.float64)
        return (wide + 1e-10) - wide

    ones = np.ones(3, np.float32)
    np.testing.assert_array_equal(under(function)(ones), 0)
    np.testing.assert_allclose(under(function)(ones.astype(np.float64)), 1e-10, rtol=1e-5)


@pytest.mark.parametrize("mode", ["must_keep_origin_dtype", "allow_fp32_to_fp16"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_a_dtype_with_no_kernel_is_refused(dtype, mode):
    x = npujit.numpy.ones((2, 4), dtype)
    with pytest.raises(UnsupportedError, match=f"no {dtype}.*float16, float32.*161002"):
        under(nn.layer_norm, mode, soc_version="Ascend310P3")(x)
