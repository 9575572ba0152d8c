"""Each peer in its best ordinary use: warm, with inputs that are already in its own arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import npujit
from benchmarks._harness import THREADS

Call = Callable[[], Any]
_rng = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return _rng.standard_normal(shape, np.float32)


def with_npujit(function: Callable[..., Any], *args: np.ndarray) -> Call:
    return functools.partial(npujit.jit(function), *args)


def with_jax(function: Callable[..., Any], *args: np.ndarray) -> Call:
    import jax

    jitted, on_device = jax.jit(function), jax.device_put(args)
    return lambda: jax.block_until_ready(jitted(*on_device))


def with_torch(function: Callable[..., Any], *args: np.ndarray, compiled: bool = False) -> Call:
    import torch

    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    function = torch.compile(function, dynamic=False) if compiled else function
    return functools.partial(function, *(torch.from_numpy(arg).clone() for arg in args))


def with_onnx_runtime(model: str | bytes, **feeds: np.ndarray) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return functools.partial(onnxruntime.InferenceSession(model, options).run, None, feeds)


def check_agreement(contestants: dict[str, Call]) -> dict[str, Call]:
    """No time counts unless all contestants compute the same."""
    ours = npujit.tree.leaves(contestants["npujit"]())
    for name, call in contestants.items():
        for got, want in zip(ours, npujit.tree.leaves(call()), strict=True):
            got, want = np.asarray(got), np.asarray(want)
            if not np.linalg.norm(got - want) <= 1e-4 * np.linalg.norm(want):
                raise AssertionError(f"npujit and {name} disagree.")
    return contestants


def openvino_has_bfloat16() -> bool:
    import openvino

    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def with_openvino(model: str, precision: str = "f32", **feeds: np.ndarray) -> Call:
    """Install it with `--no-deps`, which leaves out its telemetry package."""
    import openvino

    settings = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": precision}
    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: array.shape for name, array in feeds.items()})
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: [*request.infer(feeds, share_outputs=True).values()]


def model_feeds(model: npujit.Model, *shape: int) -> dict[str, np.ndarray]:
    """A batch of images or of unpadded token ids."""
    ids = _rng.integers(1000, 30000, shape)
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    feeds["pixel_values"] = normal(shape[0], 3, 224, 224)
    return {each.name: feeds[each.name] for each in model.inputs}
