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
_FOUR_BIT_INTEGERS = ("int4", "uint4")
_SMALL_FLOATS = ("float8_e4m3fn", "float8_e5m2", "hifloat8", "float8_e8m0fnu", "float4_e2m1fn")


class Chip(NamedTuple):
    name: str
    kind: str  # Its devices are of this kind: "ascend", "gpu" or "cpu".
    memory_bytes: int
    cube_dtypes: tuple[str, ...] = _ALL_FLOATS  # Its matrix unit multiplies these.
    vector_dtypes: tuple[str, ...] = _ALL_FLOATS
    short_float32: str | None = None  # Its matrix unit may round float32 to this format.
    overflow_modes: tuple[str, ...] = ("inf_nan",)  # The first is its default.
    family: str = ""  # It has the op lists and the kernels of this family.
    short_mantissa_bits: int = 11  # `short_float32` stores this many.
    assumptions: tuple[str, ...] = ()  # No source confirms these facts about its numerics.
    is_hf32_disputed: bool = False  # Its platform file lists HF32, and ATC's manual denies it.
    small_formats: tuple[str, ...] = ()  # It has these of `number_formats`, beside 16-bit floats.


_ascend = functools.partial(Chip, kind="ascend")
_first_generation = functools.partial(
    _ascend,
    cube_dtypes=("float16",),
    vector_dtypes=("float16", "float32"),
    overflow_modes=("saturate",),
)
_310 = functools.partial(
    _first_generation,
    family="310",
    assumptions=("The Ascend310 saturates on overflow, as the other chips of its time do.",),
)
_310B = functools.partial(
    _ascend,
    family="310B",
    short_float32="hf32",
    overflow_modes=("saturate",),
    is_hf32_disputed=True,
    small_formats=_FOUR_BIT_INTEGERS,
)
_310P = functools.partial(_first_generation, family="310P", small_formats=_FOUR_BIT_INTEGERS)
_910A = functools.partial(_first_generation, family="910A")
_910B = functools.partial(
    _ascend,
    family="910B",
    short_float32="hf32",
    overflow_modes=("inf_nan", "saturate"),
    small_formats=_FOUR_BIT_INTEGERS,
)
_950 = functools.partial(
    _ascend,
    family="950",
    short_float32="hf32",
    short_mantissa_bits=10,
    small_formats=(*_FOUR_BIT_INTEGERS, *_SMALL_FLOATS),  # No source confirms its int4.
    assumptions=("The 950 has the 910B's op lists and kernels. Its own were not read.",),
)

# Each row has a kind of chip, its memory in bytes, and the names that follow "Ascend".
_MODELS = [
    (_310, 8 * GIB, "310"),  # No source gives this memory.
    (_310B, 32 * GIB, "310B1 310B2 310B3 310B4"),  # Only the B1's is given. Boards have less.
    (_310P, 24 * 10**9, "310P1 310P3"),
    (_910A, 32 * GIB, "910A"),  # No source gives this memory.
    (_910B, 64 * GIB, "910B1 910B2 910B2C 910B3"),  # The B2C is taken to have the B2's.
    (_910B, 32 * GIB, "910B4"),
    (_910B, 32 * GIB, "910_9362 910_9363"),  # Another source gives the 9362 twice as much.
    (_910B, 64 * GIB, "910_9372 910_9381 910_9382 910_9391 910_9392"),
    (_950, 128 * GIB, "950PR_9579 950PR_9589 950PR_9599"),
    (_950, 112 * GIB, "950PR_957b 950PR_958b"),
    (_950, 84 * GIB, "950PR_957c"),
    (_950, 96 * GIB, "950PR_957d"),
    (_950, 144 * GIB, "950DT_9571 950DT_9581 950DT_9591 950DT_95A1"),
    (_950, 96 * GIB, "950DT_9572 950DT_9582 950DT_9592 950DT_95A2"),
]
ASCEND_CHIPS = {
    f"Ascend{model}": make(f"Ascend{model}", memory_bytes=memory_bytes)
    for make, memory_bytes, models in _MODELS
    for model in models.split()
}
_BY_LOWER_CASE = {name.lower(): chip for name, chip in ASCEND_CHIPS.items()}
GPU = Chip("GPU", "gpu", 80 * GIB, short_float32="tf32", short_mantissa_bits=10)
HOST = Chip("CPU", "cpu", os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))


class Hardware(NamedTuple):
    """These figures decide how fast a chip is."""

    name: str  # They are this chip's.
    cube_cores: int
    vector_cores: int
    megahertz: int
    l2_mib: int
    memory_gb_per_second: float


# The bandwidths are from the vendor's cost model, msmodeling. Those of the 310, 310B and 310P are
# from a third party's notes. Only those Vector cores of a 310P count that sit beside a Cube.
_HARDWARE = {
    hardware.name: hardware
    for hardware in (
        Hardware("Ascend310", 2, 2, 680, 8, 51.2),
        Hardware("Ascend310B1", 1, 1, 1224, 4, 51.2),
        Hardware("Ascend310B4", 1, 1, 500, 4, 51.2),
        Hardware("Ascend310P3", 8, 8, 1060, 16, 204.8),
        Hardware("Ascend310P1", 10, 10, 1060, 16, 204.8),
        Hardware("Ascend910A", 32, 32, 1000, 32, 1000),
        Hardware("Ascend910B2", 24, 48, 1800, 192, 1760),
        Hardware("Ascend910B1", 24, 48, 1850, 192, 1760),
        Hardware("Ascend910B3", 20, 40, 1800, 192, 1760),
        Hardware("Ascend910B4", 20, 40, 1500, 96, 880),
        Hardware("Ascend910_9382", 24, 48, 1800, 192, 1760),
        Hardware("Ascend910_9392", 24, 48, 1850, 192, 1760),
        Hardware("Ascend950PR_9579", 28, 56, 1650, 128, 1540),
    )
}


def hardware_of(chip: Chip) -> Hardware:
    """A chip whose figures were not read gets those of the first one of its family."""
    relatives = (each for each in _HARDWARE if ASCEND_CHIPS[each].family == chip.family)
    return _HARDWARE.get(chip.name) or _HARDWARE[next(relatives)]


def ascend_chip(name: str, setting: str = "the chip") -> Chip:
    if chip := _BY_LOWER_CASE.get(name.strip().lower()):
        return chip
    from npujit.runtime.base.suggestions import did_you_mean

    sentences = [
        f"{name!r} is not a chip that npujit emulates.",
        did_you_mean(name, ASCEND_CHIPS),
        f"Set {setting} to one of: {', '.join(ASCEND_CHIPS)}.",
    ]
    raise ArgumentError(" ".join(filter(None, sentences)))


def selected_ascend_chip() -> Chip:
    return ascend_chip(os.environ.get("NPUJIT_SOC") or "Ascend910B3", "NPUJIT_SOC")
