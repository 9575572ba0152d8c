"""Estimates a kernel's time on a chip. Its work and its bytes come in, and microseconds go out.

A kernel takes the time of its launch, and then that of the busiest of its units and the memory.
`tools/fit_chip_speed.py` fits the constants to published times, and `docs/check.md` has the error.
"""

from __future__ import annotations

from typing import NamedTuple

from npujit.analysis.check.schedule import Kernel
from npujit.lowering.precision.op_types import AI_CPU
from npujit.runtime.base.chips import Chip, Hardware

# One published kernel gives the first. No source gives the second.
_AI_CPU_LAUNCH_US = 100.0
_AI_CPU_STEPS_PER_US = 1000.0
_MIB = 2**20


class Fit(NamedTuple):
    """These constants are fitted to one family of chips."""

    launch_us: float
    cube_share: float  # The Cube unit reaches this share of its peak.
    vector_share: float  # The Vector unit runs this much faster than `work.py` counts.
    memory_share: float  # The memory reaches this share of its bandwidth.
    l2_gain: float  # The L2 cache is this many times as fast as that.


FITS = {
    "310": Fit(launch_us=4.9, cube_share=0.98, vector_share=0.19, memory_share=0.8, l2_gain=3.1),
    "310B": Fit(launch_us=4.4, cube_share=0.83, vector_share=1.2, memory_share=0.86, l2_gain=2.7),
    "310P": Fit(launch_us=2.7, cube_share=0.85, vector_share=0.59, memory_share=0.79, l2_gain=2.4),
    "910B": Fit(launch_us=5.2, cube_share=0.69, vector_share=0.98, memory_share=0.7, l2_gain=5.4),
}
# No time is published for these families, so each borrows the constants of its nearest relative.
BORROWED = {"910A": "310P", "950": "910B"}
_WELL_MEASURED = ("310P", "910B")  # The others have the times of four architectures, or of none.


class Time(NamedTuple):
    microseconds: float
    bound: str  # It is "cube", "vector", "memory", "launch", "ai_cpu" or "communication".


def fit_of(chip: Chip) -> Fit:
    return FITS[BORROWED.get(chip.family, chip.family)]


def uncertainty(chip: Chip) -> float:
    """Returns the factor by which the chip's time may be longer or shorter than the estimate."""
    return 2.0 if chip.family in _WELL_MEASURED else 3.0


def time_of(kernel: Kernel, hardware: Hardware, fit: Fit) -> Time:
    work = kernel.work
    if kernel.transfer:
        return Time(kernel.repeats * kernel.transfer.microseconds(hardware), "communication")
    launch_us = work.launches * fit.launch_us
    if kernel.unit == AI_CPU:
        busy_us = work.ai_cpu_steps / _AI_CPU_STEPS_PER_US + _memory_us(kernel, hardware, fit)
        return Time(kernel.repeats * (_AI_CPU_LAUNCH_US + busy_us), "ai_cpu")
    cube_rate = hardware.cube_cores * hardware.megahertz * fit.cube_share
    vector_rate = hardware.vector_cores * hardware.megahertz * fit.vector_share
    busy = {
        "cube": work.cube_cycles / cube_rate,
        "vector": work.vector_cycles / vector_rate,
        "memory": _memory_us(kernel, hardware, fit),
    }
    bound = max(busy, key=busy.__getitem__)
    microseconds = kernel.repeats * (launch_us + busy[bound])
    return Time(microseconds, "launch" if launch_us > busy[bound] else bound)


def _memory_us(kernel: Kernel, hardware: Hardware, fit: Fit) -> float:
    """Weights and inputs come from memory. Other values stay in L2, as far as they fit."""
    moved = kernel.moved_bytes
    hit_rate = min(1.0, hardware.l2_mib * _MIB / max(moved, 1))
    cached = (moved - kernel.cold_bytes) * hit_rate
    bytes_per_us = hardware.memory_gb_per_second * 1e3 * fit.memory_share
    return (moved - cached + cached / fit.l2_gain) / bytes_per_us
