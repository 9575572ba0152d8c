"""The high_performance variants keep to the errors that docs/precision.md gives."""

import math

import numpy as np
import pytest

import npujit
from npujit import nn
from npujit.lowering.precision.variants import VARIANTS
from tests.lowering.precision.support import decisions, f32, run
from tests.support import normal

X = np.linspace(-20, 20, 400_000, dtype=np.float32).reshape(-1, 100)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


# op type: (function, its float64 reference, largest error, whether that is relative)
CASES = {
    "Exp": (np.exp, np.exp, 1.1e-4, True),
    "Sigmoid": (nn.sigmoid, lambda x: 1 / (1 + np.exp(-x)), 1.1e-4, True),
    "Swish": (nn.silu, lambda x: x / (1 + np.exp(-x)), 1.1e-4, True),
    "SoftmaxV2": (nn.softmax, softmax, 2.1e-4, True),
    "LogSoftmaxV2": (nn.log_softmax, lambda x: np.log(softmax(x)), 1.1e-4, False),
    "Tanh": (np.tanh, np.tanh, 1.4e-3, False),
    "Gelu": (nn.gelu, lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2, 0.0182, False),
}


def fast(op_type):
    return {"op_precision_mode": {op_type: "high_performance"}}


def test_every_variant_is_tested():
    assert {*CASES, "FlashAttentionScore"} == set(VARIANTS)


@pytest.mark.parametrize("op_type", CASES)
def test_a_variant_is_less_exact_and_within_its_bound(op_type, rng):
    function, reference, bound, is_relative = CASES[op_type]
    x = rng.permuted(X.reshape(-1)).reshape(X.shape)
    wanted = reference(x.astype(np.float64))

    def error(**policy):
        return np.max(np.abs(run(function, x, **policy) - wanted) / np.abs(wanted) ** is_relative)

    assert 10 * error() < bound / 2 < error(**fast(op_type)) < bound


def test_attention_has_a_variant(rng):
    q, k, v = (normal(rng, 1, 2, 24, 16) for _ in range(3))
    exact, quick = (run(nn.attention, q, k, v, **p) for p in ({}, fast("FlashAttentionScore")))
    assert 1e-5 < np.abs(exact - quick).max() < 2.1e-4 * np.abs(v).max()


def test_variants_at_the_ends_of_their_ranges(each_cpu):
    x = f32(-np.inf, -1e30, -200, 0, 200, 1e30, np.inf, np.nan)
    limits = {
        "Exp": [0, 0, 0, 1, np.inf, np.inf, np.inf, np.nan],
        "Tanh": [-1, -1, -1, 0, 1, 1, 1, np.nan],
        "Sigmoid": [0, 0, 0, 0.5, 1, 1, 1, np.nan],
        "Gelu": [np.nan, 0, 0, 0, 200, 1e30, np.inf, np.nan],
    }
    for op_type, wanted in limits.items():
        np.testing.assert_array_equal(run(CASES[op_type][0], x, **fast(op_type)), f32(*wanted))


@pytest.mark.parametrize(("mode", "dtype"), [("force_fp16", np.float32), ("origin", np.float16)])
def test_variants_act_in_16_bit_formats_too(mode, dtype):
    result = run(nn.gelu, np.array([-2.4], dtype), mode=mode, **fast("Gelu"))
    assert result.dtype == dtype
    assert result.item() == pytest.approx(-0.0018, abs=1e-4)  # the exact value is -0.0197


def test_a_node_name_wins_over_its_type():
    modes = {"Exp": "high_performance", "ByNodeName": {"Exp_2": "high_precision"}}
    found = decisions(lambda x: np.tanh(np.exp(np.exp(x))), f32(1), op_precision_mode=modes)
    assert [found[name].implementation for name in ("Exp_1", "Exp_2", "Tanh_1")] == [
        "high_performance",
        "exact",
        "exact",
    ]


def test_a_variant_survives_transformations_and_leaves_the_gradient_exact():
    def function(x):
        value, gradient = npujit.vmap(npujit.value_and_grad(nn.gelu))(x)
        primal, tangent = npujit.jvp(nn.gelu, (x,), (x / x,))
        return value, primal, gradient, tangent

    results = np.concatenate(run(function, f32(-2.4), **fast("Gelu")))
    np.testing.assert_allclose(results, [-0.0018, -0.0018, -0.0455, -0.0455], atol=1e-4)


def test_an_exp_inside_another_ops_gradient_stays_exact():
    gradient, x = npujit.grad(nn.erf), np.float32(0.5)
    with npujit.precision(**fast("Exp")):
        assert run(gradient, x).item() == npujit.jit(gradient)(x).item()
