"""`infer` finds the samples of each input and output by the batch symbol."""

import json
import os

import numpy as np
import onnx
import pytest
import tokenizers
from onnx.reference import ReferenceEvaluator

import npujit
from npujit import errors, infer
from npujit.inference.batching import judging
from npujit.inference.offline import feed
from tests.cli.helpers import run
from tests.inference.samples import onnx_dense, onnx_model, wave

WORDS = {"good": 1, "bad": 2, "day": 3}


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def expected(proto, **inputs):
    return ReferenceEvaluator(proto).run(None, inputs)


def assert_all_close(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5, strict=True)


def recurrent(batch):
    text = f"""m (float[time, {batch}, 3] x, float[1, {batch}, 2] start)
        => (float[a, b, c, d] steps, float[e, f, g] last) {{
        steps, last = RNN<hidden_size = 2>(x, w, r, , , start)
    }}"""
    return onnx_model(text, w=wave(1, 2, 3), r=wave(1, 2, 2))


def running_total():
    return onnx_model(
        """m (float[time, batch, 3] x) => (float[a, b, 3] y) <int64 first = {0}> {
            total = CumSum(x, first)
            y = Add(total, x)
        }"""
    )


def detector(batch="batch"):
    """It gives the places of the positive entries, and their number."""
    return onnx_model(
        f"""m (float[{batch}, 4] x) => (int64[2, found] places, int64[1] count, float[a, 4] y)
        <float zero = {{0}}> {{
            positive = Greater(x, zero)
            places = NonZero(positive)
            count = Shape<start = 1>(places)
            y = Neg(x)
        }}"""
    )


def test_a_batch_that_may_vary_is_not_padded():
    batches = feed.from_python(onnx_dense(), wave(11, 4), batch_size=4).batches()
    assert [batch.arrays[0].shape[0] for batch in batches] == [4, 4, 3]


@pytest.mark.parametrize("batch", ["batch_size", "n"])
def test_time_first_inputs_and_outputs(batch):
    proto, given = recurrent(batch), {"x": wave(4, 7, 3), "start": wave(1, 7, 2)}
    assert_all_close(infer(proto, given, batch_size=4), expected(proto, **given))


@pytest.mark.parametrize("order", "CF")
def test_a_time_first_file_is_read_along_its_batch_axis(order):
    onnx.save(proto := recurrent("batch"), "m.onnx")
    x, start = wave(4, 6, 3), wave(1, 6, 2)
    np.save("x.npy", np.asarray(x, order=order))
    np.save("start.npy", start)
    run("infer m.onnx --input x.npy,start.npy --output out --batch-size 4")
    found = np.load("out/steps.npy"), np.load("out/last.npy")
    assert_all_close(found, expected(proto, x=x, start=start))


def test_time_first_samples_of_different_lengths_from_a_list_and_a_folder():
    proto = running_total()
    clips = [wave(length, 3) for length in (4, 2, 4, 5)]
    wanted = [clip.cumsum(0) + clip for clip in clips]
    assert_all_close(infer(proto, clips)[0], wanted)
    onnx.save(proto, "m.onnx")
    os.mkdir("in")
    for number, clip in enumerate(clips):
        np.save(f"in/{number}.npy", clip)
    run("infer m.onnx --input in --output out")
    assert_all_close([np.load(f"out/y/{number}.npy") for number in range(4)], wanted)


def test_a_sample_whose_shape_the_model_refuses_is_named_or_skipped():
    text = "m (float[n, k] x) => (float[n, 3] y) { y = MatMul(x, w) }"
    onnx.save(onnx_model(text, w=wave(2, 3)), "m.onnx")
    with open("in.jsonl", "w") as file:
        file.write('{"x": [1, 2]}\n{"x": [1, 2, 3]}\n{"x": [3, 4]}\n')
    line = "infer m.onnx --input in.jsonl --output out.jsonl"
    assert "Line 2 of in.jsonl fails in the model" in run(line, status=1)
    summary = run(f"{line} --skip_bad --json")
    assert (summary["samples"], summary["rejected"]) == (2, 1)


def test_the_report_cuts_a_time_first_input_along_its_batch_axis():
    model, x = npujit.load(running_total()), wave(4, 6, 3)
    x[:, 5] *= 1e5
    report = npujit.precision_report(model, x, batch_size=4, policy="force_fp16")
    assert not report.ok and "Row 5" in report.verdict


def test_an_outputs_declared_names_do_not_count():
    proto = onnx_model(
        """m (float[batch, 4] x) => (float[batch, other] y, int64[frames] lengths) {
            y = Transpose(x)
            rows = Shape<end = 1>(x)
            columns = Shape<start = 1>(x)
            lengths = Expand(columns, rows)
        }"""
    )
    assert_all_close(infer(proto, wave(9, 4), batch_size=4), expected(proto, x=wave(9, 4)))


def test_a_lone_last_sample_keeps_the_axis_that_squeeze_drops():
    proto = onnx_model("m (float[n, 1, 4] x) => (float[a, b] y) { y = Squeeze(x) }")
    x = wave(5, 1, 4)
    for given in (x, iter(x)):
        np.testing.assert_array_equal(infer(proto, given, batch_size=4)[0], x[:, 0], strict=True)


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("texts", [["good", "bad", "day"], ["good"], ["day", "bad day"]])
def test_texts_of_one_token_keep_the_axis_that_squeeze_drops(texts, batch_size):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(WORDS, "good"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save("tokenizer.json")
    proto = onnx_model(
        """m (int64[n, t] input_ids, int64[n, t] attention_mask) => (int64[n, t] y) {
            y = Squeeze(input_ids)
        }"""
    )
    (y,) = infer(proto, texts, tokenizer="tokenizer.json", batch_size=batch_size)
    assert [row.tolist() for row in y] == [[WORDS[word] for word in x.split()] for x in texts]


def test_samples_of_several_lengths_lose_nothing_to_squeeze():
    proto = onnx_model("m (float[n, t] x) => (float[n, t] y) { y = Squeeze(x) }")
    samples = [np.float32(x) for x in ([1, 2, 3], [4], [5], [6, 7])]
    assert [x.tolist() for x in infer(proto, samples)[0]] == [[1, 2, 3], 4, 5, [6, 7]]


def test_a_lone_last_sample_is_normalised_after_a_squeeze():
    proto = onnx_model("m (float[n, 1, 4] x) => (float[n, 4] y) { y = Squeeze(x) }")
    x = wave(5, 1, 4)
    (y,) = infer(proto, x, batch_size=4, normalize=True)
    np.testing.assert_allclose(y, x[:, 0] / np.linalg.norm(x, axis=2), rtol=1e-6)


@pytest.mark.parametrize(("batch_size", "row"), [(2, 4), (2, 3), (1, 1)])
def test_a_report_names_the_row_of_a_model_that_ends_in_squeeze(batch_size, row):
    proto = onnx_model("m (float[n, 1] x) => (float[n] y) { z = Mul(x, x) y = Squeeze(z) }")
    x = np.ones((5, 1), np.float32)
    x[row] = 1000
    model = npujit.load(proto)
    report = npujit.precision_report(model, x, batch_size=batch_size, policy="force_fp16")
    assert not report.ok
    assert f"Row {row} " in report.verdict


def test_rows_that_an_output_interleaves_go_to_their_own_samples():
    (y,) = infer(lambda x: x.T.reshape(-1), iter(wave(5, 3)), batch_size=4)
    np.testing.assert_array_equal(y, wave(5, 3), strict=True)


def scores(first, second):
    return onnx_model(
        f"""m (float[{first}, 3] query, float[{second}, 3] keys) => (int64[a] best) {{
            scores = Gemm<transB = 1>(query, keys)
            best = ArgMax<axis = 1, keepdims = 0>(scores)
        }}"""
    )


@pytest.mark.parametrize(("batch", "count"), [("batch", 7), ("batch", 3), ("queries", 3)])
def test_a_table_of_open_size_is_shared_by_all_samples(batch, count):
    proto, given = scores(batch, "entries"), {"query": wave(7, 3), "keys": -wave(count, 3)}
    assert_all_close(infer(proto, given, batch_size=2), expected(proto, **given))


def test_a_table_may_be_given_beside_a_stream():
    onnx.save(proto := scores("queries", "entries"), "m.onnx")
    query, keys = wave(5, 3), -wave(5, 3)
    np.save("keys.npy", keys)
    with open("in.jsonl", "w") as file:
        file.writelines(json.dumps({"query": row}) + "\n" for row in query.tolist())
    run("infer m.onnx --input in.jsonl --input keys=keys.npy --output out")
    assert_all_close([np.load("out/best.npy")], expected(proto, query=query, keys=keys))


@pytest.mark.parametrize("size", [None, 1, 2])
def test_inputs_that_meet_and_have_no_common_symbol_are_refused(size):
    x = wave(4, 3)
    for given in ([x, x], [{"query": row, "keys": row} for row in x]):
        with pytest.raises(errors.ShapeError, match="each pair of rows of 'query' and 'keys'"):
            infer(scores("queries", "entries"), given, batch_size=size)


@pytest.mark.parametrize("names", [("batch", "rows"), ("?", "?")])
def test_inputs_that_the_model_ties_together_are_cut_together(names):
    text = "m (float[{}, 3] a, float[{}, 3] b) => (float[n, 3] y) {{ y = Sub(a, b) }}"
    proto, x = onnx_model(text.format(*names)), wave(7, 3)
    assert_all_close(infer(proto, [x, 3 * x], batch_size=4), [-2 * x])
    with pytest.raises(errors.ShapeError, match="same number of samples"):
        infer(proto, [x, x[:4]], batch_size=4)


def test_inputs_that_meet_row_by_row_are_cut_together_without_a_common_symbol():
    text = """m (float[batch, 3] a, float[rows, 3] b) => (float[n, 3] y)
    <int64 zero = {0}, int64 one = {1}> {
        count = Shape<end = 1>(a)
        end = Squeeze(count)
        own = Range(zero, end, one)
        taken = Gather(b, own)
        y = Sub(a, taken)
    }"""
    x = wave(7, 3)
    assert_all_close(infer(onnx_model(text), [x, 3 * x], batch_size=4), [-2 * x])


def test_an_input_that_leads_with_another_axis_of_the_samples_is_shared():
    text = "m (float[width] w, float[n, width] x) => (float[n, width] y) { y = Mul(x, w) }"
    x = wave(4, 4)
    assert_all_close(infer(onnx_model(text), [x[0], x], batch_size=2), [x * x[0]])


def test_an_entry_for_each_pair_of_samples_is_refused():
    with pytest.raises(errors.ShapeError, match="each pair of samples"):
        infer(lambda x: x @ x.T, wave(5, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.mean(0),
        lambda x: x / x.shape[0],
        lambda x: x / len(x),
        lambda x: x + npujit.numpy.arange(x.shape[0], dtype="f4")[:, None],
    ],
    ids=["mean", "size", "fixed_size", "position"],
)
def test_a_batch_whose_rows_mix_gives_the_models_result_on_those_samples(function):
    x = wave(5, 3)
    alone = np.concatenate([function(row[None]) for row in x])
    for given in (x, iter(x)):
        assert_all_close(infer(function, given, batch_size=1), [alone])
    assert_all_close(infer(function, x), [np.asarray(function(x))])
    with pytest.warns(errors.NpujitWarning, match="depends on the others"):
        (y,) = infer(function, x, batch_size=3)
    assert_all_close([y[:3]], [np.asarray(function(x[:3]))])


def test_a_fixed_batch_whose_rows_mix_cannot_keep_samples_apart():
    proto = onnx_model("m (float[4, 3] x) => (float[4, 3] y) { y = Softmax<axis = 0>(x) }")
    with pytest.raises(errors.ShapeError, match="Export the model for a batch of 1"):
        infer(proto, wave(8, 3), batch_size=1)
    assert_all_close(infer(proto, wave(4, 3)), expected(proto, x=wave(4, 3)))


@pytest.mark.parametrize("batch", ["batch", 1])
def test_each_sample_keeps_its_own_detections(batch):
    x = np.float32([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 1]])
    places, counts, y = infer(detector(batch), x)
    assert [each[1].tolist() for each in places] == [[0, 2, 3], [], [1, 3]]
    assert counts.tolist() == [[3], [0], [2]]
    np.testing.assert_array_equal(y, -x if batch == "batch" else -x[:, None], strict=True)


def test_detections_go_to_a_file_or_a_row_for_each_sample_and_resume():
    onnx.save(detector(), "m.onnx")
    x = np.float64([[1, 0, 1, 1], [0, 0, 0, 0], [1e300, 1, 0, 1]])
    np.save("x.npy", x)
    run("infer m.onnx --input x.npy --output out", status=1)
    x[2, 0] = 0
    np.save("x.npy", x)
    assert run("infer m.onnx --input x.npy --output out --device 1,2 --json")["resumed"] == 2
    wanted = [[0, 2, 3], [], [1, 3]]
    assert [np.load(f"out/places/{row}.npy")[1].tolist() for row in range(3)] == wanted
    run("infer m.onnx --input x.npy --output out.jsonl")
    with open("out.jsonl") as file:
        assert [json.loads(line)["places"][1] for line in file] == wanted


def test_postprocess_may_select_by_a_mask():
    x = wave(5, 4)
    (kept,) = infer(lambda x: -x, x, postprocess=lambda outputs, _: outputs[0][outputs[0] > 0])
    assert_all_close(kept, [-row[row < 0] for row in x])


def test_a_warm_start_traces_nothing(monkeypatch):
    onnx.save(recurrent("n"), "m.onnx")
    given = {"x": wave(4, 7, 3), "start": wave(1, 7, 2)}
    first = infer("m.onnx", given, batch_size=4)
    monkeypatch.setattr(judging, "Judge", None)
    assert_all_close(infer("m.onnx", given, batch_size=4), first)
