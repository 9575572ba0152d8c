import csv

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

import npujit
from npujit import errors, infer
from tests.inference.samples import (
    dense,
    masked_inputs,
    onnx_dense,
    onnx_masked,
    onnx_model,
    wave,
)


@pytest.fixture(scope="module")
def model():
    return npujit.load(onnx_dense())


def identity(type):
    return npujit.load(onnx_model(f"same ({type}[n] x) => ({type}[n] y) {{ y = Identity(x) }}"))


@hypothesis.settings(max_examples=25)
@hypothesis.given(count=st.integers(4, 60), devices=st.sets(st.integers(0, 7), min_size=1))
def test_results_are_in_order_and_the_same_on_any_devices(model, count, devices):
    x = np.random.default_rng(count).normal(size=(count, 4)).astype(np.float32)
    (y,) = infer(model, x, devices=devices, batch_size=4)
    np.testing.assert_allclose(y, dense(x), atol=1e-5)
    assert type(y) is np.ndarray
    assert y.tobytes() == infer(model, [x], devices=0, batch_size=4)[0].tobytes()


def test_a_ragged_last_batch_compiles_nothing():
    model = npujit.load(onnx_dense())
    infer(model, {"x": wave(70, 4)})
    assert model.cache_info().misses == 1


@pytest.mark.parametrize("count", [0, 1, 11])
@pytest.mark.parametrize(
    "make",
    [
        lambda: npujit.load(onnx_dense()),
        lambda: npujit.load(onnx_dense(1)),
        lambda: npujit.load(onnx_dense(3)),
        lambda: npujit.load(onnx_dense(), input_shapes={"x": ("2~3", 4)}),
        lambda: npujit.load(onnx_dense(), batch_sizes=[1, 4, 64]),
        lambda: npujit.export(dense, wave(3, 4)),
        lambda: npujit.export(dense, wave(3, 4), batch_sizes=[64]),
        onnx_dense,
    ],
)
def test_batches_take_the_sizes_that_the_model_allows(make, count):
    x = wave(count, 4)
    np.testing.assert_allclose(infer(make(), x)[0], dense(x), atol=1e-5, strict=True)


def test_inputs_go_by_name_or_position_and_are_converted():
    model, (ids, mask) = npujit.load(onnx_masked()), masked_inputs(10)
    given = {"mask": np.asfortranarray(mask.astype(">f8")), "ids": ids.astype(np.int32)}
    for inputs in (given, (ids, npujit.device_put(mask))):
        for found, expected in zip(
            infer(model, inputs, batch_size=4), model(ids, mask), strict=True
        ):
            np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)


def test_outputs_are_joined_on_whichever_axis_holds_the_samples():
    def function(x, scale):
        return (x * scale).T, x.reshape(-1), npujit.numpy.arange(3)

    x, scale = wave(10, 5), np.float32(2)
    results = infer(npujit.export(function, x[:4], scale), [x, scale])
    for found, expected in zip(results, function(x, scale), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_an_input_that_decides_a_shape_goes_whole_to_every_batch():
    text = "m (float[n, 4] x, int64[3] shape) => (float[n, a, b] y) { y = Reshape(x, shape) }"
    (y,) = infer(onnx_model(text), [wave(7, 4), [-1, 2, 2]], batch_size=3)
    np.testing.assert_array_equal(y, wave(7, 2, 2))


@pytest.mark.filterwarnings("ignore:The rows of a batch are not independent")
@pytest.mark.parametrize("sizes", [None, [4]], ids=["free", "declared"])
@pytest.mark.parametrize(
    ("nodes", "function"),
    [
        ("s = Shape<end = 1>(x) c = Cast<to = 1>(s) y = Div(x, c)", lambda x: x / len(x)),
        (
            "z = Constant<value_ints = [0]>() m = ReduceMax(x, z) y = Mul(x, m)",
            lambda x: x * x.max(0),
        ),
        (
            "z = Constant<value_int = 0>() y = CumSum<reverse = 1>(x, z)",
            lambda x: x[::-1].cumsum(0)[::-1],
        ),
    ],
    ids=["size", "maximum", "running"],
)
def test_padding_does_not_reach_the_last_batch(nodes, function, sizes):
    proto = onnx_model(f"m (float[n, 4] x) => (float[a, b] y) {{ {nodes} }}")
    model = npujit.load(proto, batch_sizes=sizes)
    for x in (wave(7, 4), wave(3, 4)):
        want = np.concatenate([function(x[start : start + 4]) for start in range(0, len(x), 4)])
        np.testing.assert_allclose(infer(model, x, batch_size=4)[0], want, atol=1e-6)


def test_a_last_batch_that_can_be_neither_padded_nor_run_is_refused():
    fixed = onnx_model("m (float[4, 4] x) => (float[4, 4] y) { y = Softmax<axis = 0>(x) }")
    exported = npujit.export(lambda x: x / len(x), wave(4, 4), batch_sizes=[4])
    for model in (fixed, exported):
        with pytest.raises(errors.ShapeError, match="last batch has 3 of 4 samples"):
            infer(model, wave(7, 4), batch_size=4)


def test_an_output_that_holds_the_batch_size_is_not_returned_once():
    text = "m (float[n, 4] x) => (int64[1] y) { y = Shape<end = 1>(x) }"
    assert infer(onnx_model(text), wave(7, 4), batch_size=4)[0].tolist() == [[1]] * 7


def test_each_sample_gets_its_own_draw_and_a_seed_repeats_them_on_any_devices():
    text = "m (float[n, 8] x) => (float[a, b] y) { y = RandomNormalLike<mean = 0.0SEED>(x) }"
    unseeded, seeded = (onnx_model(text.replace("SEED", seed)) for seed in ("", ", seed = 1.0"))
    x = np.zeros((10, 8), np.float32)
    runs = [infer(model, x, batch_size=4)[0] for model in (unseeded, unseeded, seeded)]
    assert len(np.unique(np.concatenate(runs), axis=0)) == 30
    np.testing.assert_array_equal(infer(seeded, x, batch_size=4, devices=[3])[0], runs[-1])


def test_an_input_with_a_default_can_be_given():
    text = "m (float[n, 4] x, float[4] w) => (float[n, 4] y) { y = Add(x, w) }"
    given = {"x": wave(7, 4), "w": np.ones(4, np.float32)}
    np.testing.assert_array_equal(infer(onnx_model(text, w=wave(4)), given)[0], wave(7, 4) + 1)


def test_rows_that_meet_are_reported():
    text = "m (float[n, 4] x) => (float[n, 4] y) { y = Softmax<axis = 0>(x) }"
    with pytest.warns(errors.NpujitWarning, match="not independent.*Softmax"):
        infer(onnx_model(text), wave(8, 4), batch_size=4)
    total = onnx_model("m (float[n, 4] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }")
    for size in (None, 1, 4):
        found = infer(total, wave(8, 4), batch_size=size)[0]
        np.testing.assert_allclose(found, wave(8, 4).sum(1), 1e-5)


@pytest.mark.parametrize(
    ("type", "bad"),
    [
        ("int32", np.int64(2**31)),
        ("int64", np.uint64(2**63)),
        ("uint64", np.int64(-1)),
        ("int64", np.float64(0.5)),
        ("int64", np.float32("nan")),
        ("int64", np.float64(2**63)),
        ("float", np.int32(2**24 + 1)),
        ("double", np.int64(2**53 + 1)),
        ("bfloat16", np.int16(257)),
        ("bool", np.uint8(2)),
        ("float", np.float64(1e39)),
    ],
)
def test_a_conversion_that_changes_a_value_is_refused_by_row(type, bad):
    model, x = identity(type), np.ones(9, bad.dtype)
    np.testing.assert_array_equal(infer(model, x, batch_size=4)[0], np.ones(9))
    x[6] = bad
    with pytest.raises(errors.DTypeError, match=r"Row 6 .* would change"):
        infer(model, x, batch_size=4)


def test_floats_round_and_keep_their_special_values():
    x = np.array([0.1, np.inf, np.nan, -0.0])
    assert infer(identity("float"), x)[0].tobytes() == x.astype(np.float32).tobytes()


@pytest.mark.parametrize(("row", "blocking"), [(0, "0"), (13, "0"), (13, "1"), (20, "0")])
def test_a_sample_that_fails_in_the_model_is_named(row, blocking, monkeypatch):
    monkeypatch.setenv("ASCEND_LAUNCH_BLOCKING", blocking)
    ids, mask = masked_inputs(21)
    ids[row:, 2] = 100
    with pytest.raises(errors.IndexingError, match=f"Row {row} fails .* index 100"):
        infer(onnx_masked(), [ids, mask], batch_size=8)
    npujit.synchronize()


def test_the_policy_and_the_models_device_apply(model):
    x = wave(8, 4)
    with npujit.precision("force_fp16"):
        (rounded,), (expected,) = infer(model, x), model(x)
        pinned = npujit.load(onnx_dense(), device="cpu")
        assert infer(pinned, x)[0].tobytes() != rounded.tobytes()
        assert infer(pinned, x, devices=[1])[0].tobytes() == rounded.tobytes()
    np.testing.assert_array_equal(rounded, expected)


def test_each_device_has_a_range_for_each_batch(model, tmp_path):
    with npujit.profile(tmp_path):
        infer(model, wave(16, 4), devices=[2, 5], batch_size=4)
    with (tmp_path / "ASCEND_PROFILER_OUTPUT/msprof_tx.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["message"].startswith("batch")]
    ranges = sorted((row["message"][:7], row["Device_id"]) for row in rows)
    assert ranges == [("batch 0", "2"), ("batch 1", "5"), ("batch 2", "2"), ("batch 3", "5")]


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ({"z": wave(2, 4)}, {}, "no input named 'z'"),
        ({}, {}, "no data for 'x'"),
        ([wave(2, 4)] * 2, {}, "data for 2 inputs"),
        (wave(2, 5), {}, r"is \[2, 5\]"),
        (np.float32(1), {}, "one number"),
        ([[[1.0], [1.0, 2.0]]], {}, r"Row 0 .* has shape \[1\]"),
        ("in.npy", {}, "no file or folder at in.npy"),
        (np.full((2, 4), "a"), {}, "holds str"),
        (wave(2, 4) * 1j, {}, "holds complex"),
        (wave(2, 4), {"batch_size": 0}, "at least 1"),
        (wave(2, 4), {"batch_size": 2.0}, "an integer"),
        (wave(2, 4), {"devices": []}, "at least one"),
        (wave(2, 4), {"devices": [1, 1]}, "each once"),
        (wave(2, 4), {"devices": [0, "gpu"]}, "one kind"),
        (wave(2, 4), {"devices": [8]}, "visible device"),
    ],
)
def test_mistakes_are_explained(model, inputs, options, message):
    with pytest.raises(errors.NpujitError, match=message):
        infer(model, inputs, **options)


def test_an_export_that_fixed_its_batch_size_runs_one_sample_at_a_time():
    text = "f (float[n, 4] x) => (float[n, 3] y) { row = Reshape(x, shape) y = MatMul(row, w) }"
    model, x = npujit.load(onnx_model(text, shape=np.array([1, -1]), w=wave(4, 3))), wave(5, 4)
    np.testing.assert_allclose(infer(model, x)[0], x @ wave(4, 3), atol=1e-6)


def test_an_output_for_each_pair_of_two_inputs_rows_is_refused():
    model = npujit.load(
        onnx_model("""g (float[images, 3] a, float[texts, 3] b) => (float[images, texts] y) {
            y = Gemm<transB = 1>(a, b)
        }""")
    )
    x = np.eye(3, dtype=np.float32)
    with pytest.raises(npujit.errors.ShapeError, match="each pair of rows of 'a' and 'b'"):
        npujit.infer(model, [x, x], batch_size=1)
