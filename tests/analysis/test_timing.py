import time

import numpy as np
import pytest

import npujit
from npujit.analysis import timing
from tests.runtime.helpers import ONES, double, rows


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(timing, "_STEADY", (5, 20, 0.01))


def test_compile_time_stands_apart():
    def product(x):
        time.sleep(0.2)  # while tracing
        return npujit.nn.softmax(x @ x)

    result = npujit.benchmark(product, np.ones((64, 64), np.float32))
    assert result.compile_ms >= 200 > result.min_ms
    assert result.min_ms <= result.median_ms <= result.p99_ms
    assert result.gflops * result.median_ms * 1e6 >= 2 * 64**3
    assert {kernel.name for kernel in result.kernels} == {"MatMul_1", "Softmax_1"}
    assert all(text in str(result) for text in ["product", "MatMul_1", "GFLOP/s", "GB/s"])


def test_it_waits_for_a_stream_and_takes_a_compiled_function():
    with npujit.Stream() as stream:
        result = npujit.benchmark(double.lower(ONES).compile(), ONES)
        assert stream.query()
    assert result.compile_ms > 0 and len(result.kernels) == 1


def test_an_open_profile_goes_on_afterwards(tmp_path):
    with npujit.profile(tmp_path):
        npujit.benchmark(double, x=ONES)
        double(ONES)
    assert len(rows(tmp_path, "kernel_details.csv")) == 1


def test_there_must_be_a_program():
    with npujit.disable_jit(), pytest.raises(npujit.errors.NpujitError, match="disable_jit"):
        npujit.benchmark(double, ONES)
