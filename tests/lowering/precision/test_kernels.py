"""ATC's kernels, each against a model in NumPy's own float16 and float32 arithmetic."""

import math

import numpy as np
import onnx.parser
import pytest

import npujit
from npujit import nn
from npujit.errors import ArgumentError
from tests.lowering.precision.support import decisions, f32, run

F16, F32 = np.float16, np.float32
CHIPS = {
    "310": "Ascend310",
    "310B": "Ascend310B4",
    "310P": "Ascend310P1",
    "910A": "Ascend910A",
    "910B": "Ascend910B3",
}
FAST, PRECISE = "high_performance", "high_precision"
# The steps of the models stay finite on these, so they need no saturation.
LINE = np.linspace(-4.5, 4.5, 1001).astype(F16)
ROWS = np.random.default_rng(0).normal(3, 4, (24, 37)).astype(F16)


def on(family, function, *args, mode="force_fp16", **fields):
    args = [x.astype(F32) for x in args]
    return run(function, *args, mode=mode, toolchain="atc", soc_version=CHIPS[family], **fields)


def exp(x):
    return np.exp(x.astype(np.float64)).astype(x.dtype)


def wide(model):
    return lambda *args: model(*(x.astype(F32) for x in args))


def sigmoid(x):
    return 1 / (1 + exp(-x))


def sigmoid_polynomial(x):
    square = x * x
    return np.clip(
        0.5 + x * (0.229270815 + square * (-0.0102459298 + 0.00020769753 * square)), 0, 1
    )


def gelu(x):
    with np.errstate(over="ignore"):
        power = np.minimum(exp(-1.5957691 * (x + 0.044715 * (x * x * x))), np.finfo(x.dtype).max)
    return x / (1 + power)


def gelu_parabola(x):
    gap = np.minimum(abs(0.7071 * x), 1.769) - 1.769
    return x * (0.5 + np.sign(x) * (0.5 - 0.1444 * (gap * gap)))


def erf_approximation(x):
    t = 1 / (1 + 0.47047 * abs(x))
    return np.sign(x) * (1 - (0.3480242 * t - 0.0958798 * t**2 + 0.7478556 * t**3) * exp(-x * x))


def erf(x):
    return np.vectorize(math.erf)(x)


def tanh(x):
    return (exp(2 * x) - 1) / (exp(2 * x) + 1)


def softmax(x, exp_dtype=F32):
    weights = exp((x - x.max(-1, keepdims=True)).astype(exp_dtype)).astype(F32)
    return weights / weights.sum(-1, keepdims=True)


def pairwise_sum(x):
    while (length := x.shape[-1]) > 1:
        x = np.pad(x, [(0, 0), (0, length % 2)])
        x = np.add(*np.split(x, 2, axis=-1))
    return x


def narrow_mean(x):
    return pairwise_sum(x * F16(1 / x.shape[-1]))


def layer_norm(x):
    x = x.astype(F32)
    deviations = x - x.mean(-1, keepdims=True).astype(F16)
    variance = (deviations**2).mean(-1, keepdims=True).astype(F16).astype(F32)
    return deviations / np.sqrt(variance + 1e-5)


def layer_norm_v3(x):
    x = x.astype(F32)
    deviations = x - x.mean(-1, keepdims=True).astype(F16)
    return deviations * (1 / np.sqrt((deviations**2).mean(-1, keepdims=True) + 1e-5)).astype(F16)


def narrow_layer_norm(x):
    deviations = x - narrow_mean(x)
    return deviations * (1 / np.sqrt(narrow_mean(deviations * deviations) + 1e-5))


def mean(x):
    return np.mean(x, -1, keepdims=True)


def total(x):
    return np.sum(x, -1, keepdims=True)


FUNCTIONS = {
    "Sigmoid": (nn.sigmoid, LINE),
    "Exp": (np.exp, LINE),
    "Gelu": (nn.gelu, LINE),
    "Erf": (nn.erf, LINE),
    "Tanh": (np.tanh, LINE),
    "SoftmaxV2": (nn.softmax, ROWS),
    "LayerNorm": (nn.layer_norm, ROWS),
    "Sqrt": (np.sqrt, abs(ROWS) + 1),
    "RealDiv": (np.divide, ROWS, abs(ROWS[::-1]) + 1),
    "ReduceMean": (mean, ROWS),
    "ReduceSum": (total, ROWS),
}
ALL, LATER = " ".join(CHIPS), "310B 310P 910A 910B"
SHEET = [
    ("Sigmoid", None, "310P 910B", wide(sigmoid)),
    ("Sigmoid", None, "310 310B 910A", sigmoid),
    ("Sigmoid", FAST, "310P", sigmoid_polynomial),
    ("Sigmoid", FAST, "310 310B 910A 910B", sigmoid),
    ("Exp", None, ALL, exp),
    ("Exp", PRECISE, LATER, wide(exp)),
    ("Gelu", None, LATER, wide(gelu)),
    ("Gelu", None, "310", gelu),
    ("Gelu", FAST, ALL, gelu_parabola),
    ("Erf", None, "310 310P 910A", wide(erf_approximation)),
    ("Erf", None, "310B 910B", wide(erf)),
    ("Tanh", None, LATER, wide(tanh)),
    ("Tanh", None, "310", tanh),
    ("Tanh", FAST, LATER, wide(tanh)),
    ("SoftmaxV2", None, LATER, softmax),
    ("SoftmaxV2", PRECISE, "910B", softmax),
    ("SoftmaxV2", None, "310", lambda x: softmax(x, F16)),
    ("LayerNorm", None, LATER, layer_norm),
    ("LayerNorm", None, "310", narrow_layer_norm),
    ("LayerNorm", PRECISE, "310 910B", layer_norm),
    ("LayerNorm", "keep_fp16", "310P 910B", narrow_layer_norm),
    ("Sqrt", None, LATER, wide(np.sqrt)),
    ("Sqrt", None, "310", lambda x: 1 / (1 / np.sqrt(x.astype(F32))).astype(F16)),
    ("Sqrt", PRECISE, "310", wide(np.sqrt)),
    ("RealDiv", None, LATER, np.divide),
    ("RealDiv", PRECISE, "910B", wide(np.divide)),
    ("RealDiv", None, "310", lambda x, y: x * (1 / y)),
    ("RealDiv", PRECISE, "310", lambda x, y: x * (1 / y)),
    ("ReduceMean", None, "310P 910A 910B", wide(mean)),
    ("ReduceMean", None, "310 310B", narrow_mean),
    ("ReduceMean", PRECISE, "310 310B", wide(mean)),
    ("ReduceSum", None, LATER, wide(total)),
    ("ReduceSum", None, "310", pairwise_sum),
]


def assert_same_float16(found, expected):
    """A last bit of float32 may tip a rounding, but a wrong formula tips far more than 1 in 100."""
    expected = expected.astype(F16)
    assert np.mean(found != expected) <= 0.01
    np.testing.assert_allclose(found, expected, rtol=2**-9, atol=2**-23)


@pytest.mark.parametrize(
    ("op_type", "mode", "family", "model"),
    [(*row[:2], family, row[3]) for row in SHEET for family in row[2].split()],
)
def test_each_kernel_in_float16(op_type, mode, family, model):
    function, *args = FUNCTIONS[op_type]
    found = on(family, function, *args, op_precision_mode=mode and {op_type: mode})
    assert_same_float16(found, model(*args))


@pytest.mark.parametrize(
    ("op_type", "mode", "family", "model"),
    [
        ("Sigmoid", FAST, "310P", sigmoid_polynomial),
        ("Sigmoid", FAST, "910B", sigmoid),
        ("Exp", FAST, "910B", exp),
        ("Gelu", None, "910B", gelu),
        ("Gelu", FAST, "910B", gelu_parabola),
        ("Erf", None, "310P", erf_approximation),
        ("Tanh", None, "910B", np.tanh),
    ],
)
def test_each_formula_in_float32(op_type, mode, family, model):
    modes = mode and {op_type: mode}
    function = FUNCTIONS[op_type][0]
    found = on(family, function, LINE, mode="allow_fp32_to_fp16", op_precision_mode=modes)
    np.testing.assert_allclose(found, model(LINE.astype(np.float64)), rtol=1e-6, atol=1e-6)


def test_only_the_910bs_precise_tanh_is_accurate_near_zero():
    x, mode = f32(1e-8), "allow_fp32_to_fp16"
    assert on("910B", np.tanh, x, mode=mode) == x
    assert on("910B", np.tanh, x, mode=mode, op_precision_mode={"Tanh": FAST}) == 0
    assert on("310P", np.tanh, x, mode=mode) == 0


@pytest.mark.parametrize("family", CHIPS)
def test_activations_reach_their_limits(family):
    x = f32(-60000, -20, 20, 60000)
    assert on(family, np.tanh, x).tolist() == [-1, -1, 1, 1]
    assert on(family, nn.erf, x).tolist() == [-1, -1, 1, 1]
    for modes in (None, {"Sigmoid": FAST}):
        found = on(family, nn.sigmoid, x, op_precision_mode=modes)
        np.testing.assert_allclose(found, [0, 0, 1, 1], atol=2e-5)


def test_the_910as_sigmoid_has_a_floor():
    assert on("910A", nn.sigmoid, f32(-30)) == F16(1 / (1 + math.exp(11.09)))


def test_a_sigmoid_after_a_product_runs_in_float16():
    def function(x, w):
        return nn.sigmoid(x @ w)

    args = LINE[:, None].astype(F32), f32([1])
    assert_same_float16(on("310P", function, *args)[:, 0], sigmoid(LINE))
    found = decisions(function, *args, mode="force_fp16", toolchain="atc")
    assert "merged" in found["Sigmoid_1"].assumptions[0]


def _model(graph, **policy):
    text = f'<ir_version: 9, opset_import: ["": 17]> g {graph}'
    return npujit.load(onnx.parser.parse_model(text), policy=npujit.Policy("force_fp16", **policy))


ONES, ZEROS = ", ".join(["1"] * 37), ", ".join(["0"] * 37)
LAYER_NORM = f"""(float[N, 37] x) => (float[N, 37] y)
    <float[37] g = {{{ONES}}}, float[37] b = {{{ZEROS}}}> {{ y = LayerNormalization(x, g, b) }}"""


def test_onnxs_layer_norm_rounds_its_statistics():
    assert_same_float16(_model(LAYER_NORM)(ROWS.astype(F32))[0], layer_norm(ROWS))


TWO_SUBS = """(float[N, 37] x) => (float[N, 37] y) <float eps = {1e-5}> {
    m = ReduceMean<axes = [-1]>(x)  d = Sub(x, m)  again = Sub(x, m)  p = Mul(again, again)
    v = ReduceMean<axes = [-1]>(p)  e = Add(v, eps)  s = Sqrt(e)  y = Div(d, s) }"""


@pytest.mark.parametrize("scale", [1, 256])
def test_layer_norm_v3_rounds_the_inverse_deviation(scale):
    x = ROWS * F16(scale)
    assert_same_float16(_model(TWO_SUBS)(x.astype(F32))[0], layer_norm_v3(x))


def test_the_modes_reach_a_fused_op():
    model = _model(TWO_SUBS, op_precision_mode={"LayerNorm": "keep_fp16"})
    assert_same_float16(model(ROWS.astype(F32))[0], narrow_layer_norm(ROWS))


def test_a_mean_with_constant_axes_keeps_its_kernel():
    graph = "(float[N, 37] x) => (float[N, 1] y) { y = ReduceMean<axes = [-1]>(x) }"
    (found,) = _model(graph, soc_version="Ascend310B4")(ROWS.astype(F32))
    assert_same_float16(found, narrow_mean(ROWS))


def test_a_variance_past_float16_overflows_only_under_atc():
    x = ROWS.astype(F32) * 200
    assert not _model(LAYER_NORM)(x)[0].any()
    np.testing.assert_allclose(_model(LAYER_NORM, toolchain="none")(x)[0].std(-1), 1, atol=1e-2)


def test_a_batched_layer_norm_keeps_its_kernel():
    batched = npujit.vmap(nn.layer_norm, in_axes=1, out_axes=1)
    assert_same_float16(
        on("910B", batched, ROWS.reshape(4, 6, 37)).reshape(24, 37), layer_norm(ROWS)
    )


def test_a_sum_in_float16_takes_any_axes():
    x = ROWS.reshape(4, 6, 37)
    found = on("310", lambda x: x.sum((0, 2)), x)
    assert_same_float16(found, pairwise_sum(x.transpose(1, 0, 2).reshape(6, -1))[:, 0])


def test_attention_is_still_tiled():
    def attend(q, k, v):
        return nn.softmax(q @ k.T) @ v

    x = np.ones((1024, 32), F32)
    lowered = npujit.jit(attend, policy=npujit.Policy("force_fp16", toolchain="atc")).lower(x, x, x)
    assert "parallel_map" in lowered.as_text("tile_attention")


def both(x):
    return nn.gelu(x), nn.sigmoid(x)


@pytest.mark.parametrize(
    ("fields", "models"),
    [
        ({"op_select_implmode": FAST}, (wide(gelu), wide(sigmoid))),
        ({"op_select_implmode": f"{FAST}_for_all"}, (gelu_parabola, sigmoid_polynomial)),
        (
            {"op_select_implmode": FAST, "optypelist_for_implmode": "gelu"},
            (gelu_parabola, wide(sigmoid)),
        ),
        (
            {"op_select_implmode": f"{FAST}_for_all", "op_precision_mode": {"Gelu": PRECISE}},
            (wide(gelu), sigmoid_polynomial),
        ),
    ],
)
def test_the_flags_pick_the_modes(fields, models):
    for found, model in zip(on("310P", both, LINE, **fields), models, strict=True):
        assert_same_float16(found, model(LINE))


def test_high_precision_alone_switches_the_fast_defaults():
    assert_same_float16(on("310B", mean, ROWS, op_select_implmode=PRECISE), wide(mean)(ROWS))


def test_the_flags_pick_the_variants_of_ops_that_run_as_written():
    found = run(
        nn.gelu, LINE.astype(F32), op_select_implmode=FAST, optypelist_for_implmode=["Gelu"]
    )
    np.testing.assert_allclose(found, wide(gelu_parabola)(LINE), atol=1e-6)


@pytest.mark.parametrize(
    ("function", "fields", "message"),
    [
        (nn.gelu, {"op_select_implmode": "fast"}, "Use one of: high_performance"),
        (nn.gelu, {"optypelist_for_implmode": "Gelu"}, "needs op_select_implmode"),
        (nn.gelu, {"optypelist_for_implmode": "Gelu,Sigmod"}, "Did you mean 'Sigmoid'"),
        (nn.gelu, {"optypelist_for_implmode": "Add"}, "only these have the mode"),
        (nn.gelu, {"op_select_implmode": FAST, "optypelist_for_implmode": "Tanh"}, "matches no op"),
        (nn.gelu, {"op_precision_mode": {"Gelu": "keep_fp16"}}, "have the mode: LayerNorm"),
        (nn.gelu, {"op_precision_mode": {"Gelu": "super_performance"}}, "no source gives"),
        (nn.gelu, {"keep_dtype": ["OpType::Gleu"]}, "Did you mean .*'Gelu'"),
        (nn.layer_norm, {"op_precision_mode": {"LayerNorm": "keep_fp16"}}, 'toolchain="atc"'),
        (
            nn.layer_norm,
            {"op_precision_mode": {"LayerNorm": "keep_fp16"}, "toolchain": "atc"},
            "runs in float16",
        ),
        (nn.silu, {"op_precision_mode": {"Swish": FAST}, "toolchain": "atc"}, "only these have"),
    ],
)
def test_a_mode_that_cannot_act_is_refused(function, fields, message):
    with pytest.raises(ArgumentError, match=message):
        run(function, f32(1, 2), **fields)
