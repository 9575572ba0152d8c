import gc
import pickle
import weakref

import numpy as np
import pytest

import npujit
from npujit import errors
from tests.inference.samples import (
    BIAS,
    W,
    dense,
    masked_inputs,
    onnx_dense,
    onnx_masked,
    onnx_model,
    wave,
)
from tests.support import relative_error, run_python

X = wave(2, 4)


@pytest.fixture(params=["onnx", "traced"])
def make(request):
    if request.param == "onnx":
        return lambda **options: npujit.load(onnx_dense(), **options)
    return lambda **options: npujit.export(dense, X, **options)


def is_fp16(result):
    values = np.asarray(result[0])
    return np.array_equal(values, values.astype(np.float16))


def test_takes_inputs_by_position_or_name_and_returns_a_tuple():
    model, (ids, mask) = npujit.load(onnx_masked()), masked_inputs(2)
    hidden = wave(100, 16)[ids] * mask[..., None]
    for results in (model(ids, mask), model(mask=mask, ids=ids), model(ids, mask=mask)):
        assert type(results) is tuple and all(type(x) is npujit.Array for x in results)
        np.testing.assert_array_equal(results[0], hidden)
        np.testing.assert_allclose(results[1], hidden.sum(1), atol=1e-5)
    assert model.cache_info().misses == 1
    assert model.inputs == [
        ("ids", ("batch", "length"), np.int64),
        ("mask", ("batch", "length"), np.float32),
    ]
    assert [output.name for output in model.outputs] == ["hidden", "pooled"]


def test_export_names_inputs_and_outputs_after_parameters_and_keys():
    def function(pair, scale, *rest):
        return {"sum": pair["b"] + pair["a"][1], "both": (pair["a"][0] * scale, rest[0])}

    model = npujit.export(function, {"b": X, "a": (X, X)}, 2.0, BIAS)
    assert [i.name for i in model.inputs] == ["pair_a_0", "pair_a_1", "pair_b", "scale", "input_2"]
    assert [o.name for o in model.outputs] == ["both_0", "both_1", "sum"]
    scaled, _, total = model(X, 2 * X, X, 3, BIAS)
    assert scaled.dtype == np.float32  # the scale stayed weak
    np.testing.assert_array_equal([scaled, total], [3 * X, 3 * X])
    assert npujit.export(np.tanh, X).outputs == [("output", (2, 4), np.float32)]


def test_export_snapshots_the_arrays_that_it_closes_over():
    weight = wave(4, 2000)
    model, want = npujit.export(lambda x: x @ weight, X), X @ weight
    weight[...] = 0
    np.testing.assert_allclose(model(X)[0], want, atol=1e-5)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ([], {}, TypeError, r"missing 'x'. It takes \(x: float32\["),
        ([X, X], {}, TypeError, "2 inputs by position"),
        ([], {"X": X}, TypeError, "no input named 'X'"),
        ([X], {"x": X}, TypeError, "both by position and by name"),
        ([{"x": X}], {}, TypeError, r"model\(\*\*inputs\)"),
        ([None], {}, TypeError, "'x' must be a plain array, not NoneType"),
        ([X.astype(float)], {}, TypeError, "'x' must be float32, not float64"),
        ([np.array([["a"]])], {}, TypeError, "'x' must be float32, not <U1"),
        ([[[1], [2, 3]]], {}, TypeError, "'x' cannot be made an array"),
        ([X[0]], {}, ValueError, r"'x' must have shape \[\w+, 4\], not \[4\]"),
        ([wave(2, 5)], {}, ValueError, r"not \[2, 5\]"),
    ],
)
def test_bad_inputs_are_named(make, args, kwargs, error, message):
    with pytest.raises(error, match=message) as caught:
        make()(*args, **kwargs)
    assert isinstance(caught.value, errors.NpujitError)


def test_any_layout_and_python_lists_give_the_same_result(make):
    model = make()
    for other in (np.asfortranarray(X), X.astype(">f4"), X.tolist(), npujit.numpy.asarray(X)):
        np.testing.assert_array_equal(model(other)[0], model(X)[0])


def test_python_floats_are_not_truncated_into_integers():
    with pytest.raises(errors.DTypeError, match="'ids' must be int64, not float64"):
        npujit.load(onnx_masked())([[1.5]], [[1.0]])


def test_inputs_that_disagree_on_a_dimension_are_named():
    with pytest.raises(errors.ShapeError, match="'length' is 5 in the input 'ids' and 6 in 'mask'"):
        npujit.load(onnx_masked())(masked_inputs(2, 5)[0], masked_inputs(2, 6)[1])


def test_an_export_refuses_other_shapes():
    with pytest.raises(errors.ShapeError, match=r"must have shape \[2, 4\], not \[3, 4\]"):
        npujit.export(dense, X)(wave(3, 4))


@pytest.mark.parametrize(
    ("function", "args", "sizes", "message"),
    [
        (dense, [X], [], "1 to 100 batch sizes"),
        (dense, [X], [0, 1], "1 to 100 batch sizes"),
        (dense, [X], 4, "takes integers"),
        (dense, [X], [1.5], "takes integers"),
        (np.matmul, [X, W], [1], "must agree"),
        (np.squeeze, [X], [1, 2], "changes its rank"),
        (lambda x: None, [X], None, "must return arrays"),
        ("dense", [X], None, "takes a function"),
    ],
)
def test_export_refuses_what_it_cannot_keep(function, args, sizes, message):
    with pytest.raises(errors.NpujitError, match=message):
        npujit.export(function, *args, batch_sizes=sizes)


def test_an_input_may_be_a_shape():
    text = "f (float[n] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }"
    model, x = npujit.load(onnx_model(text)), wave(6)
    for shape in ([2, 3], [3, 2], [2, 3]):
        np.testing.assert_array_equal(model(x, np.array(shape))[0], x.reshape(shape))
    assert model.cache_info()[:2] == (2, 1)
    assert npujit.jit(lambda x: model(x, np.array([1, 6])))(x)[0].shape == (1, 6)
    assert model.lower(x, shape=[6, 1]).compile()(x, shape=[6, 1])[0].shape == (6, 1)


def test_works_inside_jit_grad_and_vmap(make):
    model, stack = make(), wave(3, 2, 4)
    np.testing.assert_allclose(npujit.jit(lambda x: model(x)[0] + 1)(X), dense(X) + 1, atol=1e-6)
    np.testing.assert_allclose(npujit.jit(npujit.vmap(model))(stack)[0], dense(stack), atol=1e-6)
    gradient = npujit.grad(lambda x: model(x)[0].sum())
    for function in (gradient, npujit.jit(gradient)):
        np.testing.assert_allclose(function(X), (1 - dense(X) ** 2) @ W.T, atol=1e-5)
    with npujit.disable_jit():
        np.testing.assert_allclose(model(X)[0], dense(X), atol=1e-6)
    assert model.cache_info().misses == 0


def test_lowers_and_is_benchmarked(make):
    model = make()
    lowered = model.lower(x=X)
    assert [kernel.template for kernel in lowered.kernels] == ["gemm"]
    np.testing.assert_array_equal(lowered.compile()(x=X)[0], model(X)[0])
    assert npujit.benchmark(model, X).kernels


def test_its_own_policy_wins_over_what_is_in_force(make):
    free, pinned = make(), make(policy=npujit.Policy())
    assert not is_fp16(free(X)) and is_fp16(make(policy="force_fp16")(X))
    assert is_fp16(npujit.jit(make(policy="force_fp16"))(X))
    with npujit.precision("force_fp16"):
        assert is_fp16(free(X)) and not is_fp16(pinned(X))
    assert is_fp16(npujit.jit(npujit.precision("force_fp16")(lambda x: free(x)))(X))
    assert not is_fp16(npujit.jit(pinned, policy="force_fp16")(X))


def test_the_saved_policy_yields_only_to_that_of_load(make, tmp_path):
    with npujit.precision("force_fp16", matmul_allow_hf32=True):
        make().save(path := tmp_path / "m")
    with npujit.precision("must_keep_origin_dtype"):
        assert is_fp16(npujit.load(path)(X))
    overlaid = npujit.load(path, policy="origin")
    assert overlaid.policy == npujit.Policy("origin", matmul_allow_hf32=True)
    assert 1e-6 < relative_error(overlaid(X)[0], dense(X)) < 1e-3
    assert relative_error(npujit.load(path, policy=npujit.Policy())(X)[0], dense(X)) < 1e-6
    assert not is_fp16(npujit.load(path, device="cpu")(X))


def test_a_block_around_export_stays_with_the_model():
    with npujit.precision("force_fp16"):
        model = npujit.export(dense, X)
    assert is_fp16(model(X))


def test_a_saved_chip_and_overflow_mode_win_over_the_environment(tmp_path):
    code = f"""
        import npujit, numpy as np
        npujit.export(np.exp, np.ones(1, "f4"), policy="force_fp16").save({str(tmp_path)!r} + "/m")
    """
    for environment in ({"NPUJIT_SOC": "Ascend310P3"}, {"INF_NAN_MODE_ENABLE": "0"}):
        run_python(code, **environment)
        if "NPUJIT_SOC" in environment:
            with pytest.warns(errors.NpujitWarning, match="saved for Ascend310P3.*Ascend910B3"):
                model = npujit.load(tmp_path / "m")
        else:
            model = npujit.load(tmp_path / "m")
        large = np.array([20], np.float32)
        assert model(large)[0].item() == model.lower(large).compile()(large)[0].item() == 65504


def test_pickles_with_its_device_and_without_fixing_the_policy():
    for model in (npujit.load(onnx_dense(), device=2), npujit.export(lambda x: dense(x), X)):
        copy = pickle.loads(pickle.dumps(model))
        np.testing.assert_array_equal(copy(X)[0], model(X)[0])
        assert copy(X)[0].device is model(X)[0].device
        with npujit.precision("force_fp16"):
            assert is_fp16(copy(X))


def test_shapes_share_packed_weights_which_go_with_the_model():
    text = "f (float[n, 300] x) => (float[n, 400] y) { y = MatMul(x, w) }"
    model, device = npujit.load(onnx_model(text, w=wave(300, 400)), device=5), npujit.devices()[5]
    before = device.memory_stats()["bytes_in_use"]
    for rows in (8, 9, 30):
        model(wave(rows, 300))
    assert 480_000 <= device.memory_stats()["bytes_in_use"] - before < 600_000
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None and device.memory_stats()["bytes_in_use"] <= before


def test_import_leaves_the_file_libraries_unloaded():
    run_python("import npujit, sys; assert not {'onnx', 'safetensors', 'rich'} & {*sys.modules}")


def test_lowers_for_a_shape_and_a_dtype():
    compiled = npujit.load(onnx_dense()).lower(x=npujit.ShapeDtypeStruct((2, 4), "f4")).compile()
    np.testing.assert_allclose(compiled(wave(2, 4))[0], dense(wave(2, 4)), atol=1e-6)


@pytest.mark.parametrize(
    ("mistake", "way_out"),
    [
        (lambda: npujit.Model("m.onnx"), "npujit.load"),
        (lambda: npujit.load(onnx_dense(), input_shapes="x:1,4"), "takes a dict"),
    ],
)
def test_a_newcomers_mistake_gets_the_way_out(mistake, way_out):
    with pytest.raises(errors.ArgumentTypeError, match=way_out):
        mistake()


def test_an_input_with_a_default_is_a_weight_until_it_is_given(tmp_path):
    text = """f (float[2, 2] w, float[n, 2] x, int64[2] shape) => (float[a, b] y) {
        product = MatMul(x, w)
        y = Reshape(product, shape)
    }"""
    w, other, x = wave(2, 2), wave(2, 2) + 1, wave(3, 2)
    proto = onnx_model(text, w=w, shape=np.array([-1, 2]))
    npujit.load(proto, batch_sizes=[4]).save(tmp_path / "m")
    for model in (npujit.load(proto), npujit.load(tmp_path / "m")):
        assert [input.name for input in model.inputs] == ["x"]
        np.testing.assert_allclose(model(x, w=other)[0], x @ other, atol=1e-6)
        np.testing.assert_allclose(model(x=x, shape=[1, -1])[0], [(x @ w).ravel()], atol=1e-6)
        np.testing.assert_allclose(model(x)[0], x @ w, atol=1e-6)
        compiled = model.lower(x, w=w).compile()
        np.testing.assert_allclose(compiled(x=x, w=other)[0], x @ other, atol=1e-6)
    (y,) = npujit.onnx.backend.run_model(proto, {"x": x, "w": other})
    np.testing.assert_allclose(y, x @ other, atol=1e-6)
    with pytest.raises(errors.DTypeError, match="'w' must be float32"):
        model(x, w=other.astype(float))
