"""A call has the numerics of the chip that was asked for, however it is reached."""

import numpy as np
import pytest

import npujit
from npujit import Policy, grad, jit, lax, vmap
from npujit.device_context import ascend
from npujit.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from tests.lowering.precision.support import f32, tf32

X = f32(12)
CALLERS = {
    "vmap": lambda f: vmap(f)(X[None]),
    "vjp": lambda f: npujit.vjp(f, X)[0],
    "map": lambda f: lax.map(f, X[None]),
    "jit": lambda f: jit(lambda x: f(x))(X),
}


@pytest.fixture
def saturating_model(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setenv("NPUJIT_SOC", "Ascend310P3")
        npujit.export(np.exp, X, policy="force_fp16").save(tmp_path / "m")
        model = npujit.load(tmp_path / "m")
    return lambda x: model(x)[0]


@pytest.mark.parametrize("caller", CALLERS)
def test_a_model_keeps_its_chip(caller, saturating_model):
    assert CALLERS[caller](saturating_model).item() == 65504


def test_a_gradient_and_an_exported_caller_keep_the_chip_too(saturating_model):
    assert grad(lambda x: saturating_model(x).sum())(X).item() == 65504
    outer = npujit.export(saturating_model, X)
    assert outer(X)[0].item() == 65504
    assert outer.resolved().chip.name == "Ascend310P3"


@pytest.mark.parametrize("caller", CALLERS)
def test_a_policy_names_its_chip(caller):
    exp = jit(np.exp, policy=Policy("force_fp16", soc_version=" ascend310p3"))
    assert CALLERS[caller](exp).item() == 65504


@pytest.mark.parametrize("device", [None, 1])
@pytest.mark.parametrize("caller", CALLERS)
def test_a_blocks_chip_reaches_functions_that_name_none(caller, device):
    exp = jit(np.exp, policy=Policy("force_fp16"), device=device)
    with npujit.precision(soc_version="Ascend310P3"):
        assert CALLERS[caller](exp).item() == 65504
    assert CALLERS[caller](exp).item() == np.inf


def test_a_block_wins_over_the_environment_and_only_for_its_own_ops(monkeypatch):
    def both(x):
        with npujit.precision(soc_version="Ascend910B1"):
            inner = npujit.numpy.exp(x)
        return inner, npujit.numpy.exp(x)

    monkeypatch.setenv("NPUJIT_SOC", "Ascend310P3")
    with npujit.precision("force_fp16"):
        for function in (jit(both), npujit.export(both, X), both):
            assert [y.item() for y in function(npujit.device_put(X))] == [np.inf, 65504]


def test_load_wins_over_the_saved_chip_and_that_over_a_block(tmp_path):
    npujit.export(np.exp, X, policy="force_fp16").save(path := tmp_path / "m")
    with npujit.precision(soc_version="Ascend310P3"):
        saved = npujit.load(path, policy=Policy("force_fp16"))
        assert saved(X)[0].item() == np.inf and saved.policy.soc_version is None
    moved = npujit.load(path, soc_version="Ascend310P3")
    assert moved(X)[0].item() == 65504 and moved.policy.soc_version == "Ascend310P3"
    outer = npujit.export(lambda x: np.exp(moved(x - x)[0] * x), X, policy="force_fp16")
    assert outer(X)[0].item() == 65504


def test_an_unknown_chip_is_refused():
    with pytest.raises(ArgumentError, match="Ascend310P3"):
        Policy(soc_version="310P3")
    with pytest.raises(ArgumentTypeError, match="soc_version"):
        npujit.precision(soc_version=310)


def test_the_cpu_is_the_reference_for_all_that_it_calls(saturating_model):
    assert jit(saturating_model, device="cpu")(X).item() == pytest.approx(np.exp(12))


@pytest.mark.parametrize("caller", CALLERS)
def test_a_function_keeps_the_numerics_of_its_device(caller):
    with npujit.precision("force_fp16"):
        assert CALLERS[caller](jit(np.exp, device="cpu")).item() == pytest.approx(np.exp(12))
    third = f32([1 / 3])
    on_gpu = jit(lambda x: x @ third, device="gpu", policy=Policy(matmul_allow_tf32=True))
    assert CALLERS[caller](on_gpu).item() == (12 * tf32(third)).item()


@pytest.mark.parametrize("device", ["ascend:1", "gpu:0", "cpu:0"])
def test_a_transform_leaves_its_results_on_the_functions_device(device):
    pinned = jit(np.sin, device=device)
    results = vmap(pinned)(X), grad(lambda x: pinned(x).sum())(X)
    assert {str(result.device) for result in results} == {device}


def test_ops_around_a_function_on_the_cpu_keep_their_policy():
    with npujit.precision("force_fp16"):
        assert vmap(lambda x: jit(np.log, device="cpu")(np.exp(x)))(X).item() == np.inf


def test_export_refuses_a_device_that_it_cannot_keep():
    with pytest.raises(UnsupportedError, match="pinned to the device 'cpu:0'"):
        npujit.export(jit(np.exp, device="cpu"), X)
    assert npujit.export(jit(np.exp, device=1), X).definition.chip is None


def test_the_gpu_refuses_a_mode_but_not_the_settings_of_the_npus():
    for policy in ("force_fp16", Policy(overflow="saturate")):
        with pytest.raises(UnsupportedError, match="TF32 flags alone"):
            jit(np.exp, policy=policy, device="gpu")(X)
    ascend.op_precision.precision_mode("force_fp16")
    assert jit(np.exp, device="gpu")(X).item() == pytest.approx(np.exp(12))


@pytest.mark.parametrize(
    ("variable", "value"), [("NPUJIT_SOC", "Ascend910A"), ("INF_NAN_MODE_ENABLE", "0")]
)
def test_a_cached_call_obeys_a_change_of_the_environment(variable, value, monkeypatch):
    exp, x = jit(np.exp, policy="force_fp16"), npujit.device_put(X)
    assert exp(x).item() == exp(x).item() == np.inf
    with monkeypatch.context() as patch:
        patch.setenv(variable, value)
        assert exp(x).item() == 65504
    assert exp(x).item() == np.inf
    assert exp.cache_info().misses == 2


def test_a_device_takes_the_new_chips_memory_and_a_compiled_program_refuses_it(monkeypatch):
    device, compiled = npujit.devices()[0], jit(np.exp).lower(X).compile()
    compiled(X)
    with monkeypatch.context() as patch:
        patch.setenv("NPUJIT_SOC", "Ascend910B4")
        assert device.memory_stats()["bytes_limit"] == 32 * 2**30
        with pytest.raises(ArgumentTypeError, match=r"on Ascend910B3 .* on Ascend910B4"):
            compiled(X)
    assert device.memory_stats()["bytes_limit"] == 64 * 2**30


def test_a_function_on_an_npu_follows_the_process_wide_mode_inside_one_on_the_gpu():
    on_npu = jit(np.exp, device="ascend:0")
    on_gpu = jit(lambda x: (on_npu(x), np.exp(x)), device="gpu")
    exact = pytest.approx(np.exp(12))
    assert [y.item() for y in on_gpu(X)] == [exact, exact]
    ascend.op_precision.precision_mode("force_fp16")
    assert [y.item() for y in on_gpu(X)] == [np.inf, exact]
    assert [y.item() for y in jit(lambda x: on_gpu(x))(X)] == [np.inf, exact]
