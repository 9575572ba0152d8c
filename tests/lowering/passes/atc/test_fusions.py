"""Each pattern matches its variants and no near miss, and its op computes what the members do."""

import math

import numpy as np
import onnx.reference
import pytest

import npujit
from npujit import nn
from tests.lowering.passes.atc.support import (
    LAYER_NORM,
    decided,
    input_for,
    layer_norm,
    load,
    model,
    op_types,
    origins,
    output,
)

EXACT = "must_keep_origin_dtype"
RANDOM = np.random.default_rng(1)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


TWO_SUBS = LAYER_NORM.replace("p = Pow(d, two)", "c = Sub(x, m)  p = Pow(c, two)")
TRAILING = LAYER_NORM.replace("[-1]", "[1, 2]")
WIDE = {"g": normal(3, 4), "b": normal(3, 4)}
CORE = LAYER_NORM.replace("n = Div(d, s)  k = Mul(n, g)  y = Add(k, b)", "y = Div(d, s)")
ERF = "q = Div(x, root)  f = Erf(q)  e = Add(f, one)"
TANH = "c = Pow(x, three)  k = Mul(a, c)  i = Add(x, k)  u = Mul(i, b)  t = Tanh(u) e = Add(one, t)"
GROUPINGS = ["h = Mul(x, e)  y = Mul(h, half)", "h = Mul(half, x)  y = Mul(e, h)"]
GROUPINGS += ["h = Mul(half, e)  y = Mul(x, h)"]
GROUP_NORM = """
    r = Reshape(x, split)  n = InstanceNormalization(r, ones, zeros)  s = Shape(x)
    u = Reshape(n, s)  k = Mul(u, g)  y = Add(k, b)
"""


def gelu(nodes, **changes):
    constants = {"root": math.sqrt(2), "one": 1, "half": 0.5, "three": 3}
    return model(nodes, **constants | {"a": 0.044715, "b": math.sqrt(2 / math.pi)} | changes)


def group_norm(**changes):
    constants = {"split": np.int64([0, 2, -1]), "ones": [1, 1], "zeros": [0, 0]}
    parameters = {"g": normal(4, 1, 1), "b": normal(4, 1, 1)}
    return model(GROUP_NORM, (2, 4, 4, 4), **constants | parameters | changes)


def conv(nodes, operands="x, w", **changes):
    constants = {name: normal(4) for name in ("bias", "g", "b", "mean")}
    constants |= {"w": normal(4, 3, 2, 2), "var": abs(normal(4)), "k": normal(4, 1, 1)}
    return model(f"c = Conv({operands}) {nodes}", (2, 3, 5, 5), opset=15, **constants | changes)


def biased_product(bias):
    return model("h = MatMul(x, w)  y = Add(b, h)", w=normal(4, 3), b=bias)


BATCH_NORM = "y = BatchNormalization<epsilon = 0.25>(c, g, b, mean, var)"
SWAPPED = LAYER_NORM.replace("v, eps", "eps, v").replace("n, g", "g, n").replace("k, b", "b, k")
SUM_OF_SQUARES = "p = Pow(x, two)  y = ReduceSum(p)"

# Each row has a model, and the name and the type of the one op that it becomes.
MATCHES = [
    (layer_norm(), "Add_8/LayerNorm", "LayerNorm"),
    (layer_norm(SWAPPED, eps=0.1), "Add_8/LayerNorm", "LayerNorm"),
    (layer_norm(LAYER_NORM.replace("[-1]", "[2]", 1)), "Add_8/LayerNorm", "LayerNorm"),
    (layer_norm(TRAILING, **WIDE), "Add_8/LayerNorm", "LayerNorm"),
    (layer_norm(CORE), "Div_6/Mul/Add/LayerNorm", "LayerNorm"),
    (
        layer_norm(LAYER_NORM.replace("p = Pow(d,", "c = Cast<to = 1>(d)  p = Pow(c,")),
        "Add_9/LayerNorm",
        "LayerNorm",
    ),
    (layer_norm(TWO_SUBS), "Add_9/LayerNorm", "LayerNormV3"),
    (layer_norm(TWO_SUBS.replace("Pow(c, two)", "Mul(c, c)")), "Add_9/LayerNorm", "LayerNormV3"),
    *[(gelu(f"{TANH} {product}"), "Pow_0/Gelu", "Gelu") for product in GROUPINGS],
    (group_norm(), "Mul_4/GroupNorm", "GroupNorm"),
    (model("s = Softplus(x)  t = Tanh(s)  y = Mul(t, x)"), "Mul_2/Mish", "Mish"),
    (conv("y = Mul(k, c)"), "Conv_0", "Conv2D"),
    (conv("y = Add(c, k)", k=3), "Conv_0", "Conv2D"),
    (conv("m = Mul(c, k)  y = Add(m, k)", "x, w, bias"), "Conv_0", "Conv2D"),
    (biased_product(normal(3)), "MatMul_0", "MatMul"),
    (model("y = Pow(x, two)", two=2), "Pow_0/Square", "Square"),
    (model("y = Mul(x, x)"), "Mul_0/Square", "Square"),
    (model("y = Div(x, c)", c=7), "Div_0/Muls", "Muls"),
    (model("y = ReduceMean<axes = [1], keepdims = 0>(x)"), "ReduceMean_0", "ReduceMeanD"),
    (model("y = ReduceSum(x)"), "ReduceSum_0", "ReduceSumD"),
    (model(SUM_OF_SQUARES, two=2), "ReduceSum_1", "SquareSumV1"),
]


def reference(proto):
    return onnx.reference.ReferenceEvaluator(proto).run(None, {"x": input_for(proto)})[0]


@pytest.mark.parametrize(("proto", "name", "op_type"), MATCHES, ids=[row[2] for row in MATCHES])
def test_a_pattern_becomes_one_op_that_computes_the_same(proto, name, op_type):
    assert [(op.name, op.op_type) for op in origins(proto)] == [(name, op_type)]
    exact = output(proto, mode=EXACT, toolchain="atc", conv_allow_hf32=False)
    np.testing.assert_allclose(exact, reference(proto), rtol=2e-5, atol=2e-5)


# Each row has a model, and the op type that it must not get.
NEAR_MISSES = {
    "a large epsilon": (layer_norm(eps=0.11), "LayerNorm"),
    "an epsilon by row": (layer_norm(eps=[[1e-5]] * 3), "LayerNorm"),
    "an inner axis": (layer_norm(LAYER_NORM.replace("[-1]", "[1]")), "LayerNorm"),
    "two different axes": (layer_norm(LAYER_NORM.replace("[-1]", "[1, 2]", 1)), "LayerNorm"),
    "axes that are dropped": (
        layer_norm(LAYER_NORM.replace("[-1]", "[-1], keepdims = 0"), shape=(4, 4)),
        "LayerNorm",
    ),
    "a fourth power": (layer_norm(two=4), "LayerNorm"),
    "a swapped Sub": (layer_norm(LAYER_NORM.replace("Sub(x, m)", "Sub(m, x)")), "LayerNorm"),
    "a second user": (layer_norm(f"{LAYER_NORM} z = Neg(d)", outputs="y z"), "LayerNorm"),
    "an inner output": (layer_norm(outputs="y m"), "LayerNorm"),
    "two Subs on two axes": (layer_norm(TWO_SUBS.replace("[-1]", "[1, 2]"), **WIDE), "LayerNorm"),
    "float64": (layer_norm(dtype=np.float64), "LayerNorm"),
    "RMSNorm": (layer_norm(LAYER_NORM.replace("Sub(x, m)", "Identity(x)")), "Norm"),
    "another root": (gelu(f"{ERF} {GROUPINGS[0]}", root=1.4143), "Gelu"),
    "a Mul for the Div": (
        gelu(f"{ERF.replace('Div', 'Mul')} {GROUPINGS[0]}", root=0.5**0.5),
        "Gelu",
    ),
    "another gated value": (gelu(f"{ERF} z = Neg(x) h = Mul(z, e) y = Mul(h, half)"), "Gelu"),
    "another cubic": (gelu(f"{TANH} {GROUPINGS[0]}", a=0.05), "Gelu"),
    "scaled groups": (group_norm(ones=[1, 2]), "GroupNorm"),
    "a scale by column": (group_norm(g=normal(4)), "GroupNorm"),
    "an integer exponent": (model("y = Pow(x, two)", two=np.array(2)), "Square"),
    "an exponent that broadcasts": (model("y = Pow(x, two)", (4,), two=[[2]]), "Square"),
    "a tiny divisor": (model("y = Div(x, c)", c=1e-6), "Muls"),
    "a negative divisor": (model("y = Div(x, c)", c=-2), "Muls"),
    "a constant dividend": (model("y = Div(c, x)", c=2), "Muls"),
}


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_a_near_miss_is_not_fused(case):
    proto, op_type = NEAR_MISSES[case]
    assert not [found for found in op_types(proto) if op_type in found]


@pytest.mark.parametrize(
    ("proto", "expected"),
    [
        (layer_norm(g=2), ["LayerNorm", "Mul", "Add"]),
        (layer_norm(outputs="y n"), ["LayerNorm", "Mul", "Add"]),
        (layer_norm(LAYER_NORM.replace("Mul(n, g)", "Mul(n, x)")), ["LayerNorm", "Mul", "Add"]),
        (conv("y = Mul(c, k)", k=normal(4)), ["Conv2D", "Mul"]),  # This one is by column.
        (conv("y = Add(c, k)", outputs="y c"), ["Conv2D", "Add"]),
        (biased_product(normal(1, 3)), ["MatMul", "Add"]),
        (biased_product(normal(1)), ["MatMul", "Add"]),
        (biased_product(np.ones(3, np.float64)), ["MatMul", "Add"]),
        (layer_norm(g=np.ones(4, np.float64)), ["LayerNorm", "Mul", "Add"]),
    ],
)
def test_what_is_past_a_limit_stays_outside(proto, expected):
    assert op_types(proto) == expected


@pytest.mark.parametrize("product", GROUPINGS)
def test_erf_gelu_becomes_the_tanh_form(product):
    proto = gelu(f"{ERF} {product}")
    x = np.linspace(-4, 4, 24, dtype=np.float32).reshape(2, 3, 4)
    tanh_form = 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    assert [op.name for op in origins(proto)] == ["Mul_4/Gelu"]
    np.testing.assert_allclose(output(proto, x, EXACT, toolchain="atc"), tanh_form, atol=1e-6)
    assert abs(output(proto, x, EXACT) - tanh_form).max() > 4e-4


@pytest.mark.parametrize("operands", ["x, w", "x, w, bias"])
def test_batch_norm_is_folded_on_the_chips_that_have_the_pass(operands):
    proto = conv(BATCH_NORM, operands)
    assert op_types(proto) == ["Conv2D", "BatchNorm"]
    assert op_types(proto, soc_version="Ascend310P3") == ["Conv2D"]
    folded = output(proto, soc_version="Ascend310P3")
    np.testing.assert_allclose(folded, reference(proto), atol=0.03)


def test_a_weight_is_scaled_before_it_is_rounded():
    proto = conv("y = Mul(c, k)", w=np.full((4, 3, 2, 2), 1e-9, np.float32), k=1e9)
    x = np.ones((2, 3, 5, 5), np.float32)
    np.testing.assert_array_equal(output(proto, x), 12)


def test_the_factor_of_muls_is_rounded():
    x = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4)
    expected = (x * np.float32(np.float16(1 / 7))).astype(np.float16)
    assert (expected != (x / 7).astype(np.float16)).any()
    np.testing.assert_array_equal(output(model("y = Div(x, c)", c=7), x), expected)


def test_a_fused_layer_norm_does_not_overflow_in_its_squares():
    proto, x = layer_norm(CORE, shape=(1, 4)), np.float32([[400, 1, 2, 3]])
    np.testing.assert_allclose(output(proto, x), (x - x.mean()) / x.std(), atol=3e-3)
    assert not output(proto, x, toolchain="none").any()


def test_a_float16_model_is_fused_too():
    proto = layer_norm(dtype=np.float16)
    assert op_types(proto) == ["LayerNorm"]
    np.testing.assert_allclose(output(proto), reference(layer_norm()), atol=0.02)


def test_a_fused_op_remembers_its_members_and_its_assumptions():
    (op,) = origins(model(SUM_OF_SQUARES, two=2))
    assert [member[:2] for member in op.members] == [("Pow_0", "Pow"), ("ReduceSum_1", "ReduceSum")]
    assert op.fused_by == ("Pow2SquareFusionPass", "ConstToAttrReduceSumFusion")
    assert any("ReduceSumD" in sentence for sentence in op.precision.assumptions)


def test_nothing_is_fused_without_a_mode_or_a_toolchain():
    assert len(op_types(layer_norm(), EXACT)) == len(op_types(layer_norm(), toolchain="none")) == 9


@pytest.mark.parametrize("proto", [layer_norm(), group_norm(), conv("y = Add(c, k)", "x, w, bias")])
def test_a_model_is_fused_inside_vmap_and_a_loop(proto):
    inner, x = npujit.load(proto), np.stack([input_for(proto)] * 3)
    mapped = npujit.jit(npujit.vmap(lambda x: inner(x)[0]), policy="force_fp16")
    looped = npujit.jit(
        lambda x: npujit.lax.scan(lambda _, row: (0, inner(row)[0]), 0, x)[1], policy="force_fp16"
    )
    for function in (mapped, looped):
        assert [op.op_type for op in decided(function, x) if op.onnx] == op_types(proto)
        np.testing.assert_allclose(function(x)[1], output(proto), atol=0.02)


def traced_layer_norm(x):
    deviation = x - x.mean(-1, keepdims=True)
    return deviation / np.sqrt((deviation**2).mean(-1, keepdims=True) + 1e-5)


def test_a_traced_function_is_fused_only_if_it_names_the_toolchain():
    x, atc = normal(2, 4), npujit.Policy("force_fp16", toolchain="atc")
    assert len(decided(npujit.jit(traced_layer_norm, policy="force_fp16"), x)) == 7
    fused = npujit.jit(traced_layer_norm, policy=atc)
    assert [op.op_type for op in decided(fused, x)] == ["LayerNorm"]
    np.testing.assert_allclose(fused(x), traced_layer_norm(x), atol=5e-3)


def test_ops_under_different_blocks_are_not_fused():
    def mish(x):
        with npujit.precision("must_keep_origin_dtype"):
            smooth = nn.softplus(x)
        return x * np.tanh(smooth)

    function = npujit.jit(mish, policy=npujit.Policy("force_fp16", toolchain="atc"))
    assert [op.op_type for op in decided(function, normal(4))] == ["Softplus", "Tanh", "Mul"]


def test_the_gradient_of_a_model_runs_under_atc():
    proto = layer_norm()
    x = input_for(proto)
    exact, narrow = (
        npujit.jit(npujit.grad(lambda x, m=m: (m(x)[0] ** 2).sum()))(x)
        for m in (npujit.load(proto), load(proto))
    )
    np.testing.assert_allclose(narrow, exact, atol=0.01 * abs(np.asarray(exact)).max())


def test_the_graph_prints_after_each_step():
    lowered = load(layer_norm()).lower(normal(2, 3, 4))
    assert "Sqrt_1" in lowered.as_text("traced")
    assert "Sqrt_5" in lowered.as_text("name_ops")
    assert "Add_8/LayerNorm" in lowered.as_text("fuse_ops")
