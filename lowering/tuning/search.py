"""Searches one knob at a time, for all of a program's kernels at once.

A graph and real inputs come in, and the fastest choices go to the tuning cache.
Candidates are timed inside the whole program, so they meet the caches that they will really meet.
What wins is raced against the starting point once more, and is dropped if it does not win again.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from npujit.lowering import knobs
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.kernels.formula import Gemm, Nest
from npujit.lowering.knobs import UNTUNED
from npujit.lowering.options import Options
from npujit.lowering.pipeline import Lowering
from npujit.lowering.program.steps import Launch
from npujit.lowering.tuning.timing import Candidate, Grouping, Race
from npujit.lowering.tuning_cache import Choices, Entry, TuningCache, inputs_key, program_key
from npujit.runtime.base.dtypes import NDArray

_ROUNDS, _MARGIN = 6, 0.03
_FINAL_ROUNDS, _FINAL_MARGIN = 12, 0.01
_LEAST_SHARE = 0.005  # of the program's time; smaller kernels are not worth compiling again
_TABLES: dict[type, knobs.Table] = {Gemm: knobs.GEMM, Nest: knobs.NEST}


class Outcome(NamedTuple):
    before_ms: float
    after_ms: float
    candidates: int  # programs that were compiled and timed
    kept: list[str]  # the choices, in words
    is_complete: bool  # whether the budget let it try everything


class _Trial(NamedTuple):
    """`change(choices, groups)` applies it to those groups, or with None to all."""

    grouping: Grouping | None
    change: Callable[[Choices, set[Hashable] | None], Choices]


def is_searched(graph: Graph, options: Options, job: str) -> bool:
    key = program_key(Lowering.assign(graph, options))
    return job in TuningCache(options.tuning_folder, options.cpu).get(key, Entry()).jobs


def search(
    graph: Graph,
    options: Options,
    inputs: Sequence[NDArray],
    job: str,
    budget_seconds: float,
    timeout_seconds: int,
    advance: Callable[[float], None],
) -> Outcome:
    """Job "1" varies the graph's knobs, "2" the kernels'. `advance` is told of seconds spent."""
    began = time.perf_counter()
    start = best = Candidate(Lowering(graph, options), inputs, timeout_seconds)
    round_seconds = 2 * start.sample(None)[None]
    deadline = began + budget_seconds - _FINAL_ROUNDS * round_seconds
    trials = (
        _graph_trials()
        if job == "1"
        else itertools.chain(_algorithm_trials(start), _kernel_trials(start))
    )
    candidates, is_complete = 0, True

    def candidate(choices: Choices) -> Candidate:
        return Candidate(Lowering(graph, options, choices), inputs, timeout_seconds)

    for grouping, change in trials:
        if (now := time.perf_counter()) + _ROUNDS * round_seconds > deadline:
            is_complete = False
            break
        lowering = Lowering(graph, options, change(best.lowering.choices, None))
        if lowering.symbols() != best.lowering.symbols():
            candidates += 1
            new = Candidate(lowering, inputs, timeout_seconds)
            if new.agrees_with(start):
                winners = set(Race(best, new, grouping, _ROUNDS).winners(_MARGIN))
                if winners:
                    best = candidate(change(best.lowering.choices, winners))
        advance(time.perf_counter() - now)

    before = after = round_seconds / 2
    if best is not start:
        final = Race(start, best, None, _FINAL_ROUNDS)
        before, after = final.medians()
        if not (best.agrees_with(start) and [*final.winners(_FINAL_MARGIN)]):
            best, after = start, before
    _remember(start.lowering.choices, best.lowering, job)
    kept = [*_describe(best.lowering)] if best is not start else []
    return Outcome(before * 1e3, after * 1e3, candidates, kept, is_complete)


def _graph_trials() -> Iterator[_Trial]:
    for name, values in knobs.GRAPH.items():
        for value in values:

            def change(old: Choices, _: object, name: str = name, value: int = value) -> Choices:
                return replace(old, graph=old.graph.but(name, value))

            yield _Trial(None, change)


def _by_op(lowering: Lowering, launch: Launch) -> Hashable:
    return lowering.records.kernel_of(launch).name


def _algorithm_trials(start: Candidate) -> Iterator[_Trial]:
    names = {n.origin.name for n in start.lowering.assigned.walk() if _convolves(n)}
    for algorithm in knobs.CONVOLUTION_ALGORITHMS if names else ():

        def change(old: Choices, won: set[Hashable] | None, algorithm: str = algorithm) -> Choices:
            chosen = {name: algorithm for name in names if won is None or name in won}
            return replace(old, algorithms={**old.algorithms, **chosen})

        yield _Trial(_by_op, change)


def _convolves(node: Node) -> bool:
    return any(part.op in ops.CONVOLUTIONS for part in node.primitives())


def _by_kernel(lowering: Lowering, launch: Launch) -> Hashable:
    return lowering.kernel_key(launch)


def _kernel_trials(start: Candidate) -> Iterator[_Trial]:
    """Trial n sets the nth setting of each kernel's own table."""
    times = start.sample(_by_kernel)
    settings = {
        key: [
            (name, value)
            for name, values in _TABLES.get(type(launch.work), {}).items()
            for value in values
        ]
        for launch in start.lowering.records.step_numbers
        if isinstance(launch, Launch)
        and times[key := start.lowering.kernel_key(launch)] >= _LEAST_SHARE * sum(times.values())
    }
    for number in range(max(map(len, settings.values()), default=0)):

        def change(old: Choices, won: set[Hashable] | None, number: int = number) -> Choices:
            changed = {
                key: old.kernels.get(key, UNTUNED).but(*each[number])
                for key, each in settings.items()
                if number < len(each) and (won is None or key in won)
            }
            return replace(old, kernels={**old.kernels, **changed})

        yield _Trial(_by_kernel, change)


def _remember(start: Choices, best: Lowering, job: str) -> None:
    """Writes only what this search changed, since another process may have tuned the rest."""
    options, choices = best.options, best.choices
    tuning_cache = TuningCache(options.tuning_folder, options.cpu)
    key = program_key(best.assigned)
    for symbol, values in choices.kernels.items():
        if values != start.kernels.get(symbol):
            tuning_cache.write(symbol, Entry(values))
    known = tuning_cache.get(key, Entry())
    graph = known.knobs if choices.graph == start.graph else choices.graph
    algorithms = known.algorithms if choices.algorithms == start.algorithms else choices.algorithms
    tuning_cache.write(key, Entry(graph, algorithms, tuple(sorted({job, *known.jobs}))))
    tuning_cache.write(inputs_key(best.traced.input_types), Entry())


def _describe(lowering: Lowering) -> Iterator[str]:
    def listed(values: knobs.Knobs) -> str:
        return ", ".join(f"{name}={value}" for name, value in sorted(values))

    choices = lowering.choices
    if choices.graph:
        yield f"graph: {listed(choices.graph)}"
    yield from (f"{name}: algorithm={algorithm}" for name, algorithm in choices.algorithms.items())
    launches = [step for step in lowering.records.step_numbers if isinstance(step, Launch)]
    names = {lowering.kernel_key(launch): _by_op(lowering, launch) for launch in reversed(launches)}
    yield from (f"{names[key]}: {listed(v)}" for key, v in choices.kernels.items() if key in names)
