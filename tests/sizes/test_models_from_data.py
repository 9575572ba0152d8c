"""ONNX models whose sizes depend on their data follow the policy, and compile a few times."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import npujit
from npujit import errors
from tests.onnx.models import parsed, session
from tests.sizes.harness import assert_same
from tests.support import normal

CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "first": np.int64([0]),
    "second": np.int64([1]),
    "half": np.float32(0.5),
    "limit": np.float32(500),
    "most": np.int64(1000),
    "on": np.array(True),
    "w": np.eye(4, dtype=np.float32),
}
# Each takes `x` of shape (n, 4), and gives `y`. The product keeps its sizes from being foreseen.
MODELS = {
    "NonZero": "m = Greater(z, half) y = NonZero(m)",
    "Compress": """r = ReduceMax<keepdims = 0>(z, second) m = Greater(r, half)
        y = Compress<axis = 0>(z, m)""",
    "Unique": "r = Round(z) y = Unique(r)",
    "Range": """a = Abs(z) s = ReduceSum<keepdims = 0>(a) c = Ceil(s) t = Cast<to = 7>(c)
        y = Range(zero, t, one)""",
    "float Range": "a = Abs(z) s = ReduceMax<keepdims = 0>(a) t = Exp(s) y = Range(half, t, half)",
    "Expand": """m = Greater(z, half) c = Cast<to = 7>(m) t = ReduceSum<keepdims = 0>(c)
        t1 = Unsqueeze(t, first) y = Expand(half, t1)""",
    "NonMaxSuppression": """boxes = Unsqueeze(z, first) r = ReduceSum(z, second)
        row = Transpose(r) scores = Unsqueeze(row, first)
        y = NonMaxSuppression(boxes, scores, most, half, half)""",
    "If": """s = ReduceSum<keepdims = 0>(z) c = Greater(s, half) y = If(c) <
        then_branch = yes () => (float[] p) { p = Concat<axis = 0>(z, x) },
        else_branch = no () => (float[] q) { q = Neg(z) }>""",
    "growing carry": """y = Loop(most, on, z) <
        body = step (int64 i, bool c, float[k, 4] v) => (bool more, float[m, 4] u) {
            u = Concat<axis = 0>(v, z) a = Abs(u) s = ReduceSum<keepdims = 0>(a)
            more = Less(s, limit) }>""",
    "stacked rows": """last, y = Loop(most, on, z) <
        body = step (int64 i, bool c, float[k, 4] v) => (bool more, float[] u, float[] row) {
            u = Add(v, z) a = Abs(u) s = ReduceSum<keepdims = 0>(a) more = Less(s, limit)
            row = Neg(u) }>""",
}


def model_of(nodes, outputs="float[] y"):
    return parsed(f"g (float[n, 4] x) => ({outputs}) {{ z = MatMul(x, w) {nodes} }}", **CONSTANTS)


def typed(name):
    is_integer = name in ("NonZero", "Range", "NonMaxSuppression")
    return model_of(MODELS[name], "int64[] y" if is_integer else "float[] y")


@pytest.mark.parametrize("name", MODELS)
def test_new_sizes_soon_compile_nothing(rng, name):
    npujit.device_context.ascend.op_debug.debug_option("oom")
    model, peer = npujit.load(typed(name)), session(typed(name))
    for length in range(20, 44, 2):
        x = normal(rng, length, 4)
        assert_same(model(x), peer.run(None, {"x": x}))
    assert model.cache_info().misses <= 3


def test_an_input_that_is_a_shape_compiles_no_program_for_each_value():
    model = npujit.load(parsed("g (float[24] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }"))
    x = np.arange(24, dtype=np.float32)
    for shape in ((2, 12), (3, 8), (4, 6), (6, 4)):
        assert_same(model(x, np.array(shape))[0], x.reshape(shape))
    assert model.cache_info().misses == 1
    with pytest.raises(errors.ShapeError):
        model(x, np.array([5, 5]))


def test_a_policy_that_changes_a_size_fails_with_the_op_named():
    """Only the count shows it: the first position, which is all that is returned, stays."""
    nodes = "p = Mul(z, z) m = IsInf(p) n = Not(m) at = NonZero(n) y = Gather<axis = 1>(at, zero)"
    model, x = npujit.load(model_of(nodes, "int64[] y")), np.float32([[1, 2, 3, 300]])
    report = npujit.precision_report(model, x, policy="force_fp16")
    assert report.is_conclusive and not report.ok
    assert "NonZero" in report.verdict and report.culprits[0].name.startswith("Mul")
    assert report.find_fix().ok
    assert npujit.precision_report(model, x / 8, policy="force_fp16").ok


@pytest.mark.parametrize("name", ["NonMaxSuppression", "If", "stacked rows"])
def test_the_report_sees_the_ops_before_a_size(name):
    x = np.float32([[0, 0, 64, 64], [128, 128, 256, 256]]) / 4
    report = npujit.precision_report(npujit.load(typed(name)), x, policy="force_fp16")
    assert report.ok and any(op.op_type == "MatMul" for op in report.ops)


MERGED_DECODER = """
g (float[b, t] key, float[b, p] past, bool[1] use_cache) => (float[b, n] present) {
    present = If(use_cache) <
        then_branch = cached () => (float[b, n] joined) { joined = Concat<axis = 1>(past, key) },
        else_branch = first () => (float[b, n] alone) { alone = Neg(key) }>
}"""


def test_a_merged_decoder_compiles_only_for_its_first_steps(rng):
    model, key = npujit.load(parsed(MERGED_DECODER)), normal(rng, 2, 1)
    (past,) = model(normal(rng, 2, 5), normal(rng, 2, 0), np.array([False]))
    for length in range(6, 20):
        (past,) = model(key, past, np.array([True]))
        assert past.shape == (2, length)
    assert model.cache_info().misses == 2


@pytest.mark.parametrize("name", ["NonMaxSuppression", "stacked rows"])
def test_a_saved_model_keeps_its_sizes_open(rng, tmp_path, name):
    model, x = npujit.load(typed(name), input_shapes={"x": (20, 4)}), normal(rng, 20, 4)
    model.save(tmp_path / "model.npum")
    assert_same(npujit.load(tmp_path / "model.npum")(x), model(x), tolerance=0)


def test_loops_that_the_host_drives_may_nest(rng):
    inner = MODELS["growing carry"].replace("y = Loop(most, on, z)", "grown = Loop(most, on, z)")
    nodes = f"""y = Loop(most, on, z) <
        body = outer (int64 j, bool d, float[] so_far) => (bool again, float[] longer) {{
            {inner} longer = Concat<axis = 0>(so_far, grown) again = Less(j, one) }}>"""
    x = normal(rng, 30, 4)
    assert_same(npujit.load(model_of(nodes))(x), session(model_of(nodes)).run(None, {"x": x}))


WARM_START = """
import sys, numpy as np, npujit
model = npujit.load(sys.argv[1])
(y,) = model(np.ones((int(sys.argv[2]), 4), np.float32))
print(len(y), model.cache_info().compiles, "onnx" in sys.modules)
"""


@pytest.mark.slow
def test_a_warm_start_at_other_sizes_parses_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUJIT_CACHE_DIR", str(tmp_path / "cache"))
    onnx.save(typed("growing carry"), tmp_path / "model.onnx")
    command = [sys.executable, "-c", WARM_START, tmp_path / "model.onnx"]
    starts = [subprocess.check_output([*command, n], text=True).split() for n in ("10", "20")]
    assert starts == [["130", "1", "True"], ["140", "0", "False"]]
