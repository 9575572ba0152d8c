import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import npujit
from tests.inference import samples
from tests.runtime.helpers import rows
from tests.support import ROOT, run_python

SPAWNING = """
import multiprocessing, subprocess, sys
import acl.rt, acl.mdl as mdl, mstx, npujit.acl
from acl.util import bytes_to_ptr

def work(device):
    return acl.init(), acl.rt.set_device(device), acl.rt.get_device()

if __name__ == "__main__":
    assert acl is npujit.acl and mdl is acl.mdl and mstx is npujit.mstx
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(work, [3]))
    subprocess.run([sys.executable, "-c", "import acl"], check=True)
"""


def run(*arguments):
    command = [sys.executable, "-m", "npujit", "run", *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_example_goes_through_the_life_cycle(tmp_path):
    model, x = tmp_path / "dense.om", samples.wave(2, 4)
    onnx.save(samples.onnx_dense(2), model)
    np.save(tmp_path / "x.npy", x)
    arguments = [model, tmp_path / "x.npy", "--device", "5"]
    label, values = run("--profile", tmp_path, "examples/acl_inference.py", *arguments).split(":")
    assert label == "y [2, 3]"
    np.testing.assert_allclose(json.loads(values), samples.dense(x).ravel(), atol=1e-6)
    ranges = rows(tmp_path, "msprof_tx.csv")
    assert [(row["message"], row["domain"]) for row in ranges] == [
        ("execute", "default"),
        ("execute_async", "inference"),
    ]
    first, last = (float(ranges[1][f"Device {end}_time(us)"]) for end in ("Start", "End"))
    kernel = rows(tmp_path, "kernel_details.csv")[-1]
    assert kernel["Device_id"] == "5" and first <= float(kernel["Start Time(us)"]) <= last


def test_submodules_and_child_processes_get_the_emulator(tmp_path):
    (script := tmp_path / "job.py").write_text(SPAWNING)
    assert run(script) == "[(0, 0, (3, 0))]\n"


def test_a_program_that_cleans_nothing_up_still_exits():
    result = run_python("""
        import sys, time, npujit
        assert "npujit.acl" not in sys.modules
        from npujit import acl
        acl.init(), acl.rt.set_device(0)
        thread, _ = acl.util.start_thread(time.sleep, 500)
        print(acl.rt.subscribe_report(thread, 0), acl.rt.launch_callback(print, 1, 1, 0))
    """)
    assert (result.stdout, result.stderr) == ("0 0\n", "")


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_random_calls_give_codes_and_never_crash(tmp_path, seed):
    npujit.load(samples.onnx_dense(), batch_sizes=[1, 2]).save(path := tmp_path / "model")
    result = run_python(f"from tests.acl.random_calls import main; main({str(path)!r}, {seed})")
    assert {"0", "100000", "100017", "107000", "107017"} <= json.loads(result.stdout).keys()
    assert not result.stderr
