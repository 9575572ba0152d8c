"""`python -m benchmarks._first_call RUNTIME MODEL FIRST.npz FURTHER.npz`, in a process of its own.

Prints the seconds to the first result and to that of a further shape, and the peak memory.
"""

from __future__ import annotations

import json
import os
import pathlib
import re
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Runner = Callable[[dict[str, np.ndarray]], Any]


def npujit_loader() -> Callable[[str], Runner]:
    import llvmlite.binding  # noqa: F401  npujit imports these two on first use
    import onnx  # noqa: F401

    import npujit

    def load(path: str) -> Runner:
        model = npujit.load(path)
        return lambda feeds: model(**feeds)

    return load


def onnx_runtime_loader() -> Callable[[str], Runner]:
    import onnxruntime

    def load(path: str) -> Runner:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        session = onnxruntime.InferenceSession(path, options)
        return lambda feeds: session.run(None, feeds)

    return load


LOADERS = {"npujit": npujit_loader, "ONNX Runtime": onnx_runtime_loader}


def peak_mib() -> float:
    """Not `ru_maxrss`, which a new process inherits from the one that started it."""
    return (
        int(re.findall(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[0]) / 1024
    )


def main(runtime: str, path: str, *feed_files: str) -> None:
    load = LOADERS[runtime]()
    first, further = (dict(np.load(name)) for name in feed_files)
    start = time.perf_counter()
    run = load(path)
    run(first)
    middle = time.perf_counter()
    run(further)
    end = time.perf_counter()
    print(json.dumps({"first": middle - start, "further": end - middle, "peak": peak_mib()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
