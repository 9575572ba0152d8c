"""Defines `npujit.benchmark`. A call comes in, and its compile, run and kernel times go out."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npujit.analysis.check import ChipCheck, checker, subjects
from npujit.dispatch.jit import jit
from npujit.dispatch.lowered import Staged
from npujit.dispatch.transfer import block_until_ready
from npujit.lowering.precision.policy import Overlay
from npujit.runtime.base.errors import UnsupportedError
from npujit.runtime.profiler import recording, summary
from npujit.runtime.profiler.timeline import KernelTotal, Timeline

# Each phase: the fewest calls, the most, and the seconds after which it ends if it has its fewest.
_WARM_UP = (1, 100, 0.05)
_STEADY = (5, 10_000, 0.5)
_PER_KERNEL = (1, 20, 0.1)


@dataclass(frozen=True, repr=False)
class Benchmark:
    """Times are of whole calls, from host arguments to finished results, and are the emulator's."""

    name: str
    compile_ms: float  # tracing included, whenever it took place
    median_ms: float
    min_ms: float
    p99_ms: float
    calls: int
    gflops: float
    kernels: tuple[KernelTotal, ...]  # the costliest first
    check: ChipCheck | None = None  # It estimates the chip's time. A compiled program has none.

    def __repr__(self) -> str:
        on_chip = f"\nEstimated on {self.check.chip}: {self.check.estimate()}" if self.check else ""
        return (
            f"{self.name}: median {self.median_ms:.4g} ms, min {self.min_ms:.4g} ms, "
            f"p99 {self.p99_ms:.4g} ms over {self.calls} calls; {self.gflops:.4g} GFLOP/s; "
            f"compile {self.compile_ms:.1f} ms{on_chip}\n\n{summary.kernel_table(self.kernels)}"
        )


def benchmark(fn_or_model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Benchmark:
    """Times `fn_or_model(*args, **kwargs)` in its steady state. It jits a plain function."""
    staged = fn_or_model if isinstance(fn_or_model, Staged) else jit(fn_or_model)
    call = functools.partial(staged, *args, **kwargs)
    with recording.diverted_to(first := recording.Recording()):
        block_until_ready(call())
    programs = {id(span.details): span for span in first.spans if span.category == "cpu_op"}
    if not programs:
        raise UnsupportedError(
            "benchmark found no compiled program to time. Call it outside jit and disable_jit."
        )
    with recording.diverted_to(None):
        _repeat(call, *_WARM_UP)
        seconds = _repeat(call, *_STEADY)
    with recording.diverted_to(stamped := recording.Recording()):
        stamped_calls = len(_repeat(call, *_PER_KERNEL))
    kernels = Timeline(stamped).totals
    flops = sum(each.kernel.flops * each.count for each in kernels) / stamped_calls
    median, least, p99 = np.percentile(seconds, [50, 0, 99]).tolist()
    return Benchmark(
        name=", ".join(span.name for span in programs.values()),
        compile_ms=sum(span.details[recording.COMPILE_TIME] for span in programs.values()) / 1e3,
        median_ms=median * 1e3,
        min_ms=least * 1e3,
        p99_ms=p99 * 1e3,
        calls=len(seconds),
        gflops=flops / median / 1e9,
        kernels=tuple(kernels),
        check=_checked(staged, args, kwargs),
    )


def _checked(staged: Staged, args: Sequence[Any], kwargs: dict[str, Any]) -> ChipCheck | None:
    if not hasattr(staged, "trace"):
        return None
    return checker.checked(subjects.subject_of(staged, args, kwargs, Overlay()))


def _repeat(call: Callable[[], object], fewest: int, most: int, budget: float) -> list[float]:
    seconds: list[float] = []
    deadline = time.perf_counter() + budget
    while len(seconds) < fewest or (len(seconds) < most and time.perf_counter() < deadline):
        start = time.perf_counter()
        block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    return seconds
