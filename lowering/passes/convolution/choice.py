"""Chooses a convolution's algorithm: the one selected, the fastest, or the heuristic's.

A convolution and the user's options come in, and the name of an algorithm goes out.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from npujit.lowering.cpus import Cpu
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Op
from npujit.lowering.options import CONV_ALGORITHMS, Options
from npujit.lowering.passes.convolution import algorithms, heuristics
from npujit.lowering.passes.convolution.algorithms import Algorithm
from npujit.lowering.passes.convolution.problem import Problem, arrange, is_constant
from npujit.runtime.base.errors import collect_warning, warn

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


class NeedsTiming(Exception):
    """Asks the caller which of some graphs runs fastest, since a pass cannot run code."""

    def __init__(self, key: Hashable, candidates: Mapping[str, Graph]) -> None:
        self.key = key  # The answer belongs in `fastest` under this key.
        self.candidates = candidates  # The convolution alone, under each algorithm that applies.


def algorithm_of(op: Op, name: str) -> Algorithm:
    return _DIRECTIONS[op].algorithms[name]


def choose(
    op: Op, problem: Problem, options: Options, tuned: str | None, fastest: Mapping[Hashable, str]
) -> str:
    direction, selection = _DIRECTIONS[op], options.conv_algorithms
    name: str = getattr(selection, direction.name) if options.chip.kind == "gpu" else "normal"
    if name == "performance" and options.cpu.runs_here():
        return _by_timing(direction, problem, options.cpu, fastest)
    if name == "normal" and tuned and _can_be_timed(direction, tuned, problem):
        return tuned
    if name not in direction.algorithms:
        return direction.normal(problem)
    if lack := _lack(direction.algorithms[name], problem, _MOST_WORKSPACE):
        message = (
            f"conv_{direction.name}_algo({name!r}) needs {lack}. "
            'Convolutions that it does not apply to use "normal".'
        )
        if message in selection.warnings:
            collect_warning(message)
        else:
            selection.warnings.add(message)
            warn(message)
        return direction.normal(problem)
    return name


def _can_be_timed(direction: _Direction, name: str, problem: Problem) -> bool:
    algorithm = direction.algorithms.get(name)
    return algorithm is not None and not _lack(algorithm, problem, _MOST_TIMED_WORKSPACE)


def _lack(algorithm: Algorithm, problem: Problem, most_bytes: int) -> str | None:
    """Returns what the algorithm needs and this convolution lacks, if anything."""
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
    """Returns the expansion as a graph of its own."""
    build = Builder()
    _, geometry, first, second = problem
    if is_channels_first:
        planes = build.parameter(arrange(Builder(), first, "n S g c -> n g c S").type)
        first = arrange(build, planes, "n g c S -> n S g c")
    else:
        first = build.parameter(first.type)
    if has_constant_filters:
        second = build.constant(np.ones(*second.type))
    else:
        second = build.parameter(second.type)
    y = algorithm.expand(Problem(build, geometry, first, second))
    result = build(ops.materialise, y)
    if is_channels_first:
        result = arrange(build, y if algorithm.is_channels_first else result, "n S g c -> n g c S")
    return build.finish([result])


def _by_timing(
    direction: _Direction, problem: Problem, cpu: Cpu, fastest: Mapping[Hashable, str]
) -> str:
    _, geometry, first, second = problem
    normal = direction.normal(problem)
    setting = is_constant(second), direction.algorithms[normal].is_channels_first
    key = direction.name, geometry, first.type, second.type, setting, cpu
    if key in fastest:
        return fastest[key]
    others = [n for n in CONV_ALGORITHMS[direction.name] if _can_be_timed(direction, n, problem)]
    names = dict.fromkeys([normal, *others])
    raise NeedsTiming(key, {n: _alone(direction.algorithms[n], problem, *setting) for n in names})
