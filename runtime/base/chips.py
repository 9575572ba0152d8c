"""The table of emulated chips: a name goes in, and a `Chip` comes out.

The figures come from the vendor's platform files.
"""

from __future__ import annotations

import functools
import os
from typing import NamedTuple

from npujit.runtime.base.errors import ArgumentError

GIB = 2**30
_ALL_FLOATS = ("float16", "bfloat16", "float32")


class Chip(NamedTuple):
    name: str
    kind: str  # Its devices are of this kind: "ascend", "gpu" or "cpu".
    memory_bytes: int
    cube_dtypes: tuple[str, ...] = _ALL_FLOATS  # Its matrix unit multiplies these.
    vector_dtypes: tuple[str, ...] = _ALL_FLOATS
    short_float32: str | None = None  # Its matrix unit may round float32 to this format.
    overflow_modes: tuple[str, ...] = ("inf_nan",)  # The first is its default.
    op_lists: str = ""  # In the mixed modes, it follows this family's white and black lists.


_atlas_a2 = functools.partial(
    Chip, short_float32="hf32", overflow_modes=("inf_nan", "saturate"), op_lists="910B"
)
_first_generation = functools.partial(
    Chip,
    cube_dtypes=("float16",),
    vector_dtypes=("float16", "float32"),
    overflow_modes=("saturate",),
)

ASCEND_CHIPS = {
    chip.name: chip
    for chip in [
        _atlas_a2("Ascend910B1", "ascend", 64 * GIB),
        _atlas_a2("Ascend910B2", "ascend", 64 * GIB),
        _atlas_a2("Ascend910B3", "ascend", 64 * GIB),
        _atlas_a2("Ascend910B4", "ascend", 32 * GIB),
        _first_generation("Ascend310P3", "ascend", 24 * 10**9, op_lists="310P"),
        _first_generation("Ascend910A", "ascend", 32 * GIB, op_lists="910A"),
    ]
}
GPU = Chip("GPU", "gpu", 80 * GIB, short_float32="tf32")
HOST = Chip("CPU", "cpu", os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))


def ascend_chip(name: str, setting: str = "the chip") -> Chip:
    for chip in ASCEND_CHIPS.values():
        if chip.name.lower() == name.strip().lower():
            return chip
    raise ArgumentError(
        f"{name!r} is not a chip that npujit emulates. "
        f"Set {setting} to one of: {', '.join(ASCEND_CHIPS)}."
    )


def selected_ascend_chip() -> Chip:
    return ascend_chip(os.environ.get("NPUJIT_SOC") or "Ascend910B3", "NPUJIT_SOC")
