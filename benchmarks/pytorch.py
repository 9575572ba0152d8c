"""PyTorch modules in float32, against eager PyTorch and Inductor, which needs a C++ compiler.

"npujit" is `from_torch`, and "back end" is `torch.compile(module, backend="npujit")`.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import torch

from benchmarks import _peers, _torch_models
from benchmarks._harness import THREADS, Row, against, describe, race

CASES = {"MiniLM": [(8, 128), (1, 16)], "ResNet-50": [(1,), (8,)]}


def run() -> Iterator[Row]:
    torch.set_num_threads(THREADS)
    for name, shapes in CASES.items():
        module = _torch_models.module_of(name)
        for shape in shapes:
            torch.compiler.reset()
            inputs = _torch_models.inputs_of(name, *shape)
            calls = {way: _torch_models.call_of(way, module, inputs) for way in _torch_models.WAYS}
            seconds = race(_peers.check_agreement(calls), rounds=7)
            label = f"{name} {'x'.join(map(str, shape))}"
            yield against(label, "eager", seconds, 1.3)
            yield against(label, "Inductor", seconds, 1.1)
            yield Row(f"{label}: eager / back end", seconds["eager"] / seconds["back end"])
        yield from _first_results(name)


def _first_results(name: str) -> Iterator[Row]:
    """Each way runs in a new process, first with empty caches, and then with what that left."""
    with tempfile.TemporaryDirectory() as folder:
        for caches in ("empty", "warm"):
            ways = ("npujit", "back end", "Inductor")
            seconds = {way: _seconds_to_result(name, way, f"{folder}/{way}") for way in ways}
            yield Row(
                f"{name}, first result, {caches} caches: Inductor / npujit",
                seconds["Inductor"] / seconds["npujit"],
                at_least=1,
                detail=describe(seconds),
            )


def _seconds_to_result(name: str, way: str, cache: str) -> float:
    caches = {"NPUJIT_CACHE_DIR": f"{cache}/npujit", "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor"}
    command = [sys.executable, "-m", "benchmarks._torch_models", name, way]
    result = subprocess.run(command, env=os.environ | caches, capture_output=True, check=True)
    return float(result.stdout.split()[-1])
