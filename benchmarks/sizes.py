"""Jobs whose sizes change at every call, and what a program pays for serving all sizes.

A job is a whole new process. It starts on a disk cache that the same job filled at other sizes.
"""

from __future__ import annotations

import functools
import os
import pathlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import numpy as np

import npujit
from benchmarks import _peers, _sized_jobs
from benchmarks._harness import Row, against, describe, race
from benchmarks.loading import compile_bytecode
from npujit import nn, settings
from tools.onnx_models import model_path

_PEER = "ONNX Runtime"
_ROUNDS = 5
_JOBS = {
    "30 batches of text": ("text", "minilm", 1.1),
    "30 tokens from a decoder": ("decoder", "smollm2", 1.1),
    "5 sentences of speech": ("speech", "piper", 0.9),
}
_MOST_OVER_STATIC = 1.1
_SIZES, _MOST_GROWTH_MIB = 10_000, 8


def run() -> Iterator[Row]:
    compile_bytecode()
    for name, (job, model, at_least) in _JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            yield from _job(name, job, str(model_path(model)), at_least, pathlib.Path(folder))
    for name, shapes in {
        "minilm": [(1, 16), (3, 20), (8, 128), (2, 400)],
        "resnet-50": [(8,)],
    }.items():
        model = npujit.load(model_path(name))
        for shape in shapes:
            label = f"{name} {'x'.join(map(str, shape))}"
            yield _over_static(label, name, _peers.model_feeds(model, *shape))
    cache = [_peers.normal(1, 3, 200, 64) for _ in range(60)]
    feeds = _sized_jobs.step_feeds(np.ones((1, 1), np.int64), cache)
    yield _over_static("smollm2, one token after 200", "smollm2", feeds)
    yield _memory_growth()


def _job(name: str, job: str, path: str, at_least: float, scratch: pathlib.Path) -> Iterator[Row]:
    def process(runtime: str, seed: int, cache: pathlib.Path) -> tuple[float, int]:
        command = [sys.executable, "-m", _sized_jobs.__name__, runtime, job, path, str(seed)]
        start = time.perf_counter()
        output = subprocess.check_output(command, env=os.environ | {"NPUJIT_CACHE_DIR": str(cache)})
        return time.perf_counter() - start, int(output.split()[-1])

    filled = scratch / "filled"
    cold, _ = process("npujit", 0, filled)
    times: dict[str, list[float]] = {"npujit": [], _PEER: []}
    compiles = 0
    for seed in range(1, 1 + _ROUNDS):  # No round leaves anything for the next.
        cache = pathlib.Path(shutil.copytree(filled, scratch / str(seed), copy_function=os.link))
        for runtime, seconds in times.items():
            elapsed, compiled = process(runtime, seed, cache)
            seconds.append(elapsed)
            compiles += compiled
    medians = {runtime: statistics.median(seconds) for runtime, seconds in times.items()}
    yield against(name, _PEER, medians, at_least)
    yield against(f"{name}, empty cache", _PEER, medians | {"npujit": cold}, None)
    yield Row(f"{name}: programs compiled in {_ROUNDS} jobs", compiles, at_most=0)


def _over_static(label: str, name: str, feeds: dict[str, np.ndarray]) -> Row:
    """A model keeps the program that it first had for a size, so one call needs the setting."""
    dynamic, static = (functools.partial(npujit.load(model_path(name)), **feeds) for _ in range(2))
    before = settings.current
    npujit.device_context.ascend.op_tuning.op_compile(True)
    static()
    settings.update(lambda _: before)
    seconds = race({"dynamic": dynamic, "static": static})
    ratio = seconds["dynamic"] / seconds["static"]
    return Row(f"{label}: dynamic / static", ratio, None, _MOST_OVER_STATIC, describe(seconds))


def _memory_growth() -> Row:
    """The largest size comes first, so that all later growth is a leak."""
    weights = _peers.normal(64, 64)
    layer = npujit.jit(lambda x: nn.softmax(x @ weights) @ weights + x, dynamic_shapes=("n, _",))
    data = _peers.normal(_SIZES + 1, 64)
    resident = []
    for part in np.array_split([_SIZES + 1, *np.random.default_rng(0).permutation(_SIZES) + 1], 10):
        for size in part:
            layer(data[:size])
        pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
        resident.append(pages * os.sysconf("SC_PAGE_SIZE") / 2**20)
    name = f"Memory after {_SIZES:,} sizes, less after {_SIZES // 10:,}: MiB"
    return Row(name, resident[-1] - resident[0], at_most=_MOST_GROWTH_MIB)
