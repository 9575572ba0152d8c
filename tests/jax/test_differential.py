"""Runs the same code under JAX and under its stand-in, and compares dtypes and values."""

import os
import pathlib
import pickle
import subprocess
import sys

import numpy as np
import pytest

pytestmark = pytest.mark.slow

SCRIPT = str(pathlib.Path(__file__).with_name("evaluate.py"))
# XLA's optimiser would take most of the time, and changes no result by more than a rounding.
QUICK_XLA = {
    "JAX_PLATFORMS": "cpu",
    "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false",
}
TOLERANCES = {
    "float64": 1e-11,
    "float32": 3e-5,
    "complex64": 3e-5,
    "float16": 2e-3,
    "bfloat16": 2e-2,
}


def results(runner, group, folder):
    output = folder / "results.pickle"
    line = [sys.executable, *runner, SCRIPT, str(output), group]
    subprocess.run(line, check=True, timeout=1200, env=os.environ | QUICK_XLA)
    return pickle.loads(output.read_bytes())


def difference(got, want, slack=1):
    """Returns what is wrong with one case, or None."""
    if isinstance(got, str) or isinstance(want, str):
        return f"JAX raised {want}" if isinstance(want, str) else got
    types = [[(x.dtype.name, x.shape, is_weak) for x, is_weak in each] for each in (got, want)]
    if types[0] != types[1]:
        return f"{types[0]} is not {types[1]}"
    for (ours, _), (theirs, _) in zip(got, want, strict=True):
        tolerance = slack * TOLERANCES.get(theirs.dtype.name, 0)
        ours, theirs = (x.astype(complex) if tolerance else x for x in (ours, theirs))
        if not np.allclose(ours, theirs, tolerance, tolerance / 3, equal_nan=True):
            return f"{np.real_if_close(ours)} is not {np.real_if_close(theirs)}"
    return None


def assert_agree(got, want, slack=1):
    assert got.keys() == want.keys()
    found = {name: difference(got[name], want[name], slack) for name in want}
    assert not [f"{name}: {text}" for name, text in found.items() if text]


def test_expressions_agree_eagerly_and_jitted(tmp_path):
    want = results([], "jitted", tmp_path)
    for group in ("eager", "jitted"):
        assert_agree(results(["-m", "npujit", "run", "--jax"], group, tmp_path), want)


@pytest.mark.parametrize("group", ["programs", "libraries"])
def test_programs_agree(group, tmp_path):
    """Their many steps add up roundings, and so they get more slack."""
    got = results(["-m", "npujit", "run", "--jax"], group, tmp_path)
    assert_agree(got, results([], group, tmp_path), slack=10)
