import json
import pathlib

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner

import npujit
from npujit.cli import main

NORM = """
<ir_version: 9, opset_import: ["": 17]>
norm (float[N, 4] x, float[4, 4] w) => (float[N, 4] y) {
    [project] h = MatMul(x, w)
    [square] s = Mul(h, h)
    [mean] m = ReduceMean<axes = [1]>(s)
    [root] r = Sqrt(m)
    [scale] y = Div(h, r)
}
"""
X, W = np.float32([[300, 1, 2, 3], [4, 5, 6, 7]]), np.eye(4, dtype=np.float32)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(NORM), "m.onnx")
    np.savez("in.npz", w=W, x=X, labels=[1, 2])


def run(flags, status, model="m.onnx"):
    flags += "" if "--input" in flags else " --input in.npz"
    line = ["report", "--model", model, *flags.split()]
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout or result.output


def test_fails_and_saves_a_fix_that_passes():
    text = run("--precision_mode force_fp16 --html r.html --fix policy.json", 1)
    assert text.startswith("Fails under force_fp16") and "1. square (Mul)" in text
    assert "Keeping 2 ops in float32" in text
    assert "keep_dtype=['square', 'mean']" in pathlib.Path("r.html").read_text("utf-8")
    assert run("--policy policy.json", 0).startswith("Passes under force_fp16")
    assert run("--keep-dtype policy.keep_dtype.cfg", 0).startswith("Passes under force_fp16")


def test_compares_modes_side_by_side():
    flags = "--precision_mode FORCE_FP32,force_fp16 --precision_mode_v2 mixed_bfloat16"
    rows = [line.split()[:2] for line in run(flags, 1).splitlines()[2:5]]
    assert rows == [["force_fp32", "passes"], ["force_fp16", "fails"], ["mixed_bfloat16", "passes"]]
    assert [each["ok"] for each in json.loads(run(f"{flags} --json", 1))] == [True, False, True]


def test_takes_a_tolerance_a_chip_and_npy_files():
    np.save("x.npy", X)
    np.save("w.npy", W)
    flags = "--input x.npy --input w.npy --soc_version Ascend310P3 --json"
    fields = json.loads(run(flags, 1))
    assert fields["chip"] == "Ascend310P3" and fields["culprits"][0]["name"] == "square"
    assert json.loads(run(f"{flags} --tolerance 0.2", 0))["error"] == fields["error"]


def test_a_constant_goes_by_its_name_in_the_model():
    text = NORM.replace("{", "<float[4] gain = {1, -7e4, 2, 3}> {").replace("h, h", "h, gain")
    onnx.save(onnx.parser.parse_model(text.replace("Sqrt", "Abs")), "m.onnx")
    np.savez("in.npz", w=W, x=X / 1000)
    assert "gain (70,000) overflows float16, in square (Mul)" in run("", 1)


def test_a_saved_model_is_judged_under_its_own_policy():
    npujit.load("m.onnx", policy="allow_fp32_to_fp16").save("m.npum")
    assert run("", 0, "m.npum").startswith("Passes under allow_fp32_to_fp16")
    assert run("--precision_mode fp16", 1, "m.npum").startswith("Fails under fp16")


def test_what_cannot_be_judged_fails_and_saves_no_fix():
    np.savez("in.npz", x=0 * X, w=W)
    assert "reference itself is not finite" in run("--fix policy.json --html r.html", 1)
    assert not pathlib.Path("policy.json").exists() and pathlib.Path("r.html").exists()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--precision_mode force_fp16,half", 2, "'half' is not one of"),
        ("--tolerance -1", 2, "tolerance"),
        ("--fix m.onnx", 2, "is the model or an input"),
        ("--html absent/r.html", 2, "cannot be written"),
        ("--input absent.npz", 1, "no file or folder at absent.npz"),
        ("--input m.onnx,m.onnx", 1, "not written by np.save"),
        ("--input cut.npz", 1, "not written by np.save"),
        ("--input other.npz", 1, "no data for 'w'"),
        ("--input other.npz --input in.npz", 1, "'x' is given twice"),
    ],
)
def test_mistakes_get_a_message(flags, status, message):
    np.savez("other.npz", x=X)
    pathlib.Path("cut.npz").write_bytes(pathlib.Path("in.npz").read_bytes()[:200])
    assert message in run(flags, status)
