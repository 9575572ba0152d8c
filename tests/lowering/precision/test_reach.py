"""Policies reach convolutions, gradients, and the bodies of loops and branches."""

import numpy as np
import pytest

import npujit
from npujit import lax, nn
from tests.lowering.precision.support import decisions, f32, fp16, hf32, run

PIXEL = np.ones((1, 1, 1, 1), np.float32)


@pytest.mark.parametrize(
    ("policy", "wanted"),
    [
        ({}, 0.25),
        ({"conv_allow_hf32": False, "matmul_allow_hf32": True}, 0.200012),
        ({"op_precision_mode": {"Conv": "enable_float_32_execution"}}, 0.200012),
        ({"mode": "force_fp16"}, 0),
        ({"device": "gpu"}, 0),
        ({"device": "gpu", "conv_allow_tf32": False}, 0.200012),
        ({"device": "cpu"}, 0.200012),
    ],
)
def test_a_one_by_one_convolution(policy, wanted):
    result = run(lambda x, w: nn.conv2d(x, w) - 1000, 1000.2 * PIXEL, PIXEL, **policy)
    assert result.item() == pytest.approx(wanted, abs=1e-6)


def test_both_gradients_of_a_convolution_follow_its_settings():
    gradient = npujit.grad(lambda x, w: nn.conv2d(x, w).sum(), argnums=(0, 1))

    def gradients(**policy):
        return [g.item() for g in run(gradient, 4097 * PIXEL, 4099 * PIXEL, **policy)]

    assert gradients() == [4100, 4098]
    assert gradients(conv_allow_hf32=False) == [4099, 4097]
    assert gradients(op_precision_mode={"Conv2D": "enable_float_32_execution"}) == [4099, 4097]


def test_the_gradient_of_a_product_is_rounded():
    gradient = npujit.grad(lambda x, w: (x @ w).sum())
    assert run(gradient, f32([1]), f32([1 / 3]), matmul_allow_hf32=True) == hf32(1 / 3)
    assert run(gradient, f32([1]), f32([1 / 3]), mode="force_fp16") == fp16(1 / 3)


@pytest.mark.parametrize("entry", ["Log_1", "OpType::Log"])
def test_keeping_an_op_keeps_its_gradient(entry):
    """The forward Log is not in the program at all."""
    x = np.float32(1e-6)
    assert np.isinf(run(npujit.grad(np.log), x, mode="force_fp16"))
    assert run(npujit.grad(np.log), x, mode="force_fp16", keep_dtype=[entry]) == 1 / x


@pytest.mark.parametrize(
    "policy",
    [
        {"mode": "force_fp16", "keep_dtype": ["Gelu_1"]},
        {"mode": "force_fp16", "keep_dtype": ["OpType::Gelu"]},
        {"mode": "mixed_float16", "modify_mixlist": {"black-list": {"to-add": ["Gelu"]}}},
    ],
)
def test_keeping_a_named_op_keeps_its_gradient(policy):
    gradient = npujit.grad(lambda x: (nn.gelu(x @ x) @ x).sum())
    narrow = decisions(gradient, f32([1]), mode=policy["mode"])
    assert narrow["Gelu_1:GeluGrad"].operand_format == "float16"
    assert decisions(gradient, f32([1]), **policy)["Gelu_1:GeluGrad"].operand_format == "float32"


def test_a_precision_block_covers_the_gradient_of_its_ops():
    def function(x, w):
        with npujit.precision("force_fp16"):
            return x * w

    assert run(npujit.grad(function), np.float32(1), np.float32(1 / 3)) == fp16(1 / 3)


LOOPS = {
    "fori_loop": lambda x: lax.fori_loop(0, 10, lambda _, x: x + 1, x),
    "scan": lambda x: lax.scan(lambda x, step: (x + step, x), x, np.ones(10, np.float32))[0],
    "while_loop": lambda x: lax.while_loop(
        lambda state: state[0] < 10, lambda state: (state[0] + 1, state[1] + 1), (0, x)
    )[1],
    "cond": lambda x: lax.cond(x > 0, lambda x: sum([1] * 10, x), lambda x: x, x),
}


@pytest.mark.parametrize("loop", LOOPS)
def test_policies_reach_bodies(loop):
    """In float16, 2048 + 1 is 2048."""
    function, x = LOOPS[loop], np.float32(2044)
    assert run(function, x) == 2054
    assert run(function, x, mode="force_fp16") == 2048
    assert run(function, x, mode="force_fp16", keep_dtype=["OpType::Add"]) == 2054
