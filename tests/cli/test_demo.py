import json
import pathlib

from click.testing import CliRunner

from npujit.cli import main


def test_narrower_policies_lose_more_and_the_trace_has_every_device(tmp_path):
    result = CliRunner().invoke(main, ["demo", "--json", "--output", str(tmp_path)])
    report = json.loads(result.output)
    exact, hf32, fp16 = (policy["relative_error"] for policy in report["policies"])
    assert 0 < exact < 1e-5 < hf32 < fp16 < 1e-2
    events = json.loads(pathlib.Path(report["trace"]).read_text())
    assert len({e["pid"] for e in events if e["name"] == "model execute"}) == 1 + 8


def test_the_tables_name_devices_kernels_policies_and_the_trace(tmp_path):
    output = CliRunner().invoke(main, ["demo", "--output", str(tmp_path)]).output
    for expected in ["ascend:7 (id 7)", "gemm layer1/MatMul_1", "force_fp16", "trace_view.json"]:
        assert expected in output
