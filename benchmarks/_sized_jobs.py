"""`python -m benchmarks._sized_jobs RUNTIME JOB PATH SEED` loads a model, and does a job with it.

The seed draws the job's sizes. The last line says how many programs npujit had to build.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks._first_call import Feeds, session

Run = Callable[[Feeds], Sequence[Any]]
_BATCHES, _TOKENS, _SENTENCES = 30, 30, 5
_LAYERS, _HEADS, _DEPTH = 30, 3, 64  # of SmolLM2-135M's cache


def text(run: Run, rng: np.random.Generator) -> None:
    for _ in range(_BATCHES):
        ids = rng.integers(1000, 30000, (rng.integers(1, 9), rng.integers(6, 121)))
        run({"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids})


def step_feeds(ids: np.ndarray, cache: Sequence[Any] = ()) -> Feeds:
    cache = cache or [np.zeros((len(ids), _HEADS, 0, _DEPTH), np.float32)] * (2 * _LAYERS)
    past, total = cache[0].shape[2], cache[0].shape[2] + ids.shape[1]
    return {
        "input_ids": ids,
        "position_ids": np.broadcast_to(np.arange(past, total), ids.shape).copy(),
        "attention_mask": np.ones((len(ids), total), np.int64),
        **{f"past_{number}": array for number, array in enumerate(cache)},
    }


def decoder(run: Run, rng: np.random.Generator) -> None:
    ids, cache = rng.integers(1000, 30000, (1, rng.integers(8, 40))), []
    for _ in range(_TOKENS):
        logits, *cache = run(step_feeds(ids, cache))
        ids = np.asarray(logits)[:, -1:].argmax(-1)


def speech(run: Run, rng: np.random.Generator) -> None:
    for _ in range(_SENTENCES):
        ids = np.zeros((1, 2 * rng.integers(20, 60) + 1), np.int64)  # Blanks lie between phonemes.
        ids[0, 1::2] = rng.integers(14, 60, ids.shape[1] // 2)
        scales = np.array([0, 1, 0], np.float32)  # They turn the noise off.
        run({"input": ids, "input_lengths": np.array([ids.shape[1]]), "scales": scales})


if __name__ == "__main__":
    runtime, job, path, seed = sys.argv[1:]
    do, rng = globals()[job], np.random.default_rng(int(seed))
    if runtime == "npujit":
        import npujit

        model = npujit.load(path)
        do(lambda feeds: model(**feeds), rng)
        print(model.cache_info().compiles)
    else:
        peer = session(path)
        do(lambda feeds: peer.run(None, feeds), rng)
        print(0)
