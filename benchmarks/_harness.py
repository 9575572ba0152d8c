"""Times contestants in turn, round after round, so that noise falls on all of them alike."""

from __future__ import annotations

import importlib
import random
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from npujit.runtime.native.workers import usable_cores

THREADS = usable_cores()
_TURN_SECONDS = 0.05

Contestants = Mapping[str, Callable[[], object]]


@dataclass(frozen=True)
class Row:
    """One figure, and the bounds that it is meant to keep."""

    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def is_met(self) -> bool:
        too_low = self.at_least is not None and self.value < self.at_least
        return not too_low and (self.at_most is None or self.value <= self.at_most)


def race(contestants: Contestants, rounds: int = 9) -> dict[str, float]:
    """The median seconds a call of each contestant. Each must wait for its own result."""
    repeats = {}
    for name, call in contestants.items():
        call()
        repeats[name] = max(1, round(_TURN_SECONDS / _time(call, 3)))
    samples: dict[str, list[float]] = {name: [] for name in contestants}
    order = random.Random(0)  # a turn's speed depends, by a tenth, on whose came before
    for _ in range(rounds):
        for name, call in order.sample([*contestants.items()], len(contestants)):
            _wait_for_quiet()
            _time(call, -(-repeats[name] // 2))
            samples[name].append(_time(call, repeats[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


def _wait_for_quiet() -> None:
    """Thread pools spin after a call, some for over 0.1 s, and would slow the next contestant."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def _time(call: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def describe(seconds: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {time * 1e3:.4g} ms" for name, time in seconds.items())


def against(name: str, peer: str, seconds: Mapping[str, float], at_least: float | None) -> Row:
    """The peer's time over npujit's: above 1, npujit is faster."""
    ratio = seconds[peer] / seconds["npujit"]
    return Row(f"{name}: {peer} / npujit", ratio, at_least, detail=describe(seconds))


def against_best(name: str, seconds: Mapping[str, float], at_least: float | None) -> Row:
    best = min(seconds.keys() - {"npujit"}, key=lambda peer: seconds[peer])
    return against(name, best, seconds, at_least)


def mean_against(
    name: str, peer: str, races: Iterable[Mapping[str, float]], at_least: float
) -> Row:
    ratio = statistics.geometric_mean(seconds[peer] / seconds["npujit"] for seconds in races)
    return Row(f"{name}, geometric mean: {peer} / npujit", ratio, at_least)


def run_suite(name: str) -> list[Row]:
    rows = []
    for row in importlib.import_module(f"benchmarks.{name}").run():
        bounds = [(">=", row.at_least), ("<=", row.at_most)]
        target = " ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
        verdict = "" if row.is_met else "MISSED"
        print(f"{row.name:<58} {row.value:8.3g}  {target:<8} {verdict:<6} {row.detail}", flush=True)
        rows.append(row)
    return rows
