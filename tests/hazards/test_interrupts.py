"""Ctrl-C while a function is traced, compiled, run or dropped."""

import pytest

import npujit
from tests.support import run_python


def test_ctrl_c_stops_a_scan_and_a_kernel_that_workers_share():
    run_python(
        """
        import signal, numpy as np, npujit
        x, total = np.ones(2**21, np.float32), npujit.jit(np.sum)

        def launch_inside_a_launch(*_):
            assert float(total(x)) == x.size
            raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, launch_inside_a_launch)
        for endless in [
            lambda x: npujit.lax.scan(lambda y, _: (np.cos(y), None), x[:4], length=10**13)[0],
            lambda x: np.sin(x[:, None] * x).sum(axis=1),
        ]:
            compiled = npujit.jit(endless).lower(x).compile()
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                compiled(x.copy())  # which is freed at once, so no worker may still read it
                raise AssertionError("the call ended by itself")
            except KeyboardInterrupt:
                assert float(total(x)) == x.size
        """,
        NPUJIT_NUM_THREADS="3",
    )


def test_ctrl_c_while_a_static_argument_is_hashed_is_not_wrapped():
    class Interrupting:
        def __hash__(self):
            raise KeyboardInterrupt

    function = npujit.jit(lambda static: 1, static_argnums=0)
    for _ in ["first call", "behind a guard"]:
        with pytest.raises(KeyboardInterrupt):
            function(Interrupting())
        assert int(function("other")) == function.cache_info().currsize == 1


def test_ctrl_c_at_any_moment_of_a_first_call_arrives_and_harms_nothing():
    result = run_python("""
        import concurrent.futures, gc, itertools, os, random, signal, sys
        import numpy as np, npujit

        x, numbers = np.arange(4, dtype=np.int32), itertools.count(2)
        FILES = "contextlib.py", "trace_context.py", "bind.py", "function.py", "cache.py", "jit.py"
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def fresh():
            number = next(numbers)

            def add(x):
                with npujit.scope("block"):
                    return x + number

            return npujit.jit(add), x + number

        def call_interrupted(function, moment):
            '''Python looks for signals on entering a function, and after a built-in returns.'''
            moments = itertools.count()

            def watch(frame, event, _):
                name = frame.f_code.co_filename
                is_delicate = "llvmlite" in name or "native" in name or name.endswith(FILES)
                if event in ("call", "c_return") and is_delicate and next(moments) == moment:
                    signal.raise_signal(signal.SIGINT)

            try:
                sys.setprofile(watch)
                function(x)
            except KeyboardInterrupt as interrupt:
                return interrupt
            finally:
                sys.setprofile(None)
            count = next(moments)
            assert count <= moment, "the interrupt was swallowed"
            return count

        def check(function, want):
            got = function(x)
            assert isinstance(got, npujit.Array) and np.array_equal(got, want)

        check(*fresh())
        gc.disable()  # the standard library's weak containers run Python when it collects
        count = call_interrupted(fresh()[0], sys.maxsize)
        other_thread = concurrent.futures.ThreadPoolExecutor(1)
        for moment in random.Random(0).sample(range(count), 80):
            function, want = fresh()
            gc.collect(0)
            traceback_that_a_notebook_keeps = call_interrupted(function, moment)
            try:
                other_thread.submit(check, function, want).result(30)
            except TimeoutError:
                os.abort()
            check(function, want)
    """)
    assert result.stderr == ""


def test_no_compiler_code_runs_when_a_function_is_collected():
    """An interrupt that strikes in a finaliser is lost, and a `fork` may inherit its locks."""
    run_python("""
        import gc, sys, npujit
        function, files = npujit.jit(lambda x: x + 1), set()
        function(1)
        sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
        del function
        gc.collect()
        sys.setprofile(None)
        assert not [name for name in files if "llvmlite" in name or "native" in name], files
    """)
