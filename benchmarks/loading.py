"""ONNX files as users load them: time to the first result, steady state and peak memory."""

from __future__ import annotations

import functools
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import npujit
from benchmarks import _peers
from benchmarks._harness import Row, against, race
from tools.onnx_models import model_path

_PEER = "ONNX Runtime"
_ROUNDS = 3

Feeds = dict[str, np.ndarray]


class Case(NamedTuple):
    model: str
    shapes: dict[str, tuple[int, ...]]  # the first shape and a further one
    further_seconds: float


CASES = {
    "MiniLM": Case("minilm", {"1x16": (1, 16), "8x128": (8, 128)}, 1.0),
    "ResNet-50": Case("resnet-50", {"batch 1": (1,), "batch 8": (8,)}, 2.5),
}


def run() -> Iterator[Row]:
    for name, case in CASES.items():
        path = str(model_path(case.model))
        model = npujit.load(path)
        feeds = {label: _peers.model_feeds(model, *shape) for label, shape in case.shapes.items()}
        yield from _starting(name, path, feeds, case.further_seconds)
        yield from _steady(name, path, model, feeds)


def _starting(
    name: str, path: str, batches: dict[str, Feeds], further_seconds: float
) -> Iterator[Row]:
    """Medians over new processes, timed after their imports."""
    samples: dict[str, list[dict[str, float]]] = {"empty": [], "warm": [], _PEER: []}
    for _ in range(_ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            files = [pathlib.Path(folder, f"{shape}.npz") for shape in batches]
            for file, feeds in zip(files, batches.values(), strict=True):
                np.savez(file, **feeds)
            for contestant, found in samples.items():
                runtime = _PEER if contestant == _PEER else "npujit"
                command = [sys.executable, "-m", "benchmarks._first_call", runtime, path, *files]
                output = subprocess.check_output(
                    command, env=os.environ | {"NPUJIT_CACHE_DIR": folder}
                )
                found.append(json.loads(output))
    empty, warm, peer = (
        {figure: statistics.median(each[figure] for each in found) for figure in found[0]}
        for found in samples.values()
    )
    first, further = batches
    for cache, ours, bound in (("empty", empty, 4.0), ("warm", warm, 1.5)):
        label = f"{name} load and first {first}, {cache} cache: s"
        yield Row(label, ours["first"], at_most=bound, detail=f"{_PEER} {peer['first']:.2f} s")
    label, detail = f"{name} then {further}, empty cache: s", f"{_PEER} {peer['further']:.2f} s"
    yield Row(label, empty["further"], at_most=further_seconds, detail=detail)
    label = f"{name} peak memory: npujit / {_PEER}"
    detail = f"npujit {empty['peak']:.0f} MiB, {_PEER} {peer['peak']:.0f} MiB"
    yield Row(label, empty["peak"] / peer["peak"], at_most=1.5, detail=detail)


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
