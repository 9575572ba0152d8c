import collections

import numpy as np
import onnx
import pytest

import npujit
from tests.c_api import helpers
from tests.inference import samples
from tests.runtime.helpers import rows
from tests.support import ROOT, normal

RECIPE = """
atc --model=m.onnx --framework=5 --output=m --soc_version=Ascend910B3 >&2
cmake -S "$0" -B build -DCMAKE_CXX_FLAGS=-Werror >&2
cmake --build build >&2
msprof --msproftx=on --output=prof build/classify m.om samples.bin scores.bin
"""


@pytest.mark.slow
def test_the_cpp_example_gives_pythons_outputs_on_two_devices(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    onnx.save(samples.onnx_dense(1), "m.onnx")
    x = normal(rng, 7, 4)
    x.tofile("samples.bin")
    example = ROOT / "examples/acl_cpp"
    result = helpers.npujit("run", "bash", "-ec", RECIPE, example, ASCEND_RT_VISIBLE_DEVICES="2,5")

    model = npujit.load("m.om")
    expected = np.concatenate([model(row[None])[0] for row in x])
    np.testing.assert_array_equal(np.fromfile("scores.bin", np.float32), expected.ravel())
    np.testing.assert_allclose(expected, samples.dense(x), atol=1e-2)
    classes = [f"sample {n}: class {best}" for n, best in enumerate(expected.argmax(1))]
    assert result.stdout.splitlines() == classes

    ranges = rows(tmp_path / "prof", "msprof_tx.csv")
    assert collections.Counter((r["message"], r["domain"], r["Device_id"]) for r in ranges) == {
        ("load", "default", "N/A"): 2,
        ("execute", "inference", "2"): 4,
        ("execute", "inference", "5"): 3,
    }
