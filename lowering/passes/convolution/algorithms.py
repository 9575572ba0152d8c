"""The tables of convolution algorithms: for each direction, their names, code and requirements."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from npujit.lowering.passes.convolution import (
    data_gradient,
    fft,
    filter_gradient,
    forward,
    overflow,
    winograd,
)
from npujit.lowering.passes.convolution.problem import Method, Problem
from npujit.runtime.base import dtypes


class Requirement(NamedTuple):
    text: str
    is_met: Callable[[Problem], bool]


class Algorithm(NamedTuple):
    expand: Method
    requirements: tuple[Requirement, ...] = ()
    is_channels_first: bool = False  # how its result lies in memory

    def unmet(self, problem: Problem) -> str | None:
        return next((text for text, is_met in self.requirements if not is_met(problem)), None)


def _filter_gradient_by(method: Method, block: float) -> Method:
    fast = partial(filter_gradient.by_forward, method, block)
    plain = partial(filter_gradient.by_gemm, forward.patch_matrix, splits=False)
    return partial(overflow.checked, fast, plain)


_FFT = (Requirement("floating-point operands", lambda p: dtypes.is_float(p.first.dtype)),)
_WINOGRAD = (
    *_FFT,
    Requirement("a 3x3 kernel", lambda p: p.geometry.taps in ((3,), (3, 3))),
    Requirement("a stride of 1", lambda p: all(axis.stride == 1 for axis in p.geometry)),
    Requirement("a dilation of 1", lambda p: all(axis.dilation == 1 for axis in p.geometry)),
)

# Some of these cannot be selected by name, and are only what "normal" may choose.
FORWARD = {
    "implicit_gemm": Algorithm(forward.implicit_gemm),
    "precomp_gemm": Algorithm(forward.precomp_gemm),
    "gemm": Algorithm(forward.gemm),
    "direct": Algorithm(forward.direct),
    "fft": Algorithm(partial(overflow.checked, fft.whole, forward.direct), _FFT),
    "fft_tiling": Algorithm(partial(overflow.checked, fft.tiled, forward.direct), _FFT),
    "winograd": Algorithm(winograd.fused, _WINOGRAD),
    "winograd_nonfused": Algorithm(winograd.nonfused, _WINOGRAD),
    "implicit_gemm layout=NCHW": Algorithm(forward.pointwise_channels_first, (), True),
    "direct layout=NCHW": Algorithm(forward.direct_channels_first, (), True),
}
# A data gradient is a forward convolution for each phase. One method has another name there.
DATA_NAMES = {
    **{name: name for name in FORWARD},
    "implicit_gemm": "algo_1",
    "implicit_gemm layout=NCHW": "algo_1 layout=NCHW",
}
DATA = {
    "algo_0": Algorithm(data_gradient.by_scatter),
    **{
        DATA_NAMES[name]: algorithm._replace(
            expand=partial(data_gradient.by_phases, algorithm.expand)
        )
        for name, algorithm in FORWARD.items()
    },
}
FILTER = {
    "algo_0": Algorithm(partial(filter_gradient.by_gemm, forward.patch_matrix, splits=True)),
    "algo_1": Algorithm(partial(filter_gradient.by_gemm, forward.patch_matrix, splits=False)),
    "algo_3": Algorithm(
        partial(filter_gradient.by_gemm, forward.looked_up_patch_matrix, splits=True)
    ),
    "direct": Algorithm(filter_gradient.directly),
    "fft": Algorithm(_filter_gradient_by(fft.whole, math.inf), _FFT),
    "fft_tiling": Algorithm(_filter_gradient_by(fft.whole, fft.TILE - 2), _FFT),
    "winograd_nonfused": Algorithm(_filter_gradient_by(winograd.nonfused, 4), _WINOGRAD),
}
