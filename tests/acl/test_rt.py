import concurrent.futures
import ctypes
import mmap
import threading
import time

import numpy as np
import pytest

import npujit
from npujit import acl, mstx
from npujit.acl import rt, util
from tests.acl.programs import download, held, ok, upload
from tests.runtime.helpers import rows

VALUES = np.arange(100_000, dtype=np.float32)


def in_thread(function):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result(30)


def test_init_and_finalize(tmp_path, caplog):
    assert rt.get_device_count() == (8, 0) and rt.create_context(0) == (0, 100001)
    assert acl.init(str(tmp_path / "missing.json")) == 100003
    (config := tmp_path / "acl.json").write_text('{"profiler": {"switch": "on"}}')
    assert acl.init(str(config)) == 207000 and "not emulated" in caplog.text
    config.write_text('{"dump": {}, "profiler": {"switch": "off", "output": "x"}}', "utf-8-sig")
    assert (acl.init(str(config)), acl.init()) == (0, 100002)
    assert (acl.finalize(), acl.finalize()) == (0, 100037)
    assert (acl.init(""), acl.finalize()) == (0, 0)
    assert acl.get_soc_name() == "Ascend910B3" and rt.get_run_mode() == (1, 0)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: acl.init(None),
        lambda: rt.set_context(None),
        lambda: rt.set_device(device_id=0),
        lambda: rt.malloc(4.0, 0),
        lambda: rt.malloc(np.int64(4), 0),
        lambda: acl.create_data_buffer(0, np.prod([2, 2])),
        lambda: acl.create_tensor_desc(0, (1, 2), 0),
        lambda: acl.mdl.set_input_dynamic_dims(1, 1, 1, [1, 2]),
        lambda: rt.malloc(4),
        lambda: rt.free(1, 2),
        lambda: rt.launch_callback(1, [], 1, 0),
        lambda: acl.mdl.load_from_file(b"model"),
        lambda: acl.create_tensor_desc(0, [1.5], 0),
    ],
)
def test_a_wrong_python_type_raises(mistake):
    with pytest.raises(TypeError):
        mistake()


def test_a_failure_says_why(context, caplog):
    assert [rt.set_device(index) for index in (8, -1, 2**70)] == [107001] * 3
    assert "not the index of a visible device" in caplog.text
    assert "set_device failed" in acl.get_recent_err_msg() and acl.get_recent_err_msg() is None


def test_the_default_context_is_shared_and_counted(context):
    ok(rt.set_device(np.int64(3)))
    default, stream = ok(rt.get_context()), ok(rt.create_stream())
    assert in_thread(rt.get_context) == (0, 107002)
    assert in_thread(lambda: (rt.set_device(3), rt.get_context())) == (0, (default, 0))
    assert rt.destroy_context(default) == 107000 and rt.get_device() == (3, 0)
    assert (rt.reset_device(3), rt.synchronize_stream(stream)) == (0, 0)
    assert (rt.reset_device(3), rt.synchronize_stream(stream)) == (0, 107002)
    assert (rt.set_context(default), rt.set_context(context)) == (107017, 0)
    assert rt.get_device() == (0, 0) and rt.synchronize_stream(stream) == 107017


def test_a_stream_belongs_to_its_context(context, stream):
    other, event = ok(rt.create_context(1)), ok(rt.create_event())
    assert rt.destroy_stream(stream) == rt.record_event(event, stream) == 107003
    ok(rt.destroy_context(other))
    ok(rt.set_context(context))
    assert rt.destroy_event(event) == rt.destroy_stream(context) == rt.destroy_stream(0) == 107017
    assert [rt.synchronize_stream(0), rt.destroy_stream(stream)] == [0, 0]
    assert rt.destroy_stream(stream) == 107017


def test_copies_between_every_kind_of_memory(context):
    size = VALUES.nbytes
    first, second, host = upload(VALUES), ok(rt.malloc(size, 99)), ok(rt.malloc_host(size))
    assert first % 64 == 0
    ok(rt.memcpy(second, size, first, size, 1))  # the kind is not what decides
    ok(rt.memset(second + 4, size - 4, 256, 8))
    ok(rt.memcpy(host, size, second, size, 2))
    wanted = np.concatenate([[0, 0, 0], VALUES[3:]]).astype(np.float32).tobytes()
    assert util.ptr_to_bytes(host, size) == ctypes.string_at(host, size) == wanted
    content = bytes(size)
    ok(rt.memcpy(util.bytes_to_ptr(content), size, second, size, 2))
    assert content == wanted
    plain = np.zeros(3 * 2**20, np.uint8)
    ok(rt.memset(plain.ctypes.data, plain.size, -1, plain.size - 1))
    assert plain[:-1].min() == 255 and plain[-1] == 0


def test_wrong_sizes_and_pointers_give_codes(context):
    pointer, host, array = upload(VALUES[:10]), ok(rt.malloc_host(64)), np.zeros(4)
    read_only = np.frombuffer(mmap.mmap(-1, 64, prot=mmap.PROT_READ), np.uint8)
    assert rt.memcpy(pointer, 39, host, 40, 1) == rt.memcpy(0, 4, host, 4, 1) == 100000
    assert rt.memcpy(pointer, 40, host, -1, 1) == rt.memcpy(pointer, 4, context, 4, 1) == 100000
    assert rt.memcpy(pointer, 64, host, 41, 1) == rt.memset(pointer + 40, 1, 0, 1) == 107000
    assert rt.memcpy(util.numpy_to_ptr(array[1:]), 40, pointer, 25, 2) == 107000
    assert rt.memcpy(pointer, 40, 4096, 40, 1) == rt.memcpy(4096, 40, pointer, 40, 2) == 107000
    assert rt.memcpy(read_only.ctypes.data, 64, pointer, 40, 2) == 107000
    assert rt.malloc(0, 0) == rt.malloc_host(-1) == (0, 100000)
    assert rt.malloc(2**37, 0) == rt.malloc(2**80, 0) == (0, 207001)
    assert rt.free(host) == rt.free_host(pointer) == rt.free(pointer + 1) == 107000
    assert [rt.free(0), rt.free(pointer), rt.free(pointer)] == [100000, 0, 107000]
    assert pointer not in [upload(VALUES[:10]) for _ in range(100)]
    assert rt.memcpy(host, 64, pointer, 4, 2) == 107000
    with pytest.raises(RuntimeError, match="freed"):
        util.ptr_to_bytes(pointer, 4)
    with pytest.raises(RuntimeError, match="leaves this process"):
        util.ptr_to_bytes(4096, 4)


def test_device_memory_is_counted_and_leaks_end_with_finalize(context):
    before, total, code = rt.get_mem_info(1)
    assert (total, code) == (2**36, 0) and rt.get_mem_info(9) == (0, 0, 100000)
    pointers = [ok(rt.malloc(2**24, 0)) for _ in range(2)]
    assert rt.get_mem_info(0)[0] <= before - 2**25
    ok(rt.free(pointers[0]))
    assert before - 2**25 < rt.get_mem_info(0)[0] <= before - 2**24
    for call in (acl.finalize, acl.init, lambda: rt.set_device(0)):
        ok(call())
    assert rt.get_mem_info(0)[0] >= before and rt.free(pointers[1]) == 107000


def test_conversions(context):
    temporary = util.bytes_to_ptr(VALUES.tobytes())
    np.testing.assert_array_equal(util.ptr_to_numpy(temporary, (2, 3), 11).ravel(), VALUES[:6])
    assert util.ptr_to_numpy(VALUES.ctypes.data, (2,), 23).dtype == np.float16
    host = ok(rt.malloc_host(8))
    view = util.ptr_to_numpy(host, (1,), 7)
    view[0] = 258
    assert util.ptr_to_bytes(host, 2) == b"\2\1" and rt.free_host(host) == 0 and view[0] == 258
    pointer, contiguous = util.numpy_contiguous_to_ptr(VALUES[::2])
    assert util.ptr_to_bytes(pointer, contiguous.nbytes) == VALUES[::2].tobytes()
    with pytest.raises(ValueError, match="numpy_contiguous_to_ptr"):
        util.numpy_to_ptr(VALUES[::2])
    with pytest.raises(ValueError, match="bytearray"):
        util.bytes_to_ptr(bytearray(2))


def test_a_queued_copy_outlives_its_memory(stream):
    source, target = upload(VALUES), upload(VALUES * 0)
    with held(stream):
        ok(rt.memcpy_async(target, VALUES.nbytes, source, VALUES.nbytes, 3, stream))
        ok(rt.free(source))
        assert not download(target, VALUES.shape).any()  # memcpy waits for no stream
        assert rt.synchronize_stream_with_timeout(stream, 1) == 507046
    plain = np.zeros_like(VALUES)
    ok(rt.memcpy_async(plain.ctypes.data, plain.nbytes, target, plain.nbytes, 2, stream))
    np.testing.assert_array_equal(plain, VALUES)
    assert rt.synchronize_stream_with_timeout(stream, -1) == rt.synchronize_device() == 0


def test_events_order_streams_and_time_them(stream):
    other, start, end = ok(rt.create_stream()), ok(rt.create_event()), ok(rt.create_event())
    assert rt.event_elapsed_time(start, end) == (0.0, 107006)
    ok(rt.record_event(start, stream))
    ok(rt.synchronize_event(start))
    with held(stream):
        ok(rt.record_event(end, stream))
        ok(rt.stream_wait_event(other, end))
        assert rt.synchronize_stream_with_timeout(other, 20) == 507046
        assert rt.query_event_status(end) == (0, 0)
    ok(rt.synchronize_stream(other))
    assert rt.query_event_status(end) == (1, 0) and ok(rt.event_elapsed_time(start, end)) >= 20
    untimed = ok(rt.create_event_with_flag(1))
    ok(rt.record_event(untimed, stream))
    ok(rt.reset_event(end, stream))
    assert rt.event_elapsed_time(start, end) == rt.event_elapsed_time(start, untimed) == (0, 107006)


def test_a_wait_for_an_event_times_out(stream):
    event = ok(rt.create_event())
    with held(stream):
        ok(rt.record_event(event, stream))
        ok(rt.set_op_wait_timeout(1))
        ok(rt.stream_wait_event(0, event))
        ok(rt.set_op_wait_timeout(0))
        assert [rt.synchronize_stream(0), rt.synchronize_stream(0)] == [107019, 0]


def test_callbacks_run_on_their_thread_and_hold_the_stream(stream):
    target, seen, done = upload(VALUES[:1]), [], threading.Event()

    def serve(timeout):
        while not done.is_set():
            rt.process_report(timeout)

    def callback(tag):
        time.sleep(0.01)
        host = ok(rt.malloc_host(4))  # never freed
        ok(rt.memcpy(host, 4, target, 4, 2))
        seen.append((tag, util.ptr_to_numpy(host, (1,), 11)[0], rt.synchronize_stream(stream)))

    assert rt.launch_callback(callback, 0, 1, stream) == 107015
    thread = ok(util.start_thread(serve, -1))
    ok(rt.subscribe_report(thread, stream))
    for number in range(3):
        ok(rt.memcpy_async(target, 4, upload(VALUES[number:]), 4, 3, stream))
        ok(rt.launch_callback(callback, number, 1, stream))
    ok(rt.synchronize_stream(stream))
    assert seen == [(n, n, 107000) for n in range(3)]  # waiting for itself is refused
    assert [rt.unsubscribe_report(thread, stream) for _ in range(2)] == [0, 107015]
    done.set()
    assert [util.stop_thread(thread), util.stop_thread(thread)] == [0, 100000]


def test_a_program_may_process_its_own_callbacks(stream):
    seen = []
    ok(rt.subscribe_report(threading.get_ident(), stream))
    assert rt.process_report(1) == 507012
    ok(rt.launch_callback(seen.append, "free", 0, stream))
    assert rt.synchronize_stream(stream) == 0 and not seen
    ok(rt.launch_callback(seen.append, "blocking", 1, stream))
    assert rt.synchronize_device() == rt.destroy_stream(stream) == 107000
    assert [rt.process_report(-1), rt.process_report(-1), rt.synchronize_device()] == [0, 0, 0]
    assert seen == ["free", "blocking"]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_failed_callback_hangs_nothing(stream):
    thread = ok(util.start_thread(rt.process_report, -1))
    ok(rt.subscribe_report(thread, stream))
    with held(stream):
        for _ in range(2):
            ok(rt.launch_callback(lambda n: 1 / n, 0, 1, stream))
    assert rt.synchronize_stream(stream) == 507012
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        util.stop_thread(thread)


def test_mstx_takes_stream_handles(context, tmp_path):
    ok(rt.set_device(2))
    stream = ok(rt.create_stream())
    with npujit.profile(tmp_path):
        mstx.range_end(mstx.range_start("on device", stream))
        ok(rt.destroy_stream(stream))
    (row,) = rows(tmp_path, "msprof_tx.csv")
    assert row["Device_id"] == "2" and float(row["Device End_time(us)"]) > 0


def test_a_device_can_be_set_before_init():
    ok(rt.set_device(2))
    assert rt.get_device() == (2, 0) and rt.free(ok(rt.malloc(8, 0))) == 0
    ok(rt.reset_device(2))
    assert rt.malloc(8, 0) == (0, 100001)


def test_calls_that_take_nothing_ignore_arguments(context):
    assert rt.synchronize_device(0) == 0 and rt.get_device_count("all") == (8, 0)
    ok(acl.mdl.destroy_desc(acl.mdl.create_desc(1)))


def test_copying_nothing_succeeds_and_an_unknown_kind_fails(stream):
    assert rt.memcpy(0, 0, 0, 0, 1) == rt.memcpy_async(0, 0, 0, 0, 1, stream) == 0
    pointer = upload(VALUES[:2])
    assert rt.memcpy(pointer, 4, pointer + 4, 4, 9) == 100000
    assert rt.memcpy_async(pointer, 4, pointer + 4, 4, -1, stream) == 100000


def test_a_queued_fill_waits_its_turn(stream):
    pointer = upload(np.zeros(4, np.uint8))
    with held(stream):
        ok(rt.memset_async(pointer, 4, 7, 3, stream))
        assert not download(pointer, 4, np.uint8).any()
    ok(rt.synchronize_stream(stream))
    assert download(pointer, 4, np.uint8).tolist() == [7, 7, 7, 0]
    assert rt.memset_async(pointer, 4, 7, 5, stream) == 100000


def test_calls_that_need_no_device(caplog):
    assert acl.get_version() == (1, 17, 0, 0)
    assert acl.app_log(1, "quiet") is acl.app_log(3, "100%s lost") is None
    assert caplog.messages == ["100%s lost"]
    assert [acl.float_to_float16(value) for value in (1.5, 1e6)] == [0x3E00, 0x7C00]
    assert acl.float16_to_float(0xC000) == -2
    with pytest.raises(ValueError, match="tuple"):
        util.ptr_to_numpy(VALUES.ctypes.data, [2], 11)
