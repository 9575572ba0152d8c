import json
import pathlib

import pytest

from tests.cli.helpers import run
from tests.support import run_python


def test_narrower_policies_lose_more_and_the_trace_has_every_device():
    report = run("demo --json --output prof")
    exact, hf32, fp16 = (policy["relative_error"] for policy in report["policies"])
    assert 0 < exact < 1e-5 < hf32 < fp16 < 1e-2
    assert all(0 < device["relative_error"] < 1e-2 for device in report["devices"])
    events = json.loads(pathlib.Path(report["trace"]).read_text())
    assert len({e["pid"] for e in events if e["name"] == "model execute"}) == 1 + 8


def test_it_tells_of_the_failure_the_culprit_the_fix_and_the_run_in_that_order():
    output = " ".join(run("demo --output prof").split())
    story = ["Fails under force_fp16", "culprit layer0/norm/Pow_1: ", "keep_dtype=['layer0/norm/"]
    places = [output.index(each) for each in [*story, "ascend:7 (id 7)", "trace_view.json"]]
    assert places == sorted(places)


@pytest.mark.slow
def test_a_chip_without_float32_products_gets_modes_that_it_has(monkeypatch, tmp_path):
    monkeypatch.setenv("NPUJIT_SOC", "Ascend310P3")
    command = ["demo", "--json", "--output", str(tmp_path)]
    report = json.loads(run_python(f"from npujit.cli import main; main({command})").stdout)
    cube_only, everything = (policy["relative_error"] for policy in report["policies"])
    assert 1e-5 < cube_only < everything < 1e-2
