import pytest

from tests.support import run_python


def test_children_forked_at_any_moment_of_another_threads_compile():
    run_python("""
        import faulthandler, os, threading, time
        import numpy as np, npujit
        x, done = np.ones(100, np.float32), threading.Event()

        def keep_compiling():
            while not done.is_set():
                npujit.jit(lambda x: x * time.time())(x)

        threading.Thread(target=keep_compiling).start()
        try:
            for _ in range(25):
                if (child := os.fork()) == 0:
                    faulthandler.dump_traceback_later(20, exit=True)
                    os._exit(float(npujit.jit(np.sum)(x)) != 100)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
    """)


def test_a_child_forked_while_another_thread_first_needs_bfloat16():
    run_python("""
        import faulthandler, os, sys, threading, time
        import numpy as np, npujit
        third = np.float32([1 / 3])

        def rounded():
            return npujit.jit(np.matmul, policy="mixed_bfloat16")(third, np.float32([1])).item()

        threading.Thread(target=rounded).start()
        while "ml_dtypes" not in sys.modules:
            time.sleep(0.0001)
        if (child := os.fork()) == 0:
            faulthandler.dump_traceback_later(10, exit=True)
            os._exit(rounded() != 171 / 512)
        assert os.waitpid(child, 0)[1] == 0
    """)


@pytest.mark.parametrize(
    "module", ["npujit.analysis", "npujit.lowering.pipeline", "networkx", "onnx", "rich"]
)
def test_a_child_forked_during_another_threads_first_import(module):
    run_python(f"""
        import faulthandler, os, sys, threading, time
        import numpy as np, npujit
        from npujit.runtime.base import progress

        def use():
            if {module!r} == "onnx":
                return npujit.onnx.backend
            if {module!r} == "rich":
                sys.modules["IPython"] = None  # Only a terminal or a notebook gets a bar.
                with progress.bar("work", 1) as advance:
                    return advance
            return str(npujit.benchmark(np.exp, 1.0)), npujit.jit(np.exp).lower(1.0).graph

        threading.Thread(target=use).start()
        while {module!r} not in sys.modules:
            time.sleep(0.0001)
        if (child := os.fork()) == 0:
            faulthandler.dump_traceback_later(10, exit=True)
            os._exit(not use())
        assert os.waitpid(child, 0)[1] == 0
    """)


@pytest.mark.parametrize(
    "use",
    [
        "lowered.graph",
        "Analysis(graph).users(last)",
        "analysis.descendants([last])",
        "analysis.ancestors([last])",
        "analysis.cut([last])",
    ],
)
def test_a_child_forked_while_networkx_compiles_a_function_for_another_thread(use):
    run_python(f"""
        import faulthandler, os, threading, time
        import numpy as np, npujit
        from networkx.utils import argmap
        from npujit.lowering.ir.analysis import Analysis

        lowered = npujit.jit(np.exp).lower(1.0)
        graph = lowered._lowering.assigned
        last, analysis = graph.outputs[0], Analysis(graph)
        if {use!r}.startswith("analysis"):
            analysis.users(last)
        compile, may_fork = argmap.compile, threading.Event()

        def compile_slowly(*arguments):
            may_fork.set()
            time.sleep(0.1)
            return compile(*arguments)

        argmap.compile = compile_slowly
        threading.Thread(target=lambda: ({use}, may_fork.set())).start()
        may_fork.wait()
        if (child := os.fork()) == 0:
            faulthandler.dump_traceback_later(10, exit=True)
            {use}
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """)
