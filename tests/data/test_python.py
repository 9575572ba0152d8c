"""`npujit.infer` on texts, images, tables and iterables, and with functions."""

import os
import pathlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import npujit
from npujit import errors, infer
from tests.data import folders
from tests.data.folders import LABELS, embedding, hidden_states, probabilities, texts
from tests.inference.samples import dense, onnx_dense, onnx_masked, wave

TEXTS = ["good day", "bad", "", "good good bad day"]
X = wave(5, 4)


@pytest.mark.parametrize(
    ("inputs", "text"),
    [
        (lambda: TEXTS, None),
        (lambda: iter(TEXTS), None),
        (lambda: np.array(TEXTS), None),
        (lambda: pd.Series(TEXTS), None),
        (lambda: pd.DataFrame({"Body": TEXTS}, index=[3, 1, 2, 0]), "body"),
        (lambda: pa.table({"body": TEXTS}), "body"),
        (lambda: {"body": TEXTS}, "body"),
        (lambda: ({"body": text} for text in TEXTS), "body"),
    ],
)
def test_texts_in_any_container_give_embeddings(inputs, text):
    (found,) = infer(npujit.load("encoder"), inputs(), text=text, pooling="mean", normalize=True)
    np.testing.assert_allclose(found, [*map(embedding, TEXTS)], atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "has_mask", "declared"),
    [
        ("batch, length", False, {}),
        ("3, 9", True, {}),
        ("batch, length", True, {"batch_sizes": [1, 8]}),
    ],
)
def test_padding_changes_no_result_whatever_the_model_takes(shape, has_mask, declared):
    model = npujit.load(folders.text_folder("other", shape, has_mask), **declared)
    (found,) = infer(model, TEXTS, pooling="mean")
    np.testing.assert_allclose(found, [hidden_states(x).mean(0) for x in TEXTS], atol=1e-5)


def test_a_model_that_is_padded_on_the_left_gets_no_padding():
    folders.save_json("encoder/tokenizer_config.json", padding_side="left", model_max_length=12)
    (found,) = infer("encoder", TEXTS, postprocess=lambda outputs, _: outputs[0][:, -1])
    np.testing.assert_allclose(found, [hidden_states(x)[-1] for x in TEXTS], atol=1e-5)


def test_a_fixed_length_with_no_mask_is_refused():
    with pytest.raises(errors.ArgumentError, match="has 4 tokens, and the model takes 9"):
        infer(folders.text_folder("other", "3, 9", has_mask=False), TEXTS)


def test_cutting_is_said_unless_it_was_asked_for():
    long = "good " * 9 + "bad " * 9
    with pytest.warns(errors.NpujitWarning, match="1 of 1 texts were cut to 12"):
        infer("encoder", [long])
    (found,) = infer("encoder", [long], max_length=4)
    np.testing.assert_allclose(found[0], hidden_states(long, max_length=4), atol=1e-5)


@pytest.mark.parametrize(
    "inputs",
    [
        lambda: [*X],
        lambda: X.tolist(),
        lambda: (row[None] for row in X),
        lambda: [{"x": row} for row in X],
        lambda: pd.DataFrame({"x": [*X], "other": range(5)}),
        lambda: pa.table({"x": [*X]}),
    ],
)
def test_rows_in_any_container_give_the_arrays_results(inputs):
    np.testing.assert_allclose(infer(onnx_dense(), inputs(), batch_size=3)[0], dense(X), atol=1e-6)


def test_samples_of_different_lengths_are_not_padded():
    ids = [np.array([1, 2, 3]), np.array([4]), np.array([5, 6, 7])]
    masks = [np.ones(len(row)) for row in ids]
    for inputs in ([ids, masks], {"ids": ids, "mask": masks}, zip(ids, masks, strict=True)):
        hidden, pooled = infer(onnx_masked(), inputs)
        assert [x.tolist() for x in hidden] == [wave(100, 16)[row].tolist() for row in ids]
        np.testing.assert_allclose(pooled, [x.sum(0) for x in hidden], atol=1e-6)


def test_a_function_is_a_model():
    np.testing.assert_allclose(infer(npujit.jit(dense), X, batch_size=2)[0], dense(X), atol=1e-6)
    centred = npujit.jit(lambda x: x - x.mean(axis=1, keepdims=True))
    (found,) = infer(centred, [np.float32([1, 3]), np.float32([0, 3, 6]), np.float32([5, 5])])
    assert [x.tolist() for x in found] == [[-1, 1], [-3, 0, 3], [0, 0]]
    assert found[0].dtype == np.float32
    (found,) = infer(lambda b: b["u"] - b["v"], range(3), lambda n: {"v": n, "u": n * n})
    assert found.tolist() == [0, 0, 2]


def test_a_python_number_goes_to_every_batch_and_widens_nothing():
    (found,) = infer(lambda scale, x: x * scale, [0.5, X], batch_size=3)
    np.testing.assert_array_equal(found, X * 0.5, strict=True)


def test_a_jitted_function_keeps_its_policy():
    function = npujit.jit(lambda x: np.exp(x), policy="force_fp16")
    x = np.float32([[1], [12]])
    np.testing.assert_array_equal(infer(function, x)[0], function(x))


def test_postprocess_is_traced_and_reads_by_position_or_name():
    seen = []

    def postprocess(outputs, inputs):
        seen.append(type(outputs[0]))
        (y,) = outputs
        return y.argmax(-1), outputs["y"].sum(-1) + inputs["x"][:, 0] - inputs[0][:, 1]

    best, total = infer(onnx_dense(), iter(range(5)), lambda n: {"x": X[n]}, postprocess)
    np.testing.assert_array_equal(best, dense(X).argmax(-1))
    np.testing.assert_allclose(total, dense(X).sum(-1) + X[:, 0] - X[:, 1], atol=1e-6)
    assert np.ndarray not in seen


def test_images_come_as_paths_or_from_pillow():
    folders.save_plain("photos/a.png", (200, 0, 90))
    expected = probabilities((200, 0, 90))
    with Image.open("photos/a.png") as image:
        for inputs in ("photos", ["photos/a.png"], pathlib.Path().glob("photos/*"), [image]):
            label, score = infer("classifier", inputs, top_k=9)
            assert label.tolist() == [[LABELS[n] for n in np.argsort(-expected)]]
            np.testing.assert_allclose(score[0], np.sort(expected)[::-1], atol=1e-6)


def test_the_embedding_is_outside_the_policy():
    x = np.float32([[300, 400]])
    with npujit.precision("force_fp16"):
        np.testing.assert_allclose(infer(lambda x: -x, x, normalize=True)[0], [[-0.6, -0.8]])


@pytest.mark.parametrize(
    ("model", "inputs", "options", "message"),
    [
        ("encoder", ["good", None], {}, "Sample 1 has null in place of a text"),
        ("encoder", pd.DataFrame({"a": ["b", None]}), {"text": "a"}, "Row 1 of the table has"),
        ("encoder", TEXTS, {"pooling": "max"}, "pooling is one of"),
        ("encoder", TEXTS, {"text": "a", "preprocess": str}, "Choose one"),
        (onnx_dense(), TEXTS, {}, "tokenizer.json"),
        (onnx_dense(), [X[0], X[1, :3]], {}, r"Sample 1 has shape \[3\]"),
        (onnx_dense(), [{"x": X[0]}, {"x": [1, None, 2, 3]}], {}, "Sample 1 has .1, None"),
        (onnx_dense(), [1, 0], {"preprocess": lambda n: X[1 // n]}, "Sample 1 fails in preprocess"),
        (onnx_masked(), [{"ids": [0.5], "mask": [1]}], {}, "Sample 0 holds 0.5"),
        (onnx_masked(), {"ids": [[1], [1, 2]], "mask": [[1]]}, {}, "same number of samples"),
    ],
)
def test_mistakes_are_explained(model, inputs, options, message):
    with pytest.raises(errors.NpujitError, match=message):
        infer(model, inputs, **options)


@pytest.mark.slow
def test_workers_prepare_the_samples_and_give_the_same_bytes():
    import distributed

    from tests.inference.offline.test_cluster import local_cluster

    for number in range(3):
        folders.save_plain(f"photos/{number}.png", (90 * number, 0, 0))
    jobs = [
        ("encoder", texts(20), {"pooling": "mean", "batch_size": 2}),
        ("classifier", "photos", {"top_k": 2}),
        (npujit.jit(lambda x: x * x), [*X], {"postprocess": lambda outputs, _: outputs[0] + 1}),
    ]
    with local_cluster(1) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        for model, inputs, options in jobs:
            found = infer(model, inputs, scheduler=client, **options)
            assert [*map(bytes, found)] == [*map(bytes, infer(model, inputs, **options))]
        (processes,) = infer(lambda x: x, [0, 1], lambda _: os.getpid(), scheduler=client)
        assert {*processes} == {*client.run(os.getpid).values()}
        with pytest.raises(errors.ArgumentError, match="Sample 1 fails in the model"):
            infer("encoder", ["good", "poison"], scheduler=client)
