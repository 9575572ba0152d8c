"""Models and functions as users start them: whole new processes, imports and exit included.

Each contestant's process runs once a round, in turn. A row is a ratio of medians.
"""

from __future__ import annotations

import compileall
import functools
import importlib
import os
import pathlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

import npujit
from benchmarks import _peers
from benchmarks._harness import Row, against, race
from tools.onnx_models import model_path

_PEER = "ONNX Runtime"
_WARM_ROUNDS, _EMPTY_ROUNDS = 11, 5
_MOST_MEMORY = 1.2

Feeds = dict[str, np.ndarray]
Job = Sequence[object]  # The name of a function of `_first_call`, and its arguments.


class Case(NamedTuple):
    model: str
    shapes: dict[str, tuple[int, ...]]  # The first shape, and a further one.
    further_seconds: float


CASES = {
    "MiniLM": Case("minilm", {"1x16": (1, 16), "8x128": (8, 128)}, 1.0),
    "ResNet-50": Case("resnet-50", {"batch 1": (1,), "batch 8": (8,)}, 2.5),
    "t5-small": Case("t5-small", {"1x16": (1, 16), "8x128": (8, 128)}, 1.0),
}


class Process(NamedTuple):
    seconds: float
    peak_mib: float


def run() -> Iterator[Row]:
    compile_bytecode()
    for name, case in CASES.items():
        path = str(model_path(case.model))
        model = npujit.load(path)
        feeds = {label: _peers.model_feeds(model, *shape) for label, shape in case.shapes.items()}
        with tempfile.TemporaryDirectory() as folder:
            yield from _starting(name, case, path, feeds, pathlib.Path(folder))
        yield from _steady(name, path, model, feeds)
    with tempfile.TemporaryDirectory() as folder:
        yield from _other_ways_in(pathlib.Path(folder))


def compile_bytecode() -> None:
    """An installer has done this for the peers. A checkout may have no bytecode, or write none."""
    for package in ("npujit", "npujit.lowering", "npujit.runtime", "benchmarks"):
        compileall.compile_dir(importlib.import_module(package).__path__[0], quiet=1)


def _starting(
    name: str, case: Case, path: str, batches: dict[str, Feeds], scratch: pathlib.Path
) -> Iterator[Row]:
    first, further = (_written(feeds, scratch / label) for label, feeds in batches.items())
    jobs = {"npujit": ("npujit_model", path, first), _PEER: ("onnx_runtime_model", path, first)}
    for cache, at_least in (("warm", 1.0), ("empty", 0.3)):
        processes = _race_processes(jobs, scratch, is_warm=cache == "warm")
        yield _time_row(f"{name} start, {cache} cache", processes, at_least)
        yield _memory_row(f"{name} peak memory, {cache} cache", processes)

    job = ("npujit_further_shape", path, first, further)
    seconds = [float(_output(job, scratch / f"further {number}")[0]) for number in range(3)]
    label = f"{name} then {further.name}, empty cache: s"
    yield Row(label, statistics.median(seconds), at_most=case.further_seconds)


def _other_ways_in(scratch: pathlib.Path) -> Iterator[Row]:
    """Times MiniLM as a saved model and through `npujit infer`, and a small jitted function."""
    path, saved = str(model_path("minilm")), scratch / "minilm.npujit"
    model = npujit.load(path)
    model.save(saved)
    one = _written(_peers.model_feeds(model, 1, 16), scratch / "one")
    several = _written(_peers.model_feeds(model, 8, 16), scratch / "several")
    races: dict[str, dict[str, Job]] = {
        "MiniLM saved model": {
            "npujit": ("npujit_model", saved, one),
            _PEER: ("onnx_runtime_model", path, one),
        },
        "MiniLM infer 8x16": {
            "npujit": ("npujit_infer", path, several, scratch / "output"),
            _PEER: ("onnx_runtime_infer", path, several, scratch / "output"),
        },
        "Jitted MLP": {"npujit": ("npujit_function",), "JAX": ("jax_function", scratch / "jax")},
    }
    for name, jobs in races.items():
        processes = _race_processes(jobs, scratch, is_warm=True)
        yield _time_row(f"{name} start, warm cache", processes, 1.0)


def _written(feeds: Feeds, folder: pathlib.Path) -> pathlib.Path:
    folder.mkdir()
    for name, array in feeds.items():
        np.save(folder / f"{name}.npy", array)
    return folder


def _race_processes(
    jobs: Mapping[str, Job], scratch: pathlib.Path, *, is_warm: bool
) -> dict[str, Process]:
    """The first round is not counted. It fills the caches, the system's page cache among them."""
    cache = scratch / "cache"
    samples: dict[str, list[Process]] = {name: [] for name in jobs}
    for _ in range(1 + (_WARM_ROUNDS if is_warm else _EMPTY_ROUNDS)):
        for name, job in jobs.items():
            shutil.rmtree(scratch / "output", ignore_errors=True)
            if not is_warm:
                shutil.rmtree(cache, ignore_errors=True)
            start = time.perf_counter()
            peak_mib = float(_output(job, cache)[-1])
            samples[name].append(Process(time.perf_counter() - start, peak_mib))
    return {
        name: Process(*map(statistics.median, zip(*processes[1:], strict=True)))
        for name, processes in samples.items()
    }


def _output(job: Job, cache: pathlib.Path) -> list[str]:
    command = [sys.executable, "-m", "benchmarks._first_call", *map(str, job)]
    environment = os.environ | {"NPUJIT_CACHE_DIR": str(cache)}
    return subprocess.check_output(command, env=environment, text=True).splitlines()


def _time_row(name: str, processes: Mapping[str, Process], at_least: float) -> Row:
    (peer,) = processes.keys() - {"npujit"}
    seconds = {contestant: process.seconds for contestant, process in processes.items()}
    return against(name, peer, seconds, at_least)


def _memory_row(name: str, processes: Mapping[str, Process]) -> Row:
    ours, theirs = processes["npujit"].peak_mib, processes[_PEER].peak_mib
    detail = f"npujit {ours:.0f} MiB, {_PEER} {theirs:.0f} MiB"
    return Row(f"{name}: npujit / {_PEER}", ours / theirs, at_most=_MOST_MEMORY, detail=detail)


def _steady(name: str, path: str, model: npujit.Model, batches: dict[str, Feeds]) -> Iterator[Row]:
    """Timed under the default policy, which rounds convolutions' operands to HF32."""
    for shape, feeds in batches.items():
        contestants = {
            "npujit": functools.partial(model, **feeds),
            _PEER: _peers.with_onnx_runtime(path, **feeds),
        }
        with npujit.precision(conv_allow_hf32=False):
            _peers.check_agreement(contestants)
        yield against(f"{name} {shape}", _PEER, race(contestants), 1.0)
