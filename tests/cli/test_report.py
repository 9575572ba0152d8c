import pathlib

import numpy as np
import onnx
import onnx.parser
import pytest

import npujit
from tests.cli.helpers import run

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
def files(users_folder):
    onnx.save(onnx.parser.parse_model(NORM), "m.onnx")
    np.savez("in.npz", w=W, x=X, labels=[1, 2])


def report(flags, status, model="m.onnx"):
    flags += "" if "--input" in flags else " --input in.npz"
    return run(f"report --model {model} {flags}", status=status)


def test_fails_and_saves_a_fix_that_passes():
    text = report("--precision_mode force_fp16 --html r.html --fix policy.json", 1)
    assert text.startswith("Fails under force_fp16") and "1. square (Mul, run as Square)" in text
    assert "Keeping 2 ops in float32" in text
    assert "keep_dtype=['square', 'mean']" in pathlib.Path("r.html").read_text("utf-8")
    assert report("--policy policy.json", 0).startswith("Passes under force_fp16")
    assert report("--keep-dtype policy.keep_dtype.cfg", 0).startswith("Passes under force_fp16")


@pytest.mark.parametrize("is_by_flag", [True, False])
def test_a_fix_remembers_its_chip(is_by_flag, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("NPUJIT_SOC", "Ascend910B1" if is_by_flag else "Ascend310P3")
        report("--soc_version Ascend310P3 --fix p.json" if is_by_flag else "--fix p.json", 1)
    fields = report("--policy p.json --json", 0)
    assert (fields["chip"], fields["toolchain"]) == ("Ascend310P3", "atc")
    assert report("--policy p.json --soc_version Ascend910A --json", 0)["chip"] == "Ascend910A"


def test_compares_modes_side_by_side():
    flags = "--precision_mode FORCE_FP32,force_fp16 --precision_mode_v2 mixed_bfloat16"
    rows = [line.split()[:2] for line in report(flags, 1).splitlines()[2:5]]
    assert rows == [["force_fp32", "passes"], ["force_fp16", "fails"], ["mixed_bfloat16", "passes"]]
    assert [each["ok"] for each in report(f"{flags} --json", 1)] == [True, False, True]


def test_takes_a_tolerance_a_chip_and_npy_files():
    np.save("x.npy", X)
    np.save("w.npy", W)
    flags = "--input x.npy --input w.npy --soc_version Ascend310P3 --json"
    fields = report(flags, 1)
    assert fields["chip"] == "Ascend310P3" and fields["culprits"][0]["name"] == "square"
    assert report(f"{flags} --tolerance 0.2", 0)["error"] == fields["error"]


def test_a_constant_goes_by_its_name_in_the_model():
    text = NORM.replace("{", "<float[4] gain = {1, -7e4, 2, 3}> {").replace("h, h", "h, gain")
    onnx.save(onnx.parser.parse_model(text.replace("Sqrt", "Abs")), "m.onnx")
    np.savez("in.npz", w=W, x=X / 1000)
    assert "gain (70,000) overflows float16, in square (Mul)" in report("--toolchain none", 1)


def test_a_saved_model_is_judged_under_its_own_policy():
    npujit.load("m.onnx", policy="allow_fp32_to_fp16").save("m.npum")
    assert report("", 0, "m.npum").startswith("Passes under allow_fp32_to_fp16")
    assert report("--precision_mode fp16", 1, "m.npum").startswith("Fails under fp16")


@pytest.mark.parametrize("kind", ["fixed", "range", "declared", "exported"])
def test_samples_that_need_several_batches_are_all_judged_and_each_op_has_one_row(kind):
    def norm(x):
        h = x @ W
        return h / np.sqrt(np.mean(h * h, 1, keepdims=True))

    x = np.float32([*[X[1]] * 6, X[0]])  # only the last sample overflows
    np.savez("in.npz", x=x, w=W)
    {
        "fixed": lambda: npujit.load("m.onnx", input_shapes={"x": (1, 4)}),
        "range": lambda: npujit.load("m.onnx", input_shapes={"x": ("1~3", 4)}),
        "declared": lambda: npujit.load("m.onnx", batch_sizes=[1, 2]),
        "exported": lambda: npujit.export(norm, x, batch_sizes=[1, 2]),
    }[kind]().save("m.npum")
    fields = report("--precision_mode fp16 --fix p.json --json", 1, "m.npum")
    assert [op["op_type"] for op in fields["ops"]] == [
        "MatMul",
        "Mul",
        "ReduceMean",
        "Sqrt",
        "RealDiv",
    ]
    assert fields["culprits"][0]["largest"] == 300**2 and fields["fix"]["ok"]
    run("infer m.npum --input in.npz --output out --policy p.json")
    (output,) = pathlib.Path("out").iterdir()
    np.testing.assert_allclose(np.load(output), norm(x), rtol=2e-3)


def test_what_cannot_be_judged_exits_with_2_and_saves_no_fix():
    np.savez("in.npz", x=0 * X, w=W)
    assert "reference itself is not finite" in report("--fix policy.json --html r.html", 2)
    assert not pathlib.Path("policy.json").exists() and pathlib.Path("r.html").exists()


def test_a_fix_that_does_not_pass_is_not_saved():
    np.savez("in.npz", x=X / 7, w=W)
    pathlib.Path("dtypes.cfg").write_text("project::InputDtype:float16,float16\n")
    text = report("--customize_dtypes dtypes.cfg --tolerance 1e-7 --fix policy.json", 1)
    assert "policy.json was not written" in text and not pathlib.Path("policy.json").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--precision_mode force_fp16,half", "'half' is not one of"),
        ("--tolerance -1", "tolerance"),
        ("--fix m.onnx", "is the model or an input"),
        ("--html p --fix p", "the same file"),
        ("--html absent/r.html", "cannot be written"),
        ("--input absent.npz", "no file or folder at absent.npz"),
        ("--input m.onnx,m.onnx", "not written by np.save"),
        ("--input cut.npz", "not written by np.save"),
        ("--input other.npz", "no data for 'w'"),
        ("--input other.npz --input in.npz", "'x' is given twice"),
    ],
)
def test_mistakes_get_a_message(flags, message):
    np.savez("other.npz", x=X)
    pathlib.Path("cut.npz").write_bytes(pathlib.Path("in.npz").read_bytes()[:200])
    assert message in report(flags, 2)
