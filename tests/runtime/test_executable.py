import numpy as np
import pytest

import npujit
from npujit import lax
from npujit.device_context.ascend import op_debug
from npujit.device_context.cpu import op_tuning
from npujit.errors import DeviceError
from npujit.lowering import pipeline
from npujit.lowering.llvm import kernel
from npujit.runtime.native import support
from tests.runtime.helpers import ONES, double
from tests.support import normal


@npujit.jit
def spin(stop):
    return lax.while_loop(lambda n: n != stop, lambda n: (n + 1) % 9, 0)  # the loop


def test_a_timeout_stops_a_loop_that_never_ends():
    assert int(spin(5)) == 5
    op_debug.execute_timeout(op_timeout=1)
    with npujit.Stream():
        queued, later = spin(-1), double(ONES)
    for read in [lambda: spin(-1), queued.block_until_ready]:
        with pytest.raises(TimeoutError, match=r"While_1 .* 1 s(?s:.*)# the loop") as caught:
            read()
        assert caught.value.code == 507014
    assert int(spin(5)) == 5 and np.all(np.asarray(later) == 2)
    assert spin.cache_info().misses == 1


@pytest.mark.slow
def test_a_timeout_stops_one_long_kernel():
    x = np.ones(2**19, np.float32)
    op_debug.execute_timeout(1)
    with pytest.raises(TimeoutError, match="ReduceSum"):
        npujit.jit(lambda x: np.sin(x[:, None] * x).sum(axis=1))(x)


@pytest.mark.parametrize("seconds", [0, 10**30])
def test_no_limit(seconds):
    op_debug.execute_timeout(seconds)
    assert int(spin(8)) == 8


@pytest.fixture
def faulty_code_generator(monkeypatch):
    """Kernels address everything in their first argument 16 elements too far."""
    address = kernel._Emitter._address

    def shifted(self, pointer, index):
        return address(self, pointer, index + 16 if pointer.argument == 0 else index)

    pipeline.clear_caches()
    monkeypatch.setattr(kernel._Emitter, "_address", shifted)
    yield
    pipeline.clear_caches()


def test_checked_kernels_report_a_stray_access(faulty_code_generator):
    op_debug.debug_option(option_value="oom")
    report = r"EZ9999: kernel Exp_1 .* byte \d+ of its buffer 0 \(f32\[64\]\), which has 256 bytes"
    with pytest.raises(DeviceError, match=report):
        npujit.jit(np.exp)(np.ones(64, np.float32))


def test_checked_kernels_give_the_same_results(rng):
    layer = npujit.jit(lambda x, w: npujit.nn.softmax(x @ w)[:, ::-2])
    x, w = normal(rng, 13, 37), normal(rng, 37, 21)
    unchecked = layer(x, w)
    op_debug.debug_option("oom")
    np.testing.assert_array_equal(layer(x, w), unchecked)
    assert layer.cache_info().misses == 2


def test_results_do_not_depend_on_the_thread_count(rng):
    total, x = npujit.jit(lambda x: np.exp(x).sum()), normal(rng, 1000, 1000)
    workers = support.load().workers
    before, results = workers.threads, set()
    for threads in [1, 5, 2, before]:
        op_tuning.threads_num(num=threads)
        assert workers.pool["threads"] == threads
        results.add(float(total(x)))
    assert len(results) == 1


@pytest.mark.parametrize(
    ("setter", "value", "error"),
    [
        *((op_debug.execute_timeout, value, TypeError) for value in [1.5, "1", None]),
        (op_debug.execute_timeout, -1, ValueError),
        (op_debug.debug_option, 1, TypeError),
        (op_debug.debug_option, "dump", ValueError),
        *((op_tuning.threads_num, value, TypeError) for value in [2.0, "2", True, None]),
        *((op_tuning.threads_num, value, ValueError) for value in [0, -1, 10**6]),
    ],
)
def test_bad_settings(setter, value, error):
    with pytest.raises(error) as caught:
        setter(value)
    assert isinstance(caught.value, npujit.errors.NpujitError)
