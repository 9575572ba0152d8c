import json
import pathlib
import pickle
import platform
import shlex
import warnings

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import helper

import npujit
from npujit.cli import main
from npujit.errors import FileError, ShapeError
from npujit.vendor.atc import flags
from tests.atc.models import WEIGHT, atc, converted, graph_model, refusal, two_branches
from tests.cli.helpers import run

FIXED = "'--input_shape=a:2,4;b:1,3'"
A = np.linspace(-3, 3, 8, dtype=np.float32).reshape(2, 4)
B = np.float32([[1 / 3, 300, -2]])
REAL_OM = b"IMOD" + bytes(300)

pytestmark = pytest.mark.filterwarnings("always::npujit.errors.NpujitWarning")


def half(x):
    return x.astype(np.float16).astype(np.float32)


def test_the_default_is_float16_and_the_file_says_what_it_is():
    text = atc(f"{FIXED} --output out/m.om --input-format ND --log=ERROR --keep_dtype=")
    assert "ATC run success" in text and "Do not ship it to a chip" in text
    model = npujit.load("out/m.om.om")
    assert (model.policy.precision_mode, model.policy.toolchain) == ("force_fp16", "atc")
    assert model.gears is None and model.aipp == {}
    assert model.definition.output_labels == ("Relu_0:0:y", "square:0:z")
    y, z = model(A, B)
    np.testing.assert_allclose(y, np.maximum(half(A) @ half(WEIGHT), 0), rtol=1e-3, atol=1e-6)
    np.testing.assert_array_equal(z, [[half(half(B[0, 0]) ** 2), np.inf, 4]])


def test_flags_without_effect_give_the_same_bytes():
    atc(FIXED)
    plain = pathlib.Path("m.om").read_bytes()
    idle = [name for name, flag in flags.FLAGS.items() if flag.help.startswith("No effect")]
    line = " ".join(f"--{name}={(flags.FLAGS[name].choices or ['1'])[-1]}" for name in idle)
    atc(f"{FIXED} {line} --input_format=NCDHW")
    assert "enable_small_channel" in idle and pathlib.Path("m.om").read_bytes() == plain


def test_precision_flags_act_and_an_idle_entry_warns_as_in_atc():
    pathlib.Path("keep.cfg").write_text("square\nNeg_1\nno_such_node\n")
    pathlib.Path("fusion.cfg").write_text("MulSquareFusionPass:off\n")
    more = "--op_select_implmode=high_performance --optypelist_for_implmode=Gelu --is_weight_clip=0"
    text = atc(f"{FIXED} --keep_dtype=keep.cfg --fusion_switch_file=fusion.cfg {more}")
    assert "Warning: keep.cfg:3: 'no_such_node'" in text
    model = npujit.load("m.om")
    assert model.policy.fusion_switch_file == {"MulSquareFusionPass": "off"}
    assert not model.policy.is_weight_clip
    with pytest.warns(npujit.errors.NpujitWarning):
        np.testing.assert_array_equal(model(A, B)[1], B * B)
    np.testing.assert_array_equal(converted(f"{FIXED} --precision_mode_v2=origin")(A, B)[1], B * B)


def test_out_nodes_cut_the_graph_and_keep_atcs_numbering():
    model = converted(f"{FIXED} '--out_nodes=Neg_1:0;dense/MatMul:0' --output_type=Neg_1:0:FP16")
    assert model.outputs == [("negated", (1, 3), np.float16), ("product", (2, 300), np.float32)]
    assert model.definition.output_labels == ("Neg_1:0", "dense/MatMul:0")
    negated, product = model(A, B)
    np.testing.assert_array_equal(negated, -B.astype(np.float16), strict=True)
    np.testing.assert_allclose(product, A @ WEIGHT, atol=0.01)

    model = converted(f"{FIXED} --out_nodes=z")
    assert model.definition.output_labels == ("square:0:z",) and len(model.inputs) == 2
    assert pathlib.Path("m.om").stat().st_size < WEIGHT.nbytes


def test_out_nodes_keep_what_a_subgraph_reads():
    def branch(op_type):
        return graph_model([helper.make_node(op_type, ["e"], ["r"])], {}, {"r": [2]}).graph

    nodes = [
        helper.make_node("Neg", ["x"], ["e"]),
        helper.make_node("If", ["c"], ["y"], then_branch=branch("Abs"), else_branch=branch("Neg")),
        helper.make_node("Relu", ["x"], ["z"]),
    ]
    onnx.save(
        graph_model(nodes, {"x": [2]}, {"y": [2], "z": [2]}, {"c": np.array(True)}), "if.onnx"
    )
    assert converted("--out_nodes=If_1:0", "if.onnx")(np.float32([1, -2]))[0].tolist() == [1, 2]


@pytest.mark.parametrize(("name", "dtype"), [("DOUBLE", np.float64), ("int32", np.int32)])
def test_casts_at_the_ends_do_not_round_through_the_modes_dtype(name, dtype):
    line = f"{FIXED} --out_nodes=z --output_type={name} --input_fp16_nodes=b --keep_dtype=keep.cfg"
    pathlib.Path("keep.cfg").write_text("square\n")
    model = converted(line)
    assert [input.dtype for input in model.inputs] == [np.float32, np.float16]
    (z,) = pickle.loads(pickle.dumps(model))(A, B.astype(np.float16))
    np.testing.assert_array_equal(z, (half(B) ** 2).astype(dtype), strict=True)


def test_dims_follow_the_order_of_input_shape():
    model = converted("'--input_shape=b:-1,-1;a:-1,4' '--dynamic_dims=1,3,2;5,6,7'")
    assert model.gears == ("dims", ((2, 1, 3), (7, 5, 6)))
    assert [output.shape for output in model.outputs] == [(None, 300), (None, None)]
    assert [y.shape for y in model(A, B)] == [(2, 300), (1, 3)]
    with pytest.raises(ShapeError, match=r"\[2, 4\], \[1, 3\]; or \[7, 4\], \[5, 6\]"):
        model(A, np.ones((5, 6), np.float32))
    assert npujit.load("m.om", input_shapes={"a": (7, 4)}).gears.values == ((7, 5, 6),)
    with pytest.raises(ShapeError, match="no gear"):
        npujit.load("m.om", input_shapes={"a": (3, 4)})


def test_batch_and_image_gears():
    model = converted("'--input_shape=a:-1,4;b:1,3' --dynamic_batch_size=4,1")
    assert model.gears == ("batch_size", ((1,), (4,))) and model(A, B)[0].shape == (2, 300)
    model = converted("--input_shape=x:1,2,-1,-1 '--dynamic_image_size=8,4;2,6;'", "image.onnx")
    assert model.gears == ("image_size", ((8, 4), (2, 6)))
    assert [x.shape for (x,) in model.definition.fixed_signatures()] == [(1, 2, 8, 4), (1, 2, 2, 6)]


@pytest.mark.parametrize(
    "shapes", ["--input_shape=a:1~2,4;b:-1,3", "--input_shape_range=a:[1~2,4];b:[-1, 3]"]
)
def test_a_model_with_ranges_has_both_of_atcs_names(shapes):
    model = converted(f"'{shapes}'")
    other = pathlib.Path(f"m_linux_{platform.machine()}.om")
    assert other.read_bytes() == pathlib.Path("m.om").read_bytes()
    assert model(A[:1], np.tile(B, (5, 1)))[1].shape == (5, 3)
    with pytest.raises(ShapeError, match="1~2"):
        model(np.tile(A, (2, 1)), B)


def test_external_data_and_inputs_with_defaults_become_weights():
    model = two_branches()
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [4, 300]))
    pathlib.Path("in").mkdir()
    onnx.save(model, "in/e.onnx", save_as_external_data=True, location="e.data")
    model = converted(f"{FIXED} --precision_mode=must_keep_origin_dtype", "in/e.onnx")
    assert not model.definition.source.defaults
    np.testing.assert_allclose(model(A, B)[0], np.maximum(A @ WEIGHT, 0), atol=1e-5)


@pytest.mark.parametrize(
    ("line", "start", "cause"),
    [
        ("--input_shape=a:2,x", "E10001: --input_shape", "'x' in 'a:2,x'"),
        ("--input_shape=a:2,4", "E10001: --input_shape", "'b' is [m, k]"),
        ("'--input_shape=a:2;b:1,3'", "E10001: --input_shape", "has 2 axes"),
        ("'--input_shape=a:2,5;b:1,3'", "E10001: --input_shape", "dense/MatMul"),
        ("--input_shape=c:2,4", "E10016: --input_shape", "no input named 'c'"),
        ("--input_shape_range=a:[4~2,4]", "E10001: --input_shape_range", "ascending"),
        ("--dynamic_batch_size=1,2", "E10001: --dynamic_batch_size", "needs a -1"),
        ("--dynamic_batch_size=4", "E10001: --dynamic_batch_size", "2 to 100 gears"),
        ("--dynamic_batch_size=0,1", "E10001: --dynamic_batch_size", "from 1 to"),
        ("--dynamic_batch_size=2,2", "E10001: --dynamic_batch_size", "twice"),
        ("'--dynamic_batch_size=1;2'", "E10001: --dynamic_batch_size", "not a list"),
        ("--input_shape=b:1,-1 --dynamic_batch_size=1,2", "E10001", "use --dynamic_dims"),
        ("--input_shape=b:-1,-1 '--dynamic_image_size=1,2;3,4'", "E10001", "axes 2 and 3"),
        ("--input_shape=b:-1,-1 '--dynamic_dims=1,2;3'", "E10001", "[3] must have 2 sizes"),
        ("--input_shape=b:-1,1~4 '--dynamic_dims=1;3'", "E10001", "exclude ranges"),
        ("'--dynamic_dims=1;3' --input_format=NCHW", "E10001", "--input_format=ND"),
        ("'--dynamic_dims=1;3' --dynamic_batch_size=1,2", "E10001", "excludes --dynamic_dims"),
        ("--out_nodes=sqare:0", "E10016: --out_nodes", "Did you mean 'square'"),
        ("--out_nodes=q", "E10016: --out_nodes", "no output named 'q'"),
        ("--out_nodes=square:1", "E10001: --out_nodes", "no output 1"),
        ("--out_nodes=product", "E10001: --out_nodes", "Write 'dense/MatMul:0'"),
        ("'--out_nodes=y;square:0'", "E10001: --out_nodes", "not both"),
        ("'--out_nodes=y;y'", "E10001: --out_nodes", "twice"),
        ("--output_type=FLOAT", "E10001: --output_type", "FP32"),
        ("--output_type=square:0:FP16", "E10001: --output_type", "--out_nodes"),
        ("--out_nodes=z --output_type=Neg_1:0:FP16", "E10016: --output_type", "Neg_1:0"),
        ("--input_fp16_nodes=c", "E10016: --input_fp16_nodes", "'c'"),
        ("--auto_tune_mode=RL,GA", "E10001: --auto_tune_mode", "remove it"),
        ("--compression_optimize_conf=c.cfg", "E10001: --compression", "not emulated"),
        ("--framework=3", "E10001: --framework", "Export the model to ONNX"),
        ("--mode=1", "E10001: --mode", "npujit inspect"),
        ("--log=loud", "E10001: --log", "null, debug"),
        ("--soc_version=Ascend310P9", "E10001: --soc_version", "Did you mean"),
        ("--precision_mode=fp8", "E10001: --precision_mode", "force_fp16"),
        ("--precision_mode=force_fp32 --precision_mode_v2=fp16", "E10001", "excludes"),
        ("--fusion_switch_file=none.cfg", "E10001: --fusion_switch_file", "no file"),
        ("--soc_version=Ascend310 --precision_mode=allow_fp32_to_bf16", "E", "bfloat16"),
        ("--output=", "E10001: --output", "required"),
        ("--output=out/", "E10001: --output", "folder"),
        ("--output=image.onnx/m", "E10001: --output", "cannot be written"),
        ("--model=none.onnx", "E10001: --model", "no model"),
        ("--wieght=w", "E10001", "--wieght"),
    ],
)
def test_a_refusal_has_atcs_code_and_leaves_no_file(line, start, cause):
    message = refusal(f"{FIXED} {line}")
    assert f"Error: {start}" in message and cause in message


def test_a_real_om_is_neither_read_nor_replaced():
    model = converted(FIXED)
    assert "is a saved model" in refusal("--output=n", "m.om")
    pathlib.Path("m.om").write_bytes(REAL_OM)
    assert "never replaces" in refusal(FIXED)
    assert "never replaces" in refusal("--mode=3 --check_report=m.om")
    assert "Load the ONNX file" in refusal("--output=n", "m.om")
    assert "replace the model" in refusal("--mode=3 --check_report=branches.onnx")
    with pytest.raises(FileError, match="never replaces"):
        model.save("m.om")
    assert pathlib.Path("m.om").read_bytes() == REAL_OM


def report(path="check_result.json"):
    return json.loads(pathlib.Path(path).read_text())


def test_mode_3_writes_only_the_report():
    atc("--mode=3 --check_report=out/r.json --output=")
    found = report("out/r.json")
    assert found.pop("op")[1] == {
        "name": "Relu_0",
        "type": "ai.onnx::13::Relu",
        "result": "success",
    }
    assert found == {"name": "net", "result": "success", "total": 4, "pass": 4, "fail": 0}
    assert not [*pathlib.Path().glob("*.om")]


@pytest.mark.parametrize("mode", [0, 3])
def test_what_atc_cannot_parse_is_refused_and_reported(mode):
    onnx.save(two_branches(opset=20), "new.onnx")
    assert "Error: E19010" in refusal(f"{FIXED} --mode={mode}", "new.onnx")
    assert (report()["result"], report()["fail"]) == ("failed", 4)
    assert report()["op"][0]["cause"][0]["code"] == 1

    model = two_branches()
    model.graph.node[0].name = "square"
    onnx.save(model, "twice.onnx")
    assert "Error: E19009" in refusal(f"{FIXED} --mode={mode}", "twice.onnx")
    assert [op["cause"][0]["code"] for op in report()["op"] if "cause" in op] == [9, 9]

    model = two_branches()
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, "several.onnx")
    assert "Error: E16005" in refusal(f"{FIXED} --mode={mode}", "several.onnx")


def test_an_op_with_no_kernel_is_refused_and_a_slow_one_is_named():
    weights = {"w": np.ones((1, 1, 1, 1), np.float32)}
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"], name="stem")]
    onnx.save(graph_model(nodes, {"x": ["n", 1, 4, 4]}, {"y": None}, weights), "conv.onnx")
    for batch in ("1", "1~4"):
        line = f"--input_shape=x:{batch},1,4,4 --soc_version=Ascend310P3"
        message = refusal(f"{line} --precision_mode=must_keep_origin_dtype", "conv.onnx")
        assert "Error: EZ3002" in message and "stem" in message
    assert "Nothing was found" in atc(line, "conv.onnx")

    nodes = [helper.make_node("Det", ["x"], ["y"], name="volume")]
    onnx.save(graph_model(nodes, {"x": [2, 2]}, {"y": []}), "det.onnx")
    assert "ai_cpu: volume" in atc("", "det.onnx")


@pytest.mark.parametrize("line", ["--mode=3", f"{FIXED} --out_nodes=square:0"])
def test_a_damaged_model_gets_a_code_and_no_traceback(line):
    model = two_branches()
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(WEIGHT[:, :1], "w"))
    intact, generator = model.SerializeToString(), np.random.default_rng(0)
    words = ["atc", "--model=bad.onnx", "--output=m", *shlex.split(line)]
    for position in generator.permutation(len(intact))[:400]:
        damaged = bytearray(intact)
        damaged[position] = generator.choice([0, 1, 0x41, 0xFF])
        pathlib.Path("bad.onnx").write_bytes(damaged)
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0 or "Error: E" in result.output


def test_other_commands_pick_a_gear():
    atc("--input_shape=x:-1,1,2,-1 '--dynamic_dims=2,3;2,5'", "image.onnx")
    images = np.arange(50, dtype=np.float32).reshape(5, 1, 2, 5)
    np.save("x.npy", images)
    run("infer m.om --input x.npy --output out")
    np.testing.assert_array_equal(np.load("out/y.npy"), images)
    assert "[2, 1, 2, 3]" in run("bench m.om")


def test_many_gears_are_no_reason_to_warn_of_compiles():
    gears = ";".join(map(str, range(1, 13)))
    model = converted(f"--input_shape=x:1,1,1,-1 '--dynamic_dims={gears}'", "image.onnx")
    with warnings.catch_warnings(action="error"):
        for width in range(1, 13):
            assert model(np.ones((1, 1, 1, width), np.float32))[0].shape[3] == width


def save_square():
    text = "g (float[b, 3, h, w] x) => (float[b, 3, h, w] y) { y = Mul(x, x) }"
    header = '<ir_version: 8, opset_import: ["": 17]>'
    onnx.save(onnx.parser.parse_model(header + text), "square.onnx")


@pytest.mark.parametrize(
    ("flags", "has_aipp"),
    [
        ("--input_shape=x:-1,3,4,4 --dynamic_batch_size=1,2", True),
        ("--input_shape=x:1,3,-1,-1 --dynamic_image_size='4,4;8,6'", True),
        ("--input_shape=x:1,3,4,-1 --dynamic_dims='4;6' --input_fp16_nodes=x", False),
        ("--input_shape='x:1~2,3,4,-1'", False),
    ],
)
def test_the_reports_command_has_the_shapes_that_a_model_was_built_with(flags, has_aipp):
    save_square()
    pathlib.Path("a.cfg").write_text("aipp_op { aipp_mode: static input_format: RGB888_U8 }")
    model = converted(flags + " --insert_op_conf=a.cfg" * has_aipp, "square.onnx")
    image = np.ones((1, 4, 4, 3) if has_aipp else (1, 3, 4, 4), model.inputs[0].dtype)
    report = npujit.precision_report(model, image, policy=None)
    assert f" {flags} " in report.atc_command
    assert not report.notes


@pytest.mark.parametrize(("shape", "status"), [("1,3,4,4", 0), ("1,3,5,5", 2)])
def test_check_takes_only_the_shapes_that_a_model_was_converted_for(shape, status):
    save_square()
    atc("--input_shape=x:1,3,-1,-1 --dynamic_image_size='4,4;8,6'", "square.onnx")
    result = CliRunner().invoke(main, ["check", "m.om", "--input_shape", f"x:{shape}"])
    assert result.exit_code == status
    assert "[1, 3, 4, 4]" in result.output if status == 0 else "no gear" in result.output
