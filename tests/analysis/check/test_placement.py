import numpy as np
import pytest

import npujit
import npujit.numpy as xp
from npujit import lax, nn
from tests.analysis.check.models import check, findings, model, typed

SLOW, REFUSED = "ai_cpu", "unsupported"


@pytest.mark.parametrize(
    ("function", "dtype", "chip", "expected", "cure"),
    [
        (lambda x: xp.cumsum(x, 0), "int64", "910B3", (SLOW, "Cumsum"), "int32"),
        (lambda x: xp.cumsum(x, 0, "int32"), "int32", "910B3", None, ""),
        (lambda x: xp.cumprod(x, 0), "float32", "910B3", (SLOW, "Cumprod"), "cumsum(log(x))"),
        (lambda x: x**x, "int64", "310P3", (SLOW, "Pow"), "Multiply"),
        (xp.exp, "float64", "910B3", (SLOW, "Exp"), "float32"),
        (xp.log1p, "float64", "910B3", (SLOW, "Log1p"), "float32"),
        (xp.isnan, "float32", "310P3", (SLOW, "IsNan"), "x != x"),
        (xp.isnan, "float32", "910B3", None, ""),
        (lambda x: x.sum(dtype="int32"), "int32", "310P3", (SLOW, "ReduceSum"), "int64"),
        (lambda x: x.sum(dtype="int32"), "int32", "910B3", None, ""),
        (lambda x: lax.top_k(x, 3), "int32", "910B3", (SLOW, "TopKV2"), "float32"),
        (lambda x: lax.top_k(x, 3), "float32", "910B3", None, ""),
        (xp.argmax, "int64", "310P3", (SLOW, "ArgMaxV2"), "float32"),
        (lambda x: x @ x, "int32", "910B3", (SLOW, "MatMul"), "float32"),
        (lambda x: x.astype("int32") @ x.T.astype("int32"), "int8", "910B3", None, ""),
        (xp.negative, "int16", "910B3", (REFUSED, "Neg"), "int32"),
        (lambda x: xp.where(x > 0, x // 3 - x, x.T).max(), "int64", "310P3", None, ""),
        (lambda x: (x & ~x.T).any(), "bool", "310P3", None, ""),
    ],
)
def test_an_op_needs_a_kernel_for_its_dtype_on_the_chip(function, dtype, chip, expected, cure):
    result = check(function, typed(dtype), chip=chip)
    assert findings(result) == ([expected] if expected else [])
    assert result.ok == (not expected or expected[0] == SLOW)
    assert all(cure in problem.cure for problem in result.problems)
    assert any(op.bound == "ai_cpu" for op in result.ops) == bool(expected)


@pytest.mark.parametrize(
    ("signature", "node", "chip", "expected"),
    [
        ("(float[4] x, int64[4] i) => (float[4] y)", "ScatterElements(x, i, x)", "310P3", SLOW),
        ("(float[4] x, int64[4] i) => (float[4] y)", "ScatterElements(x, i, x)", "910B3", None),
        ("(int32[4, 4] x) => (int32[1, 1] y)", "ReduceSum(x)", "910B3", None),
        ("(float[3, 3] x) => (float y)", "Det(x)", "910B3", SLOW),
        ("(float[4] x) => (float[4] y)", "RandomNormalLike(x)", "910B3", SLOW),
        ("(bool[4] x) => (bool[4] y)", "Xor(x, x)", "310P3", None),
        ("(uint8[1, 1, 4] x) => (int32[1, 1, 1] y)", "ConvInteger(x, x)", "310P3", None),
        ("(double[1, 1, 3] x) => (double[1, 1, 1] y)", "Conv(x, x)", "910B3", REFUSED),
        # The sizes of these depend on data, so they cannot be traced without running them.
        ("(float[N] x) => (float[K] y)", "Unique(x)", "910B3", SLOW),
        ("(int64[N] x) => (int64[1, K] y)", "NonZero(x)", "910B3", SLOW),
        ("(bool[N] x) => (int64[1, K] y)", "NonZero(x)", "910B3", None),
    ],
)
def test_a_node_needs_a_kernel_too(signature, node, chip, expected):
    result = check(model(f"{signature} {{ y = {node} }}"), chip=chip)
    assert findings(result) == ([(expected, node.partition("(")[0])] if expected else [])


def test_every_refusal_is_listed_with_the_users_line():
    def layer(x, w):
        return nn.conv2d(nn.conv2d(x, w), w)

    args = typed("float32", 1, 4, 9, 9), typed("float32", 4, 4, 3, 3)
    result = check(layer, *args, mode="must_keep_origin_dtype")
    assert findings(result) == [(REFUSED, "Conv2D")] * 2
    line = layer.__code__.co_firstlineno + 1
    assert all(f"test_placement.py:{line}" in problem.message for problem in result.problems)
    assert check(layer, *args).ok
    with pytest.raises(npujit.errors.UnsupportedError):
        npujit.jit(layer, policy=npujit.Policy(soc_version="Ascend310P3")).lower(*args)


def test_a_node_has_its_layer():
    proto = model("(double[4] x) => (double[4] y) { y = Exp(x) }")
    proto.graph.node[0].metadata_props.add(key="namespace", value=": Net/head.act: Act/exp: exp")
    assert "head.act" in check(proto).problems[0].message


def test_a_product_that_atc_keeps_in_float32_leaves_the_cube():
    proto = model("(float[8, 8] x) => (float[8, 8] y) { y = MatMul(x, x) }")
    assert findings(check(proto, mode="must_keep_origin_dtype")) == [(SLOW, "MatMul")]


def test_ops_in_loops_are_checked():
    def repeated(x):
        return lax.fori_loop(0, 3, lambda _, carry: xp.cumprod(carry, 0), x)

    assert findings(check(repeated, typed("float32"))) == [(SLOW, "Cumprod")]


def test_arithmetic_on_constants_and_python_floats_needs_no_kernel():
    def scaled(x, scale):
        return x * (scale * 2) + xp.cumprod(xp.asarray(np.ones(64))).astype("float32")

    assert check(scaled, typed("float32"), 1.5).problems == ()


def test_a_precision_block_and_the_functions_own_policy_count():
    policy = npujit.Policy(soc_version="Ascend310P3")
    function = npujit.jit(xp.matmul, policy=policy)
    x = typed("float32")
    assert not npujit.check(function, x, x).ok
    assert npujit.check(function, x, x, policy="force_fp16").chip == "Ascend310P3"
    assert npujit.check(function, x, x, policy="force_fp16").ok
    with npujit.precision(soc_version="Ascend310P3"):
        assert not npujit.check(xp.matmul, x, x).ok
