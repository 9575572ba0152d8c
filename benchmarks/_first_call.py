"""`python -m benchmarks._first_call JOB ARGUMENT ...` is a user's script, up to its first result.

`loading` times the whole process. Each job imports only what a user's script would, and prints its
peak memory in MiB as its last line.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
_WIDTH, _LAYERS = 256, 4


def _feeds(folder: str) -> Feeds:
    return {name.removesuffix(".npy"): np.load(f"{folder}/{name}") for name in os.listdir(folder)}


def session(path: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    return onnxruntime.InferenceSession(path, options)


def npujit_model(path: str, feeds: str) -> None:
    import npujit

    npujit.load(path)(**_feeds(feeds))


def onnx_runtime_model(path: str, feeds: str) -> None:
    session(path).run(None, _feeds(feeds))


def npujit_further_shape(path: str, first: str, further: str) -> None:
    """Prints the seconds to the result for a second shape."""
    import npujit

    model = npujit.load(path)
    model(**_feeds(first))
    feeds = _feeds(further)
    start = time.perf_counter()
    model(**feeds)
    print(time.perf_counter() - start)


def npujit_infer(path: str, feeds: str, output: str) -> None:
    from npujit.cli import main

    inputs = [f"--input={name.removesuffix('.npy')}={feeds}/{name}" for name in os.listdir(feeds)]
    main(["infer", path, *inputs, "--output", output], standalone_mode=False)


def onnx_runtime_infer(path: str, feeds: str, output: str) -> None:
    os.mkdir(output)
    for number, result in enumerate(session(path).run(None, _feeds(feeds))):
        np.save(f"{output}/{number}.npy", result)


def npujit_function() -> None:
    import npujit

    _call_mlp(npujit.jit, npujit.numpy)


def jax_function(cache: str) -> None:
    import jax

    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    _call_mlp(jax.jit, jax.numpy)


def _call_mlp(jit: Callable[..., Any], numpy: Any) -> None:
    def mlp(x: Any, weights: list[Any]) -> Any:
        for weight in weights:
            x = numpy.tanh(x @ weight)
        exponentials = numpy.exp(x - x.max(axis=-1, keepdims=True))
        return exponentials / exponentials.sum(axis=-1, keepdims=True)

    weights = [np.eye(_WIDTH, dtype=np.float32) for _ in range(_LAYERS)]
    np.asarray(jit(mlp)(np.ones((32, _WIDTH), np.float32), weights))


def peak_mib() -> float:
    """It is not `ru_maxrss`, which a new process inherits from the one that started it."""
    with open("/proc/self/status") as status:
        (line,) = (line for line in status if line.startswith("VmHWM:"))
    return int(line.split()[1]) / 1024


if __name__ == "__main__":
    job, *arguments = sys.argv[1:]
    globals()[job](*arguments)
    print(peak_mib())
