"""Whole models against ONNX Runtime and OpenVINO, and under reduced precision against float32."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Iterator

import npujit
from benchmarks import _peers
from benchmarks._harness import Row, against, describe, mean_against, race
from examples import embed_sentences
from tools.onnx_models import model_path

CASES = [
    ("minilm", (8, 128)),
    ("minilm", (1, 16)),
    ("minilm", (1, 512)),
    ("resnet-50", (1,)),
    ("resnet-50", (8,)),
    ("mobilenet-v2", (1,)),
    ("vit-base", (1,)),
    ("distilgpt2", (1, 8)),
    ("distilgpt2", (1, 128)),
]
FLOAT32 = npujit.Policy(conv_allow_hf32=False)
REDUCED = {
    "HF32": npujit.Policy(matmul_allow_hf32=True),
    **{mode: npujit.Policy(mode) for mode in ("force_fp16", "mixed_float16", "mixed_bfloat16")},
}


def label(name: str, shape: tuple[int, ...]) -> str:
    return f"{name} {'x'.join(map(str, shape))}"


def _traced_encoder() -> Row:
    encode = npujit.jit(embed_sentences.make_encoder(embed_sentences.load_checkpoint()))
    path = str(model_path("minilm"))
    feeds = _peers.model_feeds(npujit.load(path), 8, 128)
    contestants = {
        "npujit": functools.partial(encode, feeds["input_ids"], feeds["attention_mask"]),
        "ONNX Runtime": _peers.with_onnx_runtime(path, **feeds),
    }
    return against(
        "MiniLM 8x128 as a jitted function",
        "ONNX Runtime",
        race(_peers.check_agreement(contestants)),
        0.9,
    )


def run() -> Iterator[Row]:
    yield _traced_encoder()
    ratios, bfloat16_races = [], []
    for name, shape in CASES:
        path = str(model_path(name))
        model = npujit.load(path)
        feeds = _peers.model_feeds(model, *shape)

        def under(
            policy: npujit.Policy, model: npujit.Model = model, feeds: dict = feeds
        ) -> _peers.Call:
            with npujit.precision(policy):
                return functools.partial(model.lower(**feeds).compile(), **feeds)

        peers = {
            "ONNX Runtime": _peers.with_onnx_runtime(path, **feeds),
            "OpenVINO": _peers.with_openvino(path, **feeds),
        }
        seconds = race(_peers.check_agreement({"npujit": under(FLOAT32), **peers}), rounds=7)
        yield against(label(name, shape), "ONNX Runtime", seconds, 1.2)
        ratios.append(min(seconds[peer] for peer in peers) / seconds["npujit"])

        seconds = race(
            {mode: under(p) for mode, p in {"float32": FLOAT32, **REDUCED}.items()}, rounds=5
        )
        slowest = max(seconds[mode] for mode in REDUCED) / seconds["float32"]
        yield Row(
            f"{label(name, shape)}: slowest mode / float32",
            slowest,
            at_most=1 / 0.95,
            detail=describe(seconds),
        )

        if _peers.openvino_has_bfloat16():  # Each rounds at places of its own.
            contestants = {
                "npujit": under(REDUCED["mixed_bfloat16"]),
                "OpenVINO": _peers.with_openvino(path, "bf16", **feeds),
            }
            bfloat16_races.append(race(contestants, rounds=5))
            yield against(f"{label(name, shape)} in bfloat16", "OpenVINO", bfloat16_races[-1], 1.0)
    yield Row(
        "Models, geometric mean: faster peer / npujit", statistics.geometric_mean(ratios), 1.3
    )
    if bfloat16_races:
        yield mean_against("Models in bfloat16", "OpenVINO", bfloat16_races, 1.0)
