import re
import subprocess
import sys

import numpy as np
import pytest

from tests.support import ROOT


def figures(*arguments):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith("those of one device.\n")
    return [float(text) for text in re.findall(r"\d+\.\d+", result.stdout)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tensor_parallel", "data_parallel"])
def test_the_example_agrees_with_one_device_and_with_jax(name):
    path = ROOT / f"examples/{name}.py"
    ours = figures("-m", "npujit", "run", "--jax", path)
    assert len(ours) >= 3
    np.testing.assert_allclose(ours, figures(path, "--peer"), rtol=1e-4)
