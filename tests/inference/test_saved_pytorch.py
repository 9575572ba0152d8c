"""A saved PyTorch program, which opens without torch.

The fixture is `from_torch` of `x * 2 if x.shape[0] % 3 else x`, then Linear(2, 2) with the weights
below, then Softplus, for any number of rows but a multiple of 3.
"""

import pathlib
import zipfile

import numpy as np
import pytest

import npujit
from npujit.errors import ModelError, ShapeError

FIXTURE = pathlib.Path(__file__).with_name("fixtures") / "aten-v2.npum"
WEIGHT, BIAS = np.array([[1, 2], [-3, 0.5]]), np.array([0.25, -1])


def test_the_fixture_computes_what_it_did():
    model = npujit.load(FIXTURE)
    for rows in (1, 5):
        x = np.linspace(-1, 1, 2 * rows, dtype=np.float32).reshape(rows, 2)
        np.testing.assert_allclose(model(x)[0], np.logaddexp(2 * x @ WEIGHT.T + BIAS, 0), atol=1e-6)
    with pytest.raises(ShapeError, match="exported for sizes where"):
        model(np.ones((6, 2), np.float32))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"target":"linear"', '"target":"novel"', "newer npujit"),
        ('{"value":"mul"}', '{"value":"nothing"}', "values that are defined"),
        ('{"value":"mul"}', '{"code":"mul"}', "an argument of an op"),
        ('{"value":"mul"}', '"text"', "do not fit"),
    ],
)
def test_a_damaged_program_is_refused(old, new, cause, tmp_path):
    with zipfile.ZipFile(FIXTURE) as whole, zipfile.ZipFile(tmp_path / "m.npum", "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, whole.read(name).replace(old.encode(), new.encode()))
    with pytest.raises(ModelError, match=cause):
        npujit.load(tmp_path / "m.npum")(np.ones((2, 2), np.float32))
