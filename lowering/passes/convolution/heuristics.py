"""What "normal" chooses in each direction. The thresholds are where the methods measured alike."""

from __future__ import annotations

import math

from npujit.lowering.passes.convolution.algorithms import FORWARD
from npujit.lowering.passes.convolution.problem import Problem, is_constant, lies_channels_first
from npujit.runtime.dtypes import Shape

_FEWEST_WINOGRAD_CHANNELS = 24
# Filters that are not constant are transformed on each call, which more tiles must pay for.
_FEWEST_WINOGRAD_TILES = {True: 16, False: 96}
_FEWEST_COLUMNS = 64  # pixels of an image, for it to be a matrix product's right operand
_MOST_UNROLLED_TERMS = 32
_MOST_PHASES = 9


def forward(problem: Problem) -> str:
    return _for_method(problem, problem.geometry.outputs)


def data_gradient(problem: Problem) -> str:
    geometry = problem.geometry
    phases = math.prod(min(axis.stride, axis.taps) for axis in geometry)
    if phases > _MOST_PHASES and all(axis.taps <= axis.stride for axis in geometry):
        return "algo_0"  # windows do not overlap, so their gradients are no larger than dx
    name = _for_method(problem, geometry.size).replace("implicit_gemm", "algo_1")
    # Phases are interleaved pixel by pixel, which suits only channels that lie together.
    return name if all(axis.stride == 1 for axis in geometry) else name.split()[0]


def filter_gradient(problem: Problem) -> str:
    _, geometry, x, dy = problem
    if _is_depthwise(x.shape[-2], x.shape[-1], dy.shape[-1]):
        return "direct"
    weights = math.prod((*geometry.taps, x.shape[-1], *dy.shape[-2:]))
    return "algo_0" if weights * 16 <= dy.type.size else "algo_1"


def _is_depthwise(groups: int, channels: int, filters: int) -> bool:
    """Groups this narrow leave a matrix product nothing to reuse."""
    return groups > 1 and min(channels, filters) == 1


def _for_method(problem: Problem, size: Shape) -> str:
    """For a result of `size`. A light layer leaves a channels-first input as it lies."""
    _, geometry, x, w = problem
    taps = math.prod(geometry.taps)
    if _is_depthwise(*w.shape[:3]):
        is_light = geometry[-1].stride == 1 and taps * x.shape[-1] <= _MOST_UNROLLED_TERMS
        return "direct layout=NCHW" if is_light and lies_channels_first(x) else "direct"
    if taps == 1 and math.prod(size) >= _FEWEST_COLUMNS and lies_channels_first(x):
        return "implicit_gemm layout=NCHW"
    tiles = x.shape[0] * math.prod(-(-extent // 2) for extent in size)
    gains_from_winograd = (
        len(size) == 2
        and min(size) > 1
        and min(w.shape[1:3]) >= _FEWEST_WINOGRAD_CHANNELS
        and tiles >= _FEWEST_WINOGRAD_TILES[is_constant(w)]
        and not FORWARD["winograd"].unmet(problem)
    )
    return "winograd" if gains_from_winograd else "implicit_gemm"
