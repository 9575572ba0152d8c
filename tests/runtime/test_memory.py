import gc

import numpy as np
import pytest

import npujit
from npujit.errors import DeviceError
from npujit.runtime.base import chips
from npujit.runtime.devices import Device
from tests.runtime.helpers import double

MIB = 2**20
MEBIBYTE = np.ones(MIB // 4, np.float32)


def small_device(mebibytes):
    return Device(chips.selected_ascend_chip(), 0, 0, mebibytes * MIB)


def in_use(device):
    return device.memory_stats()["bytes_in_use"]


def test_each_device_counts_its_own():
    first, second = small_device(8), small_device(8)
    with npujit.on_device(first):
        view = np.asarray(double(MEBIBYTE))[:1]
    assert (in_use(first), in_use(second)) == (MIB, 0)
    del view
    assert (in_use(first), first.memory_stats()["peak_bytes_in_use"]) == (0, MIB)


def test_a_full_device_stays_usable():
    with npujit.on_device(small_device(2)):
        kept = [double(MEBIBYTE), npujit.device_put(MEBIBYTE)]
        with pytest.raises(MemoryError, match=r"ascend:0.*1,048,576") as caught:
            double(MEBIBYTE)
        assert caught.value.code == 207001
        kept.pop()
        np.testing.assert_array_equal(double(kept[0]), 4)


def test_more_than_the_host_has_is_a_device_error():
    with pytest.raises(DeviceError, match="host"):
        small_device(2**40).memory.allocate((2**55,), np.dtype(np.uint8))


def test_weights_count_once_for_as_long_as_their_programs_live(rng):
    weights, device = rng.random(MIB // 4, np.float32), small_device(8)
    scale = npujit.jit(lambda x: (x * weights).sum(), device=device)
    scale(np.float32(1))
    scale(2.0)
    assert in_use(device) == MIB
    scale.clear_cache()
    gc.collect()
    assert in_use(device) == 0


def test_weights_that_do_not_fit(rng):
    weights = rng.random(MIB, np.float32)
    with pytest.raises(DeviceError, match="207001"):
        npujit.jit(lambda x: (x * weights).sum(), device=small_device(1))(1.0)


def test_a_fast_producer_waits_for_a_small_device():
    device = small_device(3)
    with npujit.Stream(device) as stream:
        for number in range(29):
            double(MEBIBYTE * number)
        last = double(MEBIBYTE * 29)
    stream.synchronize()
    np.testing.assert_array_equal(last, 58)
    assert 2 * MIB <= device.memory_stats()["peak_bytes_in_use"] <= 3 * MIB


def test_a_live_result_is_never_recycled():
    views = [np.asarray(double(MEBIBYTE * n))[::1000] for n in range(6)]
    assert [set(view.tolist()) for view in views] == [{2 * n} for n in range(6)]


def test_a_result_may_be_the_next_input():
    shift = npujit.jit(lambda x: np.concatenate([x[-1:], x[:-1]]))
    x = start = np.arange(5000, dtype=np.float32)
    for _ in range(5):
        x = shift(x)
    np.testing.assert_array_equal(x, np.roll(start, 5))


def test_a_returned_argument_is_a_copy():
    x = MEBIBYTE.copy()
    results = npujit.jit(lambda x: (x, x, x.reshape(2, -1)))(x)
    x[:] = 5
    assert all(np.all(np.asarray(result) == 1) for result in results)
