"""Repeated layers are searched alike, and long loops run in native code."""

import dataclasses

import numpy as np
import pytest

import npujit
from npujit import lax, precision_report
from npujit.analysis.precision import bisection, runs, stepping
from tests.analysis.precision.cases import W, X, error_of, norm, normal


def fp16(function, *args, **kwargs):
    return precision_report(function, *args, policy="force_fp16", **kwargs)


class Needs:
    def __init__(self, needed):
        self.needed, self.trials = needed, 0

    def error(self, kept):
        self.trials += 1
        return float(not self.needed <= kept)

    def focused(self, group, kept):
        return self


def test_the_trials_grow_with_the_kinds_and_hardly_with_the_depth():
    def trials(depth):
        kinds = [[(part, layer) for layer in range(depth)] for part in range(20)]
        experiment = Needs({*kinds[3], *kinds[11][depth // 2 :], kinds[17][-1]})
        assert bisection.fewest(kinds, experiment, 0.5) == experiment.needed
        return experiment.trials

    assert trials(256) < 1.5 * trials(16)


def test_one_item_that_nothing_points_to_is_found_among_its_kind():
    assert bisection.fewest([[*range(40)]], Needs({9}), 0.5) == {9}


def deep(depth, large):
    def function(x):
        for layer in range(depth):
            with npujit.scope(f"layer{layer}"):
                x = norm(x * np.float32(400 if layer in large else 2)) + np.tanh(x @ W) / 8
        return x

    return function


@pytest.mark.slow
def test_only_the_layers_that_overflow_are_blamed_and_kept():
    function = deep(12, large=(3, 8))
    report = fp16(function, X)
    assert {op.name for op in report.culprits} == {"layer3/Pow_1", "layer8/Pow_1"}
    assert {name.partition("/")[0] for name in report.find_fix().kept} == {"layer3", "layer8"}
    assert error_of(function, X, policy=report.fix.policy) <= 1e-2


@pytest.mark.slow
def test_culprits_that_are_not_tried_singly_are_listed_under_one_like_them():
    report = fp16(deep(40, large=range(40)), X)
    named = {name for op in report.culprits for name in (op.name, *op.alike)}
    assert {f"layer{layer}/Pow_1" for layer in range(40)} <= named
    assert {op.op_type for op in report.culprits} == {"Pow"} and len(report.culprits) < 40


def nested(x):
    def step(total, row):
        grown = lax.cond(row[0] > 0, lambda: norm(row * 400), lambda: np.sin(row))
        halved = lax.while_loop(lambda y: np.max(abs(y)) > 2, lambda y: y / 2, grown)
        return total + halved, (halved * row).astype(np.float16)

    return lax.scan(step, np.zeros(32, np.float32), x, reverse=True)


@pytest.mark.slow
def test_a_loop_in_native_code_gives_the_rows_that_stepping_gives(monkeypatch):
    stepped = fp16(nested, X)
    monkeypatch.setattr(runs, "_MOST_PYTHON_STEPS", 0)
    native = fp16(nested, X)
    assert native.verdict == stepped.verdict and native.find_fix().kept == stepped.find_fix().kept
    for found, wanted in zip(native.ops, stepped.ops, strict=True):
        fields = dataclasses.asdict(wanted)
        for name, value in dataclasses.asdict(found).items():
            is_figure = isinstance(value, float)
            assert value == (
                pytest.approx(fields[name], 1e-3, nan_ok=True) if is_figure else fields[name]
            )


def test_a_million_steps_are_not_taken_from_python(monkeypatch):
    def total(x):
        return lax.scan(lambda sum, each: (sum + np.abs(each), None), np.float32(0), x)[0]

    calls, run = [], stepping.Stepper.run
    monkeypatch.setattr(stepping.Stepper, "run", lambda *args: calls.append(1) or run(*args))
    x = normal(10**6, scale=0.01)
    x[900_000] = 7e4
    report = fp16(total, x)
    assert (report.ops[0].overflows, report.ops[0].largest) == (1, 7e4)
    assert report.find_fix().kept == ("Abs_1", "Add_1") and len(calls) < 100


def test_a_long_loop_that_never_ends_in_float16_is_given_up():
    report = fp16(lambda x: lax.while_loop(lambda y: y < 5000, lambda y: y + 1, x), np.float32(0))
    assert "loop does not end" in report.verdict and report.find_fix().ok
