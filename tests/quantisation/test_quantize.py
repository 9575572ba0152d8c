import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from google.protobuf import text_format

import npujit
from npujit import lax, nn
from npujit.cli import main
from npujit.errors import ArgumentError, NpujitWarning, UnsupportedError
from npujit.quantisation.ranges import Histogram
from tests.onnx.models import session
from tests.quantisation import sheet
from tests.quantisation.sheet import A910, C950, P310, error, h, layer_names, onnx_model, weight

# Each scheme's error on a few layers of Gaussian weights is in this range, and so is its size.
SCHEMES = {
    "w8a8": (0.003, 0.04, 0.27),
    "w8a8_dynamic": (0.003, 0.03, 0.28),
    "w8a16": (0.003, 0.02, 0.28),
    "w4a16": (0.05, 0.2, 0.17),
    "fp8": (0.02, 0.09, 0.28),
    "hif8": (0.02, 0.09, 0.31),
}
ON_950 = npujit.Policy(soc_version=C950)


@pytest.fixture
def x(rng):
    return rng.standard_normal((24, 32), np.float32)


@pytest.fixture
def weights(rng):
    return [weight(rng, 32, 32) for _ in range(4)]


@pytest.fixture
def network(weights):
    def network(x):
        for number, w in enumerate(weights):
            x = nn.relu(x @ w) if number < 2 else x @ w
        return x

    return network


@pytest.fixture
def with_outlier(weights):
    """The third layer reads one channel that is far larger than the rest."""
    scales = np.where(np.arange(32) == 5, 400, 1).astype(np.float32)
    text = """(float[N, 32] x) => (float[N, 32] y) {
        [first] a = MatMul(x, w0) [second] b = MatMul(a, w1) c = Mul(b, scales)
        ["a \\"third\\""] d = MatMul(c, w2) [last] y = MatMul(d, w3)
    }"""
    weights[2] /= scales[:, None]
    return onnx_model(text, scales=scales, **{f"w{n}": w for n, w in enumerate(weights)})


THIRD = 'a "third"'


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_is_close_and_saves_narrow_weights(rng, tmp_path, monkeypatch, scheme):
    monkeypatch.setenv("NPUJIT_SOC", C950 if scheme in ("fp8", "hif8") else sheet.A2)
    w1, w2, b = weight(rng, 200, 512), weight(rng, 512, 128), weight(rng, 512)
    x = rng.standard_normal((16, 200), np.float32)
    model = npujit.quantize(lambda x: nn.relu(x @ w1 + b) @ w2, x, scheme=scheme)
    least, most, size = SCHEMES[scheme]
    (got,) = model(x)
    assert least < error(got, np.maximum(x @ w1 + b, 0) @ w2) < most
    assert (model.inputs[0].shape, model.skipped) == (("batch", 200), ())
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < size * (w1.nbytes + w2.nbytes)
    np.testing.assert_array_equal(npujit.load(tmp_path / "model")(x)[0], got)


def ifmr(values):
    """Returns AMCT's step and offset, from every value."""
    ordered = np.sort(values.ravel().astype(np.float64))
    k = ordered.size - int(0.999999 * ordered.size)
    low, high = min(ordered[k - 1], 0), max(ordered[-k], 0)
    grids = [(s := (r / 100 * high - low) / 255, -np.rint(low / s) - 128) for r in range(70, 131)]
    restored = [(np.clip(np.rint(ordered / s) + o, -128, 127) - o) * s for s, o in grids]
    return grids[np.argmin([np.mean((each - ordered) ** 2) for each in restored])]


@pytest.mark.parametrize("draw", ["standard_normal", "standard_exponential", "standard_cauchy"])
def test_streamed_calibration_finds_amcts_range(rng, draw):
    values = getattr(rng, draw)(60_000).astype(np.float32)
    histogram = Histogram()
    for part in np.split(values, 3):
        histogram.add(part)
    (step, offset), (wanted_step, wanted_offset) = histogram.step_and_offset(), ifmr(values)
    assert step == pytest.approx(wanted_step, rel=0.011)
    assert abs(offset - wanted_offset) <= 1


def test_w8a8_has_the_chips_arithmetic(rng):
    x = rng.integers(-100, 156, (64, 32)).astype(np.float32) * np.float32(0.03)
    w, b = weight(rng, 32, 8), weight(rng, 8)
    (step, offset), weight_step = ifmr(x), np.abs(w).max() / 127
    scale = weight_step.astype(np.float64) * step
    other = rng.standard_normal((9, 32), np.float32)
    sums = (sheet.quant(other, 1 / step, offset) - int(offset)) @ np.rint(w / weight_step)
    (got,) = npujit.quantize(lambda x: x @ w + b, x)(other)
    np.testing.assert_array_equal(got, sheet.dequant(sums + np.rint(b / scale), scale))


def test_w8a8_dynamic_scales_each_row(rng, x):
    w, b = weight(rng, 32, 8), weight(rng, 8)
    x[0], x[1] = 0, x[1] * 1000
    steps, largest = np.abs(w).max(0) / 127, np.abs(h(x)).max(1, keepdims=True)
    sums = np.rint(h(x) * (127 / np.maximum(largest, 1e-9))) @ np.rint(w / steps)
    (got,) = npujit.quantize(lambda x: x @ w + b, x, scheme="w8a8_dynamic")(x)
    np.testing.assert_array_equal(got, h(sums * steps * (largest / 127) + b))


@pytest.mark.parametrize("scheme", ["w8a16", "w4a16"])
def test_scaled_weights_are_exact_in_float16(rng, scheme):
    w = weight(rng, 150, 8) * np.logspace(-6, 3, 8, dtype=np.float32)
    eye = np.eye(150, dtype=np.float32)
    model = npujit.quantize(lambda x: x @ w, eye, scheme=scheme)
    exact = np.asarray(npujit.Model(model.definition, "cpu")(eye)[0])
    np.testing.assert_array_equal(h(exact), exact)
    assert error(exact[:, 3], w[:, 3]) < SCHEMES[scheme][1]


def test_a_result_past_float16_overflows_but_not_in_bfloat16(x, weights):
    w = weights[0] * 1e5
    assert np.isinf(npujit.quantize(lambda x: x @ w, x)(x)[0]).any()
    x, w = x.astype(ml_dtypes.bfloat16), w.astype(ml_dtypes.bfloat16)
    (got,) = npujit.quantize(lambda x: x @ w, x)(x)
    assert got.dtype == x.dtype
    assert error(got, x.astype(np.float32) @ w.astype(np.float32)) < 0.03


@pytest.mark.parametrize("chip", [P310, A910])
@pytest.mark.parametrize("size", [1, 1e-4])
def test_old_chips_run_it_in_any_mode_and_with_tiny_values(x, weights, chip, size):
    x, w = x * np.float32(size), weights[0] / np.float32(30 * size)
    with npujit.precision(soc_version=chip):
        model = npujit.quantize(lambda x: x @ w, x)
    assert model.policy.soc_version == chip
    assert error(model(x)[0], x @ w) < 0.03


FORMS = {
    "on the left": lambda x, w, k: w @ x.T + 1,
    "a vector": lambda x, w, k: w @ x[0] + x[0] @ w + w[0],
    "einsum": lambda x, w, k: np.einsum("bi,oi->ob", x, w),
    "float64": lambda x, w, k: x @ w.astype(np.float64).T + x,
    "float16": lambda x, w, k: x.astype(np.float16) @ w.astype(np.float16),
    "used twice": lambda x, w, k: ((y := x @ w) + w[0]) * y,
    "a full bias": lambda x, w, k: x @ w + w[:24],
    "conv": lambda x, w, k: nn.conv2d(x.reshape(-1, 2, 4, 4), k, w[0, :2], padding=1),
    "grouped": lambda x, w, k: nn.conv_transpose2d(x.reshape(-1, 2, 4, 4), k, w[0, :4], groups=2),
    "in a loop": lambda x, w, k: lax.fori_loop(0, 3, lambda _, y: np.tanh(y @ w), x),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_to_write_a_layer(rng, x, weights, form):
    k = weight(rng, 2, 2, 3, 3)

    def function(x):
        return FORMS[form](x, weights[0], k)

    want = npujit.jit(function)(x)
    (got,) = npujit.quantize(function, x)(x)
    assert got.dtype == want.dtype
    assert 0.002 < error(got, want) < 0.05


def test_a_jitted_function_keeps_its_symbols_and_its_chip(rng, weights):
    w, x = weights[0], rng.standard_normal((3, 5, 32), np.float32)
    function = npujit.jit(lambda x: x @ w, dynamic_shapes=("b, n, _",), policy=ON_950)
    model = npujit.quantize(function, x, scheme="fp8")
    assert model.outputs[0].shape == ("b", "n", 32)
    assert error(model(x[:1, :2])[0], x[:1, :2] @ w) < 0.09


@pytest.mark.parametrize("scheme", ["w8a8", "w4a16", "hif8"])
def test_an_onnx_model_keeps_its_dimensions_and_drops_its_float_weights(rng, scheme):
    text = """(float[N, 3, H, W] x) => (float[N, 40] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, k, kb)  b = ConvTranspose<strides=[2, 2]>(a, t)
        c = ReduceMax<axes=[2, 3], keepdims=0>(b)  d = Gemm<transB=1, beta=2.0>(c, g, gb)
        e = Transpose(m)  f = MatMul(d, e)  p = Add(f, gb)  y = Gemm<alpha=0.5>(p, last)
    }"""
    shapes = {"k": (48, 3, 3, 3), "kb": (48,), "t": (48, 40, 2, 2), "g": (40, 40), "gb": (40,)}
    shapes |= {"m": (40, 40), "last": (40, 40)}
    proto = onnx_model(text, **{name: weight(rng, *shape) for name, shape in shapes.items()})
    x = rng.standard_normal((4, 3, 6, 6), np.float32)
    original = npujit.load(proto, policy=ON_950 if scheme == "hif8" else None)
    model = npujit.quantize(original, x=x, scheme=scheme)
    assert layer_names(model) == ["Conv_1", "ConvTranspose_1", "Gemm_1", "MatMul_1"]
    assert (model.inputs, model.outputs) == (original.inputs, original.outputs)
    _, stored = model.definition.source.split()
    assert [w.shape for w in stored.values() if w.dtype == "f4" and w.size > 99] == [(40, 40)]
    other = x[:3, :, 1:, 2:]
    assert error(model(other)[0], *session(proto).run(None, {"x": other})) < SCHEMES[scheme][1]
    assert npujit.check(model, x).ok


def test_a_matrix_that_depends_on_a_size_is_no_weight(x, weights):
    text = """(float[N, 32] x) => (float[N, 32] y) {
        n = Size(x)  f = Cast<to=1>(n)  scaled = Div(w, f)
        a = MatMul(x, scaled)  [fixed] y = MatMul(a, w)
    }"""
    assert layer_names(npujit.quantize(onnx_model(text, w=weights[0]), x)) == ["fixed"]


def test_layers_in_branches_are_calibrated_where_the_data_reaches_them(x, weights):
    text = """(float[N, 32] x) => (float[N, 32] y) {
        m = ReduceMax<keepdims=0>(x)  c = Greater(m, zero)
        y = If<then_branch = a () => (float[N, 32] u) { [taken] u = MatMul(x, w) },
               else_branch = b () => (float[N, 32] v) { [other] v = MatMul(x, w) }>(c)
    }"""
    proto = onnx_model(text, w=weights[0], zero=np.float32(0))
    with pytest.warns(NpujitWarning, match="no input at all, to other"):
        model = npujit.quantize(proto, x)
    assert (layer_names(model), model.skipped) == (["taken"], ("other",))
    assert 0.003 < error(model(x)[0], x @ weights[0]) < 0.03
    assert error(model(-abs(x))[0], -abs(x) @ weights[0]) < 1e-5


def test_any_form_of_a_data_set_gives_the_same_model(x, network, tmp_path):
    np.save(tmp_path / "x.npy", x)
    original = npujit.export(network, x, dynamic_shapes=("b, _",))
    models = [
        npujit.quantize(network, x, batch_size=5),
        npujit.quantize(network, iter(x)),
        npujit.quantize(original, tmp_path / "x.npy"),
        npujit.quantize(original, range(len(x)), preprocess=lambda row: {"x": x[row]}),
    ]
    (want,) = npujit.quantize(network, x)(x)
    for model in models:
        assert error(model(x)[0], want) < 1e-3


def test_samples_of_different_lengths_give_a_length_that_varies(rng, weights):
    rows = [rng.standard_normal((length, 32), np.float32) for length in (3, 9, 9)]
    model = npujit.quantize(lambda tokens: tokens @ weights[0], rows)
    assert model.inputs[0][:2] == ("tokens", ("batch", "length", 32))


def test_the_report_blames_the_outlier_and_the_tolerance_skips_it(x, with_outlier, tmp_path):
    original = npujit.load(with_outlier)
    broken = npujit.quantize(original, x)
    report = npujit.precision_report(broken, x, reference=original, tolerance=0.05)
    assert [culprit.name for culprit in report.culprits] == [THIRD]
    assert "one int8 step for its whole input" in report.verdict

    mended = npujit.quantize(original, x, tolerance=0.05)
    report = npujit.precision_report(mended, x, reference=original, tolerance=0.05)
    assert (report.ok, report.atc_command) == (True, None)
    mended.save(tmp_path / "model")
    assert npujit.load(tmp_path / "model").skipped == mended.skipped == (THIRD,)
    np.testing.assert_array_equal(npujit.quantize(original, x, skip=THIRD)(x)[0], mended(x)[0])

    mended.save_skip_layers(tmp_path / "amct.cfg")
    config = (tmp_path / "amct.cfg").read_text().replace("skip_layers:", "input:")
    assert text_format.Parse(config, onnx.NodeProto()).input == [THIRD]


def test_errors_that_add_up_are_blamed_and_mended_on_a_stream(x, network):
    whole = npujit.quantize(network, x)
    tolerance = 0.85 * npujit.precision_report(whole, x, reference=network, tolerance=1).error
    report = npujit.precision_report(whole, x, reference=network, tolerance=tolerance)
    assert "several ops add up" in report.verdict
    assert {culprit.op_type for culprit in report.culprits} == {"QuantisedLayer"}
    mended = npujit.quantize(network, iter(x), tolerance=tolerance)
    assert 0 < len(mended.skipped) < 3
    assert error(mended(x)[0], network(x)) <= tolerance


def test_what_follows_the_model_is_judged_and_not_kept(x, with_outlier):
    model = npujit.quantize(with_outlier, x, tolerance=1e-6, postprocess=lambda y, _: y[0] * 0 + 1)
    assert (model.skipped, model.outputs[0].name) == ((), "y")


def test_a_tolerance_that_the_policy_breaks_is_refused(x, weights):
    with pytest.raises(ArgumentError, match=r"No set of skipped layers.*find_policy"):
        npujit.quantize(lambda x: x @ weights[0], x, tolerance=1e-6, policy="force_fp16")


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        (lambda x: x[:0], {}, "data is empty.*'MatMul_1'"),
        (lambda x: x[:0], {"batch_size": 4}, "data is empty|no samples"),
        (lambda x: np.where(x > 2, np.nan, x), {}, "'MatMul_1' holds inf or NaN"),
        (lambda x: np.where(x > 2, -np.inf, x), {"batch_size": 4}, "'MatMul_1'.*batch that starts"),
        (lambda x: x, {"skip": ["MatMul1"]}, "'MatMul1', which is no layer.*MatMul_1"),
        (lambda x: x, {"scheme": "int8"}, "not a scheme.*w8a8_dynamic"),
    ],
)
def test_bad_input_is_named(x, network, change, keywords, message):
    with pytest.raises(ArgumentError, match=message):
        npujit.quantize(network, change(x), **keywords)


def test_weights_that_are_arguments_or_not_finite_are_named(x, weights):
    with pytest.raises(ArgumentError, match="close over its weights"):
        npujit.quantize(np.matmul, x, weights[0])
    weights[0][3, 3] = np.inf
    with pytest.raises(ArgumentError, match=r"'MatMul_1'.*its weight holds inf"):
        npujit.quantize(lambda x: x @ weights[0], x, scheme="w8a16")


@pytest.mark.parametrize(("scheme", "chip"), [("fp8", sheet.A2), ("w4a16", P310)])
def test_a_chip_refuses_a_scheme_that_it_lacks(x, network, scheme, chip):
    message = f"MatMul_1 .* cannot run on {chip}, which has no kernel for the scheme {scheme}"
    with pytest.raises(UnsupportedError, match=message):
        npujit.quantize(network, x, scheme=scheme, policy=npujit.Policy(soc_version=chip))
    model = npujit.quantize(network, x, scheme=scheme, policy=ON_950)
    assert not npujit.check(model, x, policy=npujit.Policy("force_fp16", soc_version=chip)).ok


def test_a_layer_whose_range_is_zero_stays_right(x, weights):
    w, b = weights[0], weights[1][0]
    with pytest.warns(NpujitWarning, match=r"only zeros.*MatMul_1"):
        model = npujit.quantize(lambda x: x @ w + b, np.zeros_like(x))
    assert error(model(x)[0], x @ w + b) < 1e-5


@pytest.mark.parametrize("scheme", SCHEMES)
def test_zero_weights_give_the_bias(x, weights, scheme):
    w, b = np.zeros_like(weights[0]), weights[1][0]
    model = npujit.quantize(lambda x: x @ w + b, x, scheme=scheme, policy=ON_950)
    assert error(model(x)[0], x @ w + b) < 2e-3


def test_a_bias_beyond_int32_widens_only_its_own_step(x, weights):
    w, b = weights[0] / 1000, np.float32([3000] + [0] * 31)
    (got,) = npujit.quantize(lambda x: x @ w + b, x)(x)
    assert error(got[:, 0], (x @ w + b)[:, 0]) < 2e-3
    assert error(got[:, 1:], x @ w[:, 1:]) < 0.03
    with pytest.raises(ArgumentError, match=r"'MatMul_1'.*bias of 3e.09 fits neither int32"):
        npujit.quantize(lambda x: x @ w + b * 1e6, x)


def test_the_command(x, with_outlier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(with_outlier, "m.onnx")
    np.save("x.npy", x)

    def run(flags):
        return CliRunner().invoke(main, ["quantize", "m.onnx", *flags.split()])

    result = run("--input x.npy --tolerance 0.05 --output q.npujit --skip_layers a.cfg --json")
    fields = json.loads(result.stdout)
    assert (fields["layers"], fields["skipped"]) == (["first", "second", "last"], [THIRD])
    got = npujit.load("q.npujit")(x)[0]
    assert fields["error"] == pytest.approx(error(got, npujit.load("m.onnx")(x)[0]), rel=0.01)
    assert (tmp_path / "a.cfg").read_text().startswith("skip_layers: ")

    assert "2 layers in w4a16" in run("--scheme W4A16 --skip first,last -o q.npujit").output
    assert "the layer 'first' has no range" in run("-o q.npujit").output
    assert "is the model" in run("--scheme w8a16 -o m.onnx").output
    assert onnx.load("m.onnx") == with_outlier


def test_calibration_sees_every_step_of_a_time_first_input(rng):
    proto = onnx_model(
        "(float[T, batch, 32] x) => (float[T, batch, 32] y) { y = MatMul(x, w) }",
        w=weight(rng, 32, 32),
    )
    model, x = npujit.load(proto), rng.standard_normal((9, 4, 32), np.float32)
    x[-1] *= 20
    (y,), (exact,) = npujit.quantize(model, x, batch_size=2)(x), model(x)
    assert np.linalg.norm(y - exact) < 0.2 * np.linalg.norm(exact)
