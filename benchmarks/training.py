"""Training steps and loops against JAX; compile time and memory of long programs."""

from __future__ import annotations

import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np

import npujit
from benchmarks._harness import Row, against, race

# Each program is written once, against a library that is either npujit or jax.
Program = Callable[[Any], Callable[..., Any]]


def mlp_step(library: Any) -> Callable[..., Any]:
    def loss(layers: Any, x: Any, targets: Any) -> Any:
        for w, b in layers[:-1]:
            x = library.nn.relu(x @ w + b)
        logits = x @ layers[-1][0] + layers[-1][1]
        return -(library.nn.log_softmax(logits) * targets).sum(axis=1).mean()

    def step(layers: Any, x: Any, targets: Any) -> Any:
        value, gradient = library.value_and_grad(loss)(layers, x, targets)
        return value, library.tree.map(lambda p, g: p - 0.01 * g, layers, gradient)

    return step


def transformer_step(library: Any) -> Callable[..., Any]:
    """A pre-norm block with causal attention over heads of depth 64."""
    xp, nn = library.numpy, library.nn

    def normalised(x: Any, scale: Any, bias: Any) -> Any:
        centred = x - x.mean(-1, keepdims=True)
        return centred / xp.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * scale + bias

    def loss(p: Any, x: Any) -> Any:
        batch, length, width = x.shape
        heads = (normalised(x, *p["norms"][0]) @ p["qkv"]).reshape(batch, length, 3, -1, 64)
        q, k, v = heads.transpose(2, 0, 3, 1, 4)
        scores = xp.where(np.tri(length, dtype=bool), q @ k.swapaxes(-1, -2) / 8, -1e30)
        x = x + (nn.softmax(scores) @ v).swapaxes(1, 2).reshape(batch, length, width) @ p["out"]
        hidden = nn.gelu(normalised(x, *p["norms"][1]) @ p["up"], approximate=True)
        return ((x + hidden @ p["down"]) ** 2).mean()

    def step(p: Any, x: Any) -> Any:
        value, gradient = library.value_and_grad(loss)(p, x)
        return value, library.tree.map(lambda p, g: p - 0.01 * g, p, gradient)

    return step


def rnn(library: Any) -> Callable[..., Any]:
    def run(w: Any, h: Any, xs: Any) -> Any:
        def step(h: Any, x: Any) -> Any:
            h = library.numpy.tanh(h @ w + x)
            return h, h

        return library.lax.scan(step, h, xs)[1]

    return run


def rnn_gradient(library: Any) -> Callable[..., Any]:
    return library.grad(lambda *args: (rnn(library)(*args) ** 2).mean())


def moving_average(library: Any) -> Callable[..., Any]:
    def step(mean: Any, x: Any) -> Any:
        mean = 0.9 * mean + 0.1 * x
        return mean, mean

    return lambda xs: library.lax.scan(step, xs[0], xs)[1]


def _normal(*shape: int, scale: float = 1) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) * np.float32(scale)


def _steps() -> Iterator[tuple[str, Program, tuple[Any, ...]]]:
    for batch, widths in [(64, (64, 128, 10)), (128, (784, 512, 512, 10))]:
        pairs = itertools.pairwise(widths)
        layers = [(_normal(m, n, scale=m**-0.5), _normal(n)) for m, n in pairs]
        targets = np.eye(10, dtype=np.float32)[np.arange(batch) % 10]
        name = f"MLP step {'-'.join(map(str, widths))}, batch {batch}"
        yield name, mlp_step, (layers, _normal(batch, widths[0]), targets)
    for batch, length, width in [(8, 128, 256), (2, 512, 512)]:
        sizes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
        p = {k: _normal(m * width, n * width, scale=width**-0.5) for k, (m, n) in sizes.items()}
        args = p | {"norms": _normal(2, 2, width)}, _normal(batch, length, width)
        yield f"Transformer block step {batch}x{length}x{width}", transformer_step, args


def _loops() -> Iterator[tuple[str, Program, tuple[Any, ...]]]:
    for shape in [(), (256,)]:
        yield f"scan 1000, moving average of {shape}", moving_average, (_normal(1000, *shape),)
    for shape in [(64,), (32, 128)]:
        args = _normal(shape[-1], shape[-1], scale=0.05), _normal(*shape), _normal(1000, *shape)
        yield f"scan 1000, RNN state {shape}", rnn, args
        yield f"scan 1000, RNN state {shape}, gradient", rnn_gradient, args


def _against_jax(name: str, program: Program, args: tuple[Any, ...], target: float) -> Row:
    ours, theirs = npujit.jit(program(npujit)), jax.jit(program(jax))
    our_args, their_args = npujit.tree.map(npujit.numpy.asarray, args), jax.device_put(args)
    results = jax.tree.leaves(ours(*our_args)), jax.tree.leaves(theirs(*their_args))
    for got, want in zip(*results, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)
    contestants = {
        "npujit": lambda: ours(*our_args),
        "JAX": lambda: jax.block_until_ready(theirs(*their_args)),
    }
    return against(name, "JAX", race(contestants), target)


def _long_program(ops: int) -> Callable[[Any, Any], Any]:
    """Random ops, each with a constant of its own, so that no two kernels are alike."""
    forms = [  # each with the number of array ops in it
        (2, lambda x, w, c: np.tanh(x * c)),
        (2, lambda x, w, c: np.maximum(x + c, x)),
        (3, lambda x, w, c: x * c - np.abs(x)),
        (2, lambda x, w, c: x @ w + c),
        (3, lambda x, w, c: x - c * x.max(axis=1, keepdims=True)),
        (2, lambda x, w, c: np.where(x > c, x, c)),
    ]

    def program(x: Any, w: Any) -> Any:
        rng, count = np.random.default_rng(ops), 0
        while count < ops:
            size, form = forms[rng.integers(len(forms))]
            x, count = form(x, w, float(rng.uniform(0.1, 1))), count + size
        return x

    return program


def _seconds_to_compile(ops: int) -> float:
    """From tracing to the first result, with nothing cached."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, NPUJIT_CACHE_DIR=folder),
    ):
        npujit.clear_caches()
        start = time.perf_counter()
        npujit.jit(_long_program(ops))(_normal(16, 32), _normal(32, 32, scale=0.1))
        return time.perf_counter() - start


def _compile_times() -> Iterator[Row]:
    short, long = _seconds_to_compile(2500), _seconds_to_compile(10_000)
    yield Row("compile 10,000 ops: seconds", long, at_most=10)
    detail = f"{long:.2f} s and {short:.2f} s"
    yield Row(
        "compile time an op: at 10,000 / at 2,500", long / short / 4, at_most=1.3, detail=detail
    )


def _peak_memory() -> Row:
    """Fifty products in a chain. At any time two of them are live, besides the result."""

    def chain(x: Any, w: Any) -> Any:
        for _ in range(50):
            x = np.tanh(x @ w)
        return x

    x, device = _normal(8192, 128), npujit.devices()[-1]  # a device that nothing else has used
    npujit.jit(chain, device=device)(x, _normal(128, 128, scale=0.1))
    peak = device.memory_stats()["peak_bytes_in_use"]
    name, detail = "peak memory of 50 layers: arrays", f"{peak / 2**20:.1f} MiB"
    return Row(name, peak / x.nbytes, at_most=3.1, detail=detail)


def run() -> Iterator[Row]:
    yield from (_against_jax(*step, 1.2) for step in _steps())
    yield from (_against_jax(*loop, 1.0) for loop in _loops())
    yield from _compile_times()
    yield _peak_memory()
