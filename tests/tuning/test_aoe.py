"""The tuner's effects. Its clock is replaced by one that knows which candidate should win."""

import json
import time
import types

import numpy as np
import pytest
from click.testing import CliRunner

import npujit
from npujit import nn
from npujit.cli import main
from npujit.device_context.ascend import op_tuning
from npujit.dispatch import aoe
from npujit.errors import FileError
from npujit.lowering.kernels.formula import Gemm
from npujit.lowering.program.steps import Launch
from npujit.lowering.tuning import search, timing
from tests.convolutions import ran
from tests.support import normal, run_python

FAVOURITES = {("chunks", 4), ("fuses_epilogues", 0), ("Conv2D_1", "winograd")}


def dense(x, w):
    return nn.relu(x @ w)


@pytest.fixture(autouse=True)
def own_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("NPUJIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("npujit.lowering.knobs.CONVOLUTION_ALGORITHMS", ("gemm", "winograd"))


@pytest.fixture
def samples(monkeypatch):
    taken = []

    def sample(self, grouping):
        choices, steps = self.lowering.choices, self.lowering.records.step_numbers
        chosen = set().union(choices.graph, choices.algorithms.items(), *choices.kernels.values())
        groups = [grouping and grouping(self.lowering, s) for s in steps if isinstance(s, Launch)]
        taken.append(chosen)
        return dict.fromkeys(groups, 1e-3 * 0.5 ** len(chosen & FAVOURITES))

    monkeypatch.setattr(timing.Candidate, "sample", sample)
    return taken


@pytest.fixture
def args(rng):
    return normal(rng, 24, 16), normal(rng, 16, 256)  # four panels of the widest CPU


def chunks(args):
    return npujit.jit(dense).lower(*args).as_text("loops").split("parallel(")[1].split(")")[0]


def test_online_tunes_once_and_later_processes_use_the_result(samples, args):
    assert chunks(args) == "1"
    op_tuning.aoe_tune_mode("online")
    np.testing.assert_allclose(npujit.jit(dense)(*args), dense(*args), atol=1e-5)
    assert chunks(args) == "4"
    searched = len(samples)
    npujit.jit(dense)(*args)
    assert len(samples) == searched
    later = """
        import numpy as np, npujit
        f = npujit.jit(lambda x, w: npujit.nn.relu(x @ w))
        print(f.lower(np.ones((24, 16), "f4"), np.ones((16, 256), "f4")).as_text("loops"))
    """
    assert "parallel(4)" in run_python(later).stdout


def test_job_1_moves_fusion_boundaries(samples, args):
    op_tuning.aoe_tune_mode("online")
    op_tuning.aoe_job_type("1")
    npujit.jit(dense)(*args)
    assert [kernel.template for kernel in npujit.jit(dense).lower(*args).kernels] == ["gemm", "map"]
    assert chunks(args) == "1"


def test_a_search_keeps_what_another_found_meanwhile(samples, args):
    _, graph, inputs, options, *_ = npujit.jit(dense).trace(*args)
    others = ["1"]

    def run(job):
        search.search(graph, options, inputs, job, 30, 0, lambda _: others and run(others.pop()))

    run("2")
    assert [kernel.template for kernel in npujit.jit(dense).lower(*args).kernels] == ["gemm", "map"]


def test_job_2_chooses_convolution_algorithms(monkeypatch, samples, rng):
    monkeypatch.setattr("npujit.lowering.tuning.search._TABLES", {})
    args = normal(rng, 1, 4, 8, 8), normal(rng, 4, 4, 3, 3)
    op_tuning.aoe_tune_mode("online")
    npujit.jit(nn.conv2d)(*args)
    assert ran(npujit.jit(nn.conv2d).lower(*args)) == {"winograd"}


def test_a_fast_candidate_with_a_wrong_result_is_not_kept(monkeypatch, samples, args):
    run = timing.Candidate._run

    def faulty(self, stamps):
        run(self, stamps)
        self.outputs[0][0, 0] += bool(self.lowering.choices.kernels)

    monkeypatch.setattr(timing.Candidate, "_run", faulty)
    op_tuning.aoe_tune_mode("online")
    npujit.jit(dense)(*args)
    assert chunks(args) == "1"


def test_a_kernel_that_wins_alone_is_dropped_if_the_program_does_not(monkeypatch, samples, args):
    by_kernel = timing.Candidate.sample
    monkeypatch.setattr(
        timing.Candidate, "sample", lambda self, by: by_kernel(self, by) if by else {None: 1e-3}
    )
    op_tuning.aoe_tune_mode("online")
    npujit.jit(dense)(*args)
    assert chunks(args) == "1"


def test_offline_leaves_the_work_to_the_command(samples, args):
    op_tuning.aoe_tune_mode("offline")
    npujit.jit(dense)(*args)
    assert not samples
    assert chunks(args) == "1"
    (result,) = json.loads(CliRunner().invoke(main, ["tune", "--json"]).stdout)
    assert result["program"].startswith("dense_")
    assert result["kept"] == ["MatMul_1: chunks=4"]
    assert chunks(args) == "4"
    assert "Nothing is waiting" in CliRunner().invoke(main, ["tune"]).output


def test_a_waiting_program_that_fails_is_kept_and_does_not_stop_the_others(samples, args):
    op_tuning.aoe_tune_mode("offline")
    npujit.jit(lambda x, row: x[row - 100])(args[0], 100)  # generated integers are 0
    npujit.jit(dense)(*args)
    result = CliRunner().invoke(main, ["tune"])
    assert result.exit_code == 1
    assert "out of bounds" in result.stderr
    assert "MatMul_1: chunks=4" in result.stdout
    assert [path.name[:7] for path in aoe.waiting_folder("2").iterdir()] == ["lambda_"]


def test_programs_that_another_command_has_finished_are_skipped(monkeypatch, samples, args):
    op_tuning.aoe_tune_mode("offline")
    npujit.jit(dense)(*args)
    npujit.jit(np.exp)(args[0])
    tune = aoe.tune

    def overtaken(*given):
        for path in aoe.waiting_folder("2").iterdir():
            path.unlink()
        return tune(*given)

    monkeypatch.setattr(aoe, "tune", overtaken)
    result = CliRunner().invoke(main, ["tune", "--json"])
    assert (result.exit_code, len(json.loads(result.stdout))) == (0, 1)


def tune_by_command(folder, args, budget):
    x, w = args
    npujit.export(lambda x: dense(x, w), x).save(folder / "m.npum")
    command = ["tune", "--model", str(folder / "m.npum"), "--budget", str(budget), "--json"]
    (result,) = json.loads(CliRunner().invoke(main, command).stdout)
    return result


def test_the_command_keeps_to_its_budget(monkeypatch, samples, tmp_path, args):
    """On the search's clock, each sample takes a second, and so each candidate takes twelve."""
    monkeypatch.setattr(search, "time", types.SimpleNamespace(perf_counter=lambda: len(samples)))
    short = tune_by_command(tmp_path, args, 5)
    assert (short["candidates"], short["is_complete"]) == (1, False)
    long = tune_by_command(tmp_path, args, 1000)
    assert long["candidates"] > 1
    assert long["is_complete"]


def test_the_real_clock_finds_the_candidate_that_is_faster(monkeypatch, args):
    """The untuned program is held up for thousands of times as long as a call takes."""
    run = timing.Candidate._run

    def held_up(self, stamps):
        run(self, stamps)
        if not self.lowering.choices.graph:
            time.sleep(0.05)

    monkeypatch.setattr(timing.Candidate, "_run", held_up)
    monkeypatch.setattr("npujit.lowering.knobs.GRAPH", {"fuses_epilogues": (0,)})
    _, graph, inputs, options, *_ = npujit.jit(dense).trace(*args)
    outcome = search.search(graph, options, inputs, "1", 1000, 0, lambda _: None)
    assert outcome.kept == ["graph: fuses_epilogues=0"]
    assert outcome.after_ms < 50 <= outcome.before_ms


@pytest.mark.parametrize("cost, kept", [(50, ["MatMul_1: chunks=4"]), (99, []), (200, [])])
def test_each_kernel_is_judged_by_its_own_stamps(monkeypatch, args, cost, kept):
    """With the knob, the first product takes `cost` percent of its time and the second twice."""
    run, clock = timing.Candidate._run, [0.0]

    def stamped(self, stamps):
        run(self, None)
        lowering = self.lowering
        for first, (launch, number) in zip(
            (True, False), lowering.records.step_numbers.items(), strict=True
        ):
            is_tuned = lowering.kernel_key(launch) in lowering.choices.kernels
            milliseconds = (cost if first else 200) if is_tuned else 100
            clock[0] += milliseconds / 1e3
            if stamps:
                stamps.totals[number, 1] += milliseconds * 10**6

    monkeypatch.setattr(timing.Candidate, "_run", stamped)
    monkeypatch.setattr(timing, "time", types.SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(search, "_TABLES", {Gemm: {"chunks": (4,)}})
    traced = npujit.jit(lambda x, w: (dense(x, w), x[:20] @ w)).trace(*args)
    _, graph, inputs, options, *_ = traced
    outcome = search.search(graph, options, inputs, "2", 1000, 0, lambda _: None)
    assert (outcome.candidates, outcome.kept) == (1, kept)
    assert outcome.after_ms == pytest.approx(150 if kept else 200)


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_a_mode_that_cannot_keep_its_work_is_refused(mode, samples, tmp_path, args):
    (tmp_path / "tuning").write_text("not a folder")
    op_tuning.aoe_tune_mode(mode)
    with pytest.raises(FileError, match=r"cannot be saved.*NPUJIT_CACHE_DIR"):
        npujit.jit(dense)(*args)


@pytest.mark.parametrize(
    "setter, value",
    [(op_tuning.aoe_tune_mode, "on"), (op_tuning.aoe_job_type, 1), (op_tuning.aoe_job_type, "3")],
)
def test_bad_settings(setter, value):
    with pytest.raises(ValueError, match="takes"):
        setter(value)
