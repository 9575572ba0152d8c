"""The precision report and the policy search: their time from cold, and their memory."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator

import numpy as np

import npujit
from benchmarks._harness import Row
from tools.onnx_models import model_path


def run() -> Iterator[Row]:
    path = str(model_path("t5-small"))
    for job, most_seconds in {"precision_report": 15, "find_policy": 60}.items():
        with tempfile.TemporaryDirectory() as cache:
            seconds, detail = json.loads(
                subprocess.check_output(
                    [sys.executable, "-m", __name__, job, path],
                    env={**os.environ, "NPUJIT_CACHE_DIR": cache},
                )
            )
        name = f"t5-small 1x32, empty cache: {job}, seconds"
        yield Row(name, seconds, at_most=most_seconds, detail=detail)

    _, few, many = map(_peak_mib, (1, 100, 400))  # the first pays for imports and compiling
    detail = f"{few:.0f} MiB at 100 ops and {many:.0f} MiB at 400, each of which gives 4 MiB"
    yield Row(
        "report's peak memory: KiB for each further op", 1024 * (many - few) / 300, detail=detail
    )


def _peak_mib(count: int) -> float:
    def chain(x: np.ndarray) -> np.ndarray:
        for _ in range(count):
            x = np.negative(x)
        return x

    npujit.runtime.memory.release_idle()
    tracemalloc.start()
    npujit.precision_report(chain, np.ones(2**20, np.float32), policy="force_fp16")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def _timed(job: str, path: str) -> tuple[float, str]:
    """From opening the model to the answer."""
    ids = np.random.default_rng(0).integers(3, 32000, (1, 32))
    start = time.perf_counter()
    result = getattr(npujit, job)(npujit.load(path), ids, np.ones_like(ids), policy="force_fp16")
    seconds = time.perf_counter() - start
    if job == "find_policy":
        return seconds, f"keeps {len(result.keep_dtype)} ops"
    return seconds, f"{len(result.culprits)} culprits among {len(result.ops)} ops"


if __name__ == "__main__":
    print(json.dumps(_timed(*sys.argv[1:])))
