"""Restricted machines, and processes that hold other compilers."""

import importlib.util
import os
import pathlib

import pytest

from npujit.errors import CompileError
from npujit.runtime.native import loader, toolchain, workers
from tests.support import run_python


def test_threads_keep_to_the_affinity_mask_and_leave_it_alone():
    run_python(
        """
        import os
        core = {max(os.sched_getaffinity(0))}
        os.sched_setaffinity(0, core)
        os.environ.pop("NPUJIT_NUM_THREADS", None)
        import numpy as np, npujit
        assert int(npujit.jit(np.sum)(np.ones(10**6, np.int32))) == 10**6
        assert len(os.listdir("/proc/self/task")) == 1 and os.sched_getaffinity(0) == core
        """,
        OPENBLAS_NUM_THREADS="1",
    )


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.cfs_quota_us": "300000\n", "cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu.cfs_quota_us": "-1\n", "cpu.cfs_period_us": "100000\n"}, 64),
        ({}, 64),
    ],
)
def test_a_containers_quota_limits_the_threads(monkeypatch, files, cores):
    def read_text(path):
        if path.name not in files:
            raise FileNotFoundError(path)
        return files[path.name]

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(pathlib.Path, "read_text", read_text)
    assert workers.usable_cores() == cores


UNDER_A_LIMIT = """
        import os, pathlib, resource, numpy as np, npujit
        assert int(npujit.jit(np.sum)(np.ones(3))) == 3
        pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
        limit = pages * resource.getpagesize() + 600 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
"""


def test_workers_leave_most_of_a_limited_address_space_to_the_job():
    run_python(
        UNDER_A_LIMIT
        + """
        threads = len(os.listdir("/proc/self/task"))
        npujit.device_context.cpu.op_tuning.threads_num(1024)
        assert 0 < len(os.listdir("/proc/self/task")) - threads < 100
        x = np.ones((2**15, 2**10), np.float32)
        assert np.asarray(npujit.jit(lambda x: x + 1)(x)).min() == 2
    """
    )


def test_what_a_limited_address_space_cannot_hold_is_our_error():
    run_python(
        UNDER_A_LIMIT
        + """
        import pytest
        from npujit.runtime import memory
        from npujit.runtime.cache.weights import spilled
        weights = ((str(number), np.full(2**24, number, np.uint8)) for number in range(40))
        for too_much in [
            lambda: npujit.jit(lambda x: np.broadcast_to(x, 2**30) + 1)(np.float32(1)),
            lambda: memory.aligned_empty((2**30,), np.dtype(np.uint8)),
            lambda: spilled(weights),
        ]:
            with pytest.raises(npujit.errors.OutOfMemoryError, match="host"):
                too_much()
    """
    )


def test_llvm_is_not_started_without_room_to_work():
    run_python(
        UNDER_A_LIMIT
        + """
        import mmap, pytest
        from npujit.runtime import memory
        lowered, ballast = npujit.jit(lambda x: np.tanh(x) * os.getpid()).lower(np.ones(99)), []
        while memory.has_address_space(3 * 2**20):
            ballast.append(mmap.mmap(-1, 2**20))
        with pytest.raises(npujit.errors.OutOfMemoryError, match="ulimit"):
            lowered.compile()
        ballast.clear()
        assert np.allclose(lowered.compile()(np.ones(99)), np.tanh(1) * os.getpid())
    """
    )


def test_a_system_without_fork_is_told_what_to_use():
    result = run_python("import os; del os.fork, os.register_at_fork; import npujit", check=False)
    assert "ImportError: npujit runs on Linux" in result.stderr and "WSL" in result.stderr


def test_a_user_with_no_home_folder_can_compile():
    run_python("""
        import os, pwd
        for name in ["HOME", "XDG_CACHE_HOME", "NPUJIT_CACHE_DIR"]:
            os.environ.pop(name, None)
        pwd.getpwuid = {}.__getitem__
        import npujit
        assert int(npujit.jit(lambda x: x + 1)(1)) == 2
    """)


def test_cached_code_is_only_for_the_cpu_that_it_was_made_for():
    text, target = "define void @only_here() {\nret void\n}", toolchain.portable_target()
    toolchain.object_code(text, target)
    others = [toolchain.host_target()._replace(features=""), toolchain.host_target()]
    compiled = [toolchain.object_code(text, each).was_compiled for each in [target, *others]]
    assert compiled == [False, True, True]


def test_a_missing_routine_is_an_error_and_no_crash():
    text = "declare void @absent()\ndefine void @f() {\ncall void @absent()\nret void\n}"
    with pytest.raises(CompileError, match="could not load"):
        loader.link([toolchain.object_code(text, toolchain.portable_target()).code], ["f"], {})


def test_code_outlives_the_engines_that_replace_its_own_and_they_leave_nothing():
    run_python("""
        import npujit
        from npujit.runtime.native import loader, toolchain
        from tools.soak import Usage
        text, kept = "define void @f() {\\nret void\\n}", npujit.jit(lambda x: x + 1)
        code = toolchain.object_code(text, toolchain.portable_target()).code

        def megabytes_after(links):
            for _ in range(links):
                loader.link([code], ["f"], {})
            assert int(kept(1)) == 2
            return Usage.now().megabytes

        assert megabytes_after(300) + 6 > megabytes_after(2000)
    """)


def test_16_bit_conversions_need_no_routine_on_a_cpu_without_them():
    run_python(
        """
        import ml_dtypes, numpy as np, npujit
        x, narrow = np.linspace(-9, 9, 37), (np.float16, ml_dtypes.bfloat16)

        def convert(*wide):
            return [x.astype(dtype).astype(x.dtype) for x in wide for dtype in narrow]

        wide = x, x.astype(np.float32)
        np.testing.assert_array_equal(npujit.jit(convert, device="cpu")(*wide), convert(*wide))
        """,
        NPUJIT_CPU=toolchain.portable_target().cpu,
    )


@pytest.mark.slow
@pytest.mark.parametrize("order", ["npujit numba jax torch", "torch jax numba npujit"])
def test_numba_jax_and_torch_in_the_same_process(order):
    if missing := [name for name in order.split() if not importlib.util.find_spec(name)]:
        assert not os.environ.get("CI"), missing
        pytest.skip(f"needs {missing}, from the reference extra")
    run_python(f"""
        import concurrent.futures, importlib, numpy as np
        x = np.arange(100_000, dtype=np.float32) % 3
        COMPILERS = dict(
            npujit=lambda npujit, f: npujit.jit(f),
            numba=lambda numba, f: numba.njit(f),
            jax=lambda jax, f: jax.jit(f),
            torch=lambda torch, f: lambda x: f(torch.from_numpy(x)),
        )

        def check(name, factors):
            for n in factors:
                compiled = COMPILERS[name](importlib.import_module(name), lambda x: (x * n).sum())
                assert float(compiled(x)) == 99_999 * n, name

        for name in {order.split()}:
            check(name, [2])
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(check, COMPILERS, [[3, 4, 5]] * 4))
    """)
