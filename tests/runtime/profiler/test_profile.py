import collections
import contextlib
import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import npujit
from npujit import lax, mstx, nn
from npujit.errors import NpujitError, NpujitWarning
from npujit.runtime.profiler import recording
from tests.runtime.helpers import ONES, double, events, pick, rows
from tests.support import normal, run_python


def layer(x, w):
    return nn.softmax(np.tanh(x @ w) @ w.T)


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    """One call in the calling thread, and one on each of two streams of another device."""
    directory, jitted = tmp_path_factory.mktemp("profile"), npujit.jit(layer)
    x, w = np.ones((32, 48), np.float32), np.ones((48, 64), np.float32)
    with npujit.profile(directory) as profile, npujit.precision(matmul_allow_hf32=True):
        jitted(x, w)
        for stream in [npujit.Stream(2), npujit.Stream(2)]:
            with stream:
                first = mstx.range_start("first", stream)
                jitted(x, w)
                second = mstx.range_start("second", stream)
                mstx.range_end(first)
                mstx.range_end(second)
    return profile


def slices(trace):
    return [event for event in trace if event["ph"] == "X"]


def metadata(trace, name, field):
    return {e["pid"]: e["args"][field] for e in trace if e["ph"] == "M" and e["name"] == name}


def test_each_device_and_stream_has_a_lane(profiled):
    trace = events(profiled.directory)
    names = metadata(trace, "process_name", "name")
    labels = metadata(trace, "process_labels", "labels")
    lanes = {(e["pid"], e["tid"]) for e in slices(trace) if "Task Type" in e["args"]}
    assert sorted(labels[pid] for pid, _ in lanes) == ["NPU 0", "NPU 2", "NPU 2"]
    assert {names[pid] for pid, _ in lanes} == {"Ascend Hardware"}
    host = collections.Counter(e["cat"] for e in slices(trace) if names[e["pid"]] == "Python")
    assert host == {"cpu_op": 3, "compile": 1, "copy": 4}


def test_an_arrow_leads_from_a_call_to_each_kernel(profiled):
    trace = events(profiled.directory)
    at = {(e["pid"], e["tid"], e["ts"]): e for e in slices(trace)}
    ends = {(e["id"], e["ph"]): at[e["pid"], e["tid"], e["ts"]] for e in trace if "id" in e}
    kernels = [e for e in slices(trace) if "Task Type" in e["args"]]
    arrows = [e["id"] for e in trace if e["ph"] == "s" and e["cat"] == "async_npu"]
    assert [ends[arrow, "f"] for arrow in arrows] == kernels
    assert {ends[arrow, "s"]["name"] for arrow in arrows} == {"layer"}
    assert sum(e["ph"] == "f" and e["cat"] == "MsTx" for e in trace) == 4


def test_no_two_slices_of_a_track_partly_overlap(profiled):
    tracks = collections.defaultdict(list)
    for event in slices(events(profiled.directory)):
        start = int(event["ts"].replace(".", ""))
        tracks[event["pid"], event["tid"]].append((start, start + round(event["dur"] * 1000)))
    for spans in tracks.values():
        assert not any(a < c < b < d for (a, b), (c, d) in itertools.permutations(spans, 2))


def test_kernel_details(profiled):
    kernels = rows(profiled.directory, "kernel_details.csv")
    product = kernels[0]
    assert (product["Type"], product["Accelerator Core"]) == ("MatMul", "AI_CORE")
    assert (product["Output Shapes"], product["Output Data Types"]) == ('"32,64"', "FLOAT")
    assert {"MatMul_1", "Tanh_1"} <= set(product["Source Ops"].split(";"))
    assert {(k["Type"], k["HF32 Eligible"]) for k in kernels} >= {
        ("MatMul", "YES"),
        ("SoftmaxV2", "NO"),
    }
    statistics = rows(profiled.directory, "op_statistic.csv")
    assert sum(int(row["Count"]) for row in statistics) == len(kernels)
    total = sum(float(row["Total Time(us)"]) for row in statistics)
    assert total == pytest.approx(sum(float(row["Duration(us)"]) for row in kernels))


def test_summary(profiled):
    assert all(text in profiled.summary() for text in ["MatMul_1", "second", "not the chip's"])
    assert "more" in profiled.summary(limit=1)


def test_names_stay_text(tmp_path):
    awkward = 'a,"b"\r\n[bold]\u4e2d'

    def named(x):
        with npujit.scope("=cmd()"):
            return -x

    with npujit.profile(tmp_path) as profile:
        npujit.jit(named)(ONES)
        for message in [awkward, "\t=1+1", "lone \ud800"]:
            mstx.mark(message)
    (kernel,) = rows(tmp_path, "kernel_details.csv")
    assert kernel["Name"] == kernel["Source Ops"] == "'=cmd()/Neg_1"
    written = [row["message"] for row in rows(tmp_path, "msprof_tx.csv")]
    assert written == [awkward, "'\t=1+1", "lone \\ud800"]
    assert {awkward, "=cmd()/Neg_1"} <= {event["name"] for event in events(tmp_path)}
    assert "[bold]" in profile.summary()


def test_past_its_end_a_profile_keeps_totals(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "MOST_LAUNCHES", 25)
    powers = npujit.jit(lambda x: lax.fori_loop(0, 1000, lambda _, y: y @ x, x))
    with pytest.warns(NpujitWarning, match="full"), npujit.profile(tmp_path):
        for _ in range(3):
            powers(np.eye(16, dtype=np.float32))
    assert 0 < len(rows(tmp_path, "kernel_details.csv")) <= 25
    counts = {row["OP Type"]: row["Count"] for row in rows(tmp_path, "op_statistic.csv")}
    assert counts["MatMul"] == "3000"


def test_a_flood_of_marks_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "MOST_RANGES", 3)
    with pytest.warns(NpujitWarning, match="full"), npujit.profile(tmp_path) as profile:
        for number in range(9):
            with mstx.annotate(f"step {number}"):
                mstx.mark("inside")
    assert "filled up" in profile.summary()
    assert [row["message"] for row in rows(tmp_path, "msprof_tx.csv")] == [
        *("step 0", "inside", "step 1")
    ]


def test_a_profile_may_end_while_another_thread_benchmarks(tmp_path):
    benchmark = contextlib.ExitStack()
    with benchmark, npujit.profile(tmp_path) as profile:
        double(ONES)
        assert repr(profile) == f"<profile in {tmp_path}, unfinished>"
        benchmark.enter_context(recording.diverted_to(None))
    assert len(rows(tmp_path, "kernel_details.csv")) == 1 and recording.current is None
    assert repr(profile).endswith(", kernel runs: 1>")


def test_a_failed_block_is_still_written(tmp_path):
    with pytest.raises(IndexError), npujit.profile(tmp_path):
        double(ONES)
        pick(ONES, np.array([9]))
    assert rows(tmp_path, "kernel_details.csv")[0]["Type"] == "Mul"


def test_an_empty_profile_replaces_an_older_one(tmp_path):
    with npujit.profile(tmp_path):
        double(ONES)
    with npujit.profile(str(tmp_path)):
        pass
    assert slices(events(tmp_path)) == rows(tmp_path, "kernel_details.csv") == []


def test_misuse(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="cannot be written"), npujit.profile(tmp_path / "file"):
        pytest.fail("the block must not run")
    with pytest.raises(ValueError, match="not both"):
        npujit.profile(tmp_path, domains=["a"], exclude_domains=["b"])
    with npujit.profile(tmp_path) as profile:
        with pytest.raises(NpujitError, match="already open"), npujit.profile(tmp_path):
            pass
        with pytest.raises(NpujitError, match="not finished"):
            profile.summary()


def test_remapped_devices_show_both_numbers(tmp_path):
    code = f"""
        import npujit
        with npujit.profile({str(tmp_path)!r}):
            npujit.jit(abs, device=1)(-1.0)
    """
    run_python(code, ASCEND_RT_VISIBLE_DEVICES="4,6")
    assert rows(tmp_path, "kernel_details.csv")[0]["Device_id"] == "6"
    assert "ascend:1 (id 6)" in [e["args"].get("Device") for e in slices(events(tmp_path))]


@pytest.fixture(scope="module")
def msprof_analyze(tmp_path_factory):
    """Huawei's tool, in an environment of its own."""
    if path := os.environ.get("MSPROF_ANALYZE"):
        return path
    tmp_path = tmp_path_factory.mktemp("msprof")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    pip = [tmp_path / "venv/bin/pip", "install", "-q", "--no-compile", "msprof-analyze==26.2.0"]
    installation = subprocess.run(pip, capture_output=True, text=True)
    if installation.returncode and not os.environ.get("CI"):
        pytest.skip(f"needs msprof-analyze from PyPI: {installation.stderr[-300:]}")
    assert installation.returncode == 0, installation.stderr
    return tmp_path / "venv/bin/msprof-analyze"


@pytest.mark.slow
def test_msprof_analyze_compares_the_times_that_were_recorded(tmp_path, rng, msprof_analyze):
    import openpyxl

    def model(x, w, rounds):
        y = x
        for _ in range(rounds):
            y = np.sin(y)
        return y, w @ w

    jitted = npujit.jit(model, static_argnames="rounds")
    x, w = normal(rng, 512, 512), normal(rng, 256, 256)
    for name, rounds in [("base", 1), ("slow", 200)]:
        jitted(x, w, rounds)
        with npujit.profile(tmp_path / name), npujit.Stream() as stream:
            for _ in range(20):
                with mstx.annotate("step", stream):
                    jitted(x, w, rounds)
    command = [msprof_analyze, "compare", "-d", "slow", "-bp", "base", "-o", "report"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "[ERROR]" not in log.stdout + log.stderr

    (path,) = (tmp_path / "report").glob("performance_comparison_result_*.xlsx")
    workbook = openpyxl.load_workbook(path)
    assert {"OverallMetrics", "OperatorCompare", "KernelCompare"} <= set(workbook.sheetnames)
    table = [*workbook["KernelCompare"].values]
    header = next(row for row in table if "Diff Total Ratio" in row)
    kind, ratio = header.index("Kernel"), header.index("Diff Total Ratio")
    ratios = {row[kind]: row[ratio] for row in table[table.index(header) + 1 :]}

    def total(name, op_type):
        kernels = rows(tmp_path / name, "kernel_details.csv")
        return sum(float(row["Duration(us)"]) for row in kernels if row["Type"] == op_type)

    recorded = {each: total("slow", each) / total("base", each) for each in ["MatMul", "Sin"]}
    assert ratios == pytest.approx(recorded, rel=1e-3, abs=1e-3)


@pytest.mark.slow
def test_msprof_analyze_reads_the_ranks_of_a_cluster(tmp_path, rng, msprof_analyze):
    def body(x):
        return npujit.lax.all_gather(npujit.lax.psum(np.sin(x), "b"), "a")

    mesh, spec = npujit.make_mesh((2, 2), ("a", "b")), npujit.P("a", "b")
    with npujit.profile(tmp_path / "prof"):
        npujit.shard_map(body, mesh, spec, spec)(normal(rng, 512, 512))
    command = [msprof_analyze, "cluster", "-d", "prof", "-o", "report"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "[ERROR]" not in log.stdout + log.stderr

    output = tmp_path / "report/cluster_analysis_output"
    groups = json.loads((output / "communication_group.json").read_text())["collective"]
    assert sorted(map(sorted, groups)) == [[0, 1], [0, 2], [1, 3], [2, 3]]
    assert len((output / "cluster_step_trace_time.csv").read_text().splitlines()) >= 5
    assert '"2-3"' in (output / "cluster_communication_matrix.json").read_text()
    assert "hcom_allGather" in (output / "cluster_communication.json").read_text()
