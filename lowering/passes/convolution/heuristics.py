"""Makes the choice "normal" in each direction. A convolution comes in, and a name goes out.

The thresholds are where the methods measured alike.
"""

from __future__ import annotations

import math

from npujit.lowering.passes.convolution.algorithms import DATA_NAMES, FORWARD
from npujit.lowering.passes.convolution.data_gradient import MOST_PHASES
from npujit.lowering.passes.convolution.filter_gradient import MOST_PARTIAL_SUMS
from npujit.lowering.passes.convolution.problem import Problem, is_constant, lies_channels_first
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import Shape

_FEWEST_WINOGRAD_CHANNELS = 24
# Filters that are not constant are transformed on each call, which more tiles must pay for.
_FEWEST_WINOGRAD_TILES = {True: 16, False: 96}
_FEWEST_COLUMNS = 64  # pixels of an image, for it to be a matrix product's right operand
_SHORTEST_LINE = {1: 6, 2: 24}  # by stride: the outputs that make a line worth vector lanes
_MOST_UNROLLED_TERMS = 16  # The 25 of a 5x5 filter take three kernels, and half as long again.


def forward(problem: Problem) -> str:
    return _forward_method(problem, problem.geometry.outputs, allows_channels_first=True)


def data_gradient(problem: Problem) -> str:
    geometry = problem.geometry
    phases = math.prod(axis.stride for axis in geometry)
    if phases > max(MOST_PHASES, math.prod(geometry.taps)):
        return "algo_0"  # most phases meet no tap, and the windows' gradients are smaller than dx
    # Phases are interleaved pixel by pixel, which suits only channels that lie together.
    return DATA_NAMES[_forward_method(problem, geometry.size, allows_channels_first=phases == 1)]


def filter_gradient(problem: Problem) -> str:
    _, geometry, x, dy = problem
    if _is_depthwise(x.shape[-2], x.shape[-1], dy.shape[-1]):
        return "direct"
    weights = math.prod((*geometry.taps, x.shape[-1], *dy.shape[-2:]))
    has_room_for_parts = weights * MOST_PARTIAL_SUMS <= sizes.hint(dy.type.size)
    return "algo_0" if has_room_for_parts else "algo_1"


def _is_depthwise(groups: int, channels: int, filters: int) -> bool:
    """Groups this narrow leave a matrix product nothing to reuse."""
    return groups > 1 and min(channels, filters) == 1


def _forward_method(problem: Problem, size: Shape, *, allows_channels_first: bool) -> str:
    """Chooses for a result of `size`. A light layer leaves a channels-first input as it lies."""
    _, geometry, x, w = problem
    size = tuple(map(sizes.hint, size))
    taps = math.prod(geometry.taps)
    stays_channels_first = allows_channels_first and lies_channels_first(x)
    if _is_depthwise(*w.shape[:3]):
        has_lines = size[-1] >= _SHORTEST_LINE.get(geometry[-1].stride, math.inf)
        is_light = has_lines and taps * x.shape[-1] <= _MOST_UNROLLED_TERMS
        return "direct layout=NCHW" if is_light and stays_channels_first else "direct"
    if taps == 1 and math.prod(size) >= _FEWEST_COLUMNS and stays_channels_first:
        return "implicit_gemm layout=NCHW"
    tiles = sizes.hint(x.shape[0]) * math.prod(-(-extent // 2) for extent in size)
    gains_from_winograd = (
        len(size) == 2
        and min(size) > 1
        and min(w.shape[1:3]) >= _FEWEST_WINOGRAD_CHANNELS
        and tiles >= _FEWEST_WINOGRAD_TILES[is_constant(w)]
        and not FORWARD["winograd"].unmet(problem)
    )
    return "winograd" if gains_from_winograd else "implicit_gemm"
