"""Everything besides the graph that decides what code is generated."""

from __future__ import annotations

import pathlib
from dataclasses import dataclass, field

from npujit.lowering.cpus import Cpu
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.errors import ArgumentError

CONV_ALGORITHMS = {
    direction: ("normal", "performance", *names.split())
    for direction, names in {
        "fprop": "implicit_gemm precomp_gemm gemm direct fft fft_tiling winograd winograd_nonfused",
        "dgrad": "algo_0 algo_1 fft fft_tiling winograd winograd_nonfused",
        "wgrad": "algo_0 algo_1 algo_3 fft fft_tiling winograd_nonfused",
    }.items()
}


@dataclass(frozen=True)
class ConvAlgorithms:
    """What the user chose for the "gpu" device."""

    fprop: str = "normal"
    dgrad: str = "normal"
    wgrad: str = "normal"
    # Those given since the choice was made, so that none is given twice.
    warnings: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for direction, names in CONV_ALGORITHMS.items():
            name = getattr(self, direction)
            if not isinstance(name, str) or name not in names:
                raise ArgumentError(
                    f"conv_{direction}_algo: {name!r} is not an algorithm. "
                    f"Use one of: {', '.join(names)}."
                )


@dataclass(frozen=True)
class Options:
    """An argument of the pipeline and part of every cache key. No pass reads a global."""

    policy: Policy
    chip: Chip
    cpu: Cpu
    checks_memory: bool = False  # kernels test each address before they use it
    conv_algorithms: ConvAlgorithms = field(default_factory=ConvAlgorithms)
    saturates_by_default: bool = False  # INF_NAN_MODE_ENABLE=0
    tuning_folder: pathlib.Path | None = None  # where tuned choices are kept
    aoe: tuple[str, str] | None = None  # the mode and job that precede compiling
    # On the "gpu" device: the policy of an inner function that is pinned to an Ascend device.
    ascend_policy: Policy | None = None
