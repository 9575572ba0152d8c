"""Defines `npujit.benchmark`. A call comes in, and its compile, run and kernel times go out."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npujit.analysis import keywords
from npujit.analysis.check import ChipCheck, checker, subjects
from npujit.analysis.modules import ModuleCall
from npujit.dispatch.jit import jit
from npujit.dispatch.lowered import Staged
from npujit.dispatch.transfer import block_until_ready
from npujit.inference.definition import merged
from npujit.inference.model import Model
from npujit.inference.pytorch import is_module
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base import tables
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from npujit.runtime.profiler import recording, summary
from npujit.runtime.profiler.timeline import KernelTotal, Timeline

# Each phase: the fewest calls, the most, and the seconds after which it ends if it has its fewest.
_WARM_UP = (1, 100, 0.05)
_STEADY = (5, 10_000, 0.5)
_PER_KERNEL = (1, 20, 0.1)
_TURNS = 5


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
    policy: str
    check: ChipCheck | None = None  # It estimates the chip's time. A compiled program has none.

    def __repr__(self) -> str:
        on_chip = f"\nEstimated on {self.check.chip}: {self.check.estimate()}" if self.check else ""
        return (
            f"{self.name}: median {self.median_ms:.4g} ms, min {self.min_ms:.4g} ms, "
            f"p99 {self.p99_ms:.4g} ms over {self.calls} calls; {self.gflops:.4g} GFLOP/s; "
            f"compile {self.compile_ms:.1f} ms{on_chip}\n\n{summary.kernel_table(self.kernels)}"
        )


class Benchmarks(list[Benchmark]):
    """These timings of one call under several policies print as one table."""

    def __repr__(self) -> str:
        titles = ["policy", "median ms", "min ms", "p99 ms", "GFLOP/s", "compile ms"]
        rows: list[list[object]] = [
            [x.policy, x.median_ms, x.min_ms, x.p99_ms, x.gflops, x.compile_ms] for x in self
        ]
        titles.append("on the chip")
        for row, each in zip(rows, self, strict=True):
            row.append(each.check.estimate() if each.check else "")
        remark = "Times are the emulator's, and do not predict the chip's, which is estimated."
        return f"{self[0].name}:\n{tables.render(titles, rows)}\n\n{remark}"


def benchmark(fn_or_model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Times `fn_or_model(*args, **kwargs)` in its steady state. It jits a plain function.

    `policy=` wins over the function's or model's own, unless that has an input of this name. A list
    of policies gives a list of results, which are timed in turns and print as one table.
    """
    policy = keywords.take(fn_or_model, args, kwargs, ["policy"]).get("policy")
    is_several = isinstance(policy, list | tuple)
    policies: Sequence[Any] = policy if isinstance(policy, list | tuple) else [policy]
    if not policies:
        raise ArgumentError("The list of policies is empty.")
    if is_module(fn_or_model):
        call = ModuleCall(fn_or_model, args, kwargs)
        functions: list[Any] = [*map(call.model, policies)]
        args, kwargs = tuple(call.arrays), {}
    else:
        staged = fn_or_model if isinstance(fn_or_model, Staged) else jit(fn_or_model)
        functions = [staged] * len(policies)
    labelled = [(_label(x), _under(each, x)) for each, x in zip(functions, policies, strict=True)]
    results = side_by_side(labelled, args, kwargs)
    return results if is_several else results[0]


def _under(staged: Any, policy: Policy | str | None) -> Staged:
    overlay = Overlay.of(policy)
    if policy is None:
        unchanged: Staged = staged
        return unchanged
    if isinstance(staged, Model):
        return Model(staged.definition.overlaid(overlay), staged.device)
    if not hasattr(staged, "with_overlay"):
        raise ArgumentTypeError("A compiled program has its policy already. Pass the function.")
    changed: Staged = staged.with_overlay(merged(staged.overlay, overlay))
    return changed


def _label(policy: Policy | str | None) -> str:
    """Names a policy by its mode, and by what else it sets."""
    if not isinstance(policy, Policy):
        return policy or "its own"
    defaults = Policy(policy.precision_mode).fields()
    changed = {name: x for name, x in policy.fields().items() if x != defaults[name]}
    settings = [f"{name}={x}" if isinstance(x, str | bool) else name for name, x in changed.items()]
    return ", ".join([policy.precision_mode, *settings])


def side_by_side(
    functions: Sequence[tuple[str, Staged]], args: Sequence[Any], kwargs: dict[str, Any]
) -> Benchmarks:
    """Times functions in turns, so that noise falls on all alike. Each comes with its policy."""
    calls = [functools.partial(staged, *args, **kwargs) for _, staged in functions]
    programs = [*map(_programs, calls)]
    turns = _TURNS if len(calls) > 1 else 1
    fewest, most, budget = _STEADY
    seconds: list[list[float]] = [[] for _ in calls]
    with recording.diverted_to(None):
        for call in calls:
            _repeat(call, *_WARM_UP)
        for _ in range(turns):
            for call, times in zip(calls, seconds, strict=True):
                times += _repeat(call, fewest // turns, most // turns, budget / turns)
    labels = [label for label, _ in functions]
    checks = [_checked(staged, args, kwargs) for _, staged in functions]
    return Benchmarks(map(_result, labels, calls, programs, seconds, checks))


def _checked(staged: Staged, args: Sequence[Any], kwargs: dict[str, Any]) -> ChipCheck | None:
    if not hasattr(staged, "trace"):
        return None
    return checker.checked(subjects.subject_of(staged, args, kwargs, Overlay()))


def _programs(call: Callable[[], object]) -> list[Any]:
    """Makes the first call, and returns a span for each program that it runs."""
    with recording.diverted_to(first := recording.Recording()):
        block_until_ready(call())
    programs = {id(span.details): span for span in first.spans if span.category == "cpu_op"}
    if not programs:
        raise UnsupportedError(
            "benchmark found no compiled program to time. Call it outside jit and disable_jit."
        )
    return [*programs.values()]


def _result(
    policy: str,
    call: Callable[[], object],
    programs: Sequence[Any],
    seconds: Sequence[float],
    check: ChipCheck | None,
) -> Benchmark:
    with recording.diverted_to(stamped := recording.Recording()):
        stamped_calls = len(_repeat(call, *_PER_KERNEL))
    kernels = Timeline(stamped).totals
    flops = sum(each.kernel.flops * each.count for each in kernels) / stamped_calls
    median, least, p99 = np.percentile(seconds, [50, 0, 99]).tolist()
    return Benchmark(
        name=", ".join(span.name for span in programs),
        compile_ms=sum(span.details[recording.COMPILE_TIME] for span in programs) / 1e3,
        median_ms=median * 1e3,
        min_ms=least * 1e3,
        p99_ms=p99 * 1e3,
        calls=len(seconds),
        gflops=flops / median / 1e9,
        kernels=tuple(kernels),
        policy=policy,
        check=check,
    )


def _repeat(call: Callable[[], object], fewest: int, most: int, budget: float) -> list[float]:
    seconds: list[float] = []
    deadline = time.perf_counter() + budget
    while len(seconds) < fewest or (len(seconds) < most and time.perf_counter() < deadline):
        start = time.perf_counter()
        block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    return seconds
