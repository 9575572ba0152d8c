"""Helpers that many tests share."""

import os
import pathlib
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import npujit

ROOT = pathlib.Path(__file__).parents[1]


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def relative_error(got, want):
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def assert_like_numpy(function, *args, rtol=0.0, atol=0.0):
    """The jitted function gives the shapes, dtypes and values that it gives on NumPy arrays."""
    with np.errstate(all="ignore"):
        wanted = npujit.tree.leaves(function(*args))
    results = npujit.tree.leaves(npujit.jit(function)(*args))
    for got, want in zip(map(np.asarray, results), map(np.asarray, wanted), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
        else:
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, atol)


def run_python(code, *, check=True, **environment):
    """Runs `code` in a new process, for what is read once or could crash or hang."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def hub_file(repository, filename):
    """A file from Hugging Face. CI must reach the hub; elsewhere the test skips if it cannot."""
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download(repository, filename)
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"needs {repository} from Hugging Face: {error}")
