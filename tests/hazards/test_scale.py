"""Arrays, graphs and numbers of compiles that are larger than other tests use."""

import functools
import subprocess
import sys

import numpy as np
import pytest

import npujit
from tests.support import ROOT, run_python


@pytest.mark.slow
def test_thousands_of_operands_and_results():
    rows = list(np.arange(1100 * 3, dtype=np.float32).reshape(-1, 3))  # ctypes passes 1,024
    stacked, doubled = npujit.jit(lambda rows: (np.stack(rows * 6), [2 * r for r in rows]))(rows)
    np.testing.assert_array_equal(stacked, np.stack(rows * 6))
    np.testing.assert_array_equal(np.stack([*map(np.asarray, doubled)]), 2 * np.stack(rows))


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x * x - x,
        lambda x: np.roll(x, 1) + np.roll(x, -1),
        lambda x: x[1:] - x[:-1],
        lambda x: x + x[::-1] - x.max(),
    ],
    ids=["reuse", "roll", "stencil", "reduction"],
)
def test_code_grows_no_faster_than_an_unrolled_loop(step):
    def code_size(steps):
        unrolled = npujit.jit(lambda x: functools.reduce(lambda x, _: step(x), range(steps), x))
        return len(unrolled.lower(np.ones(256, np.float32)).as_text("loops"))

    assert code_size(48) < 3 * code_size(24)


@pytest.mark.slow
def test_a_graph_far_deeper_than_pythons_stack_compiles_prints_and_saves(tmp_path):
    def deep(x):
        table = npujit.numpy.asarray(np.arange(2000.0))
        for _ in range(700):  # one chain of values, and one of constants
            x, table = -(x[::-1] + 1), 1 - table[::-1]
        return x * table

    x, gradient = np.arange(2000.0) + 1, npujit.jit(npujit.grad(lambda x: deep(x) @ x))
    lowered = gradient.lower(x)
    assert len(lowered.graph) > 1000 and lowered.as_text("traced") and lowered.as_text("fused")
    np.testing.assert_array_equal(lowered.compile()(x), 2 * x * (x - 1))
    npujit.export(deep, x).save(tmp_path / "deep")
    np.testing.assert_array_equal(npujit.load(tmp_path / "deep")(x)[0], x * (x - 1))


def test_a_large_captured_array_is_not_written_into_the_code():
    table = np.arange(2**23, dtype=np.int32)
    look_up = npujit.jit(lambda index: (npujit.numpy.asarray(table) * 3)[index])
    assert len(look_up.lower(5).as_text("llvm")) < 20_000
    assert int(look_up(2**23 - 1)) == 3 * (2**23 - 1)


@pytest.mark.slow
def test_more_elements_than_32_bits_count():
    run_python("""
        import numpy as np, npujit
        size, far = 2**31 + 2**16, 2**31 + 5
        x = np.zeros(size, np.int8)  # untouched pages take no memory
        x[3], x[far] = 1, 7

        def summary(x, index):
            table = x.reshape(-1, 2**16)
            return x.sum(), x.argmax(), x[index], x[::-1][size - 1 - far], table.max(axis=1)[-1]

        assert [*map(int, npujit.jit(summary)(x, np.int64(far)))] == [8, far, 7, 7, 7]
        y = np.asarray(npujit.jit(lambda x, index: (x + 1).at[index].add(2))(x, np.int64(far)))
        assert (y[3], y[far], y[-1], np.count_nonzero(y)) == (2, 10, 1, size)
    """)


@pytest.mark.slow
def test_five_thousand_discarded_functions_leave_little_behind(monkeypatch, tmp_path):
    monkeypatch.setenv("NPUJIT_CACHE_DIR", str(tmp_path))
    code = """if True:
        import numpy as np, npujit
        from tools.soak import Usage

        def usage_after(numbers):
            for number in numbers:
                function = npujit.jit(lambda x: x + number)
                assert int(function(np.int32(1))) == number + 1 and function.cache_info().compiles
            return Usage.now()

        before, after = usage_after(range(1000, 1020)), usage_after(range(2000, 7000))
        assert after.megabytes < before.megabytes + 100 and after.mappings < before.mappings + 50
    """
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, timeout=600)


@pytest.mark.slow
def test_a_short_soak():
    subprocess.run([sys.executable, "-m", "tools.soak", "--seconds", "20"], cwd=ROOT, check=True)
