"""What could hang or crash a process, each in a process of its own."""

import re

import pytest

from tests.runtime.helpers import script
from tests.support import run_python

# The signal repeats until it finds the main thread in the place, however slow the machine is.
CTRL_C = """
    from npujit.runtime.native import support

    def ctrl_c_inside(place):
        def strike(_, frame):
            if place == "native code":
                has_arrived = support.load().workers.pool["callers"] > 0
            else:
                has_arrived = frame.f_code.co_qualname == "ConditionVariable.wait_until"
            if has_arrived:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, strike)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
"""


def run(code, **environment):
    result = run_python(script(code), **environment)
    assert result.stderr == ""
    return result.stdout


def test_importing_starts_no_thread_and_loads_no_compiler():
    run_python("""
        import os, sys, numpy
        before = os.listdir("/proc/self/task") if os.path.isdir("/proc/self") else None
        import threading, npujit
        assert threading.active_count() == 1
        assert before is None or os.listdir("/proc/self/task") == before
        assert not {"llvmlite", "networkx", "rich", "ml_dtypes"} & set(sys.modules)
        assert "npujit.lowering.pipeline" not in sys.modules
    """)


def test_ctrl_c_stops_running_and_queued_work():
    run(
        CTRL_C
        + """
    def interrupted(wait, place):
        try:
            ctrl_c_inside(place)
            wait()
        except KeyboardInterrupt as interrupt:
            return interrupt
        raise AssertionError("no interrupt")

    spin(3), double(spin(3))
    assert "While_1" in interrupted(lambda: spin(-1), "native code").__notes__[0]

    def flood():
        with first:
            while True:
                spin(-1)

    first, second = npujit.Stream(), npujit.Stream()
    waits = [lambda: int(result), second.synchronize, npujit.synchronize, flood]
    for wait in waits:
        with first:
            endless = spin(-1)
        with second:
            result = double(endless)
        interrupted(wait, "a wait")
        npujit.synchronize()
        try:
            int(result)
        except npujit.errors.CancelledError as error:
            assert "queued at" in str(error)
        else:
            raise AssertionError("a cancelled call gave a result")
        with first:
            assert int(spin(4)) == 4
    """
    )


def test_ctrl_c_at_any_moment_leaves_streams_and_memory_in_order():
    run("""
    import contextvars, gc, random
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    x, first, second = np.ones(5000, np.float32), npujit.Stream(), npujit.Stream()

    def chain():
        with first:
            y = double(x)
        with second:
            y = double(y)
        assert np.asarray(double(y))[0] == 8

    chain()
    random.seed(0)
    for _ in range(500):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
            for _ in range(100):
                contextvars.copy_context().run(chain)
        except KeyboardInterrupt:
            chain()
    npujit.synchronize()
    gc.collect()
    assert first.device.memory_stats()["bytes_in_use"] == 0
    """)


def test_an_interrupted_trace_leaves_nothing_behind():
    run("""
    interrupts = [KeyboardInterrupt()]

    @npujit.jit
    def once(x):
        with npujit.scope("block"):
            if interrupts:
                raise interrupts.pop()
        return x + 1

    try:
        once(1)
    except KeyboardInterrupt:
        assert once.cache_info().currsize == 0
    assert int(once(1)) == 2 and "block" not in once.lower(1).as_text()
    """)


def test_exit_beside_a_daemon_thread_that_is_in_native_code():
    output = run("""
    spin(1)
    threading.Thread(target=spin, args=[-1], daemon=True).start()
    print("done")
    """)
    assert output == "done\n"


def test_queued_work_finishes_at_exit_and_exit_handlers_can_read_and_queue():
    result = run_python("""
        import atexit, time

        def handler():
            with stream:
                print(int(x), int(increment(x)))

        atexit.register(handler)  # runs after npujit's own
        import npujit
        atexit.register(handler)
        increment, x = npujit.jit(lambda x: x + 1), 0
        with npujit.Stream() as stream:
            increment(increment(x))
            stream.submit(lambda: time.sleep(0.3))
            for _ in range(20):
                x = increment(x)
        other = npujit.Stream()
        other.submit(lambda: time.sleep(0.6))
        other.submit(lambda: print("nobody waited for this", flush=True))
    """)
    assert sorted(result.stdout.splitlines()) == ["20 21", "20 21", "nobody waited for this"]
    assert result.stderr == ""


def test_each_failure_that_nobody_read_is_printed_once_at_exit():
    result = run_python(
        script("""
    import contextlib, sys, warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # of fork with threads
    pick, x = npujit.jit(lambda x, index: x[index]), np.ones(3)
    with npujit.Stream() as stream:
        read = pick(x, np.array([5]))
        failed = pick(x, np.array([6]))
    with contextlib.suppress(IndexError):
        np.asarray(read)
    stream.drain()
    if os.fork() == 0:
        sys.exit()
    os.wait()
    with npujit.Stream() as stream:
        stream.submit(lambda: time.sleep(0.3))
        double(failed), pick(x, np.array([7]))
    """)
    )
    assert re.findall(r"index (\d) is out of bounds", result.stderr) == ["6", "7"]
    assert result.stderr.count("nobody read") == result.stderr.count("queued at") == 2


def test_ctrl_c_ends_the_wait_at_exit():
    result = run_python(
        script(
            CTRL_C
            + """
    import atexit
    with npujit.Stream():
        double(spin(-1))
    atexit.register(ctrl_c_inside, "a wait")
    """
        )
    )
    assert result.stderr == "npujit: Ctrl-C cancelled the calls that were still queued.\n"


def test_ctrl_c_at_any_moment_leaves_no_lock_held():
    run("""
    import random
    from npujit.runtime.base import locks
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    lock = locks.Lock()
    random.seed(0)
    for _ in range(2000):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-4))
            while True:
                with lock:
                    pass
        except KeyboardInterrupt:
            pass
        try:
            lock.release()
        except RuntimeError:
            continue
        raise AssertionError("the lock was left held")
    """)


def test_a_forked_child_runs_compiles_and_finishes_queued_work():
    run(
        """
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # of fork with threads
    parent, gate, is_tracing = os.getpid(), threading.Event(), threading.Event()
    x = np.ones((1000, 1000), np.float32)

    def hold_in_parent():
        if os.getpid() == parent:
            gate.wait()

    @npujit.jit
    def slow_to_trace(x):
        is_tracing.set()
        hold_in_parent()
        return x + 1

    def keep_compiling():
        while not gate.is_set():
            npujit.jit(lambda x: x * time.time())(x)

    with npujit.Stream() as stream:
        stream.submit(hold_in_parent)
        pending = double(x)
    threading.Thread(target=slow_to_trace, args=[1]).start()
    threading.Thread(target=keep_compiling).start()
    is_tracing.wait()
    try:
        for _ in range(3):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                with stream:
                    total = npujit.jit(np.sum)(double(pending))
                os._exit(not (float(total) == 4e6 and int(slow_to_trace(1)) == 2))
            assert os.waitpid(child, 0)[1] == 0
    finally:
        gate.set()
    assert np.all(np.asarray(pending) == 2)
    """,
        NPUJIT_NUM_THREADS="3",
    )


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_process_pools(method):
    run_python(f"""
        import multiprocessing, numpy as np, npujit
        negate = npujit.jit(np.negative, device=npujit.devices()[2])
        inputs = [negate(np.full(100_000, n)) for n in range(4)]
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            results = pool.map(negate, inputs)
        assert [(int(x[0]), x.device.index) for x in results] == [(n, 2) for n in range(4)]
    """)


def test_eight_threads_compile_and_call_from_a_cold_start():
    run("""
    import concurrent.futures
    barrier = threading.Barrier(8)

    def work(number):
        barrier.wait()
        own, x = npujit.jit(lambda x: x + number), np.arange(300_000, dtype=np.float32)
        for _ in range(20):
            result = own(double(x))
            assert np.array_equal(result, 2 * x + number)
        return result.device

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(work, range(8)))) == 1
    assert double.cache_info()[:2] == (159, 1)
    """)


def test_a_forked_child_of_multiprocessing_finishes_its_queued_work():
    result = run_python(
        script("""
    import multiprocessing

    def child():
        with npujit.Stream() as stream:
            stream.submit(lambda: (time.sleep(0.3), print("finished", flush=True)))
            stream.submit(lambda: 1 / 0)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    """)
    )
    assert result.stdout == "finished\n"
    assert result.stderr.count("nobody read") == 1
