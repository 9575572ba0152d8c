"""The PyTorch modules that `pytorch` times, and the ways to run them.

`python -m benchmarks._torch_models MODEL WAY` prints the seconds from the loaded module to its
first result, with the imports that the way needs.
"""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

REPOSITORIES = {
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
    "ResNet-50": "microsoft/resnet-50",
}
Inputs = dict[str, torch.Tensor]


def module_of(name: str) -> torch.nn.Module:
    return transformers.AutoModel.from_pretrained(REPOSITORIES[name]).eval().requires_grad_(False)


def inputs_of(name: str, batch: int, length: int = 128) -> Inputs:
    torch.manual_seed(0)
    if name == "ResNet-50":
        return {"pixel_values": torch.randn(batch, 3, 224, 224)}
    ids = torch.randint(1000, 20000, (batch, length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def _from_torch(module: torch.nn.Module, inputs: Inputs) -> Callable[..., Any]:
    import npujit

    return npujit.from_torch(module, **inputs)


WAYS: dict[str, Callable[..., Callable[..., Any]]] = {
    "npujit": _from_torch,
    "back end": lambda module, _: torch.compile(module, backend="npujit", dynamic=False),
    "eager": lambda module, _: module,
    "Inductor": lambda module, _: torch.compile(module, dynamic=False),
}


def call_of(way: str, module: torch.nn.Module, inputs: Inputs) -> Callable[[], Any]:
    """Returns what computes the last hidden state."""
    run = functools.partial(WAYS[way](module, inputs), **inputs)
    return torch.no_grad()(lambda: run()[0])


if __name__ == "__main__":
    name, way = sys.argv[1:]
    module, inputs = module_of(name), inputs_of(name, 1)
    start = time.perf_counter()
    call_of(way, module, inputs)()
    print(time.perf_counter() - start)
