import collections
import os
import pathlib
import signal
import subprocess
import sys

import pytest

from tests.c_api.helpers import npujit, run, variables
from tests.cli import helpers as cli
from tests.runtime.helpers import events, rows

FAMILY = """
import multiprocessing, os, subprocess, sys
import mstx, npujit

def work(name):
    with npujit.Stream(0) as stream, mstx.annotate(name, stream=stream):
        npujit.jit(abs)(-1.0)
    stream.synchronize()

if __name__ == "__main__" and len(sys.argv) > 1:
    with npujit.profile("inner"):
        work(sys.argv[1])
elif __name__ == "__main__":
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:  # It kills its worker.
            pool.map(work, [method])
    visible = os.environ | {"ASCEND_RT_VISIBLE_DEVICES": "6"}
    subprocess.run(["python", __file__, "subprocess"], env=visible, check=True)
    work("parent")
    mstx.range_start("endless")
"""
LONG = """
import os, npujit
from npujit.runtime.profiler import recording
recording.MOST_LAUNCHES = 3
f = npujit.jit(abs)
for _ in range(10):
    f(-1.0)
os._exit(0)
"""


def messages(folder):
    return [row["message"] for row in rows(folder, "msprof_tx.csv")]


def test_marks_ranges_and_domains_from_c(scenarios, tmp_path):
    line = f"msprof --msproftx=on --output=prof {scenarios} ranges"
    result = npujit("run", "sh", "-c", line, ASCEND_RT_VISIBLE_DEVICES="4,5")
    assert result.stdout == "1 1\n" and "is not a domain" in result.stderr
    columns = ("message", "domain", "event_type", "Device_id")
    found = rows(tmp_path / "prof", "msprof_tx.csv")
    assert [tuple(row[column] for column in columns) for row in found] == [
        ("host", "default", "start/end", "N/A"),
        ("dévice", "own", "start/end", "4"),
        ("own mark", "own", "marker", "N/A"),
        ("mark", "default", "marker", "4"),
    ]
    assert [row["Device End_time(us)"] == "N/A" for row in found] == [True, False, True, False]
    assert run(scenarios, "ranges").stdout == "0 0\n"


def test_a_range_on_an_idle_stream_holds_the_kernel_of_a_blocking_run(scenarios, tmp_path):
    npujit("msprof", "--msproftx=on", scenarios, "blocking_ranges")
    ranges, kernels = rows(tmp_path, "msprof_tx.csv"), rows(tmp_path, "kernel_details.csv")
    starts = [float(kernel["Start Time(us)"]) for kernel in kernels]
    assert len(ranges) == 5 <= len(starts)
    for marked in ranges:
        first, last = (float(marked[f"Device {end}_time(us)"]) for end in ("Start", "End"))
        assert sum(first <= start <= last for start in starts) == len(starts) / 5


@pytest.mark.parametrize(
    ("flags", "ids", "kept"),
    [
        ("--msproftx=on --mstx-domain-include=default,other", "1 0\n", ["host", "mark"]),
        ("--msproftx on --mstx-domain-exclude=default", "0 1\n", ["dévice", "own mark"]),
        ("", "0 0\n", []),
    ],
)
def test_filters(scenarios, tmp_path, flags, ids, kept):
    result = npujit("msprof", *flags.split(), f"--application='{scenarios}' ranges")
    assert (result.stdout, messages(tmp_path)) == (ids, kept)
    assert ("The profile is empty" in result.stderr) == (not kept)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "Name the program"),
        ("--application=true true", "Name the program"),
        ("--application='true", "cannot be split"),
        ("--aic-metrics=Memory true", "--aic-metrics is not emulated"),
        ("--mstx-domain-include=a true", "--msproftx=on"),
        ("--msproftx=on --mstx-domain-include=a --mstx-domain-exclude=b true", "at most one"),
        ("./absent", "neither a file nor a program"),
    ],
)
def test_bad_flags_are_messages(monkeypatch, line, words):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    assert words in cli.run(f"msprof {line}", status=2)
    assert not pathlib.Path("ASCEND_PROFILER_OUTPUT").exists()


@pytest.mark.slow
def test_child_processes_are_in_the_profile(tmp_path):
    pathlib.Path("family.py").write_text(FAMILY)
    result = npujit("run", "--profile", "prof", "family.py")
    assert "never ended" in result.stderr and "endless" in result.stderr
    found = rows(tmp_path / "prof", "msprof_tx.csv")
    devices = [(row["message"], row["Device_id"]) for row in found]
    assert devices == [("fork", "0"), ("spawn", "0"), ("subprocess", "6"), ("parent", "0")]
    assert len({row["pid"] for row in found}) == 4
    assert messages(tmp_path / "inner") == ["subprocess"]
    totals = rows(tmp_path / "prof", "op_statistic.csv")
    assert sorted((row["Device_id"], row["Count"]) for row in totals) == [("0", "3"), ("6", "1")]
    calls = [each for each in events(tmp_path / "prof") if each.get("cat") == "cpu_op"]
    assert collections.Counter(str(call["pid"]) for call in calls) == {r["pid"]: 1 for r in found}
    assert all(call["dur"] > 0 for call in calls)


def test_a_full_child_still_counts_every_kernel(tmp_path):
    pathlib.Path("long.py").write_text(LONG)
    assert "The profile is full" in npujit("msprof", "long.py").stderr
    assert len(rows(tmp_path, "kernel_details.csv")) == 3
    assert [row["Count"] for row in rows(tmp_path, "op_statistic.csv")] == ["10"]


def test_a_signal_goes_on_to_the_program(tmp_path):
    script = "trap 'exit 3' TERM; echo ready; for i in $(seq 3000); do sleep 0.05; done"
    command = [sys.executable, "-m", "npujit", "msprof", "sh", "-c", script]
    with subprocess.Popen(command, env=variables(), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait(300) == 3
    assert (tmp_path / "ASCEND_PROFILER_OUTPUT/trace_view.json").is_file()
