"""A job on a converted model runs only at that model's gears."""

import numpy as np
import onnx
import pytest

import npujit
from npujit.data.options import DataOptions
from npujit.inference.offline import feed
from tests.cli.helpers import run
from tests.data.folders import embedding, hidden_states

GEARS = {(1, 4), (3, 4), (2, 9)}
TEXTS = ["good day bad", "good", "bad day good day", "day", "na", "good bad"]
TOKENIZER = {"tokenizer": "encoder/tokenizer.json"}


@pytest.fixture
def model():
    proto = onnx.load("encoder/onnx/model.onnx")
    proto.opset_import[0].version = 15
    onnx.save(proto, "old.onnx")
    shapes = ";".join(f"{input.name}:-1,-1" for input in proto.graph.input)
    gears = ";".join(",".join([f"{rows},{length}"] * 3) for rows, length in sorted(GEARS))
    run(
        "atc --model=old.onnx --framework=5 --output=m --soc_version=Ascend910B3 --input_format=ND "
        f"--precision_mode_v2=origin --input_shape={shapes} --dynamic_dims={gears}"
    )
    return npujit.load("m.om")


def test_texts_are_padded_to_the_shortest_gear_and_cut_out_again(model):
    (states,) = npujit.infer(model, TEXTS, **TOKENIZER)
    for found, text in zip(states, TEXTS, strict=True):
        np.testing.assert_allclose(found, hidden_states(text), atol=1e-5)
    assert model.cache_info().misses == len(GEARS)


@pytest.mark.parametrize("postprocess", [None, lambda outputs, _: outputs[0] * 2])
def test_gears_hold_through_what_follows_the_model(model, postprocess):
    options = {"pooling": "mean", "normalize": True, "postprocess": postprocess, **TOKENIZER}
    opened = feed.from_python(model, TEXTS, DataOptions(**options))
    assert opened.model.gears == model.gears
    assert {batch.arrays[0].shape for batch in opened.batches()} == GEARS
    (found,) = npujit.infer(model, TEXTS, **options)
    np.testing.assert_allclose(found, [*map(embedding, TEXTS)], atol=1e-5)


def test_arrays_take_the_gears_of_their_own_length(model):
    ids = np.arange(5 * 9).reshape(5, 9) % 10
    given = {"input_ids": ids, "token_type_ids": ids * 0, "attention_mask": ids * 0 + 1}
    (found,) = npujit.infer(model, given)
    np.testing.assert_allclose(found, npujit.load("old.onnx")(**given)[0], atol=1e-5)
