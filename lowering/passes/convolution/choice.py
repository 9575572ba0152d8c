"""Which algorithm a convolution gets: the one selected, the fastest, or the heuristic's."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import cachetools
import numpy as np

from npujit.lowering.cpus import Cpu
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Op
from npujit.lowering.options import CONV_ALGORITHMS, Options
from npujit.lowering.passes.convolution import algorithms, heuristics
from npujit.lowering.passes.convolution.algorithms import Algorithm
from npujit.lowering.passes.convolution.problem import Problem, arrange, is_constant
from npujit.runtime.base.errors import warn

Stopwatch = Callable[[Graph, Cpu], float]  # compiles a graph, and gives the seconds that it runs

_MIB = 2**20
# The largest intermediate array that a selected algorithm may need, and one that is only timed.
_MOST_WORKSPACE, _MOST_TIMED_WORKSPACE = 2048 * _MIB, 128 * _MIB
_STORING = (ops.materialise, ops.matmul, ops.concatenate, ops.pad)


class _Direction(NamedTuple):
    name: str
    algorithms: dict[str, Algorithm]
    normal: Callable[[Problem], str]


_DIRECTIONS = {
    ops.conv: _Direction("fprop", algorithms.FORWARD, heuristics.forward),
    ops.conv_dgrad: _Direction("dgrad", algorithms.DATA, heuristics.data_gradient),
    ops.conv_wgrad: _Direction("wgrad", algorithms.FILTER, heuristics.filter_gradient),
}
_fastest: cachetools.LRUCache[Hashable, str] = cachetools.LRUCache(4096)


def choose(
    op: Op, problem: Problem, options: Options, stopwatch: Stopwatch, tuned: str | None
) -> tuple[str, Algorithm]:
    direction, selection = _DIRECTIONS[op], options.conv_algorithms
    name = getattr(selection, direction.name) if options.chip.kind == "gpu" else "normal"
    if name == "performance" and options.cpu.runs_here():
        name = _timed(direction, problem, options.cpu, stopwatch)
    elif (
        name == "normal"
        and tuned in direction.algorithms
        and not _lack(direction.algorithms[tuned], problem, _MOST_TIMED_WORKSPACE)
    ):
        name = tuned
    elif name not in direction.algorithms:
        name = direction.normal(problem)
    elif lack := _lack(direction.algorithms[name], problem, _MOST_WORKSPACE):
        message = (
            f"conv_{direction.name}_algo({name!r}) needs {lack}. "
            'Convolutions that it does not apply to use "normal".'
        )
        if message not in selection.warnings:
            selection.warnings.add(message)
            warn(message)
        name = direction.normal(problem)
    return name, direction.algorithms[name]


def _lack(algorithm: Algorithm, problem: Problem, most_bytes: int) -> str | None:
    """What keeps the algorithm from applying."""
    if requirement := algorithm.unmet(problem):
        return requirement
    graph = _alone(algorithm, problem)
    workspace = max((node.type.nbytes for node in graph.nodes if node.op in _STORING), default=0)
    largest_array = max(node.type.nbytes for node in graph.inputs + graph.outputs)
    is_too_large = workspace > max(most_bytes, 2 * largest_array)
    return f"a workspace of at most {most_bytes // _MIB} MiB" if is_too_large else None


def _alone(
    algorithm: Algorithm,
    problem: Problem,
    has_constant_filters: bool = False,
    is_channels_first: bool = False,
) -> Graph:
    """The expansion as a graph of its own."""
    build, (_, geometry, first, second) = Builder(), problem
    if is_channels_first:
        planes = build.parameter(arrange(Builder(), first, "n S g c -> n g c S").type)
        first = arrange(build, planes, "n g c S -> n S g c")
    else:
        first = build.parameter(first.type)
    if has_constant_filters:
        second = build.constant(np.ones(*second.type))
    else:
        second = build.parameter(second.type)
    result = build(ops.materialise, y := algorithm.expand(Problem(build, geometry, first, second)))
    if is_channels_first:
        result = arrange(build, y if algorithm.is_channels_first else result, "n S g c -> n g c S")
    return build.finish([result])


def _timed(direction: _Direction, problem: Problem, cpu: Cpu, stopwatch: Stopwatch) -> str:
    _, geometry, first, second = problem
    normal = direction.normal(problem)
    setting = is_constant(second), direction.algorithms[normal].is_channels_first

    def seconds(name: str) -> float:
        algorithm = direction.algorithms.get(name)
        if not algorithm or (name != normal and _lack(algorithm, problem, _MOST_TIMED_WORKSPACE)):
            return math.inf
        return stopwatch(_alone(algorithm, problem, *setting), cpu)

    key = direction.name, geometry, first.type, second.type, setting, cpu
    if key not in _fastest:
        _fastest[key] = min(dict.fromkeys([normal, *CONV_ALGORITHMS[direction.name]]), key=seconds)
    return _fastest[key]
