"""Everything besides the graph that decides what code is generated."""

from __future__ import annotations

from dataclasses import dataclass

from npujit.lowering.cpus import Cpu
from npujit.lowering.precision.policy import Policy
from npujit.runtime.chips import Chip


@dataclass(frozen=True)
class ConvAlgorithms:
    """What the user chose for the "gpu" device."""

    fprop: str = "normal"
    dgrad: str = "normal"
    wgrad: str = "normal"


@dataclass(frozen=True)
class Options:
    """An argument of the pipeline and part of every cache key. No pass reads a global."""

    policy: Policy
    chip: Chip
    cpu: Cpu
    checks_memory: bool = False  # kernels test each address before they use it
    conv_algorithms: ConvAlgorithms = ConvAlgorithms()
