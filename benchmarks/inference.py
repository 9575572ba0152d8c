"""What offline inference costs over the bare model, and how it grows with devices and data."""

from __future__ import annotations

import json
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import huggingface_hub
import numpy as np

import npujit
from benchmarks._harness import Row, describe, race

_BATCH, _BATCHES, _TOKENS = 8, 16, 64
_WIDTH, _ROWS = 1024, 16_384  # 64 MiB in and as much out, and then ten times that


def run() -> Iterator[Row]:
    yield from _against_the_bare_model()
    yield from _growth()


def _against_the_bare_model() -> Iterator[Row]:
    model = npujit.load(
        huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    )
    ids = np.random.default_rng(0).integers(1000, 30000, (_BATCH * _BATCHES, _TOKENS))
    inputs = [ids, np.ones_like(ids), np.zeros_like(ids)]

    def bare() -> None:
        for batch in zip(*(np.split(array, _BATCHES) for array in inputs), strict=True):
            model(*batch)

    seconds = race(
        {
            "bare": bare,
            "1 device": lambda: npujit.infer(model, inputs, devices=[0], batch_size=_BATCH),
            "8 devices": lambda: npujit.infer(model, inputs, devices=range(8), batch_size=_BATCH),
        },
        rounds=5,
    )
    name, detail = f"infer, MiniLM {_BATCH}x{_TOKENS}", describe(seconds)
    one, eight = seconds["1 device"], seconds["8 devices"]
    yield Row(f"{name}: bare / 1 device", seconds["bare"] / one, at_least=0.95, detail=detail)
    yield Row(f"{name}: 8 devices / 1 device", eight / one, at_most=1.05, detail=detail)


def _growth() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((_WIDTH, _WIDTH), np.float32)
    block = rng.standard_normal((_ROWS, _WIDTH), np.float32)
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        npujit.export(lambda x: np.tanh(x @ weight), block[:256]).save(folder / "model.npum")
        _, (short, low), (long, high) = (_job(folder, block, copies) for copies in (1, 1, 10))
    yield Row(
        "infer, ten times the data: time",
        long / short,
        at_most=11,
        detail=f"{short:.2f} s, {long:.2f} s",
    )
    yield Row(
        "infer, ten times the data: peak memory",
        high / low,
        at_most=1.05,
        detail=f"{low:.0f} MiB, {high:.0f} MiB",
    )


# The kernel's ru_maxrss would include the memory that this process had when it forked.
_COMMAND = """
import re, sys, npujit.cli
npujit.cli.main(sys.argv[1:], standalone_mode=False)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def _job(folder: pathlib.Path, block: np.ndarray, copies: int) -> tuple[float, float]:
    """The seconds after start-up, and the peak resident MiB, of the command."""
    shape = (copies * _ROWS, _WIDTH)
    data = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, shape)
    data.reshape(copies, _ROWS, _WIDTH)[:] = block
    data.flush()
    flags = ["infer", "--model", "model.npum", "--input", "x.npy", "--output", "out", "--json"]
    output = subprocess.check_output([sys.executable, "-c", _COMMAND, *flags], cwd=folder)
    summary, kibibytes = output.splitlines()
    return json.loads(summary)["seconds"], int(kibibytes) / 1024
