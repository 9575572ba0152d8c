import numpy as np
import pytest

from tests.support import assert_like_numpy


@pytest.mark.parametrize("length", [33, 1001])  # merged, and sorted byte by byte
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "u8", "f2", "f4", "f8"])
def test_any_bits_sort_as_in_numpy(rng, dtype, length):
    """Random bits, drawn from few enough values that there are ties. Floats include NaN."""
    values = np.frombuffer(rng.bytes(400 * np.dtype(dtype).itemsize), dtype.replace("?", "u1"))
    values = values > 99 if dtype == "?" else np.append(values, np.array([0.0, -0.0], dtype))
    assert_like_numpy(lambda x: np.argsort(x, kind="stable"), rng.choice(values, (3, length)))
