import pathlib

import hypothesis
import hypothesis.strategies as st
import numpy as np
import onnx.parser
import pytest

import npujit
from npujit import errors
from npujit.cli import _flags
from tests.cli.helpers import run
from tests.inference.samples import FIXTURES, dense, masked_inputs, wave


def test_compiles_with_the_flags_of_atc_into_the_disk_cache():
    text = run(
        "compile --model=dense.onnx --framework=5 --output=out/m --input_shape=x:-1,4 "
        "--dynamic-batch-size 1,8 --precision_mode force_fp16 --soc_version=ascend910b3"
    )
    assert "force_fp16" in text and "out/m.npum" in text and "[batch, 3]" in text
    npujit.clear_caches()
    model, x = npujit.load("out/m.npum"), wave(9, 4)
    np.testing.assert_allclose(model(x)[0], dense(x), atol=3e-3)
    assert model.cache_info()[1:3] == (2, 0)
    assert model.policy == npujit.Policy("force_fp16", soc_version="Ascend910B3")


def test_says_that_its_default_mode_is_not_that_of_atc():
    text = run("compile --model masked.onnx --output m.om")
    assert "must_keep_origin_dtype" in text and "ATC's default" in text
    assert npujit.load("m.om")(*masked_inputs(3, 2))[0].shape == (3, 2, 16)


def test_the_vendors_files_are_saved_by_content():
    files = {
        "keep_dtype": "\ufeffOpType::Tanh\r\n\r\n",
        "modify_mixlist": '{"black-list": {"to-add": ["Add"]}}',
        "op_precision_mode": "[ByOpType]\nTanh=high_precision\n",
    }
    for name, content in files.items():
        pathlib.Path(name).write_text(content, "utf-8")
    npujit.Policy("force_fp16", matmul_allow_hf32=True).save("policy.json")
    want = npujit.Policy("mixed_float16", matmul_allow_hf32=True, **{name: name for name in files})
    run(
        "compile --model dense.onnx --output m --policy policy.json",
        *("--precision_mode_v2=mixed_float16", *(f"--{name}={name}" for name in files)),
    )
    for name in files:
        pathlib.Path(name).unlink()
    assert npujit.load("m.npum").policy == want
    assert 'keep_dtype         ["OpType::Tanh"]' in run("inspect m.npum")


def test_an_entry_that_names_no_op_saves_no_model_although_nothing_is_compiled():
    pathlib.Path("keep.cfg").write_text("OpType::Tahn\n")
    text = run("compile --model dense.onnx --output m --keep_dtype keep.cfg", status=1)
    assert "keep.cfg:1: 'OpType::Tahn' matches no op" in text
    assert not pathlib.Path("m.npum").exists()


def test_shapes_can_be_fixed_ranged_and_freed():
    run("compile --model masked.onnx --output m --input_shape", "ids: 2, 1~4 ; mask:2,1~4;")
    model = npujit.load("m.npum")
    assert model.outputs[0].shape == (2, "1~4", 16)
    assert model(*masked_inputs(2, 4))[1].shape == (2, 16)
    with pytest.raises(errors.ShapeError, match=r"\[2, 1~4\], not \[2, 5\]"):
        model(*masked_inputs(2, 5))
    run("compile --model one.onnx --output m --input_shape x:-1,4 --dynamic_batch_size 2")
    np.testing.assert_allclose(npujit.load("m.npum")(wave(5, 4))[0], dense(wave(5, 4)), atol=1e-6)


def test_converts_a_saved_model_and_reports_as_json():
    line = "compile --output m --soc_version Ascend910B1 --precision_mode allow_fp32_to_fp16 --json"
    summary = run(line, f"--model={FIXTURES / 'onnx-v1.npum'}")
    assert summary.pop("compiled") == 0
    assert summary == run("inspect m.npum --json")
    assert (summary["chip"], summary["batch_sizes"]) == ("Ascend910B1", [1, 4])
    assert summary["policy"]["precision_mode"] == "allow_fp32_to_fp16"
    assert summary["policy"]["keep_dtype"] == ["OpType::ReduceSum"]


def test_inspects_both_kinds_of_file():
    summary = run("inspect --model dense.onnx --json")
    assert summary["inputs"] == [{"name": "x", "shape": ["batch", 4], "dtype": "float32"}]
    assert (summary["nodes"], summary["format_version"], summary["policy"]) == (3, None, None)
    text = run("inspect", str(FIXTURES / "traced-v1.npum"))
    assert "version 1, of a traced function" in text and "[batch, 2, 4, 4]" in text
    assert "Name one model" in run("inspect", status=2)
    assert "absent" in run("inspect absent", status=1)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--framework 3", 2, "Only --framework=5"),
        ("--precision_mode force_fp16 --precision_mode_v2 fp16", 2, "exclude each other"),
        ("--precision_mode half", 2, "'half' is not one of"),
        ("--precision_mode_v2 force_fp16", 2, "is not one of"),
        ("--input_shape 1,4", 2, "has no name"),
        ("--input_shape x:1x4", 2, "'1x4' in 'x:1x4' is not a size"),
        ("--input_shape x:1,4;x:1,4", 2, "given twice"),
        ("--dynamic_batch_size 1;2", 2, "not a list of sizes"),
        ("--dynamic_batch_size 0,1", 2, "each from 1"),
        ("--output dense.onnx", 2, "would replace the model"),
        ("--output out/", 2, "is a folder"),
        ("--output dense.onnx/m", 1, "cannot be saved"),
        ("--model absent.onnx", 1, "absent.onnx"),
        ("--soc_version Ascend1", 1, "Ascend910B3"),
        ("--soc_version Ascend310P3 --precision_mode_v2 mixed_bfloat16", 1, "has no bfloat16"),
        ("--keep_dtype absent.cfg", 1, "no file 'absent.cfg'"),
        ("--input_shape y:1,4", 1, "no input named 'y'"),
        ("--input_shape x:4", 1, "has 2 axes"),
        ("--input_shape x:1,5", 1, "(1, 5)"),
        ("--input_shape x:999999999999,4", 1, "do not fit this machine's memory"),
        ("--input_shape x:2,4 --dynamic_batch_size 1,2", 1, "axis 0 varies"),
        (f"--model {FIXTURES / 'traced-v1.npum'} --dynamic_batch_size 8", 1, "Export it again"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(flags, status, message):
    before = sorted(pathlib.Path().iterdir())
    assert message in run(f"compile --model dense.onnx --output m {flags}", status=status)
    assert sorted(pathlib.Path().iterdir()) == before


NAMES = st.text("abc/:._,-0é ", min_size=1).map(str.strip).filter(bool)
RANGES = st.tuples(st.integers(0, 99), st.integers(0, 99)).map(lambda r: f"{min(r)}~{max(r)}")
SHAPES = st.dictionaries(NAMES, st.lists(st.integers(-1, 2**40) | RANGES, max_size=5).map(tuple))


@hypothesis.given(SHAPES, st.sampled_from(["", " ", "\t "]), st.sampled_from(["", ";", "\r\n"]))
def test_input_shapes_read_back_however_they_are_spaced(shapes, gap, end):
    entries = (f"{n}{gap}:{gap}" + f"{gap},{gap}".join(map(str, s)) for n, s in shapes.items())
    assert _flags.input_shapes(gap + f"{gap};{gap}".join(entries) + end) == shapes


@hypothesis.settings(max_examples=500)
@hypothesis.given(st.text() | st.text("x:;,~-019²٣_ +.", max_size=12))
def test_any_text_gives_shapes_or_a_message(text):
    try:
        shapes = _flags.input_shapes(text)
    except errors.ArgumentError:
        return
    spelled = ";".join(f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items())
    assert _flags.input_shapes(spelled) == shapes


def test_dynamic_shapes_are_refused_only_if_the_chip_cannot_run_the_models_ops():
    flags = "--output m --soc_version Ascend310P3"
    assert "no float32 on its Cube unit" in run(f"compile dense.onnx {flags}", status=1)
    assert not pathlib.Path("m.npum").exists()
    assert "Saved" in run(f"compile dense.onnx {flags} --precision_mode force_fp16")
    header = '<ir_version: 9, opset_import: ["": 17]>'
    exp = onnx.parser.parse_model(header + "g (float[N, T] x) => (float[N, T] y) {y = Exp(x)}")
    onnx.save(exp, "exp.onnx")
    assert "Saved" in run(f"compile exp.onnx {flags}")
