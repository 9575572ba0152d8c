"""A whole model against ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterator

import huggingface_hub
import numpy as np
import onnxruntime

import npujit
from benchmarks._harness import THREADS, Row, against, race
from examples import embed_sentences


def run() -> Iterator[Row]:
    encode = npujit.jit(embed_sentences.make_encoder(embed_sentences.load_checkpoint()))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path, options)

    ids = np.random.default_rng(0).integers(1000, 30000, (8, 128))
    mask = np.ones_like(ids)
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    np.testing.assert_allclose(encode(ids, mask), session.run(None, feeds)[0], atol=1e-4)
    seconds = race(
        {"npujit": lambda: encode(ids, mask), "ONNX Runtime": lambda: session.run(None, feeds)}, 15
    )
    yield against("MiniLM encoder 8x128", "ONNX Runtime", seconds, 0.9)
