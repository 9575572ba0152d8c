"""Each layer against its definition, written out in float64."""

import math

import numpy as np
import pytest

import npujit
from npujit import nn
from npujit.errors import ShapeError
from tests.support import normal

erf = np.vectorize(math.erf)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def standardised(x, axis, eps=1e-5):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


DEFINITIONS = {
    "Relu": (nn.relu, lambda x: np.maximum(x, 0)),
    "Erf": (nn.erf, erf),
    "Gelu": (nn.gelu, lambda x: x * (1 + erf(x / math.sqrt(2))) / 2),
    "Sigmoid": (nn.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "Swish": (nn.silu, lambda x: x / (1 + np.exp(-x))),
    "Tanh": (nn.tanh, np.tanh),
    "LeakyRelu": (nn.leaky_relu, lambda x: np.maximum(x, x / 100)),
    "Elu": (nn.elu, lambda x: np.where(x > 0, x, np.exp(x) - 1)),
    "Selu": (nn.selu, lambda x: np.where(x > 0, 1.05070099 * x, 1.75809934 * np.expm1(x))),
    "Mish": (nn.mish, lambda x: x * np.tanh(np.log(1 + np.exp(x)))),
    "Relu6": (nn.relu6, lambda x: x.clip(0, 6)),
    "HardSigmoid": (nn.hard_sigmoid, lambda x: (x / 6 + 0.5).clip(0, 1)),
    "HardSwish": (nn.hard_swish, lambda x: x * (x / 6 + 0.5).clip(0, 1)),
    "GLU": (lambda x: nn.glu(x, 0), lambda x: x[:2] / (1 + np.exp(-x[2:]))),
    "Softplus": (nn.softplus, lambda x: np.log(1 + np.exp(x))),
    "LogSigmoid": (nn.log_sigmoid, lambda x: -np.log(1 + np.exp(-x))),
    "ReduceLogSumExp": (nn.logsumexp, lambda x: np.log(np.exp(x).sum())),
    "SoftmaxV2": (nn.softmax, softmax),
    "LogSoftmaxV2": (nn.log_softmax, lambda x: np.log(softmax(x))),
    "LayerNorm": (nn.layer_norm, lambda x: standardised(x, -1)),
    "RmsNorm": (nn.rms_norm, lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)),
    "BatchNorm": (nn.batch_norm, lambda x: standardised(x, (0, 2))),
}


@pytest.mark.parametrize("op_type", DEFINITIONS)
def test_is_one_op_that_matches_its_definition(rng, op_type):
    layer, definition = DEFINITIONS[op_type]
    x = 3 * normal(rng, 4, 5, 67)
    jitted = npujit.jit(layer)
    assert [t for _, t in jitted.lower(x).graph.nodes(data="op_type")] == ["Data", op_type]
    for result in (jitted(x), layer(x)):
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, definition(x.astype(float)), rtol=2e-6, atol=2e-6)


def test_tanh_gelu(rng):
    x = 3 * normal(rng, 99).astype(float)
    want = x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    np.testing.assert_allclose(npujit.jit(lambda x: nn.gelu(x, True))(x), want, atol=1e-14)


def test_activations_saturate_exactly():
    x = np.array([-1e6, -200, 200, 1e6], np.float32)
    np.testing.assert_array_equal(npujit.jit(nn.gelu)(x), [0, 0, 200, 1e6])
    np.testing.assert_array_equal(npujit.jit(nn.silu)(x), [0, 0, 200, 1e6])
    np.testing.assert_array_equal(npujit.jit(nn.sigmoid)(x), [0, 0, 1, 1])


def test_float16_layers_compute_in_float32_and_round_once(rng):
    x = 400 * normal(rng, 3, 64).astype(np.float16)  # its squares overflow float16
    result = npujit.jit(nn.layer_norm)(x)
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, standardised(x.astype(float), -1), rtol=2**-11, atol=1e-6)


def test_normalisations_apply_their_parameters(rng):
    x, (weight, bias), (mean, var) = normal(rng, 2, 3, 7), normal(rng, 2, 7), 1 + rng.random((2, 3))
    layer = npujit.jit(nn.layer_norm)(x, weight, bias, eps=0.5)
    np.testing.assert_allclose(layer, standardised(x, -1, 0.5) * weight + bias, atol=1e-6)
    batch = npujit.jit(nn.batch_norm)(x, mean, var, weight[:3], bias[:3])
    want = (x.T - mean[:, None]) / np.sqrt(var[:, None] + 1e-5) * weight[:3, None] + bias[:3, None]
    np.testing.assert_allclose(batch, want.T, atol=1e-6)
    with pytest.raises(ShapeError, match=r"LayerNorm: weight has shape \(3,\).*\(7,\)"):
        npujit.jit(nn.layer_norm)(x, weight[:3])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("masking", ["none", "bool", "additive"])
def test_attention(rng, masking, causal):
    q, k, v = normal(rng, 2, 3, 9, 8), normal(rng, 2, 3, 13, 8), normal(rng, 2, 3, 13, 5)
    visible = (rng.random((2, 1, 1, 13)) < 0.6) | (np.arange(13) == 0) | (masking == "none")
    mask = {"none": None, "bool": visible, "additive": np.where(visible, 0, -np.inf)}[masking]
    scores = q.astype(float) @ k.swapaxes(-1, -2) / math.sqrt(8)
    want = (
        softmax(np.where(visible & (np.tri(9, 13, dtype=bool) | (not causal)), scores, -np.inf)) @ v
    )
    result = npujit.jit(nn.attention, static_argnames="causal")(q, k, v, mask, causal=causal)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, want, atol=2e-6)


def test_log_softmax_keeps_a_loss_that_is_nearly_zero():
    result = npujit.jit(nn.log_softmax)(np.array([30, 0], np.float32))
    np.testing.assert_allclose(result, [-math.exp(-30), -30], rtol=1e-6)


@pytest.mark.parametrize(
    ("activation", "values", "slopes"),
    [
        (nn.elu, [-1, 0, 200], [0, 1, 1]),
        (nn.softplus, [0, math.log(2), 200], [0, 0.5, 1]),
        (nn.log_sigmoid, [-200, -math.log(2), 0], [1, 0.5, 0]),
    ],
)
def test_activations_and_their_slopes_do_not_overflow(activation, values, slopes):
    got = npujit.jit(npujit.vmap(npujit.value_and_grad(activation)))(np.float32([-200, 0, 200]))
    np.testing.assert_allclose(got, [values, slopes], atol=1e-7)


def test_logsumexp_of_extreme_rows():
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 3]])
    got = npujit.jit(lambda x: nn.logsumexp(x, axis=1))(x)
    np.testing.assert_allclose(got, [1000 + math.log(2), -np.inf, np.inf, 3], rtol=1e-7)
    assert nn.logsumexp(x[:, :0], 1, keepdims=True).tolist() == [[-np.inf]] * 4


def test_one_hot():
    got = npujit.jit(lambda x: nn.one_hot(x, 3, axis=0))(np.int8([2, 0, -1, 3]))
    assert got.dtype == np.float32
    assert got.tolist() == [[0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]]


@pytest.mark.parametrize("layer", [nn.softmax, nn.log_softmax])
def test_softmax_over_an_empty_axis(layer):
    assert npujit.jit(layer)(np.zeros((2, 0), np.float32)).shape == (2, 0)


def test_attention_names_the_axes_that_do_not_fit():
    q = np.ones((2, 4, 5, 8), np.float32)
    with pytest.raises(ShapeError, match=r"head axes.*\(2, 4\) and \(2, 2\)"):
        nn.attention(q, q[:, :2], q[:, :2])
    with pytest.raises(ShapeError, match=r"and mask.*\(2, 4, 5, 5\) and \(2, 5\)"):
        nn.attention(q, q, q, mask=np.ones((2, 5), bool))


@pytest.mark.parametrize("is_additive", [False, True])
@pytest.mark.parametrize("length", [5, 300])
def test_a_query_that_sees_no_key_gives_zeros(rng, length, is_additive):
    """Two positions of left padding change nothing for the real ones, in value or gradient."""
    x, is_real = normal(rng, 1, 4, length, 8), np.arange(length) >= 2
    mask = np.where(is_real, 0, -np.inf) if is_additive else is_real

    def attend(x, mask):
        return nn.attention(x, x, x, mask, causal=True)

    gradient = npujit.grad(lambda x, mask: attend(x, mask).sum())
    for function in map(npujit.jit, (attend, gradient)):
        padded, real = np.asarray(function(x, mask)), function(x[:, :, 2:], None)
        assert not padded[:, :, :2].any()
        np.testing.assert_allclose(padded[:, :, 2:], real, rtol=1e-5, atol=1e-5, equal_nan=False)
    templates = [kernel.template for kernel in npujit.jit(attend).lower(x, mask).kernels]
    assert ("tiles" in templates) == (length > 5)


def test_a_mask_does_not_hide_a_nan_that_a_query_sees():
    x = np.float32([[np.nan], [1]])
    assert np.isnan(nn.attention(x, x, np.ones_like(x), np.array([True, True]))).all()


def test_logsumexp_keeps_a_result_that_is_nearly_zero():
    np.testing.assert_allclose(nn.logsumexp(np.float32([0, -30])), math.exp(-30), rtol=1e-6)
