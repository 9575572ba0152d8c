import pickle
import threading

import numpy as np
import pytest

import npujit
from npujit.errors import DeviceError
from npujit.runtime import devices
from tests.runtime.helpers import ONES, double
from tests.support import run_python


def test_the_environment_is_read_at_first_use():
    run_python("""
        import os, npujit, pytest
        os.environ |= {"ASCEND_RT_VISIBLE_DEVICES": "3,1", "ASCEND_DEVICE_ID": "3"}
        with pytest.raises(npujit.errors.DeviceError, match="207004"):
            npujit.devices()
        os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "1,2,5"
        assert [(d.index, d.id) for d in npujit.devices()] == [(0, 1), (1, 2), (2, 5)]
        os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "0"
        assert len(npujit.devices()) == 3

        quoted = r"ASCEND_DEVICE_ID='3'.*DEVICES='1,2,5'.*ascend:2 \\(id 5\\).*107001"
        with pytest.raises(npujit.errors.DeviceError, match=quoted):
            npujit.default_device()
        os.environ["ASCEND_DEVICE_ID"] = "2"
        assert npujit.default_device().id == 5

        os.environ |= {"NPUJIT_GPU_COUNT": "4", "CUDA_VISIBLE_DEVICES": "3,0"}
        assert [d.id for d in npujit.devices("gpu")] == [3, 0]
    """)


@pytest.mark.parametrize("spelling", [1, np.int64(1), "1", "ascend:1", " Ascend : 1 "])
def test_spellings_of_a_device(spelling):
    assert devices.resolve(spelling) is npujit.devices()[1]


@pytest.mark.parametrize("spelling", [8, -1, "ascend:", "ascend:x", "gpu:1", "cpu:1"])
def test_a_bad_index(spelling):
    with pytest.raises(DeviceError, match=r"not the index.*:0 \(id 0\)") as caught:
        devices.resolve(spelling)
    assert pickle.loads(pickle.dumps(caught.value)).code == 107001


@pytest.mark.parametrize(
    ("spelling", "error"), [("tpu", ValueError), (1.0, TypeError), (True, TypeError)]
)
def test_what_is_no_device(spelling, error):
    with pytest.raises(error):
        npujit.set_device(spelling)


def test_where_a_call_runs(monkeypatch):
    monkeypatch.setattr(devices, "_process_default", None)
    npujit.set_device(1)
    assert double(ONES).device.index == 1
    with npujit.on_device(2):
        assert double(ONES).device.index == 2
        on_three = npujit.device_put(ONES, 3)
        assert double(on_three).device.index == 3
        with npujit.Stream(4):
            assert double(on_three).device.index == 4
            assert npujit.jit(np.negative, device=5)(double(on_three)).device.index == 5


def test_on_device_is_per_thread():
    seen = []
    with npujit.on_device(2):
        thread = threading.Thread(target=lambda: seen.append(npujit.default_device().index))
        thread.start()
        thread.join()
    assert seen == [0]


def test_arrays_of_two_devices_do_not_mix():
    add, x = npujit.jit(np.add), npujit.device_put(ONES, 1)
    add(x, x)
    with pytest.raises(DeviceError, match=r"ascend:1.*gpu:0.*device_put"):
        add(x, npujit.device_put(ONES, "gpu"))


def test_a_device_pickles_by_name():
    assert pickle.loads(pickle.dumps(npujit.devices()[3])) is npujit.devices()[3]


def test_a_kind_may_be_spelled_as_mindspore_does():
    assert npujit.devices("Ascend") == npujit.devices()
    assert npujit.devices("GPU") == npujit.devices("gpu")
