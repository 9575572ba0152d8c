import json
import os
import subprocess
import sys

from tests.runtime.helpers import rows
from tests.support import ROOT

SCRIPT = """\
import sys
import mstx, npujit, neighbour

started = mstx.range_start("whole", None)
npujit.jit(abs)(-1.0)
mstx.mark("filtered", domain="io")
mstx.range_end(started)
print(__name__, sys.argv[1:])
sys.exit(3)
"""


def npujit(*arguments, **environment):
    command = [sys.executable, "-m", "npujit", *arguments]
    return subprocess.run(
        command, env=os.environ | environment, cwd=ROOT, capture_output=True, text=True, timeout=120
    )


def test_devices():
    table = npujit("devices", ASCEND_RT_VISIBLE_DEVICES="2,5").stdout.splitlines()
    assert table[-1].split() == ["1", "5", "Ascend910B3", "64", "GiB"]
    listed = npujit("devices", "--json", ASCEND_RT_VISIBLE_DEVICES="1, 2", NPUJIT_SOC="Ascend910B4")
    assert json.loads(listed.stdout) == [
        {"kind": "ascend", "index": 0, "id": 1, "chip": "Ascend910B4", "memory_bytes": 2**35}
    ]
    assert "dropped" in listed.stderr


def test_no_device_is_a_message():
    result = npujit("devices", ASCEND_RT_VISIBLE_DEVICES="2,1")
    assert result.returncode == 1 and "207004" in result.stderr and "Traceback" not in result.stderr


def test_run_profiles_an_unchanged_script(tmp_path):
    (tmp_path / "neighbour.py").touch()
    (script := tmp_path / "job.py").write_text(SCRIPT, encoding="utf-8-sig", newline="\r\n")
    options = ["--profile", tmp_path, "--mstx_domain_exclude", "io"]
    result = npujit("run", *options, script, "--profile", "--My_flag", "-h")
    assert (result.returncode, result.stdout) == (3, "__main__ ['--profile', '--My_flag', '-h']\n")
    assert [row["message"] for row in rows(tmp_path, "msprof_tx.csv")] == ["whole"]
    assert "Abs_1" in result.stderr and "trace_view.json" in result.stderr


def test_a_failing_script_shows_its_own_traceback(tmp_path):
    (script := tmp_path / "job.py").write_text("1 / 0")
    result = npujit("run", script)
    assert result.returncode == 1 and "job.py" in result.stderr and "click" not in result.stderr
    assert npujit("run", tmp_path / "missing.py").returncode == 2
