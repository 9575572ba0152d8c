"""Dispatch, mstx, the profiler and streams."""

from __future__ import annotations

import concurrent.futures
import operator
import pathlib
import tempfile
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import npujit
from benchmarks._harness import THREADS, Row, against, describe, race
from examples import embed_sentences
from npujit import mstx
from npujit.runtime.profiler import recording

EIGHT = np.ones(8, np.float32)


def run() -> Iterator[Row]:
    yield from dispatch()
    yield from idle_mstx()
    yield from profiling()
    yield from two_streams()
    yield from a_million_calls()


def _chain(layers: list[dict[str, Any]], x: Any) -> Any:
    for layer in layers:
        x = x * layer["weight"] + layer["bias"]
    return x


def _cached_call(name: str, function: Callable[..., Any], *args: Any) -> Iterator[Row]:
    ours, theirs = npujit.jit(function), jax.jit(function)
    placements = {
        "NumPy": (args, args),
        "device": (npujit.device_put(args), jax.device_put(args)),
    }
    for place, (our_args, their_args) in placements.items():
        contestants = {
            "npujit": lambda args=our_args: ours(*args).block_until_ready(),
            "jax.jit": lambda args=their_args: theirs(*args).block_until_ready(),
        }
        seconds = race(contestants)
        yield against(
            f"call on {name}, {place} arrays",
            "jax.jit",
            seconds,
            4.0 if function is operator.add else None,
        )


def dispatch() -> Iterator[Row]:
    yield from _cached_call("8 elements", operator.add, EIGHT, EIGHT.copy())
    layers = [{"weight": EIGHT.copy(), "bias": EIGHT.copy()} for _ in range(50)]
    yield from _cached_call("100 parameters", _chain, layers, EIGHT)


def idle_mstx() -> Iterator[Row]:
    """Statements are timed bare: a lambda around each would add a call to both sides."""
    bounds = {'mark("m")': 3.0, 'range_start("m")': 3.0, "range_end(0)": 3.0}
    statements = ["empty()", *bounds, 'with annotate("m"): pass']
    names = vars(mstx) | {"empty": lambda: None}
    timers = {statement: timeit.Timer(statement, globals=names) for statement in statements}
    loops = {text: lambda timer=timer: timer.timeit(10_000) for text, timer in timers.items()}
    seconds = {text: time / 10_000 for text, time in race(loops).items()}
    for text in statements[1:]:
        ratio, detail = seconds[text] / seconds["empty()"], f"{seconds[text] * 1e9:.0f} ns"
        yield Row(f"mstx {text} / empty call", ratio, at_most=bounds.get(text), detail=detail)


def profiling() -> Iterator[Row]:
    encode = npujit.jit(embed_sentences.make_encoder(embed_sentences.load_checkpoint()))
    ids = np.random.default_rng(0).integers(1000, 30000, (8, 128))
    mask = np.ones_like(ids)

    def plain() -> None:
        with recording.diverted_to(None):
            encode(ids, mask)

    with tempfile.TemporaryDirectory() as folder, npujit.profile(folder):
        seconds = race({"plain": plain, "profiled": lambda: encode(ids, mask)}, 21)
    ratio = seconds["profiled"] / seconds["plain"]
    yield Row("MiniLM encoder: profiled / plain", ratio, at_most=1.05, detail=describe(seconds))


def two_streams() -> Iterator[Row]:
    square, x = npujit.jit(lambda x: x @ x), np.ones((512, 512), np.float32)
    lanes = [(npujit.Stream(index), npujit.device_put(x, index)) for index in range(2)]

    def spread_over(count: int) -> None:
        for number in range(64):
            stream, on_device = lanes[number % count]
            with stream:
                square(on_device)
        npujit.synchronize()

    def without_streams() -> None:
        """What the machine's two cores give at best."""
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            for _, array in lanes:
                pool.submit(lambda x: [square(x).shape for _ in range(32)], array)

    npujit.device_context.cpu.op_tuning.threads_num(1)
    try:
        seconds = race(
            {
                "one": lambda: spread_over(1),
                "two": lambda: spread_over(2),
                "threads": without_streams,
            }
        )
    finally:
        npujit.device_context.cpu.op_tuning.threads_num(THREADS)
    ratio = seconds["one"] / seconds["two"]
    yield Row("single-threaded work: one stream / two", ratio, 1.7, detail=describe(seconds))


def _resident_mib() -> float:
    status = pathlib.Path("/proc/self/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) / 1024


def a_million_calls() -> Iterator[Row]:
    increment, x = npujit.jit(lambda x: x + 1), np.zeros(8, np.float32)
    start, sizes = timeit.default_timer(), []
    with npujit.Stream():
        for _ in range(10):
            for _ in range(100_000):
                x = increment(x)
            sizes.append(_resident_mib())
    np.testing.assert_array_equal(x, 1e6)
    detail = f"{timeit.default_timer() - start:.1f} us a call"
    growth = max(sizes) - sizes[0]
    yield Row("a million queued calls: MiB gained after 100,000", growth, at_most=2, detail=detail)
