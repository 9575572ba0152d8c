import gc
import threading
import time
import weakref

import numpy as np
import pytest

import npujit
from npujit.errors import DeviceError
from npujit.runtime import stream as streams
from tests.runtime.helpers import ONES, double, held, pick

BAD = np.array([9])


def test_calls_return_at_once_and_run_in_order():
    step = npujit.jit(lambda x, digit: x * 10 + digit)
    with npujit.Stream() as stream, held(stream):
        x = np.int64(0)
        for digit in range(1, 8):
            x = step(x, digit)
        assert not stream.query()
    assert int(x) == 1234567
    assert stream.query()


def test_streams_do_not_wait_for_each_other():
    with npujit.Stream() as stuck, held(stuck):
        double(ONES)
        with npujit.Stream():
            np.testing.assert_array_equal(double(ONES), 2)
        assert not stuck.query()


def test_a_result_crosses_streams_and_devices_without_a_manual_wait():
    with npujit.Stream(0) as first, held(first):
        x = double(ONES)
        with npujit.Stream(1) as second:
            y, z = double(x), double(npujit.device_put(x, 1))
        time.sleep(0.02)
        assert not second.query()
    np.testing.assert_array_equal([y, z, double(x)], 4)


@pytest.mark.parametrize("size", [4, 100_000])
def test_a_host_array_may_change_once_the_call_returns(size):
    x = np.ones(size, np.float32)
    with npujit.Stream() as stream, held(stream):
        results = [double(x), double(x[::2]), double(npujit.device_put(x))]
        x[:] = 7
    assert all(np.all(np.asarray(result) == 2) for result in results)


def test_a_failure_reaches_its_result_and_all_that_depend_on_it():
    with npujit.Stream() as stream:
        failed = pick(ONES, BAD)  # the call site
        dependant, later = double(failed), double(ONES)
    for read in [lambda: np.asarray(dependant), failed.block_until_ready, lambda: double(failed)]:
        with pytest.raises(IndexError, match=r"index 9(?s:.*)queued at .*# the call site"):
            read()
    np.testing.assert_array_equal(later, 2)
    stream.synchronize()  # it has been reported


@pytest.mark.parametrize("whole_device", [False, True])
def test_synchronize_raises_an_unread_failure_once(whole_device):
    with npujit.Stream(6) as stream:
        read = pick(ONES, BAD)
        pick(ONES, BAD + 1)
    with pytest.raises(IndexError):
        np.asarray(read)
    npujit.synchronize(5)
    synchronize = (lambda: npujit.synchronize(6)) if whole_device else stream.synchronize
    with pytest.raises(IndexError, match="index 10"):
        synchronize()
    synchronize()


def test_synchronize_finds_the_failures_of_a_stream_that_was_dropped(monkeypatch):
    monkeypatch.setattr(streams, "_IDLE_SECONDS", 0)
    with npujit.Stream(6) as stream, held(stream):
        pick(ONES, BAD), pick(ONES, BAD), pick(ONES, BAD)
        thread = stream._thread
    thread.join()
    stream = weakref.ref(stream)
    gc.collect()
    with pytest.raises(IndexError, match="2 more of the stream's calls failed"):
        npujit.synchronize(6)
    gc.collect()
    assert stream() is None


def test_the_caller_does_the_work_where_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with npujit.Stream() as stream:
        failed, result = pick(ONES, BAD), double(double(ONES))
    assert stream.query()
    np.testing.assert_array_equal(result, 4)
    with pytest.raises(IndexError):
        np.asarray(failed)


def test_launch_blocking(monkeypatch):
    monkeypatch.setenv("ASCEND_LAUNCH_BLOCKING", "1")
    with npujit.Stream() as stream:
        double(ONES)
        assert stream.query()
        with pytest.raises(IndexError):
            pick(ONES, BAD)
    stream.synchronize()
    monkeypatch.setenv("ASCEND_LAUNCH_BLOCKING", "yes")
    with pytest.raises(ValueError, match="ASCEND_LAUNCH_BLOCKING='yes'"):
        npujit.Stream()


@pytest.mark.parametrize(("bound", "value", "fit"), [("MOST_TASKS", 6, 5), ("MOST_BYTES", 100, 3)])
def test_a_full_queue_holds_the_producer_back(monkeypatch, bound, value, fit):
    monkeypatch.setattr(streams, bound, value)
    stream, results = npujit.Stream(), []

    def produce():
        with stream:
            for _ in range(20):
                results.append(double(ONES))

    producer = threading.Thread(target=produce)
    with held(stream):
        producer.start()
        while len(results) < fit and producer.is_alive():
            time.sleep(0.01)
        producer.join(0.1)
        assert len(results) == fit
    producer.join()
    np.testing.assert_array_equal(results, np.full((20, 4), 2))


def test_an_event_holds_a_stream_and_not_the_host():
    first, second = npujit.Stream(0), npujit.Stream(1)
    start = first.record_event()
    start.synchronize()
    with held(first):
        end = first.record_event()
        second.wait_event(end)
        time.sleep(0.02)
        assert not end.query() and not second.query()
    second.synchronize()
    assert end.query() and start.elapsed_time(end) >= 20


def test_a_wait_is_for_the_recording_made_before_it():
    first, second, event = npujit.Stream(), npujit.Stream(), npujit.Event()
    event.record(first)
    second.wait_event(event)
    with held(first):
        event.record(first)
        second.synchronize()
        assert not event.query()


def test_an_unrecorded_event():
    event, now = npujit.Event(), npujit.Event()
    now.record()
    npujit.Stream().wait_event(event)
    assert event.query() and now.elapsed_time(now) == 0
    with pytest.raises(DeviceError, match="107006"):
        now.elapsed_time(event)
    with pytest.raises(TypeError, match="Stream"):
        event.record(0)
    with pytest.raises(TypeError, match="Event"):
        npujit.Stream().wait_event(npujit.Stream())


def test_many_threads_share_streams():
    shared, results = [npujit.Stream(), npujit.Stream()], {}

    def chain(number):
        x = ONES * number
        for step in range(20):
            with shared[step % 2]:
                x = double(x)
        results[number] = float(np.asarray(x)[0])

    threads = [threading.Thread(target=chain, args=[number]) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {number: number * 2**20 for number in range(8)}
