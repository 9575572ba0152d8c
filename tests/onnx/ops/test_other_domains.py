"""GGUF blocks against onnx's reference, and the classical ops against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from npujit.errors import ModelError, ShapeError, UnsupportedError
from npujit.importers.onnx.ops import gguf
from npujit.onnx import backend
from tests.onnx.models import assert_like_onnxruntime, one_node

needs_gguf = pytest.mark.skipif(
    not onnx.defs.has("DequantizePacked"), reason="This onnx package is older than the op."
)


def packed(name, data, shape):
    opset = onnx.defs.onnx_opset_version()
    return one_node("DequantizePacked", opset, data, format=f"gguf:{name}", shape=shape)


@needs_gguf
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", gguf.LAYOUTS)
def test_gguf_blocks(name):
    layout = gguf.LAYOUTS[name]
    data = np.random.default_rng(0).integers(0, 256, 6 * layout.bytes, np.uint8)
    model, feeds = packed(name, data, [3, 2 * layout.elements])
    (want,) = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(backend.run_model(model, feeds)[0], want, strict=True)


@needs_gguf
def test_gguf_blocks_that_cannot_be_decoded():
    with pytest.raises(UnsupportedError, match=r"iq1_s.*gguf:q4_0"):
        backend.run_model(*packed("iq1_s", np.zeros(50, np.uint8), [256]))
    with pytest.raises(ShapeError, match="in blocks of gguf:q4_0"):
        backend.run_model(*packed("q4_0", np.zeros(19, np.uint8), [32]))


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_n_grams(mode):
    model, feeds = one_node(
        "TfIdfVectorizer",
        9,
        np.random.default_rng(0).integers(0, 3, (4, 9)),
        mode=mode,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        pool_int64s=[0, 2, 0, 1, 2, 2, 1, 0, 1],
        ngram_counts=[0, 2, 6],
        ngram_indexes=[4, 0, 1, 3, 2],
        weights=[0.5, 2, 3, 4, 5.0],
    )
    assert_like_onnxruntime(model, feeds)


def forest(**changes):
    """Three trees of three nodes, with every kind of comparison."""
    rng = np.random.default_rng(0)
    x = rng.integers(-2, 3, (40, 3)).astype(np.float32)
    x[::7, 1] = np.nan
    attributes = {
        "n_targets": 2,
        "tree_roots": [0, 3, 6],
        "nodes_featureids": [0, 1, 2, 1, 0, 2, 2, 1, 0],
        "nodes_modes": numpy_helper.from_array(np.uint8([0, 1, 2, 3, 4, 5, 6, 0, 6])),
        "nodes_splits": numpy_helper.from_array(np.float32([0, 1, 0, -1, 1, 2, 0, 0, 0])),
        "membership_values": numpy_helper.from_array(np.float32([1, -2, np.nan, 0, np.nan])),
        "nodes_missing_value_tracks_true": [0, 1, 0, 0, 0, 0, 0, 1, 0],
        "nodes_truenodeids": [1, 0, 2, 4, 4, 6, 7, 8, 10],
        "nodes_falsenodeids": [2, 1, 3, 5, 5, 7, 8, 9, 11],
        "nodes_trueleafs": [0, 1, 1] * 3,
        "nodes_falseleafs": [0, 1, 1] * 3,
        "leaf_targetids": [0, 1, 1] * 4,
        "leaf_weights": numpy_helper.from_array(rng.normal(size=12).astype(np.float32)),
    }
    node = helper.make_node(
        "TreeEnsemble", ["x"], ["y"], domain="ai.onnx.ml", **attributes | changes
    )
    x_type, y_type = (helper.make_tensor_value_info(name, 1, [None, None]) for name in "xy")
    graph = helper.make_graph([node], "forest", [x_type], [y_type])
    opsets = [helper.make_opsetid("ai.onnx.ml", 5)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), {"x": x}


@pytest.mark.parametrize("aggregate", range(4))
def test_trees(aggregate):
    assert_like_onnxruntime(*forest(aggregate_function=aggregate))


def test_the_transforms_of_trees():
    """ONNX Runtime 1.32 swaps these two, against the specification."""
    plain, softmax, logistic = (backend.run_model(*forest(post_transform=n))[0] for n in range(3))
    np.testing.assert_allclose(softmax, np.exp(plain) / np.exp(plain).sum(1)[:, None], rtol=1e-5)
    np.testing.assert_allclose(logistic, 1 / (1 + np.exp(-plain)), rtol=1e-5)


def test_a_tree_with_a_cycle_is_refused():
    with pytest.raises(ModelError, match="cycle"):
        backend.run_model(*forest(nodes_trueleafs=[0, 0, 1] + [0, 1, 1] * 2))
