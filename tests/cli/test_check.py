import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from npujit.cli import main
from tests.analysis.check.models import model

CONVOLUTION = (
    "(float[N, 1, 8, 8] x, float[1, 1, 3, 3] w) => (float[N, 1, 6, 6] y) { y = Conv(x, w) }"
)


@pytest.fixture(autouse=True)
def models(users_folder):
    onnx.save(model(CONVOLUTION), "old.onnx")
    onnx.save(model(CONVOLUTION, 20), "new.onnx")
    onnx.save(model("(double[4] x) => (double[4] y) { y = Exp(x) }"), "slow.onnx")
    onnx.save(model("(float[4] x) => (float[4] y) { y = Foo(x) }"), "custom.onnx")


def run(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        ("old.onnx --soc_version Ascend310P3", 0, "Ascend310P3 under force_fp16"),
        ("old.onnx --soc_version Ascend310P3 --precision_mode_v2 origin", 1, "no float32"),
        ("old.onnx --input_shape x:1000000000,1,8,8", 1, "memory: The model needs"),
        ("new.onnx", 1, "at opset 20"),
        ("slow.onnx", 0, "1 op would run on the AI CPU"),
        ("custom.onnx --input_shape x:9", 1, "x [9]"),
        ("old.onnx --input_shape z:1", 2, "no input named 'z'"),
        ("absent.onnx", 2, "no model at"),
    ],
)
def test_the_status_says_whether_the_chip_would_refuse(flags, status, text):
    result = run(f"check {flags}")
    assert result.exit_code == status
    assert text in " ".join(result.output.split())


def test_the_estimate_is_printed_as_one_with_its_range():
    fields = json.loads(run("check old.onnx --json").stdout)
    low, high = (f"{value:.2g}" for value in fields["range_ms"])
    assert f"({low} to {high} ms), not measured on a chip" in run("check old.onnx").stdout
    assert fields["cann_version"] == "8.1.RC1"


def test_a_saved_model_has_its_own_chip_and_its_opset():
    run("compile new.onnx --output m.npum --soc_version Ascend310P3 --precision_mode force_fp32")
    fields = json.loads(run("check m.npum --json").stdout)
    assert (fields["chip"], fields["precision_mode"]) == ("Ascend310P3", "force_fp32")
    assert not fields["ok"]
    assert json.loads(run("inspect m.npum --json").stdout)["opset"] == 20
    assert "opset 17" in " ".join(run("inspect old.onnx").stdout.split())


def test_bench_shows_the_estimate_of_each_policy():
    flags = "bench dense.onnx --precision_mode force_fp16,origin"
    results = json.loads(run(f"{flags} --json").stdout)["results"]
    alone = json.loads(run("check dense.onnx --json").stdout)
    assert results[0]["estimated_ms"] == alone["estimated_ms"] < results[1]["estimated_ms"]
    assert results[0]["chip_estimate"] in run(flags).stdout


@pytest.fixture
def samples():
    np.savez("in.npz", x=np.ones((2, 1, 8, 8), np.float32), w=np.ones((1, 1, 3, 3), np.float32))


@pytest.mark.parametrize(
    ("flags", "alone", "with_check"),
    [
        ("old.onnx", 0, 0),
        ("new.onnx", 0, 1),
        ("old.onnx --soc_version Ascend310P3 --precision_mode origin", 2, 1),
    ],
)
def test_with_check_the_reports_status_covers_both(samples, flags, alone, with_check):
    assert run(f"report {flags} --input in.npz").exit_code == alone
    assert run(f"report {flags} --input in.npz --check --junit r.xml").exit_code == with_check
    assert ElementTree.parse("r.xml").getroot().get("failures") == str(with_check)


def test_every_form_of_a_report_lists_the_problems_beside_its_verdict(samples):
    text = run("report new.onnx --input in.npz --html r.html --markdown r.md").stdout
    for form in (text, Path("r.html").read_text(), Path("r.md").read_text()):
        assert "Not ready for Ascend910B3" in form
        assert "E19010" in form
        assert "estimated time" in " ".join(form.split())
    fields = json.loads(run("report new.onnx --input in.npz --json").stdout)
    assert (fields["ok"], fields["check"]["ok"]) == (True, False)
    alone = json.loads(run("check new.onnx --input_shape x:2,1,8,8 --json").stdout)
    assert fields["check"] == alone | {"name": "new.onnx"}
