"""The precision report and the policy search: their time from cold, and their memory."""

from __future__ import annotations

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np

import npujit
from benchmarks._harness import Row, describe
from benchmarks.data import _reviews
from npujit import lax, nn
from tools.onnx_models import model_path

DEPTH, TEXTS, ROUNDS = 8, 2000, 3
# SmolLM2's chat template starts with these tokens.
PROMPT = [1, 9690, 198, 2683, 359, 253, 5356, 5646, 11173, 3365, 3511, 308, 34519, 28, 7018, 411]


def run() -> Iterator[Row]:
    path = str(model_path("t5-small"))
    for job, most_seconds in {"precision_report": 15, "find_policy": 60}.items():
        seconds, detail = _from_cold("_t5", job, path)
        name = f"t5-small 1x32, empty cache: {job}, seconds"
        yield Row(name, seconds, at_most=most_seconds, detail=detail)

    seconds, detail = _from_cold("_smollm2", str(model_path("smollm2")))
    name = "SmolLM2-135M, 16 tokens: judged and mended, seconds"
    yield Row(name, seconds, at_most=60, detail=detail)

    (shallow, _), (deep, detail) = (_from_cold("_decoder", str(n)) for n in (DEPTH, 4 * DEPTH))
    detail = f"{shallow:.1f} s and {deep:.1f} s; {detail}"
    name = f"judged and mended: {4 * DEPTH} layers / {DEPTH} layers"
    yield Row(name, deep / shallow, at_most=8, detail=detail)

    seconds, detail = _from_cold("_long_loop")
    yield Row("a loop of a million steps: judged and mended, seconds", seconds, detail=detail)

    yield _on_a_data_set()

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


def _on_a_data_set() -> Row:
    """Both open the model and read the table. The first round fills the caches."""
    files = ["*.json", "vocab.txt", "onnx/model.onnx"]
    folder = huggingface_hub.snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=files)
    options: dict[str, Any] = {"text": "body", "pooling": "mean"}
    judge = functools.partial(npujit.testing.assert_survives, metric="cosine")
    times: dict[str, list[float]] = {"infer": [], "report": []}
    with tempfile.TemporaryDirectory() as scratch:
        table = _reviews(Path(scratch, "reviews.csv"), Path(folder, "vocab.txt"), TEXTS)
        for _ in range(1 + ROUNDS):
            for name, job in {"infer": npujit.infer, "report": judge}.items():
                start = time.perf_counter()
                job(npujit.load(folder), table, **options)
                times[name].append(time.perf_counter() - start)
    seconds = {name: statistics.median(each[1:]) for name, each in times.items()}
    ratio = seconds["report"] / seconds["infer"]
    name = f"MiniLM, {TEXTS:,} texts: a passing verdict / infer"
    return Row(name, ratio, at_most=2.5, detail=describe(seconds))


def _from_cold(job: str, *args: str) -> tuple[float, str]:
    """Runs one of the functions below in a new process, with an empty disk cache."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "NPUJIT_CACHE_DIR": cache}
        command = [sys.executable, "-m", "benchmarks.report", job, *args]
        seconds, detail = json.loads(subprocess.check_output(command, env=environment))
    return seconds, detail


def _t5(job: str, path: str) -> str:
    ids = np.random.default_rng(0).integers(3, 32000, (1, 32))
    result = getattr(npujit, job)(npujit.load(path), ids, np.ones_like(ids), policy="force_fp16")
    if job == "find_policy":
        return f"keeps {len(result.keep_dtype)} ops"
    return f"{len(result.culprits)} culprits among {len(result.ops)} ops"


def _mended(function: Any, *args: Any, **kwargs: Any) -> str:
    report = npujit.precision_report(function, *args, policy="force_fp16", **kwargs)
    fix = report.find_fix()
    assert fix and fix.ok and not report.ok, report.verdict
    return f"keeps {len(fix.kept)} of {len(report.ops)} ops"


def _smollm2(path: str) -> str:
    """It is a first step, so the cache of keys and values is empty."""
    model, ids = npujit.load(path), np.array([PROMPT])
    inputs = {input.name: np.zeros((1, 3, 0, 64), np.float32) for input in model.inputs}
    inputs |= {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return _mended(model, **inputs | {"position_ids": np.arange(len(PROMPT))[None]})


def _decoder(depth: str) -> str:
    """One channel of its residual stream is huge, as in trained ones, so every norm overflows."""
    rng, width = np.random.default_rng(0), 256
    layers = rng.normal(0, width**-0.5, (int(depth), 7, width, width)).astype(np.float32)

    def norm(x: Any) -> Any:
        return x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + 1e-6)

    def decoder(x: Any) -> Any:
        for query, key, value, merge, gate, up, down in layers:
            h = norm(x)
            x = x + nn.softmax((h @ query) @ (h @ key).T / width**0.5) @ (h @ value) @ merge
            h = norm(x)
            x = x + (nn.silu(h @ gate) * (h @ up)) @ down
        return norm(x)[:, 1:]

    x = rng.standard_normal((len(PROMPT), width), np.float32)
    x[:, 0] = 400
    return _mended(decoder, x)


def _long_loop() -> str:
    def total(x: Any) -> Any:
        return lax.scan(lambda sum, each: (sum + each * each, None), np.float32(0), x)[0]

    return _mended(total, np.random.default_rng(0).standard_normal(10**6, np.float32))


if __name__ == "__main__":
    started = time.perf_counter()  # The time runs from opening the model to the answer.
    found = globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps([time.perf_counter() - started, found]))
