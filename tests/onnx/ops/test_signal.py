import numpy as np
import pytest

from npujit.onnx import backend
from tests.onnx.models import one_node
from tests.support import normal, relative_error


@pytest.mark.parametrize("length", [31, 1031, 48_000])  # short, prime, and folded
def test_a_real_signal_there_and_back(rng, length):
    x = normal(rng, 2, length - 3, 1)
    (spectrum,) = backend.run_model(*one_node("DFT", 20, x, length, onesided=1))
    want = np.fft.rfft(x.astype(float), length, 1)
    assert relative_error(spectrum, np.concatenate([want.real, want.imag], -1)) < 1e-5
    (back,) = backend.run_model(*one_node("DFT", 20, spectrum, length, onesided=1, inverse=1))
    assert relative_error(back, np.pad(x, [(0, 0), (0, 3), (0, 0)])) < 1e-5
