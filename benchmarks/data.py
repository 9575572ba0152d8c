"""`npujit infer` on a table of texts and on a folder of photographs, as whole processes.

The peers are the scripts that a user would write for ONNX Runtime.
"""

from __future__ import annotations

import csv
import json
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence

import huggingface_hub
import numpy as np
import pyarrow.parquet as pq
from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks._harness import Row, against
from benchmarks.loading import Process, compile_bytecode
from tools.onnx_models import model_path

TEXTS, PHOTOS = 2000, 200
_PLAIN, _SORTED = "ONNX Runtime", "ONNX Runtime, sorted"


def run() -> Iterator[Row]:
    compile_bytecode()
    with tempfile.TemporaryDirectory() as name:
        yield from _texts(pathlib.Path(name))
        yield from _photos(pathlib.Path(name))


def _texts(scratch: pathlib.Path) -> Iterator[Row]:
    files = ["*.json", "vocab.txt", "onnx/model.onnx"]
    model = huggingface_hub.snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=files)

    def ours(count: int) -> list[object]:
        table = _reviews(scratch / f"{count}.csv", pathlib.Path(model, "vocab.txt"), count)
        flags = ["--text=body", "--id=review_id", "--pooling=mean", "--normalize"]
        output = scratch / f"{count}.parquet"
        return ["npujit_command", model, f"--input={table}", *flags, f"--output={output}"]

    table, theirs = scratch / f"{TEXTS}.csv", scratch / "peer.parquet"
    jobs = {
        "npujit": ours(TEXTS),
        _PLAIN: ["embed", model, table, theirs, "plain"],
        _SORTED: ["embed", model, table, theirs, "sorted"],
    }
    processes = _race(jobs, scratch)
    seconds = {name: process.seconds for name, process in processes.items()}
    name = f"infer, {TEXTS:,} texts"
    yield against(name, _PLAIN, seconds, 1.5)
    yield against(name, _SORTED, seconds, 1.1)
    found, expected = (
        np.array(pq.read_table(path)["embedding"].to_pylist())
        for path in (scratch / f"{TEXTS}.parquet", theirs)
    )
    yield Row(f"{name}: largest difference", float(np.abs(found - expected).max()), at_most=1e-4)

    # It too starts warm. A rare size would otherwise add the compiler's memory, once.
    small, large = processes["npujit"], _race({"npujit": ours(10 * TEXTS)}, scratch)["npujit"]
    detail = f"{small.seconds:.2f} s, {large.seconds:.2f} s"
    yield Row("infer, ten times the texts: time", large.seconds / small.seconds, None, 11, detail)
    detail = f"{small.peak_mib:.0f} MiB, {large.peak_mib:.0f} MiB"
    ratio = large.peak_mib / small.peak_mib
    yield Row("infer, ten times the texts: peak memory", ratio, None, 1.05, detail)


def _reviews(path: pathlib.Path, vocabulary: pathlib.Path, count: int) -> pathlib.Path:
    """The lengths are log-normal, as those of reviews are: 25 words at the median, 250 at most."""
    words, rng = np.array(vocabulary.read_text().split()[2000:8000]), np.random.default_rng(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["review_id", "body"])
        for number in range(count):
            length = int(min(250, rng.lognormal(3.2, 0.8)))
            writer.writerow([f"{number:06}", " ".join(rng.choice(words, length))])
    return path


def _photos(scratch: pathlib.Path) -> Iterator[Row]:
    model, photos = scratch / "resnet-50", scratch / "photos"
    huggingface_hub.snapshot_download(
        "microsoft/resnet-50", allow_patterns="*.json", local_dir=model
    )
    for path in model_path("resnet-50").parent.glob("model.onnx*"):
        shutil.copy(path, model)
    _save_photos(photos)
    outputs = scratch / "labels.jsonl", scratch / "peer.jsonl"
    flags = [f"--input={photos}", "--top_k=5", f"--output={outputs[0]}"]
    jobs = {
        "npujit": ["npujit_command", model, *flags],
        _PLAIN: ["classify", model, photos, outputs[1]],
    }
    seconds = {name: process.seconds for name, process in _race(jobs, scratch).items()}
    name = f"infer, {PHOTOS} photographs"
    yield against(name, _PLAIN, seconds, 1.1)
    found, expected = (
        np.array([json.loads(line)["score"] for line in path.read_text().splitlines()])
        for path in outputs
    )
    difference = float(np.abs(found - expected).max())
    yield Row(f"{name}: largest difference of a score", difference, detail="convolutions in HF32")


def _save_photos(folder: pathlib.Path) -> None:
    """They are crops of scikit-learn's two photographs, from 500 to 1,600 pixels wide."""
    folder.mkdir()
    originals, rng = load_sample_images().images, np.random.default_rng(0)
    for number in range(PHOTOS):
        top, left = rng.integers(0, 120, 2)
        crop = Image.fromarray(originals[number % 2][top : top + 300, left : left + 400])
        width = int(rng.integers(500, 1600))
        crop.resize((width, width * 3 // 4)).save(folder / f"{number:04}.jpg", quality=90)


def _race(jobs: Mapping[str, Sequence[object]], scratch: pathlib.Path) -> dict[str, Process]:
    """Each job takes many seconds, and so runs once. Ours runs before that, to fill the caches."""
    _process(jobs["npujit"], scratch)
    return {name: _process(job, scratch) for name, job in jobs.items()}


def _process(job: Sequence[object], scratch: pathlib.Path) -> Process:
    command = [sys.executable, "-m", "benchmarks._data_scripts", *map(str, job)]
    environment = os.environ | {"NPUJIT_CACHE_DIR": str(scratch / "cache")}
    start = time.perf_counter()
    output = subprocess.check_output(command, env=environment, text=True)
    return Process(time.perf_counter() - start, float(output.splitlines()[-1]))
