"""A tensor-parallel transformer block on eight devices, against one device and against JAX."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from unittest import mock

import npujit
from benchmarks._harness import Row, against, describe, race

_SHAPES = ((512, 1024), (128, 1024))  # These are tokens and widths.


def _example(jax: ModuleType) -> ModuleType:
    """Loads a copy of the example, in which `jax` is this module."""
    names = {"jax": jax, "jax.numpy": jax.numpy, "jax.sharding": jax.sharding}
    spec = importlib.util.find_spec("examples.tensor_parallel")
    example = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, names):
        spec.loader.exec_module(example)
    return example


def run() -> Iterator[Row]:
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
    import jax

    ours, theirs = _example(npujit), _example(jax)
    for tokens, width in _SHAPES:
        yield from _block(ours, theirs, tokens, width)


def _block(ours: ModuleType, theirs: ModuleType, tokens: int, width: int) -> Iterator[Row]:
    def parallel(example: ModuleType):
        mesh, _, parts, x = example.prepared(tokens, width)
        x = example.jax.device_put(x, example.NamedSharding(mesh, example.P()))
        function = example.jax.jit(example.parallel_block(mesh))
        return function, lambda: function(parts, x).block_until_ready()

    _, weights, _, x = ours.prepared(tokens, width)
    single, arguments = npujit.jit(ours.block), npujit.device_put((weights, x))
    (function, call), (_, peer) = parallel(ours), parallel(theirs)
    seconds = race({"npujit": call, "one device": lambda: single(*arguments), "JAX": peer})

    name = f"Block {tokens}x{width} on 8 devices"
    ratio = seconds["npujit"] / seconds["one device"]
    yield Row(f"{name}: npujit / one device", ratio, at_most=1.3, detail=describe(seconds))
    yield against(name, "JAX", seconds, 1.0)
    yield Row(f"{name}: programs built", function.cache_info().misses, at_most=1)
