import pickle
import threading

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import npujit
from npujit import errors, lax, nn
from npujit import numpy as xp
from npujit.device_context.ascend.op_tuning import op_compile
from npujit.inference.batching.split import Split
from tests.inference.samples import (
    W,
    dense,
    masked_inputs,
    onnx_dense,
    onnx_masked,
    onnx_model,
    wave,
)


@pytest.fixture(params=["onnx", "traced"])
def model(request):
    if request.param == "onnx":
        return npujit.load(onnx_dense(), batch_sizes=[4, 1])
    return npujit.export(dense, wave(3, 4), batch_sizes=[4, 1])


@pytest.fixture
def empty_caches(monkeypatch, tmp_path):
    monkeypatch.setenv("NPUJIT_CACHE_DIR", str(tmp_path))
    npujit.clear_caches()


@hypothesis.given(st.integers(0, 300), st.sets(st.integers(1, 40), min_size=1))
def test_a_split_covers_each_row_once_and_pads_only_its_last_piece(count, sizes):
    *whole, last = pieces = Split(count, sorted(sizes))
    assert [row for piece in pieces for row in piece.rows] == [*range(count)]
    assert all(len(piece.rows) == piece.size == max(sizes) for piece in whole)
    assert last.size == min(size for size in sizes if size >= len(last.rows))


def test_any_batch_runs_on_the_declared_sizes(model):
    for rows in range(15):
        x = wave(rows, 4)
        for given in (x, npujit.numpy.asarray(x)):
            np.testing.assert_allclose(model(given)[0], dense(x), atol=1e-6, strict=True)
    assert model.cache_info().misses == 2
    assert model.batch_sizes == (1, 4) and model.outputs[0].shape == ("batch", 3)


def test_other_dimensions_stay_dynamic():
    model, exact = npujit.load(onnx_masked(), batch_sizes=[2]), npujit.load(onnx_masked())
    for inputs in (masked_inputs(3, 4), masked_inputs(5, 4), masked_inputs(1, 7)):
        for got, want in zip(model(*inputs), exact(*inputs), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-6, strict=True)
    assert model.cache_info().misses == 2
    with pytest.raises(errors.ShapeError, match="'ids' has 3, 'mask' has 2"):
        model(masked_inputs(3)[0], masked_inputs(2)[1])


def test_rows_are_found_wherever_an_output_has_them():
    def function(x):
        return x.T, x.reshape(-1), npujit.numpy.asarray(W)  # W has 4 rows, which are not a batch

    model = npujit.export(function, wave(1, 4), batch_sizes=[4])
    assert [output.shape for output in model.outputs] == [(4, "batch"), (None,), (4, 3)]
    for x in (wave(3, 4), wave(9, 4)):
        for got, want in zip(model(x), function(x), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_an_output_that_is_declared_wrongly_is_still_trimmed_on_its_batch_axis():
    text = "f (float[n, m] x) => (float[n, m] y) { y = Transpose(x) }"
    model, x = npujit.load(onnx_model(text), batch_sizes=[4]), wave(6, 3)
    np.testing.assert_array_equal(model(x)[0], x.T, strict=True)


@pytest.mark.parametrize(
    ("graph", "function"),
    [
        ("(float[n, m] x) => (float[n, m] y) { y = Transpose(x) }", np.transpose),
        ("(float[any, any] x) => (float[any, any] y) { y = Neg(x) }", np.negative),
    ],
)
def test_a_careless_name_does_not_mislead_where_another_axis_is_as_long(graph, function):
    model = npujit.load(onnx_model(f"f {graph}"), batch_sizes=[4])
    for x in (wave(3, 4), wave(6, 4)):
        np.testing.assert_array_equal(model(x)[0], function(x), strict=True)
        np.testing.assert_array_equal(npujit.infer(model, x)[0], function(x), strict=True)


def test_the_rows_are_found_anew_for_each_shape():
    text = "f (float[n, m] x) => (float[a, b] y) { y = Transpose(x) }"
    model = npujit.load(onnx_model(text), batch_sizes=[1])
    model(wave(2, 1))  # here either axis could be the batch's
    np.testing.assert_array_equal(model(wave(2, 3))[0], wave(2, 3).T, strict=True)


def test_an_export_whose_rows_meet_runs_only_its_declared_sizes():
    model = npujit.export(lambda x: x.sum(0), wave(4, 2), batch_sizes=[4])
    np.testing.assert_allclose(model(wave(4, 2))[0], wave(4, 2).sum(0), atol=1e-6)
    for rows in (2, 5, 8):
        with pytest.raises(errors.ShapeError, match=rf"ReduceSum_1.*batch axis.*{rows} among"):
            model(wave(rows, 2))


COUNT = "s = Shape<end = 1>(x) c = Cast<to = 1>(s)"
RANGE = """zero = Constant<value_int = 0>() one = Constant<value_int = 1>() s = Shape<end = 1>(x)
    n = Squeeze(s) r = Range(zero, n, one) last = Constant<value_ints = [1]>()"""
ONNX_UNPADDABLE = {
    "size": f"{COUNT} y = Div(x, c)",
    "size_capped": f"{COUNT} two = Constant<value_float = 2.0>() m = Min(c, two) y = Div(x, m)",
    "size_is_3": f"{COUNT} k = Constant<value_float = 3.0>() e = Equal(c, k) y = Where(e, k, x)",
    "size_counted": """s = Shape(x) o = ConstantOfShape<value = float[1] {1}>(s)
        t = ReduceSum(o) y = Mul(x, t)""",
    "size_alone": f"{COUNT} y = Identity(c)",
    "position": f"{RANGE} f = Cast<to = 1>(r) u = Unsqueeze(f, last) y = Add(x, u)",
    "mean": "z = Constant<value_ints = [0]>() m = ReduceMean(x, z) y = Sub(x, m)",
    "total": "y = ReduceSum(x)",
    "quantised": "q, scale, zero = DynamicQuantizeLinear(x) y = Cast<to = 1>(q)",
    "gather": "y = Gather(x, i)",
    "gather_known": f"{RANGE} before = Sub(r, one) y = Gather(x, before)",
    "scatter": """last = Constant<value_ints = [1]>() u = Unsqueeze(i, last)
        y = ScatterND<reduction = "add">(x, u, x)""",
}


@pytest.mark.parametrize("name", ONNX_UNPADDABLE)
def test_a_batch_that_padding_would_change_runs_at_its_true_size(name):
    text = f"f (float[n, 2] x, int64[n] i) => (float[a, b] y) {{ {ONNX_UNPADDABLE[name]} }}"
    proto = onnx_model(text)
    model, reference = npujit.load(proto, batch_sizes=[4]), ReferenceEvaluator(proto)
    for rows in (1, 3, 8):
        inputs = {"x": wave(rows, 2), "i": np.arange(rows) // 2 - min(rows, 2)}
        (want,) = reference.run(None, inputs)
        np.testing.assert_allclose(model(**inputs)[0], want, atol=1e-6, strict=True)


def test_a_size_that_only_builds_shapes_does_not_stop_padding():
    text = """f (float[n, 2] x) => (float[n, 4] y, float[a, b] ones) {
        s = Shape(x)
        ones = ConstantOfShape<value = float[1] {1}>(s)
        token = Constant<value = float[1, 2] {5, 7}>()
        tokens = Expand(token, s)
        scaled = Mul(tokens, ones)
        y = Concat<axis = 1>(scaled, x)
    }"""
    model = npujit.load(onnx_model(text), batch_sizes=[4])
    for rows in (1, 3, 9):
        y, ones = model(wave(rows, 2))
        np.testing.assert_array_equal(y, np.hstack([[[5, 7]] * rows, wave(rows, 2)]))
        np.testing.assert_array_equal(ones, np.ones((rows, 2), "f4"), strict=True)
    assert model.cache_info().misses == 1


def recurrent(x):
    start = npujit.numpy.zeros((len(x), 4), np.float32)
    return lax.scan(lambda state, step: (state + step, state), start, x.swapaxes(0, 1))


INDEPENDENT = {
    "merged": lambda x: (x.reshape(-1, 4) @ W).reshape(len(x), 4, 3),
    "attention": lambda x: nn.attention(x[:, None], x[:, None], x[:, None]),
    "norm": lambda x: nn.softmax(nn.layer_norm(x)).mean((1, 2)),
    "convolution": lambda x: nn.avg_pool2d(nn.conv2d(x[:, None], wave(2, 1, 3, 3), padding=1), 2),
    "time_first": lambda x: np.cumsum(x.swapaxes(0, 1), 0)[-1],
    "picked": lambda x: np.take_along_axis(x, np.argsort(x, 2), 2),
    "picked_flat": lambda x: x.reshape(-1)[16 * np.arange(len(x))[:, None] + np.array([1, 5])],
    "weights_first": lambda x: npujit.numpy.asarray(W.T) @ x[:, 0].T,
    "recurrent": recurrent,
    "mapped": lambda x: lax.scan(lambda _, row: (None, row.sum(0)), None, x)[1],
    "scattered": lambda x: xp.asarray(x).at[np.arange(len(x)), x[:, 0].argmax(1)].set(9.0),
    "scattered_into_zeros": lambda x: (
        xp.zeros((len(x), 4), "f4").at[np.arange(len(x)), x[:, 0].argmax(1)].add(x[:, 1, 0])
    ),
    "looked_up": lambda x: xp.asarray(W)[x.argmax(2)],
    "block": lambda x: lax.dynamic_slice(x, (0, xp.asarray(1), 0), (len(x), 2, 4)),
    "gradient": npujit.grad(lambda x: np.tanh(x @ W).sum()),
}
MIXING = {
    "centred": lambda x: x - x.mean(0),
    "softmax": lambda x: nn.softmax(x, axis=0),
    "merged": lambda x: x / x.reshape(-1, 4).max(0),
    "gram": lambda x: x[:, 0].T @ x[:, 1],
    "pairs": lambda x: x[:, 0] @ x[:, 0].T,
    "differences": lambda x: (x[:, None] - x[None]).sum((2, 3)),
    "running": lambda x: np.cumsum(x, 0),
    "reversed": lambda x: x[::-1],
    "carried": lambda x: lax.scan(lambda total, row: (total + row, total), wave(4, 4), x)[1],
    "in_a_loop": lambda x: lax.fori_loop(0, 2, lambda _, y: x + y.max(), np.zeros(x.shape, "f4")),
    "gathered": lambda x: x[x[:, 0].argmax(1) % 2 - 2],
    "rolled": lambda x: x[np.arange(len(x)) - 1],
    "scattered": lambda x: xp.zeros((4, 4, 4), "f4").at[x[:, 0].argmax(1)].add(x),
    "moved_block": lambda x: x + lax.dynamic_slice(x, (xp.asarray(9), 0, 0), (1, 4, 4)),
    "size": lambda x: x / len(x),
    "size_in_python": lambda x: -x if len(x) == 3 else x,
    "size_as_threshold": lambda x: x * (len(x) > 20),
    "size_as_index": lambda x: x[:, len(x) % 4],
    "size_as_length": lambda x: x[:, : len(x)].sum(1),
    "size_as_steps": lambda x: lax.fori_loop(0, len(x), lambda _, y: y * 2, x),
    "size_in_a_branch": lambda x: lax.cond(xp.asarray(len(x)) > 3, np.sin, np.cos, x),
    "size_counted": lambda x: x * xp.ones(len(x), "f4").sum(),
    "size_returned": lambda x: (x, len(x)),
    "position": lambda x: x + xp.arange(len(x))[:, None, None],
}


@pytest.mark.parametrize("sizes", [[1], [4], [2, 4]], ids=str)
@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_padded_and_split(name, sizes):
    function, x = INDEPENDENT[name], wave(7, 4, 4)
    with npujit.disable_jit():
        results = npujit.export(function, x, batch_sizes=sizes)(x)
    for got, want in zip(results, npujit.tree.leaves(function(x)), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("sizes", [[1], [4], [2, 4]], ids=str)
@pytest.mark.parametrize("name", MIXING)
def test_an_export_refuses_a_batch_that_padding_would_change(name, sizes):
    model = npujit.export(MIXING[name], wave(4, 4, 4), batch_sizes=sizes)
    for each in (model, pickle.loads(pickle.dumps(model)), npujit.jit(model)):
        with pytest.raises(errors.ShapeError, match="cannot be padded or split"):
            each(wave(3, 4, 4))


@pytest.mark.parametrize("sizes", [[1], [4], [1, 4]], ids=str)
@pytest.mark.parametrize("function", [lambda x: x[None], lambda x: np.zeros(len(x), "f4")])
def test_an_export_never_trims_or_joins_the_wrong_axis(function, sizes):
    model, x = npujit.export(function, wave(4, 2), batch_sizes=sizes), wave(3, 2)
    if model.may_pad([x]):
        np.testing.assert_array_equal(model(x)[0], function(x), strict=True)
    else:
        assert len(sizes) == 1
        with pytest.raises(errors.ShapeError, match="cannot be padded"):
            model(x)


def test_a_lone_row_is_joined_on_its_own_axis_among_others_of_length_1():
    text = """f (float[n, 2] x) => (float[a, b, 2] y) {
        first = Constant<value_ints = [0]>() y = Unsqueeze(x, first)
    }"""
    model, x = npujit.load(onnx_model(text), batch_sizes=[1]), wave(3, 2)
    np.testing.assert_array_equal(model(x)[0], x[None], strict=True)
    assert model.cache_info().misses == 1


def test_a_function_that_differs_only_for_a_lone_row_pads_other_batches():
    model = npujit.export(lambda x: (x * 2).squeeze(), wave(4, 2), batch_sizes=[4])
    np.testing.assert_array_equal(model(wave(3, 2))[0], wave(3, 2) * 2)
    with pytest.raises(errors.ShapeError, match="batch of 1"):
        model(wave(1, 2))


def test_padding_keeps_the_order_of_a_stream_and_does_not_wait(model):
    x, gate = wave(7, 4), threading.Event()
    widen = npujit.jit(lambda y: y @ W.T)
    with npujit.Stream(3) as stream:
        stream.submit(lambda: gate.wait(30))
        (result,) = model(widen(model(x)[0]))
        assert not stream.query()
    gate.set()
    np.testing.assert_allclose(result, dense(dense(x) @ W.T), atol=1e-5)
    assert result.device is stream.device


@pytest.mark.parametrize("rows", [7, 14])
def test_an_undeclared_size_works_inside_transforms(model, rows):
    x = wave(rows, 4)
    gradient = npujit.jit(npujit.grad(lambda x: model(x)[0].sum()))(x)
    np.testing.assert_allclose(gradient, (1 - dense(x) ** 2) @ W.T, atol=1e-5)


def test_a_program_does_not_grow_with_the_rows_that_an_export_gets():
    def function(x, scale):
        return (x * scale).T, x.reshape(-1), npujit.numpy.asarray(W)

    jitted = npujit.jit(npujit.export(function, wave(1, 4), np.float32(2), batch_sizes=[1, 4]))
    few, many = ((wave(rows, 4), np.float32(3)) for rows in (13, 401))
    assert len(jitted.lower(*few).graph) == len(jitted.lower(*many).graph)
    for got, want in zip(jitted(*many), function(*many), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_op_compile_true_compiles_each_exact_shape(model):
    op_compile(True)
    for rows in (2, 3, 6):
        np.testing.assert_allclose(model(wave(rows, 4))[0], dense(wave(rows, 4)), atol=1e-6)
    assert model.cache_info().misses == 3


def test_op_compile_false_prefers_the_disk_cache_and_then_a_declared_size(model, empty_caches):
    op_compile(True)
    model(wave(3, 4))
    npujit.clear_caches()
    op_compile(False)
    model(wave(3, 4))
    assert model.cache_info()[1:3] == (1, 0)
    for rows in (2, 7):
        np.testing.assert_allclose(model(wave(rows, 4))[0], dense(wave(rows, 4)), atol=1e-6)
    assert model.cache_info()[1:3] == (2, 1)


@pytest.mark.parametrize("make", [lambda: npujit.jit(dense), lambda: npujit.load(onnx_dense())])
def test_op_compile_false_warns_only_when_llvm_runs(make, empty_caches):
    op_compile(False)
    with pytest.warns(errors.NpujitWarning, match=r"compiled for \(f32\[5,4\]\).*op_compile"):
        make()(wave(5, 4))
    npujit.clear_caches()
    make()(wave(5, 4))


@pytest.mark.parametrize("value", [1, "True", None])
def test_op_compile_takes_only_a_bool(value):
    with pytest.raises(TypeError, match="True or False"):
        op_compile(value)


def test_a_function_that_keeps_recompiling_warns_once_and_names_the_argument():
    function = npujit.jit(lambda bias, tokens: bias + len(tokens))
    nodes = "parts = SplitToSequence(tokens) y = ConcatFromSequence<axis = 0>(parts)"
    model = npujit.load(onnx_model(f"f (float[n] tokens) => (float[n] y) {{ {nodes} }}"))
    for call in (lambda x: function(W, x), model):
        with pytest.warns(errors.NpujitWarning, match="'tokens' keeps changing") as caught:
            for length in range(1, 14):
                call(wave(length))
        assert len(caught) == 1


def test_declared_sizes_are_not_taken_for_recompiling():
    text = "f (float[n, m] x) => (float[n, m] y) { y = Neg(x) }"
    model = npujit.load(onnx_model(text), batch_sizes=range(1, 13))
    for rows in range(1, 13):
        model(wave(rows, 1))
    assert model.cache_info().misses == 12


CHUNK = 300


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: x * 2 if len(x) == 10 else x, 10),
        (lambda x: x * 2 if len(x) % 10 == 0 else x, 20),
        (lambda x: x * 2 if 40 < x.shape[0] < 50 else x, 45),
        (lambda x: x * 2 if len(x) in (12, 24) else x, 24),
        (lambda x: x * 2 if len(x) > CHUNK else x, 400),
    ],
)
def test_an_export_sees_a_python_branch_on_the_batch_size(function, count):
    model = npujit.export(function, np.ones((16, 2), np.float32), batch_sizes=[16])
    with pytest.raises(errors.ShapeError, match="treats a row otherwise"):
        model(np.ones((count, 2), np.float32))


def test_a_branch_for_large_batches_lets_small_ones_be_padded():
    x = np.ones((16, 2), np.float32)
    model = npujit.export(lambda x: x * 2 if len(x) > CHUNK else x + 2, x, batch_sizes=[16])
    np.testing.assert_array_equal(model(x[:10])[0], x[:10] + 2)
