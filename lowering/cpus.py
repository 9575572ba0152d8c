"""Describes the host CPUs that kernels are scheduled for. A family of them is one row of a table.

The host's features or a name from NPUJIT_CPU go in, and a `Cpu` comes out.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from npujit.runtime.base.errors import ArgumentError
from npujit.runtime.native import toolchain
from npujit.runtime.native.toolchain import Target

KIB = 1024


class Family(NamedTuple):
    architecture: str
    features: frozenset[str]  # all that kernels for it may use, beyond the architecture's baseline
    names: tuple[str, ...]  # LLVM's names for its members
    vector_bytes: int
    tile_rows: int  # MR
    tile_vectors: int  # NR, in vectors
    l2_bytes: int


def _features(text: str) -> frozenset[str]:
    return frozenset(text.split())


_AVX2 = "avx avx2 fma f16c bmi bmi2 sse4.1 sse4.2"
FAMILIES = {  # the best first
    "avx512": Family(
        architecture="x86_64",
        features=_features(f"{_AVX2} avx512f avx512bw avx512dq avx512vl"),
        names=(
            "x86-64-v4",
            "skylake-avx512",
            "cascadelake",
            "cooperlake",
            "icelake-client",
            "icelake-server",
            "tigerlake",
            "rocketlake",
            "sapphirerapids",
            "emeraldrapids",
            "graniterapids",
            "znver4",
            "znver5",
        ),
        vector_bytes=64,
        tile_rows=6,
        tile_vectors=4,
        l2_bytes=1024 * KIB,
    ),
    "avx2": Family(
        architecture="x86_64",
        features=_features(_AVX2),
        names=(
            "x86-64-v3",
            "haswell",
            "core-avx2",
            "broadwell",
            "skylake",
            "alderlake",
            "raptorlake",
            "meteorlake",
            "znver1",
            "znver2",
            "znver3",
        ),
        vector_bytes=32,
        tile_rows=6,
        tile_vectors=2,
        l2_bytes=512 * KIB,
    ),
    "sse2": Family(
        architecture="x86_64",
        features=frozenset(),
        names=("x86-64", "x86-64-v2", "core2", "nehalem", "westmere", "sandybridge", "ivybridge"),
        vector_bytes=16,
        tile_rows=4,
        tile_vectors=2,
        l2_bytes=256 * KIB,
    ),
    "neon": Family(
        architecture="aarch64",
        features=_features("neon"),
        names=(
            "generic",
            "cortex-a72",
            "cortex-a76",
            "neoverse-n1",
            "neoverse-n2",
            "neoverse-v1",
            "neoverse-v2",
            "tsv110",
            "apple-m1",
            "apple-m2",
            "apple-m3",
            "apple-m4",
        ),
        vector_bytes=16,
        tile_rows=5,
        tile_vectors=4,
        l2_bytes=512 * KIB,
    ),
}


class Cpu(NamedTuple):
    family: Family
    target: Target

    def has(self, feature: str) -> bool:
        return feature in self.family.features

    def offers(self, feature: str) -> bool:
        """Works like `has`, but also knows the host's extensions of its family, such as VNNI."""
        return self.has(feature) or f"+{feature}" in self.target.features.split(",")

    def lanes(self, itemsize: int) -> int:
        return self.family.vector_bytes // itemsize

    def panel_width(self, itemsize: int) -> int:
        """Returns NR. It is fixed, not tuned, so that packed weights serve every shape."""
        return self.family.tile_vectors * self.lanes(max(itemsize, 4))

    def runs_here(self) -> bool:
        return _is_supported(self.family)


def _is_supported(family: Family) -> bool:
    host = toolchain.host_target()
    if family.architecture != host.architecture:
        return False
    present = {feature[1:] for feature in host.features.split(",") if feature.startswith("+")}
    return family.features <= present | {"neon"}  # NEON is part of AArch64, and often unlisted


def named(name: str) -> Cpu:
    """Only the family's features are used, so a CPU may stand in for any member of it."""
    for family in FAMILIES.values():
        if name in family.names:
            return Cpu(family, Target(family.architecture, family.names[0], ""))
    known = "; ".join(f"{kind}: {', '.join(family.names)}" for kind, family in FAMILIES.items())
    raise ArgumentError(f"NPUJIT_CPU={name!r} is not a CPU that npujit knows. Use one of {known}.")


def selected() -> Cpu:
    if name := os.environ.get("NPUJIT_CPU", "").strip().lower():
        return named(name)
    return Cpu(next(filter(_is_supported, FAMILIES.values())), toolchain.host_target())
