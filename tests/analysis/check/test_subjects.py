import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import npujit
from npujit.analysis.check import subjects
from npujit.errors import ArgumentTypeError, DTypeError, ModelNotFoundError, ShapeError
from npujit.lowering.precision.policy import Overlay
from tests.analysis.check.models import check, findings, model, typed

MIB, GIB = 2**20, 2**30
PRODUCT = "(float[batch, length, 512] x, float[512, 512] w) => (float[batch, length, 512] y)"


def test_nothing_is_compiled_and_no_argument_is_allocated():
    function = npujit.jit(lambda x: x + 1)
    result = check(function, typed("float16", 2**18, 2**18), chip="910B3")
    assert function.cache_info().compiles == 0
    assert findings(result) == [("memory", "")]
    assert not result.ok
    assert result.peak_bytes == pytest.approx(256 * GIB)
    assert "64.0 GiB" in result.problems[0].message


def test_memory_counts_weights_in_their_format_and_reuses_dead_activations():
    weights = [np.full((512, 512), number, np.float32) for number in range(8)]

    def layers(x):
        for weight in weights:
            x = x @ weight
        return x

    narrow = check(layers, typed("float32", 4096, 512), chip="910B3")
    # The input and the output are float32, and the last product's operand is float16.
    assert (narrow.weight_bytes, narrow.peak_bytes) == (4 * MIB, (4 + 8 + 8 + 4) * MIB)
    wide = check(layers, typed("float32", 4096, 512), chip="910B3", mode="origin")
    assert (wide.weight_bytes, wide.peak_bytes) == (8 * MIB, (8 + 3 * 8) * MIB)


@pytest.mark.parametrize(("chip", "fits"), [("310P3", False), ("910B3", True)])
def test_weights_larger_than_this_machine_are_not_read(tmp_path, chip, fits):
    proto = model("(float[1, 131072] x) => (float[1, 131072] y) { y = MatMul(x, w) }")
    weight = proto.graph.initializer.add(name="w", dims=[2**17] * 2, data_type=TensorProto.FLOAT)
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="absent.data")
    (tmp_path / "large.onnx").write_bytes(proto.SerializeToString())
    result = check(tmp_path / "large.onnx", chip=chip)
    assert (result.weight_bytes, result.ok) == (32 * GIB, fits)


def test_open_sizes_are_assumed_and_named():
    loaded = npujit.load(model(f"{PRODUCT} {{ y = MatMul(x, w) }}"))
    assumed = check(loaded)
    assert assumed.inputs["x"] == (1, 128, 512)
    assert "batch = 1, length = 128" in assumed.assumptions[0]
    given = check(loaded, typed("float32", 64, 128, 512), np.ones((512, 512), np.float32))
    assert given.assumptions == ()
    assert given.estimated_ms > 10 * assumed.estimated_ms


@pytest.mark.parametrize(
    ("declared", "assumed"),
    [
        ("N, C, H, W", (1, 3, 224, 224)),
        ("N, H, W, 3", (1, 224, 224, 3)),
        ("batch, 4, past, 64", (1, 4, 128, 64)),
        ("batch, total", (1, 256)),
    ],
)
def test_an_assumed_size_suits_its_axis(declared, assumed):
    proto = model(f"(float[{declared}] x) => (float[{declared}] y) {{ y = Relu(x) }}")
    assert check(proto).inputs == {"x": assumed}


def test_declared_sizes_are_checked_at_their_largest():
    exported = npujit.export(lambda x: x * 2, np.ones((1, 4), np.float32), batch_sizes=(1, 8))
    assert [*check(exported).inputs.values()] == [(8, 4)]
    proto = model("(float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }")
    assert check(npujit.load(proto, input_shapes={"x": ("2~50", 4)})).inputs == {"x": (50, 4)}


def test_a_model_that_cannot_be_imported_gets_much_the_same_estimate():
    text = """(float[4096, 512] x, float[512, 512] w) => (float[A, B] y) {{
        shape = Shape(x)
        h = {}(x)
        same = Reshape(h, shape)
        y = MatMul(same, w)
    }}"""
    traced, outlined = check(model(text.format("Softsign"))), check(model(text.format("Foo")))
    assert outlined.estimated_ms == pytest.approx(traced.estimated_ms, rel=0.25)
    assert outlined.peak_bytes == pytest.approx(traced.peak_bytes, rel=0.25)
    assert outlined.uncertainty > traced.uncertainty
    assert "Foo" in outlined.assumptions[0]


def test_a_model_that_the_assumed_sizes_do_not_fit_is_still_checked():
    text = """(double[N, L] x) => (double[7, 9] y) {
        shape = Constant<value = int64[2] {7, 9}>()
        grid = Reshape(x, shape)
        y = Exp(grid)
    }"""
    assert ("ai_cpu", "Exp") in findings(check(model(text)))
    with pytest.raises(ShapeError):
        check(model(text), typed("float64", 2, 2))


def test_bad_arguments_are_refused(tmp_path):
    onnx.save(model(f"{PRODUCT} {{ y = MatMul(x, w) }}"), tmp_path / "m.onnx")
    with pytest.raises(DTypeError, match="must be float32"):
        check(tmp_path / "m.onnx", typed("int32", 1, 1, 512), typed("float32", 512, 512))
    with pytest.raises(ModelNotFoundError):
        check(tmp_path / "absent.onnx")
    with pytest.raises(ArgumentTypeError, match="a function, a model"):
        check(3)
    with pytest.raises(ShapeError, match="No chip holds"):
        check(abs, typed("float32", 2**40, 2**40))


def test_the_result_prints_safely_and_is_json():
    proto = model("(double[4] x) => (double[4] y) { y = Exp(x) }", 20)
    proto.graph.node[0].name = "\x1b[2Jname"
    result = check(proto)
    assert "\x1b" not in str(result)
    assert "CANN 8.1.RC1" in str(result)
    fields = json.loads(json.dumps(result.to_dict()))
    assert [problem["kind"] for problem in fields["problems"]] == ["opset", "ai_cpu"]
    assert fields["range_ms"] == [result.estimated_ms / 2, result.estimated_ms * 2]


def test_a_loop_holds_its_operands_once():
    def repeated(x, w):
        return npujit.lax.fori_loop(0, 5, lambda _, carry: carry @ w, x)

    result = check(repeated, typed("float16", 1, 8192), typed("float16", 8192, 8192))
    assert result.peak_bytes == pytest.approx(128 * MIB, rel=0.01)


def test_the_shape_of_one_input_sets_the_sizes_that_others_share():
    signature = '(float[b, n] x, float[b, n] m, float[b, "n + 1"] z) => (float[b, n] y)'
    proto = model(signature + "{ y = Mul(x, m) }")
    subject = subjects.of_file(proto, Overlay(), input_shapes={"x": (2, 3)})
    assert subject.inputs == {"x": (2, 3), "m": (2, 3), "z": (2, 4)}


def test_what_follows_a_mask_is_checked_at_its_largest_size():
    def function(x):
        return np.cumprod(x[x > 0])

    result = check(function, typed("float32", 2**15, 2**15), chip="310P3")
    assert "Cumprod" in [problem.op_type for problem in result.problems]
    assert result.peak_bytes > 8 * GIB
    assert any("mask" in sentence for sentence in result.assumptions)
