"""Each `jit` here is new, so whatever it does not lower comes from the disk."""

import pathlib
import shutil
import subprocess
import sys

import numpy as np
import pytest

import npujit
from npujit.errors import ArgumentError, NpujitWarning
from npujit.lowering import cpus
from npujit.lowering.knobs import Knobs
from npujit.lowering.tuning_cache import Entry, TuningCache
from npujit.runtime.cache import store
from tests.support import ROOT, normal, run_python

A, B = np.float32([[1, 2], [3, 4]]), np.float32([[0, 12], [5, 1]])


def run(function, *args, **options):
    return np.asarray(npujit.jit(function, **options)(*args))


def test_a_second_jit_of_one_function_lowers_nothing(lowerings, rng):
    x, w = normal(rng, 3, 64), normal(rng, 64, 64)
    first, second = (run(lambda x: np.tanh(x @ w), x) for _ in range(2))
    assert len(lowerings) == 1
    np.testing.assert_array_equal(first, second)


# Both forms of each stand on one line, so that the graphs differ in nothing else.
@pytest.mark.parametrize(
    "make",
    [
        lambda other: lambda a, b: np.matmul(*((b, a) if other else (a, b))),
        lambda other: lambda a, b: np.subtract(*((b, a) if other else (a, b))),
        lambda other: lambda a, b: a.sum(axis=int(other)),
        lambda other: lambda a, b: (a + b, a - b)[:: -1 if other else 1],
        lambda other: lambda a, b: np.copysign(a, -0.0 if other else 0.0),
        lambda other: lambda a, b: (np.maximum if other else np.minimum)(a, b),
        lambda other: lambda a, b: a[:: -1 if other else 1],
        lambda other: (
            lambda a, b: a[0, 0] * np.arange(5000, dtype=np.float32).clip(0, 4998 + other)
        ),
        lambda other: lambda a, b: npujit.lax.fori_loop(0, 2, lambda _, x: x * (2 + other), a),
    ],
)
def test_graphs_that_differ_in_one_thing_get_their_own_programs(make):
    for other in (False, True):
        np.testing.assert_array_equal(run(make(other), A, B), np.asarray(make(other)(A, B)))


def test_op_names_and_precision_blocks_are_part_of_the_key():
    def exp_in(scope, mode):
        def function(x):
            with npujit.scope(scope), npujit.precision(mode):
                return np.exp(x)

        return function

    assert np.isinf(run(exp_in("a", "force_fp16"), B)).any()
    assert np.isfinite(run(exp_in("a", "must_keep_origin_dtype"), B)).all()
    policy = npujit.Policy("force_fp16", keep_dtype=["a/Exp_1"])
    assert np.isfinite(run(exp_in("a", None), B, policy=policy)).all()
    with pytest.raises(ArgumentError, match="a/Exp_1"):
        run(exp_in("b", None), B, policy=policy)


def test_the_policy_the_chip_and_the_cpu_are_part_of_the_key(lowerings, monkeypatch):
    monkeypatch.delenv("NPUJIT_CPU", raising=False)
    assert run(np.exp, B).max() > 1e5
    assert run(np.exp, B, policy="force_fp16").max() == np.inf
    monkeypatch.setenv("NPUJIT_SOC", "Ascend310P3")
    assert run(np.exp, B, policy="force_fp16").max() == 65504
    monkeypatch.setenv("NPUJIT_CPU", cpus.selected().family.names[0])
    run(np.exp, B, policy="force_fp16")
    assert len(lowerings) == 4


def test_only_a_tuning_entry_that_the_program_uses_makes_it_stale(lowerings, rng):
    x = normal(rng, 256, 256)
    run(np.matmul, x, x)
    tuning_cache = TuningCache(store.root() / "tuning", cpus.selected())
    tuning_cache.write("another_kernel", Entry(Knobs([("chunks", 4)])))
    run(np.matmul, x, x)
    assert len(lowerings) == 1
    for callee in npujit.jit(np.matmul).lower(x, x)._lowering.symbols():
        tuning_cache.write(callee.symbol, Entry(Knobs([("chunks", 4)])))
    run(np.matmul, x, x)
    assert len(lowerings) == 2


def test_warnings_are_given_again_on_a_hit(lowerings):
    def convolve(x):
        return npujit.nn.conv2d(x, x, stride=2)

    for _ in range(2):
        npujit.device_context.gpu.op_tuning.conv_fprop_algo("winograd")
        with pytest.warns(NpujitWarning, match="winograd"):
            run(convolve, np.ones((1, 1, 5, 5), np.float32), device="gpu")
    assert len(lowerings) == 1


def test_a_warning_that_an_earlier_program_gave_is_in_a_later_ones_record_too(lowerings):
    def convolve(x):
        return npujit.nn.conv2d(x, x, stride=2) + npujit.nn.conv2d(x, -x, stride=2)

    npujit.device_context.gpu.op_tuning.conv_fprop_algo("winograd")
    with pytest.warns(NpujitWarning, match="winograd"):
        run(convolve, np.ones((1, 1, 5, 5), np.float32), device="gpu")
    run(convolve, np.ones((1, 1, 6, 6), np.float32), device="gpu")
    npujit.device_context.gpu.op_tuning.conv_fprop_algo("winograd")
    with pytest.warns(NpujitWarning, match="winograd") as caught:
        run(convolve, np.ones((1, 1, 6, 6), np.float32), device="gpu")
    assert len(caught) == 1
    assert len(lowerings) == 2


def test_an_error_on_a_hit_names_the_line():
    for _ in range(2):
        with pytest.raises(IndexError, match=r"test_functions.py.*x\[i\]"):
            run(lambda x, i: x[i], A, np.array([7]))


def test_a_program_whose_packed_weights_have_left_the_store_is_built_again(lowerings, rng):
    x, w = normal(rng, 3, 128), normal(rng, 128, 128)
    for _ in range(2):
        np.testing.assert_allclose(run(lambda x: x @ w, x), x @ w, atol=1e-4)
        assert len(store.WEIGHTS.entries()) == 1  # the packed form, and not the captured one
        store.WEIGHTS.clear()
        npujit.clear_caches()
    assert len(lowerings) == 2


def test_a_warm_call_imports_no_back_end():
    code = """
        import sys, numpy as np, npujit
        assert float(npujit.jit(np.sum)(np.ones(3))) == 3
        print(sorted({"npujit.lowering.pipeline", "networkx", "onnx"} & {*sys.modules}), end="")
    """
    run_python(code)
    assert run_python(code).stdout == "[]"


@pytest.mark.slow
def test_an_edit_to_npujits_own_source_is_seen(tmp_path):
    """The second edit comes under a running process, which must then store nothing."""
    copy = tmp_path / "copy" / "npujit"
    shutil.copytree(ROOT / "npujit", copy, ignore=shutil.ignore_patterns("__pycache__"))
    writer = pathlib.Path(copy, "lowering/llvm/writer.py")
    original = writer.read_text()
    (tmp_path / "edited").write_text(original.replace('"fadd"', '"fmul"'))

    def five_plus_three(first=""):
        add = "npujit.jit(np.add)(np.float32([5]), np.float32([3])).item()"
        code = f"import shutil, numpy as np, npujit; {first}\nprint({add})"
        command = [sys.executable, "-B", "-c", code]
        return float(subprocess.check_output(command, cwd=copy.parent))

    assert five_plus_three() == 8
    shutil.copy(tmp_path / "edited", writer)
    assert five_plus_three() == 15
    writer.write_text(original)
    store.CODE.clear()
    edit = f"shutil.copy({str(tmp_path / 'edited')!r}, {str(writer)!r})"
    assert (
        five_plus_three(f"from npujit.runtime.cache import version; version.current(); {edit}")
        == 15
    )
    writer.write_text(original)
    assert five_plus_three() == 8
