"""What the autotuner gains with its default budget, measured apart from its own timings."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

import npujit
from benchmarks._harness import Row, describe, race
from benchmarks._peers import model_feeds, normal
from npujit import nn
from npujit.dispatch import aoe
from tools.onnx_models import model_path


def _gain(name: str, staged: Any, *args: np.ndarray) -> Row:
    def compiled() -> Any:
        staged_call = staged.lower(*args).compile()
        npujit.clear_caches()
        return functools.partial(staged_call, *args)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, NPUJIT_CACHE_DIR=folder),
    ):
        untuned = compiled()
        kept = sum(
            len(aoe.tune(staged.trace(*args), job, aoe.default_budget()).kept) for job in "12"
        )
        seconds = race({"untuned": untuned, "tuned": compiled()}, rounds=15)
    detail = f"{describe(seconds)}, {kept} choices kept"
    return Row(f"{name}: untuned / tuned", seconds["untuned"] / seconds["tuned"], detail=detail)


def run() -> Iterator[Row]:
    yield _gain("GEMM 257x1531x129", npujit.jit(np.matmul), normal(257, 1531), normal(1531, 129))
    yield _gain("Attention, length 512", npujit.jit(nn.attention), *normal(3, 1, 8, 512, 64))
    model = npujit.load(model_path("minilm"))
    yield _gain("minilm 1x16", model, *model_feeds(model, 1, 16).values())
