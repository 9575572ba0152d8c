"""`npujit report` as a team's gate: their data, several chips, files for CI, and ATC's command."""

import pathlib
import shlex
from xml.etree import ElementTree

import numpy as np
import onnx
import onnx.parser
import pytest

import npujit
from npujit import Policy
from npujit.testing import assert_survives
from tests.cli.helpers import run

NORM = """
<ir_version: 9, opset_import: ["": 17]>
norm (float[N, 4] x) => (float[N, 4] y, float[N, 4] h)
<float[4, 4] w = {1.1, 0, 0, 0.3, 0, 0.9, 0, 0, 0, 0.7, 1, 0, 0, 0, 0, 1}> {
    h = MatMul(x, w)
    s = Mul(h, h)
    m = ReduceMean<axes = [1]>(s)
    r = Sqrt(m)
    g = Sigmoid(r)
    d = Div(h, r)
    y = Mul(d, g)
}
"""
X = np.float32([[4, 5, 6, 7], [300, 1, 2, 3], [1, 2, 0.3, 0.1]])
ODD_NAME = "it's $HOME; <b>|@all.onnx"


@pytest.fixture(autouse=True)
def files(users_folder):
    for name in ("m.onnx", ODD_NAME):
        onnx.save(onnx.parser.parse_model(NORM), name)
    np.save("x.npy", X)


def report(flags, status, *more):
    return run(f"report {flags}", *(more or ["m.onnx"]), status=status)


def test_a_table_is_judged_by_the_chosen_metric_and_its_worst_line_is_named():
    lines = [f'{{"x": {row}}}\n' for row in X.tolist()]
    pathlib.Path("rows.jsonl").write_text("".join(lines))
    fields = report("--input rows.jsonl --metric cosine --batch-size 2 --json", 1)
    assert (fields["metric"], fields["error"]) == ("cosine", 1)
    assert fields["worst_samples"][0]["name"] == "Line 2 of rows.jsonl"
    assert report("--input rows.jsonl --metric TOP1 --outputs h --reference m.onnx", 0)
    assert "The outputs are 'y', 'h'" in report("--input rows.jsonl --outputs 1,logits", 2)


def test_chips_and_modes_make_one_table_in_which_a_refusal_is_a_row():
    flags = "--soc_version Ascend310P3,ascend910b3 --precision_mode fp16,mixed_bfloat16"
    text = report(f"--input x.npy {flags} --junit r.xml --markdown r.md", 2)
    rows = [line.partition("Ascend")[0].split() for line in text.splitlines()[2:6]]
    assert [" ".join(row[1:]) for row in rows] == ["fails", "cannot run", "fails", "passes"]
    suite = ElementTree.parse("r.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["4", "2", "1"]
    assert suite[0].get("name") == "fp16 on Ascend310P3"
    assert suite[0].find("failure").get("message").startswith("Fails under fp16 on Ascend310P3")
    assert "| mixed_bfloat16 | passes | Ascend910B3 |" in pathlib.Path("r.md").read_text()


def test_a_job_that_cannot_run_replaces_the_files_of_one_that_passed():
    report("--input x.npy --outputs h --junit r.xml --markdown r.md", 0, ODD_NAME)
    assert r"\$HOME; \<b\>\|\@all" in pathlib.Path("r.md").read_text()
    assert ElementTree.parse("r.xml").find(".//testcase").get("classname") == ODD_NAME
    report("--input absent.npy --junit r.xml --markdown r.md", 2)
    assert "absent.npy" in ElementTree.parse("r.xml").find(".//error").get("message")
    assert "There is no verdict" in pathlib.Path("r.md").read_text()


def assert_builds(command, policy):
    """The model that the command builds gives the very bits that the policy does."""
    words = shlex.split(command)
    run(*words)
    (output,) = [word.removeprefix("--output=") for word in words if word.startswith("--output=")]
    wanted = npujit.load("m.onnx", policy=policy)(X)
    np.testing.assert_array_equal(npujit.load(f"{output}.om")(X), wanted)


def test_the_command_beside_a_saved_fix_builds_the_mended_model():
    pathlib.Path("fixes").mkdir()
    fields = report("--input x.npy --fix fixes/p.json --json", 1, ODD_NAME)
    assert "--keep_dtype=fixes/p.keep_dtype.cfg" in fields["atc_command"]
    assert_builds(fields["atc_command"], Policy.load("fixes/p.json"))


@pytest.mark.parametrize(
    "policy",
    [
        Policy("origin", toolchain="atc", matmul_allow_hf32=True),
        Policy(
            "mixed_float16",
            modify_mixlist={"black-list": {"to-add": ["Sqrt"]}},
            customize_dtypes=["OpType::Sigmoid:InputDtype:float16,OutputDtype:float16"],
            op_precision_mode={"Sigmoid": "high_performance"},
            fusion_switch_file={"MulSquareFusionPass": "off"},
            is_weight_clip=False,
        ),
        Policy(
            "force_fp16",
            soc_version="Ascend310P3",
            op_select_implmode="high_performance",
            optypelist_for_implmode="Sigmoid",
        ),
    ],
)
def test_every_field_of_a_policy_reaches_atc(policy):
    judged = npujit.precision_report(npujit.load("m.onnx"), X, policy=policy, tolerance=0.05)
    command = judged.atc_command
    judged.save(".")
    assert all(pathlib.Path(name).read_text() == text for name, text in judged.atc_files.items())
    assert_builds(command, Policy.load("policy.json"))


def test_declared_batch_sizes_become_gears():
    model = npujit.load("m.onnx", batch_sizes=[1, 4])
    command = npujit.precision_report(model, X, policy="fp16").atc_command
    assert "--input_shape=x:-1,4 --dynamic_batch_size=1,4 --precision_mode_v2=fp16" in command


def test_the_page_shows_the_spread_and_the_command():
    report("--input x.npy --html r.html", 1)
    page = pathlib.Path("r.html").read_text("utf-8")
    assert "Error (l2) over 3 samples" in page and page.count('class="bar over"') == 1
    assert "<pre>atc --model=" in page and "policy.keep_dtype.cfg<button" in page


def test_assert_survives_fails_with_the_verdict():
    model = npujit.load("m.onnx")
    assert assert_survives(model, X, policy="force_fp16", outputs="h").ok
    with pytest.raises(AssertionError) as failure:
        assert_survives(model, X, policy=["origin", "force_fp16"])
    assert str(failure.value) == npujit.precision_report(model, X, policy="force_fp16").verdict
    with pytest.raises(AssertionError, match="Cannot be judged"):
        assert_survives(model, 0 * X, policy="force_fp16")
