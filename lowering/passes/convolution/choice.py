"""The algorithms of each direction, and which of them a convolution gets."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from npujit.lowering import ops
from npujit.lowering.builder import Builder
from npujit.lowering.cpus import Cpu
from npujit.lowering.graph.nodes import Graph, Op
from npujit.lowering.options import Options
from npujit.lowering.passes.convolution import fft, forward, gradients, winograd
from npujit.lowering.passes.convolution.problem import Problem, is_constant
from npujit.runtime import dtypes
from npujit.runtime.errors import NpujitWarning

Stopwatch = Callable[[Graph, Cpu], float]  # compiles a graph, and gives the seconds that it runs

_MIB = 2**20
# The largest intermediate array that a selected algorithm may need, and one that is only timed.
_MOST_WORKSPACE, _MOST_TIMED_WORKSPACE = 2048 * _MIB, 256 * _MIB


class Requirement(NamedTuple):
    text: str
    is_met: Callable[[Problem], bool]


class Algorithm(NamedTuple):
    expand: gradients.Method
    requirements: tuple[Requirement, ...] = ()


_FFT = (Requirement("floating-point operands", lambda p: dtypes.is_float(p.first.dtype)),)
_WINOGRAD = (
    *_FFT,
    Requirement("a 3x3 kernel", lambda p: {*p.geometry.taps} == {3} and len(p.geometry) <= 2),
    Requirement("a stride of 1", lambda p: all(axis.stride == 1 for axis in p.geometry)),
    Requirement("a dilation of 1", lambda p: all(axis.dilation == 1 for axis in p.geometry)),
)
_FORWARD = {
    "implicit_gemm": Algorithm(forward.implicit_gemm),
    "precomp_gemm": Algorithm(forward.precomp_gemm),
    "gemm": Algorithm(forward.gemm),
    "direct": Algorithm(forward.direct),
    "fft": Algorithm(fft.whole, _FFT),
    "fft_tiling": Algorithm(fft.tiled, _FFT),
    "winograd": Algorithm(winograd.fused, _WINOGRAD),
    "winograd_nonfused": Algorithm(winograd.nonfused, _WINOGRAD),
}
_DATA = {
    "algo_0": Algorithm(gradients.data_by_scatter),
    "algo_1": Algorithm(partial(gradients.data_by_phases, forward.implicit_gemm)),
} | {
    name: Algorithm(partial(gradients.data_by_phases, method), requirements)
    for name, (method, requirements) in _FORWARD.items()
    if "gemm" not in name
}
_FILTER = {
    "algo_0": Algorithm(partial(gradients.filter_by_gemm, forward.patch_matrix, splits=True)),
    "algo_1": Algorithm(partial(gradients.filter_by_gemm, forward.patch_matrix, splits=False)),
    "algo_3": Algorithm(
        partial(gradients.filter_by_gemm, forward.looked_up_patch_matrix, splits=True)
    ),
    "direct": Algorithm(gradients.filter_directly),
    "fft": Algorithm(partial(gradients.filter_by_forward, fft.whole, math.inf), _FFT),
    "fft_tiling": Algorithm(partial(gradients.filter_by_forward, fft.whole, fft.TILE - 2), _FFT),
    "winograd_nonfused": Algorithm(
        partial(gradients.filter_by_forward, winograd.nonfused, 4), _WINOGRAD
    ),
}


def _is_depthwise(problem: Problem, channels: int, filters: int) -> bool:
    """Groups this narrow leave a matrix product nothing to reuse."""
    return problem.first.shape[-2] > 1 and min(channels, filters) == 1


def _gains_from_winograd(problem: Problem, size: tuple[int, ...]) -> bool:
    _, geometry, x, w = problem
    if len(geometry) != 2 or not all(each.is_met(problem) for each in _WINOGRAD):
        return False
    tiles = x.shape[0] * math.prod(-(-extent // 2) for extent in size)
    return min(w.shape[1:3]) >= 32 and tiles >= (16 if is_constant(w) else 96)


def _normal_forward(problem: Problem) -> str:
    if _is_depthwise(problem, *problem.second.shape[1:3]):
        return "direct"
    return (
        "winograd" if _gains_from_winograd(problem, problem.geometry.outputs) else "implicit_gemm"
    )


def _normal_data(problem: Problem) -> str:
    geometry = problem.geometry
    has_many_phases = math.prod(min(axis.stride, axis.taps) for axis in geometry) > 9
    if has_many_phases and all(axis.taps <= axis.stride for axis in geometry):
        return "algo_0"  # windows do not overlap, so their gradient is no larger than dx
    if _is_depthwise(problem, *problem.second.shape[1:3]):
        return "direct"
    return "winograd" if _gains_from_winograd(problem, geometry.size) else "algo_1"


def _normal_filter(problem: Problem) -> str:
    _, geometry, x, dy = problem
    if _is_depthwise(problem, x.shape[-1], dy.shape[-1]):
        return "direct"
    weights = math.prod((*geometry.taps, x.shape[-1], *dy.shape[-2:]))
    return "algo_0" if weights * 16 <= dy.type.size else "algo_1"


class _Direction(NamedTuple):
    name: str
    algorithms: dict[str, Algorithm]
    normal: Callable[[Problem], str]


_DIRECTIONS = {
    ops.conv: _Direction("fprop", _FORWARD, _normal_forward),
    ops.conv_dgrad: _Direction("dgrad", _DATA, _normal_data),
    ops.conv_wgrad: _Direction("wgrad", _FILTER, _normal_filter),
}
_fastest: dict[Hashable, str] = {}


def choose(
    op: Op, problem: Problem, options: Options, stopwatch: Stopwatch
) -> tuple[str, Algorithm]:
    direction, selection = _DIRECTIONS[op], options.conv_algorithms
    name = getattr(selection, direction.name) if options.chip.kind == "gpu" else "normal"
    if name == "performance" and options.cpu.runs_here():
        name = _timed(direction, problem, options.cpu, stopwatch)
    elif name not in direction.algorithms:
        name = direction.normal(problem)
    elif lack := _lack(direction.algorithms[name], problem, _MOST_WORKSPACE):
        message = (
            f"conv_{direction.name}_algo({name!r}) needs {lack}. "
            'Convolutions that it does not apply to use "normal".'
        )
        if message not in selection.warnings:
            selection.warnings.add(message)
            warnings.warn(message, NpujitWarning, stacklevel=1)
        name = direction.normal(problem)
    return name, direction.algorithms[name]


def _lack(algorithm: Algorithm, problem: Problem, most_bytes: int) -> str | None:
    """What keeps the algorithm from applying."""
    for requirement in algorithm.requirements:
        if not requirement.is_met(problem):
            return requirement.text
    storing = (ops.materialise, ops.matmul, ops.concatenate, ops.pad)
    graph = _alone(algorithm, problem, has_constant_filters=False)
    workspace = max((node.type.nbytes for node in graph.nodes if node.op in storing), default=0)
    largest_operand = max(node.type.nbytes for node in graph.inputs + graph.outputs)
    is_too_large = workspace > max(most_bytes, 2 * largest_operand)
    return f"a workspace of at most {most_bytes // _MIB} MiB" if is_too_large else None


def _alone(algorithm: Algorithm, problem: Problem, *, has_constant_filters: bool) -> Graph:
    build, (_, geometry, first, second) = Builder(), problem
    first = build.parameter(first.type)
    second = (
        build.constant(np.ones(*second.type))
        if has_constant_filters
        else build.parameter(second.type)
    )
    return build.finish([algorithm.expand(Problem(build, geometry, first, second))])


def _timed(direction: _Direction, problem: Problem, cpu: Cpu, stopwatch: Stopwatch) -> str:
    _, geometry, first, second = problem
    key = direction.name, geometry, first.type, second.type, is_constant(second), cpu

    def seconds(name: str) -> float:
        algorithm = direction.algorithms[name]
        if _lack(algorithm, problem, _MOST_TIMED_WORKSPACE):
            return math.inf
        return stopwatch(_alone(algorithm, problem, has_constant_filters=is_constant(second)), cpu)

    if key not in _fastest:
        _fastest[key] = min(
            dict.fromkeys([direction.normal(problem), *direction.algorithms]), key=seconds
        )
    return _fastest[key]
