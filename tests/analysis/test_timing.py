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


def test_policies_are_timed_side_by_side_and_win_over_the_functions_own():
    def exp(x):
        return np.exp(x)

    def traffic(result):
        return sum(each.kernel.flops for each in result.kernels)

    own = npujit.jit(exp, policy="force_fp16")
    policies = ["origin", npujit.Policy("force_fp16", overflow="saturate")]
    exact, saturating = results = npujit.benchmark(own, ONES, policy=policies)
    assert traffic(exact) == traffic(npujit.benchmark(exp, ONES)) < traffic(saturating)
    labels = [line.split("  ")[0] for line in str(results).splitlines()[3:5]]
    assert labels == ["origin", "force_fp16, overflow=saturate"]


def test_an_input_that_is_called_policy_still_gets_its_value():
    assert npujit.benchmark(lambda policy: policy + 1, policy=ONES).calls
