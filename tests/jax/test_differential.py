"""Runs the same code under JAX and under its stand-in, and compares dtypes and values."""

import concurrent.futures
import os
import pathlib
import pickle
import subprocess
import sys

import numpy as np
import pytest

pytestmark = pytest.mark.slow

SCRIPT = str(pathlib.Path(__file__).with_name("evaluate.py"))
STAND_IN = ["-m", "npujit", "run", "--jax"]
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


def difference(got, want, slack):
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


def test_the_stand_in_agrees_with_jax(tmp_path):
    def results(role, runner):
        line = [sys.executable, *runner, SCRIPT, str(tmp_path / role), role]
        subprocess.run(line, check=True, timeout=1200, env=os.environ | QUICK_XLA)
        return pickle.loads((tmp_path / role).read_bytes())

    with concurrent.futures.ThreadPoolExecutor() as pool:
        reference, got = pool.map(results, ["reference", "stand-in"], [[], STAND_IN])
    want = {case: result for (_, case), result in reference.items()}
    assert {case for _, case in got} == want.keys()
    problems = []
    for (label, case), result in got.items():
        slack = 10 if label == "program" else 1  # Many steps add up their roundings.
        if problem := difference(result, want[case], slack):
            problems.append(f"{label} {case}: {problem}")
    assert not problems, "\n".join(problems)
