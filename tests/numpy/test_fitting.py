"""`polyfit` against NumPy's, and the gradient of `interp` at the ends of its table."""

import numpy as np
import pytest

import npujit
from npujit import numpy as xp
from tests.linalg.common import assert_close, draw


@pytest.mark.parametrize("options", [{}, {"cov": True}, {"cov": "unscaled"}, {"full": True}])
@pytest.mark.parametrize("columns", [(), (2,)])
def test_polyfit(options, columns, rng):
    x, y, w = np.arange(9), draw(rng, 9, *columns), 1 + rng.random(9)
    assert_close(xp.polyfit(x, y, 2, w=w, **options), np.polyfit(x, y, 2, w=w, **options), 1e4)


def test_numpys_polyfit_takes_traced_values(rng):
    x = np.linspace(0, 1, 5)
    slope = npujit.grad(lambda y: np.polyfit(x, y, 1)[0])(draw(rng, 5))
    assert_close(slope, (x - x.mean()) / x.var() / 5)


def test_both_ends_of_a_table_have_the_slope_of_their_segment():
    slopes = npujit.grad(lambda x: xp.interp(x, [0, 1, 3], [0, 5, 1]).sum())(np.array([0.0, 3, 4]))
    assert slopes.tolist() == [5, -2, 0]
