"""What could hang or crash a process, each in a process of its own."""

import pytest

from tests.runtime.helpers import script
from tests.support import run_python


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
    run("""
    def interrupted(wait):
        threading.Timer(0.15, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            wait()
        except KeyboardInterrupt as interrupt:
            return interrupt
        raise AssertionError("no interrupt")

    signal.signal(signal.SIGINT, signal.default_int_handler)
    spin(3), double(spin(3))
    assert "While_1" in interrupted(lambda: spin(-1)).__notes__[0]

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
        interrupted(wait)
        npujit.synchronize()
        try:
            int(result)
        except npujit.errors.CancelledError as error:
            assert "queued at" in str(error)
        else:
            raise AssertionError("a cancelled call gave a result")
        with first:
            assert int(spin(4)) == 4
    """)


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


def test_exit_with_work_pending():
    output = run("""
    x = np.ones((1000, 1000), np.float32)
    double(x), spin(1)
    threading.Thread(target=spin, args=[-1], daemon=True).start()
    with npujit.Stream():
        spin(-1), double(x)
    with npujit.Stream():
        for _ in range(100):
            x = double(x)
    print("done")
    """)
    assert output == "done\n"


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
