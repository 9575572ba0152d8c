"""Ops on the inputs that their plain formulas get wrong."""

import numpy as np
import pytest
from onnx import helper

import npujit
from npujit import nn
from npujit.errors import ArgumentError, ModelError
from npujit.importers.onnx.graph import OnnxGraph
from npujit.importers.onnx.schemas import NEWEST_OPSET
from npujit.onnx import backend
from tests.onnx.models import assert_like_onnxruntime, one_node
from tests.support import normal


def run(op_type, opset, *operands, **attributes):
    return backend.run_model(*one_node(op_type, opset, *operands, **attributes))


ONES, ZEROS = [1.0] * 4, [0.0] * 4
# Each normalises the whole of an input of shape (1, 4, length) whose channels are alike.
NORMALISATIONS = {
    "Group": lambda x: run("GroupNormalization", 21, x, ONES, ZEROS, num_groups=2)[0],
    "Instance": lambda x: run("InstanceNormalization", 21, x, ONES, ZEROS)[0],
    "Layer": lambda x: run("LayerNormalization", 21, x, [1.0])[0],
    "MeanVariance": lambda x: run("MeanVarianceNormalization", 21, x, axes=[2])[0],
    "Batch": lambda x: run(
        "BatchNormalization", 21, x, ONES, ZEROS, ZEROS, ONES, training_mode=1, outputs=3
    )[0],
    "layer_norm": npujit.jit(nn.layer_norm),
    "batch_norm": npujit.jit(nn.batch_norm),
}


@pytest.mark.parametrize("name", NORMALISATIONS)
def test_a_large_offset_does_not_reach_a_normalised_value(rng, name):
    for level in (1234.567, -7654321.5, 1e15):
        flat = np.full((1, 4, 1155), level, np.float32)
        np.testing.assert_allclose(NORMALISATIONS[name](flat), 0, atol=1e-3)
    x = np.tile(1e5 + normal(rng, 1155), (1, 4, 1))
    deviations = x - x.mean(dtype=float)
    np.testing.assert_allclose(NORMALISATIONS[name](x), deviations / deviations.std(), atol=1e-4)


def test_group_norm_of_opset_18_scales_each_group(rng):
    x, operands = normal(rng, 2, 4, 5), ([2.0, 3.0], [1.0, -1.0])
    model, feeds = one_node("GroupNormalization", 18, x, *operands, num_groups=2)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y0", 1, x.shape))
    by_channel = (np.repeat(each, 2).tolist() for each in operands)
    want = run("GroupNormalization", 21, x, *by_channel, num_groups=2)
    np.testing.assert_array_equal(backend.run_model(model, feeds), want)


@pytest.mark.parametrize("length", [6, 4000])
@pytest.mark.parametrize(("largest", "places"), [(1, [2, 4, 1]), (0, [3, 0, 5])])
def test_top_k_ranks_nan_above_all(length, largest, places):
    x = np.zeros(length, np.float32)
    x[1:5] = np.inf, np.nan, -np.inf, -np.nan
    assert run("TopK", 21, x, [3], largest=largest, outputs=2)[1].tolist() == places


@pytest.mark.parametrize("exponent_dtype", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_powers_round_towards_zero(dtype, exponent_dtype):
    base, exponent = np.array([[-3], [-1], [1], [2]], dtype), np.arange(-3, 4, dtype=exponent_dtype)
    assert_like_onnxruntime(*one_node("Pow", 21, base, exponent))


def test_an_integer_power_keeps_all_64_bits():
    assert run("Pow", 21, np.int64([3]), np.uint64([39]))[0].tolist() == [3**39]
    signs = run("Pow", 21, np.float32([-1]), 2**40 + np.arange(2))[0]
    assert signs.tolist() == [1, -1]


def test_the_integer_zero_has_no_negative_power():
    with pytest.raises(ArgumentError, match="no negative power"):
        run("Pow", 21, np.int64([0, 2]), np.int64([-1, 1]))


def batch_norm(opset, outputs, **attributes):
    x, constants = np.float32([[10], [20]]), ([1.0], [0.0], [0.0], [1.0])
    model, feeds = one_node("BatchNormalization", opset, x, *constants, epsilon=0.0, **attributes)
    model.graph.node[0].output.extend(outputs)
    return backend.run_model(model, feeds)[0].ravel().tolist()


def test_only_named_statistics_make_batch_norm_train():
    assert batch_norm(9, [""] * 4) == batch_norm(15, [""] * 2) == [10, 20]
    assert batch_norm(9, ["", "var", "", ""]) == [-1, 1]
    assert batch_norm(15, [""] * 2, training_mode=1) == [-1, 1]
    with pytest.raises(ModelError, match="1 results for 3 names"):
        batch_norm(15, ["mean", "var"])


@pytest.mark.parametrize("is_additive", [False, True])
def test_attention_and_its_twin_agree_on_a_query_that_sees_no_key(rng, is_additive):
    qkv, visible = normal(rng, 3, 1, 2, 4, 8), np.tri(4, k=-1, dtype=bool)
    mask = np.where(visible, 0, -np.inf).astype(np.float32) if is_additive else visible
    graph = OnnxGraph.load(one_node("Attention", 23, *qkv, mask)[0])

    def with_gradient(attend):
        y, pull_back = npujit.vjp(lambda qkv: attend(*qkv, mask), qkv)
        return np.stack([y, *pull_back(y + 1)[0]])

    got, want = with_gradient(lambda *args: graph(*args)[0]), with_gradient(nn.attention)
    np.testing.assert_allclose(got, want, atol=1e-5, equal_nan=False)


def test_determinants_of_any_rank(rng):
    x = normal(rng, 20, 5, 5).astype(float)
    x[0, 2], x[1, :, :2] = 0, 0
    np.testing.assert_allclose(run("Det", 22, x)[0], np.linalg.det(x), atol=1e-12)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("LogCumSumExp", [], {"axis": 1}),
        ("SoftmaxCrossEntropyLoss", [[1, 2]], {"ignore_index": 2}),
        ("Softmax", [], {}),
    ],
)
def test_a_masked_logit_puts_no_nan_in_the_gradient(op_type, operands, attributes):
    x = np.float32([[0, 1, -np.inf], [200, -np.inf, 3]])

    graph = OnnxGraph.load(one_node(op_type, NEWEST_OPSET, x, *operands, **attributes)[0])
    assert np.isfinite(npujit.grad(lambda x: graph(x)[0].sum())(x)).all()
