import importlib

import numpy as np
import pytest

import npujit
from npujit import nn
from npujit.device_context import ascend, cpu, gpu
from npujit.errors import NpujitError
from tests.support import run_python

ONE = np.ones((1, 1, 1, 1), np.float32)


@pytest.mark.parametrize(
    ("setter", "function", "device", "default", "rounded"),
    [
        (ascend.op_precision.matmul_allow_hf32, np.matmul, "ascend", False, 4098),
        (ascend.op_precision.conv_allow_hf32, nn.conv2d, "ascend", True, 4098),
        (gpu.op_precision.matmul_allow_tf32, np.matmul, "gpu", False, 4096),
        (gpu.op_precision.conv_allow_tf32, nn.conv2d, "gpu", True, 4096),
    ],
)
def test_the_next_call_obeys_each_flag(setter, function, device, default, rounded):
    jitted = npujit.jit(function, device=device)
    assert (np.asarray(jitted(4097 * ONE, ONE)).item() == rounded) is default
    for value in (True, False, True):
        assert setter(value=value) is None
        assert np.asarray(jitted(4097 * ONE, ONE)).item() == (rounded if value else 4097)


def test_the_next_call_obeys_the_mode():
    exp = npujit.jit(np.exp)
    for mode, overflows in [
        ("force_fp16", True),
        ("must_keep_origin_dtype", False),
        ("fp16", True),
    ]:
        ascend.op_precision.precision_mode(mode=mode)
        assert np.isinf(np.asarray(exp(np.float32(12)))) == overflows


def test_op_precision_mode_reads_its_file_at_each_setting(tmp_path):
    path, matmul = tmp_path / "op_precision.ini", npujit.jit(np.matmul)
    for value, wanted in [("enable_float_32", 4097), ("enable_hi_float_32", 4098)]:
        path.write_text(f"MatMul={value}_execution")
        ascend.op_precision.op_precision_mode(path=path)
        assert np.asarray(matmul(4097 * ONE, ONE)).item() == wanted
    ascend.op_precision.op_precision_mode({})
    assert np.asarray(matmul(4097 * ONE, ONE)).item() == 4097


@pytest.mark.parametrize(
    ("setter", "value", "error"),
    [
        (ascend.op_precision.matmul_allow_hf32, "True", ValueError),
        (ascend.op_precision.conv_allow_hf32, 2, ValueError),
        (ascend.op_precision.conv_allow_hf32, None, ValueError),
        (ascend.op_precision.precision_mode, "half", ValueError),
        (ascend.op_precision.precision_mode, 16, ValueError),
        (ascend.op_precision.op_precision_mode, "absent.ini", ValueError),
        (ascend.op_precision.op_precision_mode, 1, TypeError),
        (ascend.op_precision.op_precision_mode, None, TypeError),
        (gpu.op_precision.matmul_allow_tf32, 1, TypeError),
        (gpu.op_precision.conv_allow_tf32, "on", TypeError),
    ],
)
def test_bad_values_raise_mindspores_errors_and_change_nothing(setter, value, error):
    with pytest.raises(error) as caught:
        setter(value)
    assert isinstance(caught.value, NpujitError)
    assert npujit.settings.current.policy == npujit.Policy()


def test_the_hf32_flags_take_0_and_1():
    ascend.op_precision.matmul_allow_hf32(1)
    assert np.asarray(npujit.jit(np.matmul)(4097 * ONE, ONE)).item() == 4098


def test_modules_import_under_their_dotted_names():
    module = importlib.import_module("npujit.device_context.ascend.op_precision")
    assert module is ascend.op_precision


def test_device_counts():
    assert [kind.device_count() for kind in (ascend, gpu, cpu)] == [8, 1, 1]
    assert all(kind.is_available() is True for kind in (ascend, gpu, cpu))


@pytest.mark.parametrize(
    ("visible", "wanted"), [("1,3", "2 True 0 False"), ("", "0 False 0 False")]
)
def test_an_absent_device_counts_zero(visible, wanted):
    code = """
        from npujit.device_context import ascend, gpu
        print(ascend.device_count(), ascend.is_available(), gpu.device_count(), gpu.is_available())
    """
    result = run_python(code, ASCEND_RT_VISIBLE_DEVICES=visible, CUDA_VISIBLE_DEVICES="")
    assert result.stdout.strip() == wanted
