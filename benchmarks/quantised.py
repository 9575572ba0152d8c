"""int8 models against ONNX Runtime on the same file, and 4-bit weights against our own float32.

Without VNNI, ONNX Runtime multiplies with `vpmaddubsw`, which saturates. We stay exact.
"""

from __future__ import annotations

import functools
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import npujit
from benchmarks import _peers
from benchmarks._harness import Row, against, describe, race
from tools.onnx_models import model_path

_PAST_TOKENS = 32


def _with_qdq(name: str, folder: str) -> str:
    """Quantises a model with ONNX Runtime's own tool, to the dtypes that it is fastest with."""
    from onnxruntime.quantization import QuantType, quantize_static

    source, target = model_path(name), str(Path(folder, "qdq.onnx"))
    batches = iter([_peers.model_feeds(npujit.load(source), 1) for _ in range(4)])
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    quantize_static(source, target, reader, activation_type=QuantType.QUInt8)
    return target


def _check_accuracy(contestants: dict[str, _peers.Call], float_model: _peers.Call) -> None:
    """One code that rounds the other way moves all later layers, so the two need not agree."""
    exact = float_model()[0]
    errors = {name: np.linalg.norm(call()[0] - exact) for name, call in contestants.items()}
    if not errors["npujit"] <= 1.2 * errors["ONNX Runtime"]:
        raise AssertionError("npujit is further from the float model than ONNX Runtime is.")


def _against_onnx_runtime(name: str, path: str, shape: tuple[int, ...], target: float) -> Row:
    """An Ascend would round a convolution's operands to HF32, which keeps it one of floats."""
    model = npujit.load(path, device="cpu")
    feeds = _peers.model_feeds(model, *shape)
    contestants = {
        "npujit": functools.partial(model, **feeds),
        "ONNX Runtime": _peers.with_onnx_runtime(path, **feeds),
    }
    _check_accuracy(contestants, _peers.with_onnx_runtime(str(model_path(name)), **feeds))
    (instruction,) = {*re.findall(r"dot=(\w+)", model.lower(**feeds).as_text("pack_weights"))}
    label = f"{name} int8 {'x'.join(map(str, shape))}, {instruction}"
    return against(label, "ONNX Runtime", race(contestants, rounds=7), target)


def _weight_only() -> Iterator[Row]:
    model = npujit.load(model_path("smollm2"))
    models = {"float32": model, "w4a16": npujit.quantize(model, scheme="w4a16")}
    for tokens, target in [(1, 2), (128, None)]:
        total = _PAST_TOKENS + tokens
        feeds = {each.name: _peers.normal(1, 3, _PAST_TOKENS, 64) for each in model.inputs}
        feeds["input_ids"] = np.arange(1000, 1000 + tokens)[None]
        feeds["position_ids"] = np.arange(_PAST_TOKENS, total)[None]
        feeds["attention_mask"] = np.ones((1, total), np.int64)
        seconds = race({name: functools.partial(m, **feeds) for name, m in models.items()}, 7)
        ratio = seconds["float32"] / seconds["w4a16"]
        name = f"smollm2 1x{tokens}, float FMA: float32 / w4a16"
        yield Row(name, ratio, target, detail=describe(seconds))


def run() -> Iterator[Row]:
    for shape in [(8, 128), (1, 16)]:
        yield _against_onnx_runtime("minilm", str(model_path("minilm-int8")), shape, 1.1)
    with tempfile.TemporaryDirectory() as folder:
        yield _against_onnx_runtime("resnet-50", _with_qdq("resnet-50", folder), (1,), 1.0)
    yield from _weight_only()
