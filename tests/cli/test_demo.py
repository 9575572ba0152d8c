import json
import pathlib

from tests.cli.helpers import run


def test_narrower_policies_lose_more_and_the_trace_has_every_device():
    report = run("demo --json --output prof")
    exact, hf32, fp16 = (policy["relative_error"] for policy in report["policies"])
    assert 0 < exact < 1e-5 < hf32 < fp16 < 1e-2
    events = json.loads(pathlib.Path(report["trace"]).read_text())
    assert len({e["pid"] for e in events if e["name"] == "model execute"}) == 1 + 8


def test_the_tables_name_devices_kernels_policies_and_the_trace():
    output = run("demo --output prof")
    for expected in ["ascend:7 (id 7)", "gemm layer1/MatMul_1", "force_fp16", "trace_view.json"]:
        assert expected in output
