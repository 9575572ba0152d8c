"""The emulated chips, as rows of data. Figures come from the vendor's platform files."""

from __future__ import annotations

import os
from dataclasses import dataclass

from npujit.runtime.errors import ArgumentError

GIB = 2**30


@dataclass(frozen=True)
class Chip:
    name: str
    kind: str  # of the devices that hold it: "ascend", "gpu" or "cpu"
    memory_bytes: int


ASCEND_CHIPS = {
    chip.name: chip
    for chip in [
        Chip("Ascend910B1", "ascend", 64 * GIB),
        Chip("Ascend910B2", "ascend", 64 * GIB),
        Chip("Ascend910B3", "ascend", 64 * GIB),
        Chip("Ascend910B4", "ascend", 32 * GIB),
    ]
}
GPU = Chip("GPU", "gpu", 80 * GIB)
HOST = Chip("CPU", "cpu", os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))


def ascend_chip(name: str) -> Chip:
    for chip in ASCEND_CHIPS.values():
        if chip.name.lower() == name.strip().lower():
            return chip
    raise ArgumentError(
        f"{name!r} is not a chip that npujit emulates. "
        f"Set NPUJIT_SOC to one of: {', '.join(ASCEND_CHIPS)}."
    )


def selected_ascend_chip() -> Chip:
    return ascend_chip(os.environ.get("NPUJIT_SOC") or "Ascend910B3")
